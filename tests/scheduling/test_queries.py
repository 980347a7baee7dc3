"""The async methods of savers, which run in worker threads."""

import threading
import time

import anyio
import pytest

from surestep.checkpoint.sqlite import SqliteSaver
from tests.support.savers import put, thread


async def test_a_cancelled_query_has_ended_by_the_time_it_returns():
    begun, ended = threading.Event(), threading.Event()

    class Slow(SqliteSaver):
        def get_tuple(self, config):
            begun.set()
            time.sleep(0.1)
            ended.set()

    with Slow(":memory:") as saver:
        async with anyio.create_task_group() as group:
            group.start_soon(saver.aget_tuple, thread())
            assert await anyio.to_thread.run_sync(begun.wait, 10)
            group.cancel_scope.cancel()
        assert ended.is_set()


@pytest.mark.parametrize("limit", [None, 0, 1, 15, 16, 17, 32, 40])
async def test_a_listing_is_the_same_whatever_its_pages(limit):
    with SqliteSaver(":memory:") as saver:
        for n in range(31):
            put(saver, thread(), n=n)
        listed = [found async for found in saver.alist(thread(), limit=limit)]
        assert listed == list(saver.list(thread(), limit=limit))
        assert len(listed) == min(31, 31 if limit is None else limit)
