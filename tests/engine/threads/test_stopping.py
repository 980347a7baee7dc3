"""A run is stopped, in each way that there is, and the next call goes ahead."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from surestep._storage.ownership import rule
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import RunInterruptedError, ThreadBusyError
from surestep.types import Command, RetryPolicy
from tests.support.graphs import asks, chain, logs, thread

INTERRUPT = thread(if_busy="interrupt")
NEXT = {"log": ["next"]}


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path, monkeypatch):
    """With so long a lease, no test passes by waiting for it."""
    monkeypatch.setattr(rule, "GRACE", 0.2)
    if request.param == "memory":
        yield InMemorySaver(lease=600)
    else:
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db"), lease=600) as saver:
            yield saver


class Talker:
    """Says a word, and then goes on for ever, unless the input is the next one."""

    def __init__(self):
        self.began = threading.Event()

    async def __call__(self, state, writer):
        if "next" not in state["log"]:
            writer("word")
            self.began.set()
            await anyio.sleep_forever()

    async def has_begun(self):
        while not self.began.is_set():
            await anyio.sleep(0.005)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_interrupt_cancels_the_earlier_run_and_keeps_its_steps(saver, durability):
    talk = Talker()
    graph = chain(a=logs("a"), talk=talk).compile(saver)

    async def first():
        with pytest.raises(RunInterruptedError):
            await graph.ainvoke({}, thread(), durability=durability)
        await anyio.sleep(0.01)  # The caller's own task has not been cancelled.

    async with anyio.create_task_group() as group:
        group.start_soon(first)
        await talk.has_begun()
        assert (await graph.ainvoke(NEXT, INTERRUPT))["log"] == ["a", "next", "a"]


def test_interrupt_stops_a_sync_run_inside_a_subgraph_and_no_policy_retries_that(saver):
    began, attempts = threading.Event(), []

    def tick(state):
        began.set()
        time.sleep(0.005)

    inner = chain(tick=tick).add_conditional_edges("tick", lambda s: [] if s["log"] else "tick")
    inner = inner.compile()
    builder = chain(a=lambda state: None).add_edge("a", "call")
    retry = RetryPolicy(retry_on=Exception)
    builder.add_node(
        "call", lambda s: attempts.append(1) or (inner.invoke(s) and None), retry_policy=retry
    )
    graph = builder.compile(saver)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(graph.invoke, {}, thread())
        began.wait()
        assert graph.invoke(NEXT, INTERRUPT) == NEXT
        assert type(first.exception()) is RunInterruptedError
    assert len(attempts) == 2


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_interrupt_takes_an_idle_stream_and_keeps_what_it_showed(saver, durability):
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.stream({}, thread(), durability=durability)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, stream).result()
    assert graph.invoke(NEXT, INTERRUPT)["log"] == ["a", "next", "a", "b"]
    with pytest.raises(RunInterruptedError):
        next(stream)


async def test_a_repeated_answer_interrupts_nobody(saver):
    talk = Talker()
    graph = chain(ask=asks("ok?"), talk=talk).compile(saver)
    await graph.ainvoke({}, thread())
    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, Command(resume="yes"), thread())
        await talk.has_begun()
        with pytest.raises(ThreadBusyError):
            await graph.ainvoke(Command(resume="yes"), INTERRUPT)
        group.cancel_scope.cancel()


async def test_the_next_turn_waits_for_a_sync_node_of_a_cancelled_run(saver):
    began = threading.Event()

    def slow(state):
        if "next" not in state["log"]:
            began.set()
            time.sleep(0.6)
            return {"log": ["slow"]}

    graph, scope = chain(slow=slow).compile(saver), anyio.CancelScope()

    async def first():
        with scope:
            await graph.ainvoke({}, thread())

    async with anyio.create_task_group() as group:
        group.start_soon(first)
        await anyio.to_thread.run_sync(began.wait)
        scope.cancel()
        assert (await graph.ainvoke(NEXT, thread()))["log"] == ["slow", "next"]


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("how", ["astream", "astream_events"])
def test_the_next_turn_follows_a_break(saver, how, kept):
    talk, streams = Talker(), []
    graph = chain(talk=talk).compile(saver)

    def begin():
        streams.append(getattr(graph, how)({}, thread(), stream_mode="custom"))
        return streams[0] if kept else streams.pop()

    async def main():
        async for _ in begin():
            if talk.began.is_set():
                break
        assert await graph.ainvoke(NEXT, thread()) == NEXT

    asyncio.run(main())


def test_the_next_turn_follows_a_break_out_of_a_chain(saver):
    passthrough = pytest.importorskip("langchain_core.runnables").RunnablePassthrough
    graph = chain(talk=Talker()).compile(saver)

    async def main():
        async for _ in (passthrough() | graph.bind(stream_mode="custom")).astream({}, thread()):
            break
        assert await graph.ainvoke(NEXT, thread()) == NEXT

    asyncio.run(main())


def test_a_sync_edit_follows_a_break_in_async_code(saver):
    graph = chain(talk=Talker()).compile(saver)

    async def main():
        async for _ in graph.astream({}, thread(), stream_mode="custom"):
            break
        graph.update_state(thread(), NEXT)
        assert await graph.ainvoke(None, thread()) == NEXT

    asyncio.run(main())


def test_two_sync_streams_on_one_event_loop_leave_each_other_alone(saver):
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)

    async def request():
        for _ in graph.stream({}, thread()):
            await asyncio.sleep(0.01)

    async def main():
        return await asyncio.gather(request(), request(), return_exceptions=True)

    assert [type(result) for result in asyncio.run(main())] == [type(None), ThreadBusyError]
    assert graph.get_state(thread()).values["log"] == ["a", "b"]


@pytest.mark.parametrize("if_busy", ["raise", "wait"])
async def test_a_slow_reader_keeps_its_thread(saver, if_busy):
    graph, outcomes = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile(saver), []

    async def second():
        try:
            outcomes.append((await graph.ainvoke(NEXT, thread(if_busy=if_busy)))["log"][:4])
        except ThreadBusyError:
            outcomes.append("refused")

    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread()):
            if "a" in chunk:
                group.start_soon(second)
                await anyio.sleep(0.4)
    assert outcomes == ["refused" if if_busy == "raise" else ["a", "b", "c", "next"]]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_closed_event_loop_leaves_no_thread_busy(saver):
    graph, loop = chain(talk=Talker()).compile(saver), asyncio.new_event_loop()
    stream = graph.astream({}, thread(), stream_mode="custom")
    assert loop.run_until_complete(anext(stream)) == "word"
    loop.close()
    assert asyncio.run(graph.ainvoke(NEXT, thread())) == NEXT
    del stream
    gc.collect()


def test_a_stream_that_its_own_node_collects_does_not_deadlock(saver):
    dropped = threading.Event()

    def talk(state, writer):
        if "next" not in state["log"]:
            writer("word")
            dropped.wait()
            gc.collect()

    graph = chain(talk=talk).compile(saver)
    cycle = [graph.stream({}, thread(), stream_mode="custom")]
    cycle.append(cycle)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, cycle[0]).result()
    del cycle
    dropped.set()
    assert graph.invoke(NEXT, thread(if_busy="wait")) == NEXT


async def test_a_cancelled_sync_node_with_an_async_router_keeps_its_result(saver):
    began, acts = threading.Event(), []

    def act(state):
        began.set()
        time.sleep(0.1)
        acts.append(1)

    async def route(state):
        return "after"

    builder = chain(act=act).add_node("after", logs("after")).add_conditional_edges("act", route)
    graph = builder.compile(saver)
    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, {}, thread())
        await anyio.to_thread.run_sync(began.wait)
        group.cancel_scope.cancel()
    assert (await graph.ainvoke(None, thread()), acts) == ({"log": ["after"]}, [1])


@pytest.mark.parametrize("calls", [1, 2])
def test_a_sync_tool_that_a_stop_has_waited_for_keeps_its_result(saver, calls):
    messages = pytest.importorskip("langchain_core.messages")
    from surestep.graph import MessagesState
    from surestep.prebuilt import ToolNode

    began, acts = threading.Barrier(calls + 1), []

    def pay() -> str:
        """Pay."""
        began.wait()
        time.sleep(0.1)
        return "paid"

    graph = chain(MessagesState, tools=ToolNode([pay]), after=acts.append).compile(saver)
    asks = messages.AIMessage(
        "", tool_calls=[{"name": "pay", "args": {}, "id": str(n)} for n in range(calls)]
    )

    async def main():
        run = asyncio.create_task(graph.ainvoke({"messages": asks}, thread()))
        await asyncio.to_thread(began.wait)
        run.cancel()
        await asyncio.wait([run])
        assert run.cancelled() and not acts
        return await graph.ainvoke(None, thread())

    assert [message.content for message in asyncio.run(main())["messages"][1:]] == ["paid"] * calls
