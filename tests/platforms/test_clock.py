"""Before Python 3.13, the clock of Windows moves only 64 times a second."""

import time

import pytest

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.store.sqlite import SqliteStore
from tests.support.graphs import chain, logs, thread


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    moment = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: moment)


def test_items_of_one_tick_are_found_newest_first(tmp_path):
    with SqliteStore(tmp_path / "store.db") as store:
        for key in "bcab":
            store.put(("notes",), key, {})
        assert [item.key for item in store.search(("notes",))] == [*"bac"]


def test_checkpoints_of_one_tick_keep_their_order(tmp_path):
    with SqliteSaver(tmp_path / "threads.db") as saver:
        graph = chain(a=logs("a"), b=logs("b")).compile(saver)
        graph.invoke({}, thread())
        steps = [state.metadata["step"] for state in graph.get_state_history(thread())]
    assert steps == [2, 1, 0, -1]
