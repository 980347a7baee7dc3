"""One hold at a time, among the savers of one process."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from surestep.errors import ThreadBusyError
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


def test_a_held_thread_can_only_be_read(saver, rival):
    session = Claim(saver)
    write(session, n=1)
    for other in (saver, rival):
        for change in (lambda other: Claim(other), *CHANGES.values()):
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
    for attempt in (lambda: write(first, n=1), first.reclaim, lambda: Claim(saver)):
        with pytest.raises(ThreadBusyError):
            attempt()
    second.release()
    assert latest(saver) is None


def test_reclaim_succeeds_if_nobody_has_written(saver, rival):
    session = Claim(saver)
    for n in range(3):
        session.release()
        Claim(rival).release()
        session.reclaim()
        write(session, n=n)
    session.release()
    assert latest(rival) == {"n": 2}


@pytest.mark.parametrize("change", CHANGES)
def test_reclaim_notices_any_change(saver, rival, change):
    session = Claim(saver)
    write(session, n=1)
    write(session, n=2)
    session.release()
    CHANGES[change](rival)
    with pytest.raises(ThreadBusyError, match="changed"):
        session.reclaim()
    Claim(rival).release()


def test_a_customized_saver_writes_under_its_runs_hold(saver):
    with mock.patch.object(saver, "put", wraps=saver.put):
        session = Claim(saver)
        put(saver, thread(), n=1)
        session.release()
        session.reclaim()
        put(saver, thread(), n=2)
        session.release()
    assert latest(saver) == {"n": 2}


def test_racing_holders_lose_no_update(saver, rival):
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
