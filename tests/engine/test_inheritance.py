"""What a graph takes over from the node, or the Runnable, in which it is called."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config

from surestep._langchain.context import current_attempt
from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_config
from surestep.store.memory import InMemoryStore
from tests.support.graphs import chain, logs, thread

shows_config = chain(a=lambda state, config: {"value": config}).compile()


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.names, self.ids, self.parents = [], [], []

    def on_chain_start(self, serialized, inputs, *, name, run_id, parent_run_id, **kwargs):
        self.names.append(name)
        self.ids.append(run_id)
        self.parents.append(parent_run_id)


def under(ambient, function, *args):
    """Call a function in a context that has nothing but LangChain's variable."""
    context = Context()
    context.run(var_child_runnable_config.set, ambient)
    return context.run(function, *args)


def as_node(graph):
    return graph


def as_call(graph):
    return lambda state: graph.invoke({})


def as_separate_run(graph):
    return lambda state: graph.invoke({}, thread("own"))


@pytest.mark.parametrize("use", [as_node, as_call, as_separate_run])
def test_a_graphs_own_config_is_added_to_what_it_inherits(use):
    inner = shows_config.with_config(tags=["inner"], configurable={"model": "small"})
    outer = chain(node=use(inner)).compile()
    config = outer.invoke({}, {"tags": ["outer"], **thread(user="ann")})["value"]
    assert sorted(config["tags"]) == ["inner", "outer"]
    thread_id = "own" if use is as_separate_run else "t"
    expected = {"model": "small", "user": "ann", "thread_id": thread_id}
    assert config["configurable"].items() >= expected.items()


def test_a_graph_in_a_runnable_inherits_its_config():
    runnable = RunnableLambda(as_call(shows_config))
    assert runnable.invoke({}, {"tags": ["around"]})["value"]["tags"] == ["around"]


def test_an_inherited_config_needs_no_configurable():
    assert under({"tags": ["around"]}, shows_config.invoke, {})["value"]["tags"] == ["around"]


def test_the_name_and_id_of_a_run_are_not_inherited():
    heard, taken, own = Recorder(), uuid.uuid4(), uuid.uuid4()
    ambient = {"callbacks": [heard], "run_name": "around", "run_id": taken}
    graph = chain(a=logs("a")).compile(name="graph")
    under(ambient, graph.invoke, {})
    under(ambient, graph.with_config(run_name="bound").invoke, {}, {"run_id": own})
    assert heard.names == ["graph", "a", "bound", "a"]
    assert taken not in heard.ids
    assert heard.ids[2] == own


def test_the_handlers_of_a_graph_and_of_its_call_both_hear():
    bound, given = Recorder(), Recorder()
    graph = chain(a=logs("a")).compile(name="graph").with_config(callbacks=[bound])
    graph.invoke({}, {"callbacks": [given]})
    assert bound.names == given.names == ["graph", "a"]


def test_a_subgraphs_handler_hears_it_though_nobody_listens_to_the_parent():
    heard = Recorder()
    inner = chain(a=logs("a")).compile(name="inner").with_config(callbacks=[heard])
    chain(node=inner).compile().invoke({})
    assert heard.names == ["inner", "a"]


@pytest.mark.parametrize("passes_on", [False, True])
def test_a_call_with_callbacks_stays_in_the_trace_of_its_node(passes_on):
    around, own = Recorder(), Recorder()
    inner = chain(a=logs("a")).compile(name="inner")

    def node(state, config):
        inner.invoke({}, config if passes_on else {"callbacks": [own]})

    chain(node=node).compile(name="outer").invoke({}, {"callbacks": [around]})
    assert around.names == ["outer", "node", "inner", "a"]
    assert around.parents == [None, *around.ids[:-1]]
    assert own.names == ([] if passes_on else ["inner", "a"])


def labels(output):
    metadata = output["value"]["metadata"]
    return {key: value for key, value in metadata.items() if not key.startswith("langgraph_")}


