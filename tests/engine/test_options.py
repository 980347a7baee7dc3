"""The keywords and settings of one call, and what is said about those that are wrong."""

import dataclasses
from typing import TypedDict

import attrs
import pytest

from surestep._engine.options import DEFAULTS, read_options
from surestep.checkpoint.memory import InMemorySaver
from surestep.constants import CONFIG_KEY_CHECKPOINTER
from surestep.graph import START, StateGraph
from surestep.runtime import Runtime, get_runtime
from surestep.store.memory import InMemoryStore
from tests.support.graphs import Log, chain, logs, thread

one_node = chain(a=logs("a"))


def runtime_in(config=None, *, schema=None, **options):
    builder = StateGraph(Log, schema).add_node("a", lambda state: {"value": get_runtime()})
    return builder.add_edge(START, "a").compile().invoke({}, config, **options)["value"]


@pytest.mark.parametrize(
    ("saver", "options", "kind", "message"),
    [
        (
            None,
            {"config": "1"},
            TypeError,
            "The config must be a dict such as {'configurable': {'thread_id': '1'}}, not '1'.",
        ),
        (
            None,
            {"config": {"recursion_limit": 0}},
            ValueError,
            "recursion_limit must be at least 1",
        ),
        (
            None,
            {"config": {"max_concurrency": 0}},
            ValueError,
            "max_concurrency must be at least 1",
        ),
        (
            None,
            {"checkpoint_during": True, "durability": "exit"},
            ValueError,
            "Cannot use both `checkpoint_during` and `durability`. Drop the first.",
        ),
        (
            True,
            {"config": thread()},
            RuntimeError,
            "checkpointer=True cannot be used for root graphs. It makes a subgraph remember "
            "between calls; give the outermost graph a saver.",
        ),
        (
            InMemorySaver(),
            {},
            ValueError,
            "Checkpointer requires one or more of the following 'configurable' keys: thread_id. "
            "Pass a config such as {'configurable': {'thread_id': '1'}}.",
        ),
    ],
    ids=["config", "recursion_limit", "max_concurrency", "durability", "remembers", "thread_id"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_mistake_is_explained(saver, options, kind, message):
    with pytest.raises(kind) as caught:
        one_node.compile(saver).invoke({}, **options)
    assert str(caught.value) == message


@pytest.mark.parametrize(
    ("keyword", "message"),
    [
        (
            "checkpoint_during",
            "`checkpoint_during` is deprecated. Use `durability`. Deprecated in LangGraph V1.0.",
        ),
        (
            "user",
            "Ignoring the unknown keyword 'user'. Give values for nodes as context=, and "
            "settings such as thread_id or recursion_limit in the config.",
        ),
    ],
    ids=["deprecated", "unknown"],
)
def test_a_warning_points_at_the_call(keyword, message):
    with pytest.warns(Warning) as caught:
        one_node.compile().invoke({}, **{keyword: True})
    (warning,) = caught
    assert str(warning.message) == message
    assert warning.filename == __file__


@pytest.mark.parametrize(("during", "durability"), [(True, "sync"), (False, "exit")])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_checkpoint_during_stands_for_a_durability(during, durability):
    assert read_options(None, checkpoint_during=during) == DEFAULTS._replace(durability=durability)


def test_the_usual_call_builds_no_options():
    assert read_options(None, (), None, None, None, None, None, "v1") is DEFAULTS


def test_a_context_is_never_compared():
    class Array:
        def __eq__(self, other):
            raise ValueError("The truth value is ambiguous.")

    context = Array()
    assert runtime_in(context=context).context is context


def as_dataclass():
    return dataclasses.make_dataclass("Context", ["user"])


def as_attrs():
    return attrs.make_class("Context", ["user"])


def as_model():
    return pytest.importorskip("pydantic").create_model("Context", user=(str, ...))


@pytest.mark.parametrize("make_schema", [as_dataclass, as_attrs, as_model])
def test_a_dict_becomes_an_instance_of_a_context_class_with_fields(make_schema):
    schema = make_schema()
    assert runtime_in(schema=schema, context={"user": "ann"}).context == schema(user="ann")


class Keys(TypedDict):
    user: str


@pytest.mark.parametrize("schema", [None, Keys, object])
def test_under_any_other_schema_the_context_is_the_callers_own_dict(schema):
    context = {"user": "ann"}
    assert runtime_in(schema=schema, context=context).context is context


def test_a_runtime_in_the_config_supplies_the_context_and_the_store():
    given = Runtime(context="given", store=InMemoryStore())
    runtime = runtime_in({"configurable": {"__pregel_runtime": given}})
    assert (runtime.context, runtime.store) == ("given", given.store)


def test_a_run_id_among_the_configurables_is_the_one_that_nodes_see():
    info = runtime_in({"run_id": "traced", "configurable": {"run_id": "served"}}).execution_info
    assert (info.run_id, info.thread_id) == ("served", None)


def test_a_setting_of_none_hides_neither_the_bound_one_nor_those_after_it():
    graph = chain(a=lambda state, config: {"value": config}).compile()
    given = {"recursion_limit": None, "tags": ["given"]}
    config = graph.with_config(recursion_limit=7).invoke({}, given)["value"]
    assert (config["recursion_limit"], config["tags"]) == (7, ["given"])


def test_a_saver_in_the_config_takes_the_place_of_the_graphs():
    graph, given = one_node.compile(InMemorySaver()), InMemorySaver()
    graph.invoke({}, thread(**{CONFIG_KEY_CHECKPOINTER: given}))
    assert one_node.compile(given).get_state(thread()).values == {"log": ["a"]}
    assert graph.get_state(thread()).values == {}


def test_a_graph_that_saves_nothing_has_no_state_to_get():
    with pytest.raises(ValueError, match="No checkpointer set"):
        one_node.compile(False).get_state(thread())


def test_a_breakpoint_may_be_a_bare_name():
    graph = chain(first=logs(1), second=logs(2)).compile(InMemorySaver())
    assert graph.invoke({}, thread(), interrupt_before="second") == {"log": [1]}


def test_a_breakpoint_may_name_an_error_handler():
    builder = StateGraph(Log).add_node("a", logs("a"), error_handler=logs("handled"))
    graph = builder.add_edge(START, "a").compile(interrupt_after=["__error_handler__a"])
    assert graph.invoke({}) == {"log": ["a"]}


@pytest.mark.parametrize("debug", [False, True])
def test_debug_in_the_call_overrules_the_graphs(capsys, debug):
    list(one_node.compile(debug=not debug).stream({}, debug=debug))
    assert bool(capsys.readouterr().out) is debug
