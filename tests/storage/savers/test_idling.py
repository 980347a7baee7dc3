"""The hold of a stream between its steps."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anyio
import pytest
import trio

from surestep._engine import ownership
from surestep.errors import EmptyInputError, ThreadBusyError
from tests.support.graphs import chain, logs
from tests.support.savers import latest, open_saver, put, thread, write


@pytest.fixture
def saver(database):
    with open_saver(database) as opened:
        yield opened


@pytest.fixture
def rival(database):
    with open_saver(database) as opened:
        yield opened


def parked(saver):
    graph = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile(saver)
    stream = graph.stream({}, thread())
    next(stream)
    return graph, stream


def test_a_hold_that_is_kept_in_time_was_never_free(saver, rival):
    session = saver.claim("t")
    session.release_later(600)
    assert session.keep()
    with pytest.raises(ThreadBusyError):
        rival.claim("t")
    write(session, n=1)
    session.release()
    assert latest(rival) == {"n": 1}


def test_a_hold_that_has_run_out_can_be_reclaimed(saver, rival):
    session = saver.claim("t")
    session.release_later(0.01)
    rival_graph = chain(a=logs("a")).compile(rival)
    with pytest.raises(EmptyInputError):  # It has had the thread, and stored nothing.
        rival_graph.invoke(None, thread(if_busy="wait"))
    assert not session.keep()
    session.reclaim()
    write(session, n=1)
    session.release()
    assert latest(rival) == {"n": 1}


async def test_a_run_of_another_saver_waits_for_the_whole_stream(saver, rival, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 600)
    builder = chain(**{name: logs(name) for name in "abcd"})
    async with anyio.create_task_group() as group:
        async for chunk in builder.compile(saver).astream({}, thread()):
            if "a" in chunk:
                group.start_soon(builder.compile(rival).ainvoke, {}, thread(if_busy="wait"))
            await anyio.sleep(0.03)
    assert latest(saver)["log"] == [*"abcdabcd"]


def test_pruning_does_not_end_a_stream_that_is_being_read(saver):
    session = saver.claim("t")
    session.release_later(600)
    with ThreadPoolExecutor(1) as pool:
        pruning = pool.submit(saver.prune, ["t"])
        time.sleep(0.05)
        assert session.keep()
        assert isinstance(pruning.exception(10), ThreadBusyError)
    session.release()


def test_a_run_of_another_saver_outlasts_an_abandoned_stream(saver, rival, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 0.3)
    graph, stream = parked(saver)
    assert graph.builder.compile(rival).invoke(None, thread())["log"] == ["a", "b", "c"]
    stream.close()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_run_of_another_saver_follows_a_bare_break(saver, rival, anyio_backend):
    builder = chain(a=logs("a"), b=logs("b"))
    first, second = builder.compile(saver), builder.compile(rival)
    for id in map(str, range(30)):
        async for _ in first.astream({}, thread(id)):
            break
        assert await second.ainvoke(None, thread(id)) == {"log": ["a", "b"]}


def test_trio_closes_a_stream_that_was_left_open(saver):
    graph, kept = chain(a=logs("a"), b=logs("b")).compile(saver), []

    async def main():
        kept.append(graph.astream({}, thread()))
        await anext(kept[0])

    trio.run(main)
    assert not ownership._holders


def test_each_chunk_that_is_read_starts_the_grace_again(saver, monkeypatch):
    def talk(state, writer):
        writer("first")
        writer("second")

    monkeypatch.setattr(ownership, "GRACE", 600)
    graph = chain(talk=talk, b=logs("b")).compile(saver)
    stream = graph.stream({}, thread(), stream_mode=["custom", "updates"])
    assert next(stream) == ("custom", "first")
    (claim,) = ownership._holders.values()
    while not claim.parked_at:
        time.sleep(0.001)
    before = claim.parked_at, claim.session._idling.deadline
    assert next(stream) == ("custom", "second")
    assert claim.parked_at > before[0]
    assert claim.session._idling.deadline > before[1]
    stream.close()


def test_a_slow_database_does_not_keep_another_one_busy(tmp_path):
    go_on = threading.Event()
    with open_saver(str(tmp_path / "a")) as slow, open_saver(str(tmp_path / "b")) as quick:
        with mock.patch.object(slow._backend, "release", lambda *_: go_on.wait(10)):
            slow.claim("t").release_later(0)
            session = quick.claim("t")
            session.release_later(0.1)
            session._idling.wait(5)
            assert not session.keep()
        go_on.set()


def test_an_abandoned_stream_lets_its_thread_be_deleted(saver, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 0.05)
    _, stream = parked(saver)
    saver.delete_thread("t")
    with pytest.raises(ThreadBusyError, match="changed"):
        next(stream)
    assert latest(saver) is None


def test_a_customized_saver_does_not_write_under_an_idle_hold(saver):
    with mock.patch.object(saver, "put", wraps=saver.put):
        session = saver.claim("t")
        session.release_later(0.05)
        put(saver, thread(), n=1)
    assert not session.keep()
    with pytest.raises(ThreadBusyError, match="changed"):
        session.reclaim()


def test_closing_a_saver_ends_its_idle_holds(saver, rival, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 600)
    _, stream = parked(saver)
    saver.close()
    rival.claim("t").release()
    assert len(list(stream)) == 2


def test_a_stream_can_be_collected_while_its_hold_is_locked(saver, rival, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 600)
    graph, stream = parked(saver)
    (claim,) = ownership._holders.values()
    cycle = [stream]
    cycle.append(cycle)
    with claim.session._lock:
        del stream, cycle
        gc.collect()
    assert not ownership._holders
    assert graph.builder.compile(rival).invoke(None, thread())["log"] == ["a", "b", "c"]
