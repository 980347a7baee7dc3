"""What a second call makes of the run that has its thread."""

import asyncio
import threading

import anyio
import pytest

from surestep._storage.ownership import owner, rule
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError, ThreadBusyError
from surestep.types import Command
from tests.support.graphs import asks, chain, logs, parallel, thread
from tests.support.savers import Claim

WAIT = thread(if_busy="wait")


class Gate:
    def __init__(self):
        self.entered, self.open, self.entries = anyio.Event(), anyio.Event(), 0

    async def __call__(self, state):
        self.entries += 1
        self.entered.set()
        await self.open.wait()
        return {"log": ["gate"]}


async def once_queued(action):
    """Act when a call is waiting for a thread."""
    with anyio.fail_after(10):
        while not owner._lines:
            await anyio.sleep(0.001)
    action()


def test_own_thread_is_refused_however_deep_the_call_is():
    saver = InMemorySaver()
    inner = chain(a=logs("a")).compile(saver)
    middle = chain(b=lambda state: inner.invoke({}, thread())).compile(saver)
    graph = chain(outer=lambda state: middle.invoke({}, thread("other"))).compile(saver)
    with pytest.raises(ThreadBusyError) as raised:
        graph.invoke({}, thread())
    assert str(raised.value) == (
        "Thread 't' is owned by the run that node 'outer' is part of. Leave out thread_id to "
        "call a graph as a subgraph, or give it a thread of its own."
    )


async def test_second_click_is_refused_though_the_first_run_ends_while_it_watches(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 600)
    graph = chain(gate=(gate := Gate())).compile(InMemorySaver())
    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, {}, thread())
        await gate.entered.wait()
        group.start_soon(once_queued, gate.open.set)
        with pytest.raises(ThreadBusyError):
            await graph.ainvoke({}, thread())
    assert gate.entries == 1


def test_call_waits_for_a_cancelled_run_whose_sync_node_has_yet_to_return(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 0)

    async def main():
        loop, has_begun, go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def slow(state):
            loop.call_soon_threadsafe(has_begun.set)
            assert go_on.wait(10)
            return {"log": ["slow"]}

        graph = chain(slow=slow, b=logs("b")).compile(InMemorySaver())
        first = asyncio.create_task(graph.ainvoke({}, thread()))
        await has_begun.wait()
        first.cancel()
        second = asyncio.create_task(graph.ainvoke(None, thread()))
        await asyncio.wait([second], timeout=0.01)
        go_on.set()
        return await second

    assert asyncio.run(main()) == {"log": ["slow", "b"]}


async def test_answer_from_inside_the_loop_lets_an_async_sibling_finish():
    graph = parallel(ask=asks("ok?"), gate=(gate := Gate())).compile(InMemorySaver())
    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread()):
            if "__interrupt__" in chunk:
                await gate.entered.wait()
                group.start_soon(once_queued, gate.open.set)
                result = await graph.ainvoke(Command(resume="yes"), thread())
    assert (result, gate.entries) == ({"log": ["yes", "gate"]}, 1)


async def test_answer_may_wait_for_a_question_that_is_shown_but_not_yet_stored():
    graph = parallel(ask=asks("ok?"), gate=(gate := Gate())).compile(InMemorySaver())
    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread(), durability="exit"):
            if "__interrupt__" in chunk:
                group.start_soon(graph.ainvoke, Command(resume="yes"), WAIT)
                await once_queued(gate.open.set)
    assert graph.get_state(thread()).values == {"log": ["yes", "gate"]}


async def test_answer_to_another_question_than_the_open_one_interrupts_nobody(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 0)
    graph = parallel(ask=asks("ok?"), gate=(gate := Gate())).compile(InMemorySaver())

    async def answer():
        with pytest.raises(ThreadBusyError, match="is busy"):
            await graph.ainvoke(Command(resume={"0" * 32: "yes"}), thread(if_busy="interrupt"))
        gate.open.set()

    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread()):
            if "__interrupt__" in chunk:
                group.start_soon(answer)
    assert graph.get_state(thread()).values == {"log": ["gate"]}


class Strict(InMemorySaver):
    """Has no default for the namespace, as a saver of another make may not."""

    async def aget_tuple(self, config):
        assert isinstance(config["configurable"]["checkpoint_ns"], str)
        return await super().aget_tuple(config)


async def test_answer_that_waits_for_an_unknown_owner_is_for_the_stored_question():
    saver = Strict()
    graph = chain(inner=chain(ask=asks("ok?")).compile()).compile(saver)
    await graph.ainvoke({}, thread())
    async with anyio.create_task_group() as group:
        group.start_soon(once_queued, Claim(saver).release)
        assert await graph.ainvoke(Command(resume="yes"), WAIT) == {"log": ["yes"]}


async def test_answer_that_waits_for_a_thread_with_nothing_stored_is_refused():
    saver = InMemorySaver()
    graph = chain(ask=asks("ok?")).compile(saver)
    async with anyio.create_task_group() as group:
        group.start_soon(once_queued, Claim(saver).release)
        with pytest.raises(EmptyInputError, match="does not exist"):
            await graph.ainvoke(Command(resume="yes"), WAIT)
