"""What a node's code is given, and what it can do through its task."""

import asyncio
import threading
import time
from typing import Annotated, TypedDict

import pytest

from surestep._langchain.context import running
from surestep.channels import EphemeralValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_config
from surestep.func import entrypoint, task
from surestep.graph import START, StateGraph
from surestep.runtime import ExecutionInfo, ServerInfo, get_runtime
from surestep.types import Command, RetryPolicy, Send, StateUpdate, TimeoutPolicy, interrupt
from tests.support.graphs import Log, chain, logs, parallel, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def only(node, **options):
    return StateGraph(Log).add_node("node", node, **options).add_edge(START, "node")


def seen_by_a_node(look, config=None):
    return only(lambda state: {"value": look()}).compile().invoke({}, config)["value"]


def test_a_node_in_a_subgraph_is_told_where_it_stands():
    seen = []
    inner = only(lambda state, config, runtime: seen.extend([config, runtime]), metadata={"k": 1})
    graph = chain(outer=inner.compile()).compile(InMemorySaver())
    before = time.time()
    graph.invoke({}, thread())
    config, runtime = seen
    outer = [*graph.get_state_history(thread())][1]
    ns = f"outer:{outer.tasks[0].id}"
    own = [*graph.get_state_history(thread(checkpoint_ns=ns))][1]
    checkpoint_id, id = own.config["configurable"]["checkpoint_id"], own.tasks[0].id
    assert config["metadata"] == {
        "thread_id": "t",
        "k": 1,
        "checkpoint_ns": ns,
        "langgraph_step": 1,
        "langgraph_node": "node",
        "langgraph_triggers": ("branch:to:node",),
        "langgraph_path": ("__pregel_pull", "node"),
        "langgraph_checkpoint_ns": f"{ns}|node:{id}",
    }
    place = {
        "checkpoint_ns": f"{ns}|node:{id}",
        "checkpoint_id": None,
        "checkpoint_map": {"": outer.config["configurable"]["checkpoint_id"], ns: checkpoint_id},
        "__pregel_task_id": id,
    }
    assert {key: config["configurable"][key] for key in place} == place
    began = runtime.execution_info.node_first_attempt_time
    assert before <= began <= time.time()
    assert runtime.execution_info == ExecutionInfo(
        checkpoint_id, f"{ns}|node:{id}", id, "t", None, 1, began
    )


def test_a_retry_stands_where_the_first_attempt_did():
    seen = []

    def sent(state, config, runtime):
        seen.append((config["metadata"], runtime.execution_info))
        if len(seen) == 1:
            raise ConnectionError

    builder = StateGraph(Log).add_node(sent, retry_policy=AT_ONCE)
    builder.add_conditional_edges(START, lambda _: Send("sent", {})).compile().invoke({})
    (metadata, info), again = seen
    assert again == (metadata, info.patch(node_attempt=2))
    assert metadata["langgraph_path"] == ("__pregel_push", 0, False)
    assert metadata["langgraph_triggers"] == ("__pregel_push",)
    assert info.checkpoint_id and info.node_first_attempt_time


def test_a_calls_path_leads_through_its_caller():
    path = task(lambda: get_config()["metadata"]["langgraph_path"])
    assert seen_by_a_node(lambda: path().result()) == (
        "__pregel_push",
        ("__pregel_pull", "node"),
        0,
        True,
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, None),
        ({"assistant_id": 7}, ServerInfo("7", "", None)),
        ({"graph_id": "agent"}, ServerInfo("", "agent", None)),
        ({"langgraph_auth_user": "ann"}, ServerInfo("", "", "ann")),
    ],
)
def test_server_info_is_there_if_the_config_has_any_part_of_it(given, expected):
    assert seen_by_a_node(lambda: get_runtime().server_info, {"configurable": given}) == expected


def test_the_runtime_has_the_previous_result_and_a_writer():
    @entrypoint(InMemorySaver())
    def flow(input, runtime):
        runtime.stream_writer(runtime.previous)
        return input

    flow.invoke("earlier", thread())
    assert [*flow.stream("later", thread(), stream_mode="custom")] == ["earlier"]


