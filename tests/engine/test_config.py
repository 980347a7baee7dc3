"""How config, context and the runtime reach nodes, and what batches do."""

import copy
import dataclasses
import threading
import uuid
from typing import TypedDict

import anyio
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config

from surestep.callbacks import GraphCallbackHandler
from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_config, get_store
from surestep.errors import GraphRecursionError
from surestep.func import task
from surestep.graph import END, START, StateGraph
from surestep.managed import RemainingSteps
from surestep.runtime import Runtime, ServerInfo, get_runtime
from surestep.store.memory import InMemoryStore
from surestep.types import Command, TracePolicy, omit_payload
from tests.support.graphs import Log, asks, chain, logs, thread

reports_config = chain(a=lambda state: {"value": copy.deepcopy(get_config()["metadata"])}).compile()


def test_call_is_merged_over_with_config():
    graph = chain(a=lambda state, config: {"value": config}).compile()
    graph = graph.with_config(tags=["bound"], metadata={"m": 0, "n": 0}, configurable={"j": 0})
    given = {"tags": ["given"], "metadata": {"m": 1}, "k": 1, "recursion_limit": None}
    config = graph.invoke({}, given)["value"]
    assert config["tags"] == ["bound", "given"]
    assert config["configurable"].items() >= {"j": 0, "k": 1}.items()
    assert config["metadata"].items() >= {"m": 1, "n": 0, "langgraph_node": "a"}.items()
    assert "recursion_limit" not in config


@pytest.mark.parametrize(
    "inner",
    [
        reports_config,
        reports_config.with_config(metadata={"user": "default"}),
        lambda state: reports_config.invoke({}),
        lambda state, config: reports_config.invoke({}, config),
        RunnableLambda(lambda state: reports_config.invoke({})),
        lambda state: reports_config,
    ],
)
def test_subgraphs_inherit_however_they_are_called(inner):
    metadata = chain(inner=inner).compile().invoke({}, {"metadata": {"user": "ann"}})["value"]
    assert metadata["user"] == "ann"
    assert metadata["langgraph_checkpoint_ns"].startswith("inner:")


def test_call_with_a_thread_of_its_own_is_a_separate_run():
    inner = chain(a=logs("a")).compile(InMemorySaver())

    def node(state, config):
        inner.invoke({}, thread("own"))
        return inner.invoke({}, thread(**config["configurable"] | {"thread_id": "own"}))

    output = chain(node=node).compile(InMemorySaver()).invoke({}, thread())
    assert output == inner.get_state(thread("own")).values == {"log": ["a", "a"]}


def test_config_carries_its_run_into_a_bare_thread_but_not_past_its_end():
    inner, found = chain(a=lambda state: {"value": get_runtime().context}).compile(), []

    def node(state, config):
        worker = threading.Thread(target=lambda: found.append(inner.invoke({}, config)["value"]))
        worker.start()
        worker.join()
        return {"value": config}

    config = chain(node=node).compile().invoke({}, context="outer")["value"]
    assert found == ["outer"]
    assert inner.invoke({}, config)["value"] is None


def test_recursion_limit():
    class State(TypedDict):
        left: RemainingSteps
        value: int

    graph = chain(State, a=lambda state: {"value": state["left"]}).compile()
    assert graph.invoke({}) == {"value": 10006}
    piped = RunnableLambda(lambda input: input) | graph
    assert piped.invoke({}, {"recursion_limit": 7}) == {"value": 6}
    with pytest.raises(GraphRecursionError, match="Recursion limit of 1 reached"):
        graph.with_config(recursion_limit=1).invoke({})


def test_runtime():
    @dataclasses.dataclass
    class Context:
        user: str

    store, run_id = InMemoryStore(), uuid.uuid4()
    inner = chain(a=lambda state: {"value": get_runtime(), "log": [get_store()]}).compile()
    builder = StateGraph(Log, Context).add_node("inner", inner).add_edge(START, "inner")
    config = {**thread(7, graph_id="g"), "run_id": run_id}
    output = builder.compile(store=store).invoke({}, config, context={"user": "ann"})
    runtime, info = output["value"], output["value"].execution_info
    assert (runtime.context, runtime.store, output["log"]) == (Context("ann"), store, [store])
    assert (info.thread_id, info.run_id, info.node_attempt) == ("7", str(run_id), 1)
    assert runtime.server_info == ServerInfo("", "g")
    assert runtime.patch_execution_info(node_attempt=2).execution_info.node_attempt == 2
    merged = runtime.merge(Runtime(context="other"))
    assert (merged.context, merged.store, merged.drain_requested) == ("other", store, False)


def test_node_reads_its_own_writes_through_the_config():
    @task
    def helper(config):
        read, send = (
            config["configurable"]["__pregel_read"],
            config["configurable"]["__pregel_send"],
        )
        send([("log", ["helper"])])
        return read("log"), read(["log", "missing"], True), read("missing")

    def node(state, config):
        config["configurable"]["__pregel_send"]([("log", ["node"])])
        return {"value": helper().result(), "log": ["returned"]}

    assert chain(node=node).compile().invoke({}) == {
        "log": ["node", "helper", "returned"],
        "value": ([], {"log": ["node", "helper"]}, None),
    }


