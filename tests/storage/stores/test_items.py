import copy
import datetime as dt
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from types import MappingProxyType

import anyio
import pytest
from langchain_core.messages import AIMessage

from surestep.errors import SerializationError
from surestep.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp
from surestep.store.memory import InMemoryStore

NS = ("users", "ada")
AWKWARD = [
    "%",
    "_",
    "a",
    "A",
    "a'b",
    '"',
    "?",
    "\\",
    "\\u0000",
    "\0",
    "a\0b",
    "\ud800",
    "é😀",
    "a/",
]


@dataclass
class Address:
    lines: list


def test_an_item_is_put_replaced_and_deleted(store):
    store.put(NS, "k", {"n": 1})
    first = store.get(NS, "k")
    store.put(NS, "k", MappingProxyType({"n": 2}))
    second = store.get(list(NS), "k")

    assert (second.namespace, second.key, second.value) == (NS, "k", {"n": 2})
    assert first.created_at == second.created_at < second.updated_at <= dt.datetime.now(dt.UTC)
    assert store.search(()) == [second] != [first]
    store.delete(NS, "k")
    store.delete(NS, "k")
    assert (store.get(NS, "k"), store.search(()), store.list_namespaces()) == (None, [], [])


def test_values_come_back_equal_and_of_the_same_type(store):
    value = {
        "plain": [1, 1.0, True, None, "\0\ud800", 2**100, float("inf")],
        "rich": [(1, 2), {3}, b"\xff", Decimal("0.10"), dt.datetime(2025, 1, 1, tzinfo=dt.UTC)],
        "objects": [Address(["1 High St"]), AIMessage("hi", id="1")],
        "$": {1: "a"},
        2: {},
    }
    store.put(NS, "k", value)
    store.put(NS, "empty", {})
    assert repr(store.get(NS, "k").value) == repr(value)
    assert store.get(NS, "empty").value == {}


@pytest.mark.parametrize("value", [{"n": 1}, {"n": [{"m": Address([1])}]}])
def test_values_are_not_shared_with_the_caller(store, value):
    def spoil(value):
        if value["n"] != 1:
            value["n"][0]["m"].lines.clear()
        value.clear()

    given = copy.deepcopy(value)
    store.put(NS, "k", given)
    spoil(given)
    spoil(store.search(NS)[0].value)
    one, other = store.batch([GetOp(NS, "k")] * 2)
    spoil(one.value)
    assert other.value == store.get(NS, "k").value == value


def test_keys_labels_and_filters_are_only_text(store):
    store.batch([PutOp((text, text), text, {text: text}) for text in AWKWARD])
    for text in AWKWARD:
        item = store.get((text, text), text)
        assert (item.namespace, item.key) == ((text, text), text)
        assert store.search((text,)) == store.search((), filter={text: text}) == [item]
        assert store.list_namespaces(prefix=(text,)) == [(text, text)]
        assert store.list_namespaces(suffix=(text,)) == [(text, text)]


def test_a_batch_reads_before_it_writes_and_its_last_write_wins(store):
    store.put(NS, "old", {"n": 0})
    old = store.get(NS, "old")
    writes = [PutOp(NS, "new", {"n": 1}), PutOp(NS, "old", None), PutOp(NS, "new", {"n": 2})]
    reads = [GetOp(NS, "new"), GetOp(NS, "old"), SearchOp(NS), ListNamespacesOp()]
    assert store.batch(iter(writes + reads)) == [None, None, None, None, old, [old], [NS]]
    assert [item.value for item in store.search(NS)] == [{"n": 2}]


@pytest.mark.parametrize("bad", [{"lock": threading.Lock()}, "text"])
def test_a_value_that_cannot_be_kept_fails_its_whole_batch(store, bad):
    with pytest.raises(SerializationError, match=r"'bad' in \('users', 'ada'\).*(lock|str)"):
        store.batch([PutOp(NS, "good", {}), PutOp(NS, "bad", bad)])
    assert store.search(()) == []


@pytest.mark.parametrize("namespace", [(), ("",), ("a.b",), (1,), ("langgraph",), "users"])
def test_unsound_namespaces_are_refused(store, namespace):
    with pytest.raises(InvalidNamespaceError):
        store.put(namespace, "k", {})


@pytest.mark.parametrize(("last", "size"), [("a", 1), ("😀", 4), ("\0", 6)])
@pytest.mark.parametrize("part", ["key", "label"])
def test_an_address_works_up_to_the_limit_and_is_refused_past_it(store, part, last, size):
    def address(length):
        noise = random.Random(0).randbytes(length).hex()  # Postgres compresses an index's entries.
        text = noise[: length - len("a.") - size] + last
        return (("a",), text) if part == "key" else ((text,), "a")

    store.put(*address(2600), {})
    with pytest.raises(ValueError, match=r"^The item .{,99} take 2,601 bytes.* limit is 2,600"):
        store.batch([PutOp(NS, "k", {}), PutOp(*address(2601), {})])
    assert store.get(*address(10_000)) is store.delete(*address(10_000)) is None
    assert [(item.namespace, item.key) for item in store.search(())] == [address(2600)]


def test_a_batch_cannot_write_to_an_unsound_namespace(store):
    with pytest.raises(InvalidNamespaceError, match="periods"):
        store.batch([PutOp(NS, "k", {}), PutOp(("users.ada",), "k", {})])
    assert store.search(()) == []


def test_large_batches_from_many_threads_all_land(store):
    keys = [str(n) for n in range(600)]

    def write(n):
        order = keys[::-1] if n % 2 else keys
        store.batch([PutOp(NS, key, {"by": n}) for key in order])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert len({item.value["by"] for item in store.batch([GetOp(NS, key) for key in keys])}) == 1


async def test_async_callers_get_their_own_results_and_errors(store):
    found = {}

    async def visit(n):
        if n == 7:
            with pytest.raises(SerializationError):
                await store.aput(NS, n, {"lock": threading.Lock()})
        else:
            await store.aput(NS, n, {"n": n})
        found[n] = await store.aget(NS, n)

    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(visit, n)

    assert found.pop(7) is None
    assert all(item.value == {"n": n} for n, item in found.items())
    await store.adelete(NS, "3")
    hits = await store.asearch(NS, filter={"n": {"$lt": 4}})
    assert sorted(item.key for item in hits) == ["0", "1", "2"]
    assert await store.alist_namespaces() == store.list_namespaces() == [NS]


async def test_a_subclass_sees_every_operation_in_batch():
    seen = []

    class Audited(InMemoryStore):
        def batch(self, ops):
            seen.extend(ops)
            return super().batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    store = Audited()
    store.put(NS, "k", {})
    await store.aget(NS, "k")
    assert seen == [PutOp(NS, "k", {}), GetOp(NS, "k")]


def test_a_copy_of_a_memory_store_is_separate():
    store = InMemoryStore()
    store.put(NS, "k", {})
    twin = copy.deepcopy(store)
    twin.put(NS, "more", {})
    assert (len(store.search(())), len(twin.search(()))) == (1, 2)
