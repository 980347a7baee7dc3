"""Stores on a Postgres that is 1 ms away in each direction. It needs a server with pgvector.

The vectors are made up: clusters in 32 directions, with noise in all 384. Run this module by
itself to measure recall, which is the share of the ten nearest items that a search finds.
"""

import atexit
import itertools
from contextlib import ExitStack
from functools import cache, partial

import numpy

from benchmarks import report
from benchmarks.delay import delayed
from benchmarks.harness import Workload, load
from tests.support import pgvector

EMBEDDED, PLAIN, DIMS = 20_000, 100_000, 384
EVERYONE, ONE_USER = ("notes",), ("notes", "user-7")
_servers = ExitStack()
atexit.register(_servers.close)
_random = numpy.random.default_rng(0)
_DIRECTIONS, _CLUSTERS = _random.normal(size=(32, DIMS)), _random.normal(size=(200, 32))


def vector(number):
    random = numpy.random.default_rng(number)
    point = (random.choice(_CLUSTERS) + random.normal(size=32)) @ _DIRECTIONS
    point += 2 * random.normal(size=DIMS)
    return point / numpy.linalg.norm(point)


def embed(texts):
    return [vector(int(text)).tolist() for text in texts]


def note(n):
    fields = {"n": n, "kind": "abcde"[n % 5], "topic": f"topic {n % 997}", "done": n % 5000 == 0}
    return ("notes", f"user-{n % 100}"), str(n), {"text": str(n), **fields, "body": "note " * 20}


@cache
def cluster():
    started = _servers.enter_context(pgvector.VectorCluster(fsync="on"))
    assert started.has_pgvector(), pgvector.MISSING
    return started


def connect(engine, url, size, **more):
    index = {"dims": DIMS, "embed": embed, "fields": ["text"], **more} if size == EMBEDDED else None
    return load(engine).module("store.postgres").PostgresStore.from_conn_string(url, index=index)


@cache
def database(engine, size):
    """Give the distant URL of a database with so many notes, vacuumed as it would soon be."""
    url, put = cluster().create_database(), load(engine).module("store.base").PutOp
    with connect(engine, url, size) as store:
        store.setup()
        for start in range(0, size, 500):
            store.batch([put(*note(n)) for n in range(start, start + 500)])
        store.conn.execute("VACUUM ANALYZE")
    return _servers.enter_context(delayed(url))


def queries():
    return map(str, itertools.count(10**6))


def calling(e, call, size, times, **more):
    store = e.stack.enter_context(connect(e.name, database(e.name, size), size, **more))
    texts = queries()
    return lambda: [call(store, next(texts)) for _ in range(times)]


def without_pgvector(e):
    """LangGraph keeps its pgvector. A store of surestep's that has no ``dims`` does without."""
    return calling(e, meaning, EMBEDDED, 10, **({"dims": None} if e.name == "surestep" else {}))


def in_a_new_process(e, *, calls_setup):
    url, texts = database(e.name, EMBEDDED), queries()

    def run():
        with connect(e.name, url, EMBEDDED) as store:
            if calls_setup:
                store.setup()
            return meaning(store, next(texts))

    return run


def meaning(store, text, prefix=EVERYONE, filter=None):
    return len(store.search(prefix, query=text, filter=filter))


def put_and_search(store, text):
    store.put(("drafts",), "newest", {"text": f"1{text}"})
    return meaning(store, text)


def put(store, text):
    return store.put(("drafts",), "newest", {"text": text, "body": "note " * 20})


def get(store, text):
    return store.get(*note(int(text) % PLAIN)[:2]).value


def put_and_delete(store, text):
    put(store, text)
    return store.delete(("drafts",), "newest")


def delete_nothing(store, text):
    """surestep commits a receipt even so, and LangGraph has nothing to commit."""
    return store.delete(("drafts",), text)


def filtered(prefix, filter):
    return lambda store, text: len(store.search(prefix, filter=filter, limit=5))


def listing(**options):
    return lambda store, text: len(store.list_namespaces(**options))


SCOPES = {
    "all items": (EVERYONE, None),
    "one user of 100": (ONE_USER, None),
    "a filter that 1 in 5 pass": (EVERYONE, {"kind": "a"}),
    "a filter that 1 in 1,000 pass": (EVERYONE, {"topic": "topic 5"}),
}
_OVER_100_000 = {
    "Filter, one user of 100": filtered(ONE_USER, {"kind": "c"}),
    "Filter that 1 in 5 pass": filtered(EVERYONE, {"kind": "a"}),
    "Filter on a rare string": filtered(EVERYONE, {"topic": "topic 5"}),
    "Filter on a rare boolean": filtered(EVERYONE, {"done": True}),
    "Filter on a rare range": filtered(EVERYONE, {"n": {"$lt": 8}}),
    "`list_namespaces`": listing(),
    "`list_namespaces` to depth 1": listing(max_depth=1),
    "`list_namespaces` by suffix": listing(suffix=("user-7",)),
}


def _workload(name, call, size, times, target=None):
    return Workload(
        name, partial(calling, call=call, size=size, times=times), times, "call", target
    )


WORKLOADS = [
    _workload("Store put", put, PLAIN, 50, 0.95),
    _workload("Store get", get, PLAIN, 50, 0.95),
    _workload("Store put and delete", put_and_delete, PLAIN, 25, 0.95),
    _workload("Store delete of an absent item", delete_nothing, PLAIN, 50),
    *(_workload(f"{name}, of 100,000", call, PLAIN, 3) for name, call in _OVER_100_000.items()),
    *(
        _workload(
            f"Search by meaning in 20,000, {name}",
            partial(meaning, prefix=prefix, filter=filter),
            EMBEDDED,
            10,
            None if filter else 1.0,
        )
        for name, (prefix, filter) in SCOPES.items()
    ),
    _workload("Search by meaning after a put", put_and_search, EMBEDDED, 10, 1.0),
    *(
        Workload(
            f"Search by meaning in a new process, {how} `setup()`",
            partial(in_a_new_process, calls_setup=how == "with"),
            1,
            "call",
            1.0,
        )
        for how in ("with", "without")
    ),
    Workload("Search by meaning, exact, against pgvector", without_pgvector, 10, "call"),
]


def recall(engine, prefix, filter):
    notes = [note(n) for n in range(EMBEDDED)]
    keys = [
        key
        for namespace, key, value in notes
        if namespace[: len(prefix)] == prefix and (filter or {}).items() <= value.items()
    ]
    vectors, shares = numpy.array(embed(keys)), []
    with connect(engine, database(engine, EMBEDDED), EMBEDDED) as store:
        for text in itertools.islice(queries(), 200):
            nearest = {keys[n] for n in numpy.argsort(vectors @ vector(int(text)))[-10:]}
            found = {item.key for item in store.search(prefix, query=text, filter=filter)}
            shares.append(len(found & nearest) / 10)
    return numpy.mean(shares)


if __name__ == "__main__":
    rows = [
        [name, *(f"{recall(engine, *scope):.1%}" for engine in ("surestep", "langgraph"))]
        for name, scope in SCOPES.items()
    ]
    print(report.table(["Recall, searching", "surestep", "LangGraph"], rows))
