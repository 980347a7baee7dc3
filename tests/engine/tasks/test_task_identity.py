"""The ids of tasks, calls and notes, and what is stored under them.

A paused thread outlives the version that stored it, so these are part of the storage format.
"""

import asyncio
import hashlib
import sqlite3
import uuid
from contextlib import closing

import pytest

from surestep._values.digests import digest_arguments
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import task
from surestep.graph import START, StateGraph
from surestep.nodes import in_parallel
from surestep.runtime import get_runtime
from surestep.types import Command, RetryPolicy, Send, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def derived(*parts):
    text = "|".join(map(str, parts))
    return str(uuid.UUID(hashlib.blake2s(text.encode(), digest_size=16).hexdigest()))


def own_id():
    return get_runtime().execution_info.task_id


def logs_its_id(state):
    return {"log": [own_id()]}


def stored_by(node):
    """Return the id of a node's task, and what it has stored by the time that it pauses."""

    async def pausing(state):
        await node()
        interrupt("last")

    saver = InMemorySaver()
    graph = chain(node=pausing).compile(saver)
    asyncio.run(graph.ainvoke({}, thread()))
    id, writes = graph.get_state(thread()).tasks[0].id, saver.get_tuple(thread()).pending_writes
    return id, [write for write in writes if write[0] != derived(id, "question", "note", 0)]


def under(wanted, writes):
    return {id: value for id, key, value in writes if key == wanted}


def test_without_a_checkpointer_no_two_tasks_share_an_id():
    inner = chain(work=logs_its_id).compile()

    def node(state):
        return {"log": [own_id(), *inner.invoke({})["log"], *inner.invoke({})["log"]]}

    def twice(state):
        return [Send("node", {}), Send("node", {})] if len(state["log"]) < 9 else []

    graph = chain(node=node).add_conditional_edges("node", lambda state: "again")
    graph = graph.add_node("again", lambda state: None).add_conditional_edges("again", twice)
    ids = [id for _ in range(2) for id in graph.compile().invoke({})["log"]]
    assert len(set(ids)) == len(ids) == 18


def test_without_a_checkpointer_a_node_has_a_new_id_in_each_step():
    builder = chain(node=logs_its_id)
    builder.add_conditional_edges("node", lambda state: ["node"] if len(state["log"]) < 2 else [])
    first, second = builder.compile().invoke({})["log"]
    assert first != second


def test_a_retry_keeps_the_ids_inside_its_subgraph():
    ids = []

    def work(state):
        ids.append(own_id())
        if len(ids) == 1:
            raise ConnectionError

    builder = StateGraph(Log).add_node("inner", chain(work=work).compile(), retry_policy=AT_ONCE)
    builder.add_edge(START, "inner").compile().invoke({})
    assert ids == [ids[0]] * 2


def test_a_handlers_id_derives_from_the_task_that_failed():
    def fail(state):
        raise ValueError(own_id())

    def handle(state, error):
        return {"log": [*error.error.args, own_id()]}

    builder = StateGraph(Log).add_node(fail, error_handler=handle).add_edge(START, "fail")
    failed, handler = builder.compile().invoke({})["log"]
    assert handler == derived(failed, "__error_handler__fail", None)


def test_calls_are_stored_by_caller_name_and_number_with_a_rank_if_they_end_out_of_turn():
    @task
    async def echo(text, after=None):
        if after:
            await after.wait()
        return text

    async def node():
        await echo("first")
        overtaken = asyncio.Event()
        slow = echo("slow", overtaken)
        await echo("quick")
        overtaken.set()
        await slow

    id, writes = stored_by(node)
    first, slow, quick = (derived(id, "echo", number) for number in range(3))
    assert under("__return__", writes) == {first: "first", slow: "slow", quick: "quick"}
    assert under("__route__", writes) == {slow: {"rank": 2}, quick: {"rank": 1}}


async def echoed(item):
    return item


def test_branches_are_stored_by_their_keys_and_have_no_rank():
    id, writes = stored_by(lambda: in_parallel(echoed, [1, 2], ["a", "b"], blocking=False))
    assert under("__return__", writes) == {
        derived(id, "node", "0|0|a"): 1,
        derived(id, "node", "0|1|b"): 2,
    }
    assert under("__route__", writes) == under("__note__", writes) == {}


