"""A stream knows the task that reads it."""

import asyncio
from contextlib import aclosing

import pytest

from surestep._storage.ownership import owner_of
from surestep.checkpoint.memory import InMemorySaver
from tests.support.graphs import chain, thread


async def talks_and_waits(state, writer):
    writer("hello")
    await asyncio.Event().wait()


def test_the_reader_of_astream_events_may_edit_the_thread_from_inside_its_loop():
    pytest.importorskip("langchain_core")
    graph = chain(a=talks_and_waits).compile(InMemorySaver())

    async def main():
        async with aclosing(graph.astream_events({}, thread(), stream_mode="custom")) as events:
            async for event in events:
                if event["data"].get("chunk") == "hello":
                    await graph.aupdate_state(thread(), {"log": ["edited"]}, as_node="a")
                    break

    asyncio.run(main())
    assert graph.get_state(thread()).values == {"log": ["edited"]}


def test_a_run_counts_as_stopping_as_soon_as_the_task_that_holds_its_chunk_is_cancelled():
    saver = InMemorySaver()
    graph = chain(a=talks_and_waits).compile(saver)

    async def read(has_chunk):
        async with aclosing(graph.astream({}, thread(), stream_mode="custom")) as chunks:
            async for _ in chunks:
                has_chunk.set()
                await asyncio.Event().wait()

    async def main():
        reader = asyncio.create_task(read(has_chunk := asyncio.Event()))
        await has_chunk.wait()
        owner = owner_of(saver, "t")
        assert not owner.stopping
        reader.cancel()
        assert owner.stopping
        await asyncio.wait([reader])

    asyncio.run(main())
