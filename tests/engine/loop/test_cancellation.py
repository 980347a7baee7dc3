"""Cancelling stops every async node, waits for sync ones, and leaves a thread that resumes."""

import asyncio
import threading
import time
from contextlib import aclosing, suppress

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import GraphRecursionError, NodeCancelledError
from surestep.func import entrypoint, task
from tests.support.graphs import chain, logs, parallel, thread


class ProtocolSaver(InMemorySaver):
    async def aput(self, *args):
        await anyio.sleep(0.001)
        return self.put(*args)


@pytest.fixture(params=["memory", "protocol", "sqlite"])
def saver(request, tmp_path):
    if request.param == "sqlite":
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            yield saver
    else:
        yield InMemorySaver() if request.param == "memory" else ProtocolSaver()


class Hangs:
    """A node that hangs the first time, and notes when it has been stopped."""

    def __init__(self):
        self.started, self.stopped = anyio.Event(), False

    async def __call__(self, state):
        if not self.started.is_set():
            self.started.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.stopped = True
        return {"log": ["hung"]}


async def cancel_when(ready, run):
    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await ready()
        group.cancel_scope.cancel()


async def drain(stream):
    async with aclosing(stream):
        return [chunk async for chunk in stream]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("mode", [None, "updates", "custom"])
@pytest.mark.parametrize("shape", ["alone", "parallel", "nested"])
async def test_cancel_scope_stops_the_node_and_the_thread_resumes(saver, shape, mode, durability):
    node = Hangs()
    inner = {
        "alone": node,
        "parallel": parallel(hang=node, idle=lambda state: None).compile(),
        "nested": chain(child=chain(hang=node).compile()).compile(),
    }[shape]
    graph = chain(first=logs("first"), inner=inner).compile(saver)

    async def run():
        if mode:
            await drain(graph.astream({}, thread(), stream_mode=mode, durability=durability))
        await graph.ainvoke({}, thread(), durability=durability)

    await cancel_when(node.started.wait, run)
    assert node.stopped
    assert await graph.ainvoke(None, thread()) == {"log": ["first", "hung"]}


@pytest.mark.parametrize("shape", [chain, parallel])
async def test_sync_node_in_progress_is_awaited_and_not_repeated(saver, shape):
    started, runs = threading.Event(), []

    def slow(state):
        started.set()
        time.sleep(0.05)
        runs.append("slow")
        return {"log": ["slow"]}

    graph = shape(a=slow, b=lambda state: None).compile(saver)
    ready = lambda: anyio.to_thread.run_sync(started.wait)  # noqa: E731
    await cancel_when(ready, lambda: graph.ainvoke({}, thread()))
    assert runs == ["slow"]
    assert await graph.ainvoke(None, thread()) == {"log": ["slow"]}
    assert runs == ["slow"]


async def test_nodes_that_never_suspend_can_be_cancelled():
    async def spin(state):
        return None

    graph = chain(spin=spin).add_edge("spin", "spin").compile()
    with anyio.move_on_after(0.02) as scope:
        await graph.ainvoke({}, {"recursion_limit": 10**9})
    assert scope.cancelled_caught


async def test_many_short_runs_can_be_cancelled():
    async def nothing(state):
        return None

    graph = chain(a=nothing).compile()
    with anyio.move_on_after(0.02) as scope:
        while True:
            await graph.ainvoke({})
    assert scope.cancelled_caught


async def test_failure_stops_siblings_and_comes_out_unwrapped():
    node = Hangs()

    async def fail(state):
        await node.started.wait()
        raise KeyError("gone")

    with pytest.raises(KeyError, match="gone"):
        await parallel(fail=fail, hang=node).compile().ainvoke({})
    assert node.stopped


async def test_cancelling_an_entrypoint_stops_its_tasks():
    node = Hangs()
    hang = task(node, name="hang")

    @entrypoint(InMemorySaver())
    async def flow(_):
        return await hang({})

    await cancel_when(node.started.wait, lambda: flow.ainvoke(1, thread()))
    assert node.stopped
    assert await flow.ainvoke(None, thread()) == {"log": ["hung"]}


async def test_closing_a_stream_stops_the_step_in_progress():
    node = Hangs()

    async def quick(state):
        await node.started.wait()
        return {"log": ["quick"]}

    graph = parallel(hang=node, quick=quick).compile(InMemorySaver())
    async with aclosing(graph.astream({}, thread())) as stream:
        assert await anext(stream) == {"quick": {"log": ["quick"]}}
    assert node.stopped
    assert (await graph.aget_state(thread())).next == ("hang",)


def test_closing_a_sync_stream_stops_an_endless_subgraph():
    endless = chain(spin=logs("x")).add_edge("spin", "spin").compile()
    stream = chain(child=endless).compile().stream({}, {"recursion_limit": 10**9}, subgraphs=True)
    assert next(stream)[1] == {"spin": {"log": ["x"]}}
    stream.close()
    assert list(stream) == []


def test_node_that_swallows_cancellation_does_not_continue_the_run():
    ran = []

    async def stubborn(state):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(5)
        return {"log": ["stubborn"]}

    graph = chain(a=stubborn, b=ran.append).compile(InMemorySaver())
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(graph.ainvoke({}, thread()), 0.05))
    assert ran == []
    assert graph.get_state(thread()).values == {"log": ["stubborn"]}


def test_asyncio_timeout_inside_a_lone_node_is_the_nodes_own():
    async def impatient(state):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.001):
                await asyncio.sleep(5)
        return {"log": ["gave up"]}

    graph = chain(a=impatient, b=logs("b")).compile()
    assert asyncio.run(graph.ainvoke({})) == {"log": ["gave up", "b"]}


def test_cancelled_error_that_nobody_asked_for_is_a_failure():
    async def confused(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError, match="confused"):
        asyncio.run(chain(confused=confused).compile().ainvoke({}))


async def test_graph_that_calls_itself_without_end_is_refused():
    async def again(state):
        return await graph.ainvoke(state)

    graph = parallel(again=again, other=lambda state: None).compile()
    with pytest.raises(GraphRecursionError, match="nested more than"):
        await graph.ainvoke({})