def test_mistakes():
    async def node(state): ...

    with pytest.raises(RuntimeError, match="outside of a runnable context"):
        get_config()
    with pytest.raises(TypeError, match='No synchronous function provided to "a"'):
        chain(a=node).compile().invoke({})
    with pytest.raises(RuntimeError, match="checkpointer=True cannot be used for root"):
        chain(a=node).compile(True).invoke({}, thread())
    with pytest.raises(ValueError, match="thread_id"):
        chain(a=node).compile(InMemorySaver()).invoke({})
    with pytest.raises(TypeError, match="config"):
        chain(a=node).compile().invoke({}, "thread")
    with pytest.raises(ValueError, match="No checkpointer set"):
        chain(a=node).compile().get_state(thread())


invert = chain(a=lambda state: {"value": 1 / state["value"]}).compile()


def test_batch():
    inputs = [{"value": value} for value in (1, 0, 2)]
    first, error, last = invert.batch(inputs, {"max_concurrency": 2}, return_exceptions=True)
    assert (first["value"], type(error), last["value"]) == (1, ZeroDivisionError, 0.5)
    assert invert.batch([]) == []
    with pytest.raises(ZeroDivisionError):
        invert.batch(inputs)
    with pytest.raises(ValueError, match="1 configs for 3 inputs"):
        invert.batch(inputs, [{}])


async def test_failure_in_an_async_batch_cancels_the_rest():
    async def node(state):
        await anyio.sleep(1 / state["value"])

    with pytest.raises(ZeroDivisionError):
        await chain(a=node).compile().abatch([{"value": 1e-6}, {"value": 0}])


class Recorder(GraphCallbackHandler, BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_chain_start(self, serialized, inputs, *, name, **kwargs):
        self.events.append((name, inputs))

    def on_chain_error(self, error, **kwargs):
        self.events.append(type(error))

    def on_interrupt(self, event):
        self.events.append([question.value for question in event.interrupts])

    def on_resume(self, event):
        self.events.append("resumed")


def test_callbacks_hear_of_graphs_nodes_tasks_and_routers():
    add = task(name="add")(lambda x, y: x + y)
    builder = StateGraph(Log).add_edge(START, "a").add_edge("a", "secret")
    builder.add_node("a", lambda state: {"value": add(1, y=2).result()})
    builder.add_node("secret", logs(1), trace_policy=TracePolicy(process_inputs=omit_payload))
    builder.add_conditional_edges("a", lambda state: END)
    recorder = Recorder()
    builder.compile().invoke({}, {"callbacks": [recorder], "run_name": "mine"})
    assert recorder.events == [
        ("mine", {}),
        ("a", {"log": []}),
        ("add", {"x": 1, "y": 2}),
        ("condition", {"log": [], "value": 3}),
        ("secret", {"log": [], "value": 3}),
    ]


def test_callbacks_hear_of_pauses_and_failures():
    builder = chain(a=asks("Sure?")).add_conditional_edges("a", lambda state: 1 / 0)
    recorder = Recorder()
    graph = builder.compile(InMemorySaver()).with_config(callbacks=[recorder])
    graph.invoke({}, thread())
    assert recorder.events[-1] == ["Sure?"]
    with pytest.raises(ZeroDivisionError):
        graph.invoke(Command(resume=1), thread())
    assert "resumed" in recorder.events
    assert recorder.events[-3:] == [ZeroDivisionError] * 3


def test_a_thread_id_is_no_config():
    graph = chain(a=logs("a")).compile(InMemorySaver())
    for call in (graph.get_state, lambda config: graph.invoke({}, config)):
        with pytest.raises(TypeError, match="config must be a dict"):
            call("1")


def test_langchains_variable_holds_the_nodes_config_as_a_mapping():
    kept = []
    chain(a=lambda state: kept.append(var_child_runnable_config.get())).compile().invoke({})
    (config,) = kept
    assert isinstance(config, dict)
    assert config["metadata"]["langgraph_node"] == "a"
    assert config == {**config} == config | {} == {} | config == copy.copy(config)
    assert len(config) == len(config.keys()) > 0


def test_an_unknown_keyword_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="'thread_id'") as caught:
        chain(a=lambda state: None).compile().invoke({}, thread_id="1")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("during", "checkpoints"), [(True, 3), (False, 1)])
def test_checkpoint_during_chooses_a_durability(during, checkpoints):
    graph = chain(a=lambda state: None).compile(InMemorySaver())
    with pytest.warns(DeprecationWarning, match="durability"):
        graph.invoke({}, thread(), checkpoint_during=during)
    assert len(list(graph.get_state_history(thread()))) == checkpoints
