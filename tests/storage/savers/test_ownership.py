"""One owner at a time, among the savers of one process."""

import math
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing
from unittest import mock

import pytest

from surestep._storage.ownership import rule
from surestep.errors import ThreadBusyError
from surestep.graph import START, StateGraph
from tests.storage.savers.worker import State
from tests.support.savers import Claim, latest, open_saver, put, thread, write


@pytest.fixture
def rival(saver, location):
    """Another saver over the same storage."""
    with saver if location == "memory" else open_saver(location) as other:
        yield other


CHANGES = {
    "put": lambda saver: put(saver, thread(), n=9),
    "put_writes": lambda saver: saver.put_writes(thread(checkpoint_id="c"), [("n", 9)], "task"),
    "delete": lambda saver: saver.delete_thread("t"),
    "prune": lambda saver: saver.prune(["t"]),
}


def count(saver):
    builder = StateGraph(State).add_node("a", lambda state: {"log": ["a"]})
    builder.add_node("b", lambda state: {"log": ["b"]})
    return builder.add_edge(START, "a").add_edge("a", "b").compile(saver)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 0)


def test_an_owned_thread_can_only_be_read(saver, rival, impatient):
    session = Claim(saver)
    write(session, n=0)
    write(session, n=1)
    for other in (saver, rival):
        for change in (Claim, *CHANGES.values()):
            with pytest.raises(ThreadBusyError, match="'t'"):
                change(other)
        Claim(other, "another").release()
        assert latest(other) == {"n": 1}
    session.release()
    Claim(rival).release()


def test_a_released_session_neither_writes_nor_frees_the_next(saver, rival):
    first = Claim(saver)
    first.release()
    second = Claim(rival)
    first.release()
    for attempt in (lambda: write(first, n=1), lambda: Claim(saver)):
        with pytest.raises(ThreadBusyError):
            attempt()
    second.release()
    assert latest(saver) is None


def test_a_prune_with_nothing_to_remove_disturbs_nobody(saver, rival):
    session = Claim(saver)
    write(session, n=1)
    rival.prune(["t"])
    write(session, n=2)
    session.release()


def test_a_prune_never_interrupts(location):
    with open_saver(location, if_busy="interrupt") as saver, ThreadPoolExecutor() as pool:
        session = Claim(saver)
        write(session, n=1)
        write(session, n=2)
        pruning = pool.submit(saver.prune, ["t"])
        assert not wait([pruning], 0.2).done and session.cancelled_with is None
        session.release()
        pruning.result()
        assert len(list(saver.list(thread()))) == 1


def test_a_caller_takes_over_its_own_stream_through_another_saver(saver, rival):
    stream = count(saver).stream({"log": []}, thread())
    next(stream)
    assert count(rival).invoke(None, thread()) == {"log": ["a", "b"]}
    with pytest.raises(ThreadBusyError, match="taken over"):
        list(stream)


async def test_a_task_can_delete_the_thread_of_its_own_stream(saver):
    async with aclosing(count(saver).astream({"log": []}, thread())) as stream:
        await anext(stream)
        await saver.adelete_thread("t")
    assert latest(saver) is None


def test_a_lease_that_lapsed_is_good_if_nobody_took_it(database):
    with open_saver(database, lease=0.05) as saver:
        stream = count(saver).stream({"log": []}, thread())
        next(stream)
        time.sleep(0.2)
        assert list(stream) == [{"b": {"log": ["b"]}}]


def test_a_displaced_owner_is_fenced_before_its_successor_has_written(database):
    with open_saver(database) as saver, open_saver(database) as other:
        first = Claim(saver)
        write(first, n=1)
        first.owner.rest()
        saver.close()  # This lets the leases of idle streams lapse.
        second = Claim(other)
        assert first.may_have_lapsed()
        for attempt in (first.confirm, lambda: write(first, n=2)):
            with pytest.raises(ThreadBusyError, match="taken over"):
                attempt()
        first.release()
        write(second, n=3)
        second.release()
        assert latest(saver) == {"n": 3}


@pytest.mark.parametrize("stopped", [False, True])
def test_a_successor_learns_whether_the_owner_finished(database, stopped):
    with open_saver(database) as saver:
        write(first := Claim(saver), n=1)
        first.owner.stopping = stopped
        first.release()
        for _ in range(2):  # A successor that is refused in turn leaves the news for the next.
            second = Claim(saver)
            second.owner.stopping = True
            second.release()
            assert second.follows == (None if stopped else first.owner.token)


def test_one_heartbeat_renews_every_lease_and_ends_with_the_last(database):
    before = set(threading.enumerate())
    with open_saver(database, lease=2) as saver, open_saver(database, lease=2) as other:
        sessions = [Claim(each, f"{id(each)} {n}") for each in (saver, other) for n in range(50)]
        [heartbeat] = [t for t in set(threading.enumerate()) - before if "heartbeat" in t.name]
        beats, renew = queue.Queue(), type(saver._backend).renew

        def counted(*args, **options):
            beats.put(len(renewed := renew(*args, **options)))
            return renewed

        with mock.patch.object(type(saver._backend), "renew", counted):
            assert 100 in (beats.get(timeout=20) for _ in range(3))
        for session in sessions:
            session.release()
        heartbeat.join(20)
        assert not heartbeat.is_alive()


@pytest.mark.parametrize("options", [{"lease": 0}, {"lease": math.nan}, {"if_busy": "queue"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        open_saver("memory", **options)


def test_a_customized_saver_writes_under_its_runs_ownership(saver):
    with mock.patch.object(saver, "put", wraps=saver.put):
        session = Claim(saver)
        put(saver, thread(), n=1)
        put(saver, thread(), n=2)
        session.release()
    assert latest(saver) == {"n": 2}


def test_racing_owners_lose_no_update(saver, rival):
    def increment(which):
        while True:
            try:
                session = Claim((saver, rival)[which % 2])
                break
            except ThreadBusyError:
                continue
        found = session.load("", None)
        write(session, n=found.checkpoint["channel_values"]["n"] + 1 if found else 1)
        session.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(40)))
    assert latest(saver) == {"n": 40}
