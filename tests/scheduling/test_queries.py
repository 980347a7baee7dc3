"""Cancelling the async methods of savers, which run in worker threads."""

import threading

import anyio
import pytest

from surestep.checkpoint.sqlite import SqliteSaver
from tests.support.savers import checkpoint, latest, put, thread


class Slow(SqliteSaver):
    def __init__(self, path):
        super().__init__(path)
        self.begun, self.go_on = threading.Event(), threading.Event()

    def stall(self):
        self.begun.set()
        assert self.go_on.wait(10)


async def cancel_once_begun(saver, call, *args):
    async with anyio.create_task_group() as group:
        group.start_soon(call, *args)
        assert await anyio.to_thread.run_sync(saver.begun.wait, 10)
        group.cancel_scope.cancel()


async def test_a_cancelled_read_does_not_wait_for_the_database():
    ended = threading.Event()

    class Saver(Slow):
        def get_tuple(self, config):
            self.stall()
            ended.set()

    with Saver(":memory:") as saver:
        await cancel_once_begun(saver, saver.aget_tuple, thread())
        assert not ended.is_set()
        saver.go_on.set()


async def test_a_cancelled_write_has_landed_by_the_time_it_returns():
    class Saver(Slow):
        def put(self, *args):
            threading.Timer(0.05, self.go_on.set).start()
            self.stall()
            return super().put(*args)

    with Saver(":memory:") as saver:
        await cancel_once_begun(saver, saver.aput, thread(), checkpoint(n=1), {}, {})
        assert latest(saver) == {"n": 1}


@pytest.mark.parametrize("limit", [None, 0, 1, 15, 16, 17, 32, 40])
async def test_a_listing_is_the_same_whatever_its_pages(limit):
    with SqliteSaver(":memory:") as saver:
        for n in range(31):
            put(saver, thread(), n=n)
        listed = [found async for found in saver.alist(thread(), limit=limit)]
        assert listed == list(saver.list(thread(), limit=limit))
        assert len(listed) == min(31, 31 if limit is None else limit)
