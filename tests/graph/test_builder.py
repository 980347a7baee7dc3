"""Building graphs, and the mistakes that are caught while doing so."""

import copy
import enum
import operator
from typing import Annotated, Literal, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END, START, StateGraph
from surestep.managed import RemainingSteps
from surestep.types import CachePolicy, Command, RetryPolicy
from tests.support.graphs import Log, chain, logs

node = logs("node")


def leads_nowhere(state) -> Command[Literal["missing"]] | None: ...
def route(state) -> Literal["missing"]: ...


class OtherReducer(TypedDict):
    log: Annotated[list, operator.or_]


class Managed(TypedDict):
    left: RemainingSteps


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.add_node("a", node), "already present"),
        (lambda b: b.add_node(END, node), "is reserved"),
        (lambda b: b.add_node("b:c", node), "reserved character"),
        (lambda b: b.add_node("b", node, timeout=1), "only supported for async nodes"),
        (lambda b: b.add_node("b", node, timeout=0), "greater than 0"),
        (lambda b: b.add_node("b", node, input_schema=OtherReducer), "'log' already exists"),
        (lambda b: b.add_node("b", node, destinations=["missing"]), "unknown node `missing`"),
        (lambda b: b.add_node(leads_nowhere), "unknown node `missing`"),
        (lambda b: b.add_edge("a", "missing"), "ending at unknown node"),
        (lambda b: b.add_edge("missing", "a"), "starting at unknown node"),
        (lambda b: b.add_edge("START", "a"), "Use the constant"),
        (lambda b: b.add_edge(["a", "missing"], END), "Need to add_node `missing`"),
        (lambda b: b.add_edge("a", ["a"]), "joins the names of nodes"),
        (lambda b: b.add_edge(END, "a"), "END cannot be a start"),
        (lambda b: b.add_edge("a", START), "START cannot be an end"),
        (lambda b: b.add_conditional_edges("a", route), "unknown target 'missing'"),
        (lambda b: b.add_conditional_edges("a", len).add_conditional_edges("a", len), "exists"),
        (lambda b: b.add_sequence([]), "at least one node"),
        (lambda b: b.add_sequence([("a", node)]), "must be unique"),
        (lambda b: b.validate(interrupt=["missing"]), "`missing` not found"),
        (lambda b: b.validate(interrupt=[START]), "`__start__` not found"),
        (lambda b: StateGraph(Log).add_node("a", node), "must have an entrypoint"),
        (lambda b: StateGraph(Log, output_schema=Managed), "Managed channels are not permitted"),
        (lambda b: StateGraph(TypedDict("S", {"__interrupt__": int})), "is reserved"),
    ],
)
def test_bad_graphs(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(chain(a=node)).compile()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.add_node("b", chain(a=node)), r"Call its compile\(\) first"),
        (lambda b: b.add_node("b", node, retry_policy=RetryPolicy), r"takes RetryPolicy\(...\)"),
        (lambda b: b.compile(InMemorySaver), r"Pass InMemorySaver\(...\)"),
        (lambda b: b.compile("threads.db"), "Invalid checkpointer provided: str"),
    ],
)
def test_arguments_of_the_wrong_kind(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake(chain(a=node))


def test_a_misspelt_keyword_is_named_at_the_callers_line():
    with pytest.warns(UserWarning, match="'retry_polcy' is ignored") as caught:
        StateGraph(Log).add_node("a", node, retry_polcy=RetryPolicy())
    assert [warning.filename for warning in caught] == [__file__]


def test_enum_members_name_nodes():
    class Step(enum.StrEnum):
        FIRST = "first"
        SECOND = "second"

    builder = StateGraph(Log).set_conditional_entry_point(lambda state: Step.FIRST)
    builder.add_node(Step.FIRST, lambda state: Command(goto=Step.SECOND))
    builder.add_node(Step.SECOND, node).set_finish_point(Step.SECOND)
    assert [type(name) for chunk in builder.compile().stream({}) for name in chunk] == [str, str]


def test_compiled_graph_is_not_changed_through_its_builder():
    builder = chain(a=logs("a"))
    graph = builder.compile()
    builder.add_node("b", logs("b")).add_edge("a", "b")
    assert graph.invoke({}) == {"log": ["a"]}
    assert builder.compile().invoke({}) == {"log": ["a", "b"]}


def test_deep_copies_run_as_the_originals_do():
    builder = chain(a=logs("a"))
    assert copy.deepcopy(builder).compile().invoke({}) == {"log": ["a"]}
    assert copy.deepcopy(builder.compile()).invoke({}) == {"log": ["a"]}


def test_builder_shows_what_was_added():
    retry, cache = RetryPolicy(), CachePolicy()
    spec = StateGraph(Log).add_node("a", node, retry_policy=retry, cache_policy=cache).nodes["a"]
    assert (spec.retry_policy, spec.cache_policy, spec.timeout) == (retry, cache, None)
    assert spec.runnable.invoke({}) == {"log": ["node"]}


def test_generator_is_given_the_state_and_its_last_item_counts():
    def count_up(state):
        yield {"value": state["value"] + 1}
        yield {"value": state["value"] + 2}

    assert chain(a=count_up).compile().invoke({"value": 1})["value"] == 3
