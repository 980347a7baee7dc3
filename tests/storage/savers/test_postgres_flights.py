"""Steps whose commit the event loop waits for by itself."""

import asyncio
import signal
import threading
import time
from contextlib import suppress
from typing import TypedDict

import anyio
import pytest

from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import StorageError
from surestep.graph import START, StateGraph
from tests.support.savers import latest, put, thread

psycopg = pytest.importorskip("psycopg")

from surestep._storage.savers.postgres import PostgresBackend  # noqa: E402
from surestep.checkpoint.postgres import PostgresSaver  # noqa: E402

WAITING = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


class Count(TypedDict):
    n: int


def counting(saver, steps, at_two=lambda: None):
    async def step(state):
        if state["n"] == 2:
            at_two()
        return {"n": state["n"] + 1}

    builder = StateGraph(Count).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda s: "step" if s["n"] < steps else "__end__")
    return builder.compile(saver)


@pytest.fixture
def saver(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url, pool_size=2) as opened:
        yield opened


class Brake:
    """Holds up every write of a checkpoint, and no read."""

    def __init__(self, url):
        self._holder = psycopg.connect(url)
        self.admin = psycopg.connect(url, autocommit=True)

    def apply(self):
        self._holder.execute("LOCK surestep_checkpoints IN SHARE MODE")

    async def bites(self, writes=1):
        with anyio.fail_after(10):
            while self.admin.execute(f"SELECT count(*) {WAITING}").fetchone()[0] < writes:
                await anyio.sleep(0.01)

    def lift(self):
        self._holder.rollback()

    def close(self):
        self._holder.close()
        self.admin.close()


@pytest.fixture
def brake(postgres_url):
    made = Brake(postgres_url)
    yield made
    made.close()


async def test_most_steps_need_no_worker_thread(saver, monkeypatch):
    land, here = PostgresBackend.land, []

    def watched(*args):
        here.append(threading.current_thread().name != "surestep")
        return land(*args)

    monkeypatch.setattr(PostgresBackend, "land", watched)
    assert await counting(saver, 20).ainvoke({"n": 0}, thread()) == {"n": 20}
    assert sum(here) >= 15
    assert len(list(saver.list(thread()))) == 22


async def test_cancelling_waits_for_the_commit_and_leaves_the_loop_free(saver, brake):
    ended = anyio.Event()

    async def run(scope):
        with scope:
            await counting(saver, 5, brake.apply).ainvoke({"n": 0}, thread())
        ended.set()

    async with anyio.create_task_group() as group:
        group.start_soon(run, scope := anyio.CancelScope())
        await brake.bites()
        scope.cancel()
        await anyio.sleep(0.05)
        assert not ended.is_set()
        brake.lift()
    assert scope.cancelled_caught and latest(saver)["n"] == 3
    assert await counting(saver, 5).ainvoke(None, thread()) == {"n": 5}


async def test_a_connection_that_ends_in_flight(saver, brake):
    async def cut():
        await brake.bites()
        brake.admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {WAITING}")
        brake.lift()

    async with anyio.create_task_group() as group:
        group.start_soon(cut)
        with pytest.raises(StorageError, match="terminating connection"):
            await counting(saver, 5, brake.apply).ainvoke({"n": 0}, thread())
    assert latest(saver)["n"] == 2
    assert await counting(saver, 5).ainvoke(None, thread()) == {"n": 5}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_commit_that_fails_does_not_swallow_a_cancellation(saver, brake):
    run = asyncio.create_task(counting(saver, 5, brake.apply).ainvoke({"n": 0}, thread()))
    await brake.bites()
    run.cancel()
    await asyncio.sleep(0.05)
    brake.admin.execute(f"SELECT pg_cancel_backend(pid) {WAITING}")
    await asyncio.wait([run])
    brake.lift()
    assert run.cancelled() and latest(saver)["n"] == 2


def test_an_interrupt_from_the_keyboard_ends_a_slow_commit(saver, brake):
    put(saver, thread(), n=1)
    brake.apply()

    def press():
        while not brake.admin.execute(f"SELECT 1 {WAITING}").fetchone():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            put(saver, thread(), n=2)
    finally:
        signal.signal(signal.SIGINT, before)
    brake.lift()
    assert latest(saver) == {"n": 1}


def test_a_serializer_may_return_any_buffer(postgres_url):
    class Buffered(JsonPlusSerializer):
        def dumps_typed(self, obj):
            form, data = super().dumps_typed(obj)
            return form, bytearray(data)

    with PostgresSaver.from_conn_string(postgres_url, serde=Buffered()) as saver:
        for _ in range(2):
            put(saver, thread(), path="C:\\temp\\new\n")
            assert latest(saver) == {"path": "C:\\temp\\new\n"}


async def test_sync_calls_on_the_loop_are_left_a_connection(saver):
    def read():
        assert latest(saver, "0")

    graph = counting(saver, 8, read)
    await graph.ainvoke({"n": 3}, thread("0"))
    async with anyio.create_task_group() as group:
        for number in range(1, 30):
            group.start_soon(graph.ainvoke, {"n": -number % 5 - 3}, thread(str(number)))
    assert all(latest(saver, str(number)) == {"n": 8} for number in range(30))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_subgraph_that_was_left_running_may_save_from_the_loop(saver):
    leaf = StateGraph(Count).add_node("leaf", lambda state: None).add_edge(START, "leaf").compile()
    began, done, left = asyncio.Event(), asyncio.Event(), []

    async def pester(state):
        began.set()
        while not done.is_set():
            leaf.invoke(state)
            await asyncio.sleep(0)

    inner = StateGraph(Count).add_node(pester).add_edge(START, "pester").compile()

    async def step(state):
        if not left:
            left.append(asyncio.create_task(inner.ainvoke(state)))
            await began.wait()
        return {"n": state["n"] + 1}

    builder = StateGraph(Count).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda s: "step" if s["n"] < 10 else "__end__")
    assert await builder.compile(saver).ainvoke({"n": 0}, thread()) == {"n": 10}
    done.set()
    await left[0]


def test_a_rollback_makes_psycopg_forget_prepared_statements(saver):
    for n in range(8):
        put(saver, thread(), n=n)
    with suppress(KeyError), saver._database.transaction():
        raise KeyError
    put(saver, thread(), n=8)
    assert latest(saver) == {"n": 8}


@pytest.mark.parametrize("ns", ["a\0b", "a\ud800"])
def test_text_that_postgres_cannot_hold_is_not_cut_short(saver, ns):
    for _ in range(3):
        put(saver, thread(), n=1)
        with pytest.raises(StorageError, match=r"(?i)unicode|0x00|json"):
            put(saver, thread(checkpoint_ns=ns), n=2)
    assert [found.checkpoint["channel_values"] for found in saver.list(thread())] == [{"n": 1}] * 3
    assert saver._database._pool._room.qsize() == 2
