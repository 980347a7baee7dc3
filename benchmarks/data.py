"""Workloads whose time goes on copying and encoding plain data, and not on the engine."""

from functools import partial
from typing import TypedDict

from benchmarks.engine import loop, new_threads
from benchmarks.harness import Workload
from benchmarks.storage import open_saver, open_store


class Found(TypedDict):
    n: int
    records: list


def records(start, count):
    return [
        {"n": n, "kind": "abcde"[n % 5], "text": "note " * 20, "tags": ["a", "b"]}
        for n in range(start, start + count)
    ]


async def rewriting(e, size, *, kind, fresh):
    """Each step returns a whole list: all new if ``fresh``, and otherwise with one more item."""

    def step(state):
        n = state["n"] + 1
        new = records(n * size, size if fresh else 1)
        return {"n": n, "records": new if fresh else state["records"] + new}

    graph = loop(e, step, 10, Found).compile(await open_saver(e, kind, sync=True))
    thread, given = new_threads(), {"n": 0, "records": records(0, size)}
    return lambda: graph.invoke(given, thread(), durability="sync")


async def batching(e, size, *, kind, reading):
    store, base = await open_store(e, kind, sync=True), e.module("store.base")
    puts = [base.PutOp(("users", r["kind"]), str(r["n"]), r) for r in records(0, size)]
    store.batch(puts)
    batch = [base.GetOp(put.namespace, put.key) for put in puts] if reading else puts
    return lambda: [item and item.value for item in store.batch(batch)]


def caching(e, size):
    cache, key, value = e.module("cache.memory").InMemoryCache(), (("node",), "1"), records(0, size)

    def run():
        cache.set({key: (value, None)})
        return cache.get([key])

    return run


_KINDS = ("memory", "sqlite", "postgres")
_CASES = {
    **{
        f"a step {what}, {kind}": partial(rewriting, kind=kind, fresh=fresh)
        for what, fresh in [("returns a list with one more", False), ("returns a new list", True)]
        for kind in _KINDS
    },
    **{
        f"store batch of {what}, {kind}": partial(batching, kind=kind, reading=what == "gets")
        for what in ("puts", "gets")
        for kind in _KINDS
    },
    "cache set and get, memory": caching,
}
SIZES = (100, 1000)
WORKLOADS = [
    Workload(f"{name} ({size})", partial(prepare, size=size), size, "record", rounds=5)
    for name, prepare in _CASES.items()
    for size in SIZES
]