def test_concurrent_branches_are_noted_by_their_keys():
    id, writes = stored_by(
        lambda: asyncio.create_task(in_parallel(echoed, [1, 2], ["a", "b"], blocking=False))
    )
    assert {key: note[:3] for key, note in under("__note__", writes).items()} == {
        derived(id, "call", "note", 0): [0, "node", digest_arguments(["a", "b"])],
        derived(id, "subgraph", "note", 0): [0, "node", digest_arguments("a")],
        derived(id, "subgraph", "note", 1): [1, "node", digest_arguments("b")],
    }


@pytest.mark.parametrize("in_branch", [False, True])
def test_concurrent_subgraphs_are_noted_by_their_input(in_branch):
    inner = chain(work=logs("done")).compile()

    async def gather(inputs):
        await asyncio.gather(*(inner.ainvoke({"value": value}) for value in inputs))

    id, writes = stored_by(
        lambda: in_parallel(gather, ["xy", ""], "ab", blocking=False) if in_branch else gather("xy")
    )
    caller = derived(id, "node", "0|0|a") if in_branch else id
    x, y = (under("__note__", writes)[derived(caller, "subgraph", "note", n)] for n in range(2))
    assert (x[:2], y[:2]) == ([0, "graph"], [1, "graph"])
    assert x[2] != y[2]


@pytest.mark.parametrize(
    ("branches", "suffixes"), [("a", ["", "|1"]), ("ab", ["", "|0.1", "|1", "|1.1"])]
)
def test_each_subgraph_that_a_node_calls_has_a_namespace_of_its_own(branches, suffixes):
    inner = chain(work=lambda state, config: {"value": config["metadata"]["checkpoint_ns"]})

    async def twice(item):
        return [(await inner.compile().ainvoke({}))["value"] for _ in range(2)]

    async def node(state):
        pairs = await in_parallel(twice, branches, branches, blocking=False)
        return {"value": own_id(), "log": [ns for pair in pairs for ns in pair]}

    done = asyncio.run(chain(node=node).compile(InMemorySaver()).ainvoke({}, thread()))
    assert done["log"] == [f"node:{done['value']}{suffix}" for suffix in suffixes]


def fan_out(count):
    """Return a graph whose step has a node, some Sends, and a node that pauses it."""
    builder = parallel(ask=asks("?"), plain=logs("plain")).add_node("sent", lambda n: {"log": [n]})
    return builder.add_conditional_edges(START, lambda _: [Send("sent", n) for n in range(count)])


def test_writes_are_stored_with_their_tasks_path(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        fan_out(2).compile(saver).invoke({}, thread())
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        paths = {path for (path,) in database.execute("SELECT task_path FROM surestep_writes")}
    assert paths - {"", "~__pregel_pull, __start__"} == {
        "~__pregel_pull, ask",
        "~__pregel_pull, plain",
        "~__pregel_push, 0000000000",
        "~__pregel_push, 0000000001",
    }


def test_a_saver_lists_writes_in_the_order_of_their_tasks():
    saver = InMemorySaver()
    fan_out(12).compile(saver).invoke({}, thread())
    listed = [*under("log", saver.get_tuple(thread()).pending_writes).values()]
    assert listed == [["plain"], *([n] for n in range(12))]


def test_sends_are_started_before_nodes():
    builder = parallel(plain=logs("plain")).add_node("sent", logs("sent"))
    graph = builder.add_conditional_edges(START, lambda _: Send("sent", {})).compile()
    started = [chunk["name"] for chunk in graph.stream({}, stream_mode="tasks") if "input" in chunk]
    assert started == ["sent", "plain"]


def test_a_task_that_ends_in_a_fork_is_found_there_again():
    answers = []

    def once(state):
        answers.append(interrupt("once"))

    graph = parallel(once=once, other=asks("other")).compile(InMemorySaver())
    ids = {asked.value: asked.id for asked in graph.invoke({}, thread())["__interrupt__"]}
    paused = graph.get_state(thread()).config
    graph.invoke(Command(resume=dict.fromkeys(ids.values(), "old")), thread())
    graph.invoke(Command(resume={ids["once"]: "new"}), paused)
    assert graph.get_state(thread()).next == ("other",)
    assert answers == ["old", "new"]
