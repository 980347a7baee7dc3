"""Defaults that surestep gets right, and ordinary habits that those defaults must not break."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, StateGraph
from surestep.types import Command, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    cost: Annotated[int, operator.add]


def logs(entry):
    return lambda state: {"log": [entry], "cost": 1}


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def chain(**nodes):
    return StateGraph(Log).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def test_subgraph_does_not_hand_back_what_it_was_given():
    """With the same reducer on both sides, every write is merged once."""
    graph = chain(a=logs("a"), child=chain(b=logs("b")).compile()).compile()
    assert graph.invoke({"log": ["in"], "cost": 10}) == {"log": ["in", "a", "b"], "cost": 12}


def test_subgraph_writes_are_merged_once_across_a_pause():
    child = chain(b=logs("b"), ask=asks("ok?")).compile()
    graph = chain(a=logs("a"), child=child).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["log"] == ["a", "b", "yes"]


@pytest.mark.parametrize("target", ["shpi", Send("shpi", {})], ids=["name", "send"])
def test_route_to_no_node_is_an_error(target):
    """A run that skipped its remaining work does not report success."""
    builder = chain(pack=logs("pack")).add_node("ship", logs("ship"))
    graph = builder.add_conditional_edges("pack", lambda state: [target]).compile()
    with pytest.raises(Exception, match="shpi"):
        graph.invoke({})


def test_an_answer_is_used_once():
    """Continuing without an answer never answers the next question with the previous reply."""
    child = chain(first=asks("refund?"), second=asks("close account?")).compile()
    graph = chain(child=child).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    assert [i.value for i in graph.invoke(None, THREAD).get("__interrupt__", [])] == [
        "close account?"
    ]


def test_resuming_an_unknown_thread_starts_nothing():
    ran = []
    graph = chain(act=ran.append).compile(InMemorySaver())
    with pytest.raises(Exception, match="mistyped"):
        graph.invoke(Command(resume="yes"), {"configurable": {"thread_id": "mistyped"}})
    assert ran == []


def test_unknown_checkpoint_id_leaves_the_thread_alone():
    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.invoke({"log": ["first"]}, THREAD)
    with pytest.raises(Exception, match="no-such-id"):
        graph.invoke({}, {"configurable": {"thread_id": "t", "checkpoint_id": "no-such-id"}})
    assert graph.get_state(THREAD).values["log"] == ["first", "a"]


def test_paused_node_missing_after_a_deploy_is_an_error():
    saver = InMemorySaver()
    chain(approve=asks("ok?")).compile(saver).invoke({}, THREAD)
    with pytest.raises(Exception, match="approve"):
        chain(review=asks("ok?")).compile(saver).invoke(Command(resume="yes"), THREAD)
    assert chain(approve=asks("ok?")).compile(saver).invoke(Command(resume="yes"), THREAD)[
        "log"
    ] == ["yes"]


def test_max_concurrency_covers_nested_fan_out():
    active, peaks = [], []

    async def work(state):
        active.append(None)
        peaks.append(len(active))
        await asyncio.sleep(0.01)
        active.pop()

    def fan_out(node):
        builder = StateGraph(Log).add_node("n", node)
        return builder.add_conditional_edges(START, lambda state: [Send("n", {})] * 4).compile()

    asyncio.run(asyncio.wait_for(fan_out(fan_out(work)).ainvoke({}, {"max_concurrency": 3}), 5))
    assert (len(peaks), max(peaks)) == (16, 3)


def test_resuming_from_inside_the_stream_loop():
    """A stream that has shown its interrupt does not keep the thread busy."""
    graph = chain(ask=asks("ok?")).compile(InMemorySaver())
    results = [
        graph.invoke(Command(resume="yes"), THREAD)["log"]
        for chunk in graph.stream({}, THREAD, durability="sync")
        if "__interrupt__" in chunk
    ]
    assert results == [["yes"]]


def test_abandoned_stream_does_not_keep_the_thread_busy():
    graph = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile(InMemorySaver())

    async def main():
        stream = graph.astream({}, THREAD, stream_mode="values", durability="sync")
        async for values in stream:
            if values["log"]:
                break
        log = (await graph.ainvoke(None, THREAD))["log"]
        await stream.aclose()
        return log

    assert asyncio.run(main()) == ["a", "b", "c"]


def test_blocking_node_does_not_block_the_event_loop():
    graph = chain(slow=lambda state: time.sleep(0.2)).compile()

    async def main():
        running, ticks = asyncio.ensure_future(graph.ainvoke({})), 0
        while not running.done():
            await asyncio.sleep(0.01)
            ticks += 1
        return ticks

    assert asyncio.run(main()) >= 5


def test_timeout_inside_a_parallel_node_cancels_only_its_own_block():
    async def impatient(state):
        with anyio.move_on_after(0.01):
            await anyio.sleep(5)
        return {"log": ["gave up"]}

    async def patient(state):
        await anyio.sleep(0.05)
        return {"log": ["done"]}

    builder = StateGraph(Log).add_node(impatient).add_node(patient)
    graph = builder.add_edge(START, "impatient").add_edge(START, "patient").compile()
    assert asyncio.run(graph.ainvoke({}))["log"] == ["gave up", "done"]


def test_runs_on_trio():
    async def work(job):
        await anyio.sleep(0.01 * (3 - job["cost"]))
        return {"log": [job["cost"]]}

    builder = StateGraph(Log).add_node(work)
    builder.add_conditional_edges(
        START, lambda state: [Send("work", {"cost": n}) for n in range(3)]
    )
    graph = builder.compile(InMemorySaver())
    assert anyio.run(graph.ainvoke, {}, THREAD, backend="trio")["log"] == [0, 1, 2]
