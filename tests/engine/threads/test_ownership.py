"""One run owns a thread at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import anyio
import pytest

from surestep._storage.ownership import owner, rule
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import ThreadBusyError, UnknownInterruptError
from surestep.types import Command, interrupt
from tests.support.graphs import asks, chain, logs, parallel, questions, thread

WAIT = thread(if_busy="wait")


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path, monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 0.05)
    others = set(owner._owners)
    if request.param == "memory":
        yield InMemorySaver()
    else:
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            yield saver
    assert set(owner._owners) <= others
    assert not owner._lines


class Gate:
    def __init__(self):
        self.entered, self.open = anyio.Event(), anyio.Event()

    async def __call__(self, state):
        self.entered.set()
        await self.open.wait()
        return {"log": ["gate"]}


async def until_queued(count):
    with anyio.fail_after(10):
        while sum(map(len, owner._lines.values())) < count:
            await anyio.sleep(0.001)


async def test_second_run_and_edit_are_refused_before_anything_happens(saver):
    gate = Gate()
    graph = chain(gate=gate).compile(saver)
    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, {"log": ["first"]}, thread())
        await gate.entered.wait()
        with pytest.raises(ThreadBusyError, match=r"'t'.*if_busy"):
            await graph.ainvoke({"log": ["second"]}, thread())
        with pytest.raises(ThreadBusyError):
            await graph.aupdate_state(thread(), {"log": ["edit"]})
        assert (await graph.aget_state(thread())).next == ("gate",)
        gate.open.set()
    assert (await graph.aget_state(thread())).values["log"] == ["first", "gate"]


async def test_waiting_runs_take_turns_in_order(saver):
    gate = Gate()
    graph = chain(gate=gate).compile(saver)
    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, {"log": [0]}, thread())
        await gate.entered.wait()
        for n in (1, 2, 3):
            group.start_soon(graph.ainvoke, {"log": [n]}, WAIT)
            await until_queued(n)
        gate.open.set()
    assert (await graph.aget_state(thread())).values["log"][::2] == [0, 1, 2, 3]


def test_threads_that_wait_lose_nothing(saver):
    graph = chain(a=logs("a")).compile(saver)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: graph.invoke({"log": [n]}, WAIT), range(40)))
    assert sorted(graph.get_state(thread()).values["log"][::2]) == list(range(40))


@pytest.mark.parametrize("by_id", [False, True])
async def test_answer_that_waited_never_reaches_a_later_question(saver, by_id):
    gate = Gate()
    graph = chain(pay=asks("pay?"), gate=gate, close=asks("close?")).compile(saver)
    (asked,) = (await graph.ainvoke({}, thread()))["__interrupt__"]
    click = Command(resume={asked.id: "yes"} if by_id else "yes", update={"log": ["click"]})

    async def second_click():
        with pytest.raises(ThreadBusyError, match="no longer open"):
            await graph.ainvoke(click, WAIT)

    async with anyio.create_task_group() as group:
        group.start_soon(graph.ainvoke, click, thread())
        await gate.entered.wait()
        group.start_soon(second_click)
        await until_queued(1)
        gate.open.set()
    state = await graph.aget_state(thread())
    assert state.values["log"] == ["click", "yes", "gate"]
    assert [question.value for question in state.interrupts] == ["close?"]


def test_overtaken_stream_fails_when_pulled_again(saver):
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.stream({}, thread())
    next(stream)
    graph.update_state(thread(), {"log": ["edit"]})
    with pytest.raises(ThreadBusyError, match="taken over"):
        next(stream)
    assert graph.invoke(None, thread())["log"] == ["a", "edit", "b"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_closing_an_overtaken_stream_writes_nothing(saver, durability):
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.stream({"log": ["old"]}, thread(), durability=durability)
    next(stream)
    result = graph.invoke({"log": ["new"]}, thread())
    stream.close()
    assert graph.get_state(thread()).values == result


def test_stream_that_another_thread_abandoned_is_overtaken_after_a_grace(saver, monkeypatch):
    saver.lease = 0.02
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.stream({}, thread())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, stream).result()
    assert graph.invoke(None, thread())["log"] == ["a", "b"]
    stream.close()


async def test_stream_that_is_being_read_keeps_its_thread(saver, monkeypatch):
    gate = Gate()
    graph = chain(a=logs("a"), gate=gate).compile(saver)

    async def intrude():
        with pytest.raises(ThreadBusyError):
            await graph.ainvoke({"log": ["intruder"]}, thread())
        gate.open.set()

    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread()):
            if "a" in chunk:
                group.start_soon(intrude)
                await until_queued(1)
    assert (await graph.aget_state(thread())).values["log"] == ["a", "gate"]


def test_another_request_in_the_readers_thread_is_not_the_reader(saver, monkeypatch):
    saver.lease = 600
    go_on = threading.Event()

    def talk(state, writer):
        writer("token")
        assert go_on.wait(10)

    graph = chain(talk=talk, b=logs("b")).compile(saver)
    stream = graph.stream({}, thread(), stream_mode="custom")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(copy_context().run, next, stream).result() == "token"
        with pytest.raises(ThreadBusyError):
            pool.submit(copy_context().run, graph.invoke, {}, thread()).result()
    go_on.set()
    assert list(stream) == []


@pytest.mark.parametrize("wrapped", [False, True])
def test_reader_in_a_pool_of_threads_can_edit_at_once(saver, monkeypatch, wrapped):
    passthrough = pytest.importorskip("langchain_core.runnables").RunnablePassthrough
    saver.lease = 600
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)

    def read():
        for _ in (passthrough() | graph if wrapped else graph).stream({}, thread()):
            graph.update_state(thread(), {"log": ["edit"]})

    with ThreadPoolExecutor(1) as pool, pytest.raises(ThreadBusyError, match="taken over"):
        pool.submit(read).result()
    assert graph.get_state(thread()).values["log"] == ["a", "edit"]


def test_resume_inside_the_loop_waits_for_a_slow_sibling(saver):
    seen = threading.Event()

    def slow(state):
        assert seen.wait(10)
        return {"log": ["slow"]}

    graph = parallel(ask=asks("ok?"), slow=slow).compile(saver)
    results = []
    for chunk in graph.stream({}, thread()):
        if "__interrupt__" in chunk:
            seen.set()
            results.append(graph.invoke(Command(resume="yes"), thread()))
    assert results == [{"log": ["yes", "slow"]}]


async def test_sync_edit_inside_an_async_stream_loop(saver, monkeypatch):
    saver.lease = 600
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.astream({}, thread())
    await anext(stream)
    graph.update_state(thread(), {"log": ["edit"]})
    await stream.aclose()
    assert (await graph.ainvoke(None, thread()))["log"] == ["a", "edit", "b"]


def test_node_that_calls_its_own_thread_is_told_what_to_do(saver):
    inner = chain(a=logs("a")).compile(saver)
    graph = chain(outer=lambda state: inner.invoke({}, WAIT)).compile(saver)
    with pytest.raises(ThreadBusyError, match="node 'outer'"):
        graph.invoke({}, thread())


def test_repeated_answer_after_a_crash_is_not_given_to_the_next_question():
    failures = [OSError()]

    def flaky(state):
        if failures:
            raise failures.pop()
        return {"log": [interrupt("close?")]}

    graph = chain(pay=asks("pay?"), close=flaky).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(OSError):
        graph.invoke(Command(resume="yes"), thread())
    assert questions(graph.invoke(Command(resume="yes"), thread())) == ["close?"]


def test_unknown_if_busy_is_refused():
    with pytest.raises(ValueError, match="if_busy"):
        chain(a=logs("a")).compile(InMemorySaver()).invoke({}, thread(if_busy="queue"))


def test_repeated_answer_at_the_same_checkpoint_is_refused():
    graph = chain(pay=asks("pay?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    paused = graph.get_state(thread()).config
    graph.invoke(Command(resume="yes"), paused)
    history = list(graph.get_state_history(thread()))
    with pytest.raises(UnknownInterruptError, match="already acted"):
        graph.invoke(Command(resume="yes"), paused)
    assert list(graph.get_state_history(thread())) == history
    assert graph.invoke(Command(resume="no"), paused) == {"log": ["no"]}


def test_repeated_answer_does_not_repeat_its_update():
    graph = chain(pay=asks("pay?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    click = Command(resume="yes", update={"log": ["click"]})
    graph.invoke(click, thread())
    with pytest.raises(UnknownInterruptError, match="no open question"):
        graph.invoke(click, thread())
    assert graph.get_state(thread()).values == {"log": ["click", "yes"]}


def test_repeated_answer_does_not_pass_a_breakpoint():
    builder = chain(ask=asks("ok?"), pay=logs("paid"))
    graph = builder.compile(InMemorySaver(), interrupt_before=["pay"])
    (asked,) = graph.invoke({}, thread())["__interrupt__"]
    graph.invoke(Command(resume={asked.id: "yes"}), thread())
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume={asked.id: "yes"}), thread())
    assert graph.get_state(thread()).next == ("pay",)


async def test_answer_to_an_open_question_waits_for_a_slow_sibling(saver):
    gate, results = Gate(), []
    graph = parallel(ask=asks("ok?"), gate=gate).compile(saver)

    async def answer():
        results.append(await graph.ainvoke(Command(resume="yes"), WAIT))

    async with anyio.create_task_group() as group:
        async for chunk in graph.astream({}, thread()):
            if "__interrupt__" in chunk:
                group.start_soon(answer)
                await until_queued(1)
                gate.open.set()
    assert results == [{"log": ["yes", "gate"]}]


@pytest.mark.parametrize("how", ["join", "defer"])
def test_edit_keeps_a_node_that_was_waiting_for_others(how):
    builder = parallel(a=logs("a"), b=logs("b")).add_node("z", logs("z"), defer=how == "defer")
    builder.add_edge(["a", "b"] if how == "join" else "a", "z")
    graph = builder.compile(InMemorySaver(), interrupt_before=["z"])
    graph.invoke({}, thread())
    for edit in (1, 2):
        graph.update_state(thread(), {"log": [edit]}, as_node="b")
    assert graph.invoke(None, thread()) == {"log": ["a", "b", 1, 2, "z"]}


def test_an_answer_with_an_update_passes_a_breakpoint_that_was_set_for_one_call():
    graph = chain(a=logs("a"), b=logs("b")).compile(InMemorySaver())
    graph.invoke({}, thread(), interrupt_before=["b"])
    resumed = graph.invoke(Command(resume=True, update={"log": ["edit"]}), thread())
    assert resumed == {"log": ["a", "edit", "b"]}