@pytest.mark.parametrize("called", [False, True])
def test_a_subgraph_inherits_its_nodes_metadata(called):
    inner = chain(work=lambda state, config: {"value": config["metadata"]["team"]}).compile()
    node = (lambda state: inner.invoke(state)) if called else inner
    assert only(node, metadata={"team": "red"}).compile().invoke({})["value"] == "red"


def test_a_plain_node_calls_a_graph_without_building_a_config():
    def look():
        chain(work=logs("done")).compile().invoke({})
        return "config" in vars(running())

    assert seen_by_a_node(look) is False


def directly(work):
    return work


def in_a_task(work):
    async def call(state):
        return await task(work)(state)

    return call


def in_a_subgraph(work):
    async def call(state):
        return await chain(work=work).compile().ainvoke(state)

    return call


def in_a_tasks_subgraph(work):
    return in_a_task(in_a_subgraph(work))


@pytest.mark.parametrize("place", [directly, in_a_task, in_a_subgraph, in_a_tasks_subgraph])
def test_a_runnable_anywhere_in_a_node_puts_off_its_idle_timeout(place):
    runnables = pytest.importorskip("langchain_core.runnables")
    watched = []

    async def work(state):
        long_ago = watched[0].watchdog.last_beat = watched[0].watchdog.last_beat - 1
        await runnables.RunnableLambda(str).ainvoke(0)
        return {"value": watched[0].watchdog.last_beat > long_ago}

    async def node(state):
        watched.append(running())
        return await place(work)(state)

    graph = only(node, timeout=TimeoutPolicy(idle_timeout=3600)).compile()
    assert asyncio.run(graph.ainvoke({}))["value"] is True


def test_a_task_and_a_subgraph_are_traced_inside_their_node():
    callbacks = pytest.importorskip("langchain_core.callbacks")
    names, parents = {None: None}, {}

    class Handler(callbacks.BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, name, **_):
            names[run_id], parents[name] = name, names[parent_run_id]

    inner = chain(work=logs("done")).compile(name="inner")
    call = task(name="call")(lambda: None)
    builder = chain(node=lambda state: call().result(), nested=inner)
    builder.compile(name="outer").invoke({}, {"callbacks": [Handler()]})
    assert parents == {
        "outer": None,
        "node": "outer",
        "call": "node",
        "nested": "outer",
        "inner": "nested",
        "work": "inner",
    }


def test_each_pushed_message_is_streamed_under_its_subgraph():
    pytest.importorskip("langchain_core")
    from surestep.graph.message import push_message

    def node(state):
        for text in ("draft", "final"):
            push_message({"role": "ai", "content": text, "id": "same"}, state_key=None)

    graph = chain(inner=only(node).compile()).compile()
    chunks = [*graph.stream({}, stream_mode="messages", subgraphs=True)]
    assert [message.content for _, (message, _) in chunks] == ["draft", "final"]
    assert all(ns == (metadata["checkpoint_ns"],) for ns, (_, metadata) in chunks)


def relays(state):
    """Do as a `RemoteGraph` does with the chunks that come from its server."""
    running().relay(["far:1"], "custom", sorted(running().subgraph_modes))
    running().relay(["far:1"], "debug", "unwanted")
    return {"value": running().subgraph_modes}


def test_a_remote_subgraphs_chunks_go_to_the_streams_that_want_them():
    graph = chain(inner=only(relays).compile()).compile()
    [(ns, mode, data)] = graph.stream({}, stream_mode=["custom", "tools"], subgraphs=True)
    assert [part.partition(":")[0] for part in ns] == ["inner", "node", "far"]
    assert (mode, data) == ("custom", ["custom", "tools"])


def test_a_remote_subgraphs_chunks_are_dropped_if_no_stream_wants_them():
    graph = only(relays).compile()
    assert graph.invoke({})["value"] == set()
    assert [*graph.stream({}, stream_mode=["custom", "updates"])] == [
        ("updates", {"node": {"value": set()}})
    ]


