"""The hold of a stream between its steps."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anyio
import pytest

from surestep._engine import ownership
from surestep.checkpoint import _idling
from surestep.errors import ThreadBusyError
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
    rival.claim("t").release()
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


def test_pruning_does_not_end_a_stream_that_is_being_read(saver, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 600)
    session = saver.claim("t")
    session.release_later(600)
    with ThreadPoolExecutor(1) as pool:
        pruning = pool.submit(saver.prune, ["t"])
        time.sleep(0.05)
        assert session.keep()
        assert isinstance(pruning.exception(10), ThreadBusyError)
    session.release()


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
    assert not _idling.idle_on("t")
    rival.claim("t").release()
    assert len(list(stream)) == 2


def test_a_stream_can_be_collected_while_its_hold_is_locked(saver, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE", 600)
    monkeypatch.setattr(_idling, "_PATIENCE", 0.05)
    graph, stream = parked(saver)
    (claim,) = ownership._holders.values()
    with claim.session._lock:
        del stream
        gc.collect()
    assert graph.invoke(None, thread(if_busy="wait"))["log"] == ["a", "b", "c"]
