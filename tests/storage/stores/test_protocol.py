"""Stores that other people write."""

import asyncio

import pytest

from surestep.store.base import BaseStore, GetOp, Item
from surestep.store.base.batch import AsyncBatchedBaseStore


class Echo(AsyncBatchedBaseStore):
    def __init__(self):
        super().__init__()
        self.batches = []

    async def abatch(self, ops):
        self.batches.append([op.key for op in ops])
        await asyncio.sleep(0)
        return [1 / int(op.key) for op in ops]


def test_simultaneous_calls_share_a_batch_but_not_a_failure():
    async def main():
        store = Echo()
        calls = [asyncio.create_task(store.aget(("n",), key)) for key in "1204"]
        await asyncio.sleep(0)
        calls[3].cancel()
        one, half, failure, _ = await asyncio.gather(*calls, return_exceptions=True)
        assert (one, half, type(failure)) == (1, 0.5, ZeroDivisionError)
        assert store.batches[0] == ["1", "2", "0"]

    asyncio.run(main())


def test_a_write_that_was_given_up_on_cannot_undo_the_next():
    landed = []

    class Slow(AsyncBatchedBaseStore):
        async def abatch(self, ops):
            await asyncio.sleep(ops[0].value["delay"])
            landed.append(ops[0].value["delay"])
            return [None]

    async def main():
        store = Slow()
        first = asyncio.create_task(store.aput(("n",), "k", {"delay": 0.05}))
        for _ in range(5):
            await asyncio.sleep(0)
        first.cancel()
        await store.aput(("n",), "k", {"delay": 0})

    asyncio.run(main())
    assert landed == [0.05, 0]


def test_sync_calls_to_an_async_store_work_from_other_threads():
    async def main():
        store = Echo()
        assert await asyncio.to_thread(store.get, ("n",), "2") == 0.5
        with pytest.raises(asyncio.InvalidStateError, match="aget"):
            store.get(("n",), "2")

    asyncio.run(main())


def test_a_store_without_expiry_refuses_a_ttl():
    class Plain(BaseStore):
        def batch(self, ops):
            return list(ops)

        abatch = None

    assert Plain().get(("n",), 1) == GetOp(("n",), "1", refresh_ttl=True)
    with pytest.raises(NotImplementedError, match="TTL is not supported by Plain"):
        Plain().put(("n",), "k", {}, ttl=5)


def test_an_item_converts_to_a_dict_and_back():
    fields = {"namespace": ["n"], "key": "k", "value": {"a": 1}}
    fields |= dict.fromkeys(["created_at", "updated_at"], "2025-01-01T00:00:00+00:00")
    assert Item(**fields).dict() == fields
    assert len({Item(**fields), Item(**fields)}) == 1