def test_ids_among_the_configurables_become_metadata_unless_it_has_them():
    config = thread(run_id="r", graph_id="g", assistant_id="", user="ann")
    assert labels(shows_config.invoke({}, config)) == {
        "thread_id": "t",
        "run_id": "r",
        "graph_id": "g",
    }
    config["metadata"] = {"graph_id": "mine"}
    assert labels(shows_config.invoke({}, config))["graph_id"] == "mine"


@pytest.mark.parametrize(
    ("given", "label", "value"),
    [({"graph_id": "inner"}, "graph_id", "outer"), ({"thread_id": "own"}, "thread_id", "own")],
)
def test_only_a_separate_run_replaces_the_ids_in_its_metadata(given, label, value):
    outer = chain(node=lambda state: shows_config.invoke({}, {"configurable": given})).compile()
    assert labels(outer.invoke({}, thread(graph_id="outer")))[label] == value


def with_only_the_variable(graph):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(under, var_child_runnable_config.get(), graph.invoke, {}).result()


def with_only_a_copy_of_the_config(graph):
    return under({**get_config()}, graph.invoke, {})


def in_a_runnable_with_other_configurables(graph):
    return RunnableLambda(as_call(graph)).invoke({}, {"configurable": {"model": "small"}})


@pytest.mark.parametrize(
    "call",
    [
        with_only_the_variable,
        with_only_a_copy_of_the_config,
        in_a_runnable_with_other_configurables,
    ],
)
def test_any_one_tie_to_its_node_makes_a_call_a_subgraph(call):
    inner = chain(a=lambda state, writer: writer("inside")).compile()
    outer = chain(node=lambda state: call(inner)).compile()
    (((where,), chunk),) = outer.stream({}, stream_mode="custom", subgraphs=True)
    assert (where.partition(":")[0], chunk) == ("node", "inside")


def test_calling_a_subgraph_does_not_build_the_nodes_config():
    def node(state):
        shows_config.invoke({})
        return {"value": "config" in vars(current_attempt.get())}

    assert chain(node=node).compile().invoke({})["value"] is False


@pytest.mark.parametrize("passes_on", [False, True])
def test_the_nodes_thread_id_makes_a_subgraph_only_as_part_of_the_nodes_config(passes_on):
    def node(state, config):
        return shows_config.invoke({}, config if passes_on else thread())

    config = chain(node=node).compile().invoke({}, thread())["value"]
    assert config["configurable"]["checkpoint_ns"].startswith("node:" if passes_on else "a:")


def test_a_thread_id_at_the_top_of_the_config_also_makes_a_separate_run():
    inner = chain(a=logs("a")).compile(InMemorySaver())
    chain(node=lambda state: inner.invoke({}, {"thread_id": "own"})).compile().invoke({})
    assert inner.get_state(thread("own")).values == {"log": ["a"]}


def test_a_separate_run_may_start_from_an_old_checkpoint_of_its_thread():
    inner = chain(a=lambda state: None).compile(InMemorySaver())
    inner.invoke({"log": [1]}, thread("own"))
    earlier = inner.get_state(thread("own")).config
    inner.invoke({"log": [2]}, thread("own"))
    outer = chain(node=lambda state: inner.invoke({"log": [3]}, earlier)).compile()
    assert outer.invoke({}) == {"log": [1, 3]}


@pytest.mark.parametrize(
    ("use", "have_stores", "used"),
    [
        (as_node, {"outer", "inner"}, "outer"),
        (as_node, {"inner"}, "inner"),
        (as_call, {"outer", "inner"}, "outer"),
        (as_separate_run, {"outer", "inner"}, "inner"),
        (as_separate_run, {"outer"}, "outer"),
    ],
)
def test_a_subgraph_prefers_its_parents_store_and_a_separate_run_its_own(use, have_stores, used):
    stores = {name: InMemoryStore() for name in have_stores}
    inner = chain(a=lambda state, store: {"value": store}).compile(store=stores.get("inner"))
    outer = chain(node=use(inner)).compile(store=stores.get("outer"))
    assert outer.invoke({})["value"] is stores[used]