def test_an_early_write_to_an_unknown_key_is_blamed_on_its_node(caplog):
    def writer(state, config):
        config["configurable"]["__pregel_send"]([("lgo", [1])])

    chain(writer=writer).compile().invoke({})
    assert caplog.messages == [
        "Ignoring key 'lgo' from 'writer': the state has only ['log', 'value']."
    ]


def test_a_fresh_read_adds_the_nodes_writes_and_lets_nothing_fade():
    class State(TypedDict):
        hint: Annotated[str, EphemeralValue]
        value: object

    def node(state, config):
        config["configurable"]["__pregel_send"]([("value", "early")])
        seen.append(config["configurable"]["__pregel_read"](["hint", "value"], True))

    seen = []
    chain(State, node=node).compile().invoke({"hint": "brief"})
    assert seen == [{"hint": "brief", "value": "early"}]


def test_a_call_reads_the_state_of_its_node():
    read = task(lambda: get_config()["configurable"]["__pregel_read_state"]())
    graph = only(lambda state: {"value": read().result()}).compile()
    assert graph.invoke({"log": [1]})["value"] == {"log": [1]}
    assert entrypoint()(lambda input: read().result()).invoke("no state") == {}


def test_a_question_carries_its_schema():
    graph = only(lambda state: interrupt("age?", response_schema={"type": "integer"})).compile()
    assert graph.invoke({})["__interrupt__"][0].response_schema == {"type": "integer"}


@pytest.mark.parametrize("failures", [1, 2])
def test_a_node_that_uses_its_answer_in_a_retry_outlasts_a_siblings_failure(failures):
    errors, acted = [], []
    approved, failed = asyncio.Event(), asyncio.Event()

    async def act(state):
        if errors:
            raise errors.pop()
        answer = interrupt("act?")
        approved.set()
        await failed.wait()
        for _ in range(10):
            await asyncio.sleep(0)
        acted.append(answer)

    async def fail(state):
        interrupt("fail?")
        await approved.wait()
        failed.set()
        raise KeyError

    builder = parallel(fail=fail).add_node(act, retry_policy=AT_ONCE).add_edge(START, "act")
    graph = builder.compile(InMemorySaver())
    asked = asyncio.run(graph.ainvoke({}, thread()))["__interrupt__"]
    errors += [ConnectionError] * failures
    with pytest.raises(KeyError):
        asyncio.run(graph.ainvoke(Command(resume={one.id: "yes" for one in asked}), thread()))
    assert acted == ["yes"]


def test_a_subgraph_in_a_later_step_forgets_the_branch_that_was_left():
    inner = chain(count=lambda state: {"log": [1], "value": len(state["log"])}).compile(True)
    builder = chain(first=logs("first"), node=lambda state: {"value": inner.invoke({})["value"]})
    graph = builder.compile(InMemorySaver())
    assert graph.invoke({}, thread())["value"] == 0
    [early] = [state for state in graph.get_state_history(thread()) if state.next == ("first",)]
    assert graph.invoke(None, early.config)["value"] == 0


def test_the_routers_of_edits_do_not_make_a_reducer_work_twice():
    def extend(book, more):
        book.setdefault("entries", []).extend(more)
        return book

    class State(TypedDict):
        log: Annotated[dict, extend]

    builder = parallel(State, a=logs("a"), b=logs("b")).add_conditional_edges("a", lambda _: [])
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.bulk_update_state(thread(), [[StateUpdate({"log": [name * 2]}, name) for name in "ab"]])
    assert graph.get_state(thread()).values == {"log": {"entries": ["a", "b", "aa", "bb"]}}


def test_sync_nodes_on_an_event_loop_share_its_64_threads():
    busy, counts, full = set(), [], threading.Event()

    def sent(n):
        busy.add(n)
        counts.append(len(busy))
        if len(busy) >= 64:
            full.set()
        assert full.wait(60)
        time.sleep(0.005)
        busy.remove(n)

    builder = StateGraph(Log).add_node(sent)
    builder.add_conditional_edges(START, lambda _: [Send("sent", n) for n in range(100)])
    asyncio.run(builder.compile().ainvoke({}))
    assert max(counts) == 64
