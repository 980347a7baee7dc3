"""What a call costs across a network, and what becomes of a write whose reply is lost."""

import asyncio
import threading

import psycopg
import pytest

from surestep._storage.stores import nearest
from surestep._storage.stores.postgres import receipts
from surestep._storage.stores.postgres.items import PostgresItems
from surestep.store.base import GetOp, PutOp
from surestep.store.postgres import PostgresStore
from tests.support.proxy import Proxy

NS = ("users", "ada")
INDEX = {"dims": 2, "embed": lambda texts: [[1, len(text)] for text in texts], "fields": ["text"]}


@pytest.fixture(params=["postgres_url", "pgbouncer_url"])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


def trips(proxy, call):
    before = proxy.trips
    call()
    return proxy.trips - before


@pytest.mark.parametrize("ttl", [None, {"default_ttl": 60}])
def test_each_call_takes_one_trip(proxy, ttl):
    puts = [PutOp(("users", f"u{n % 20}", str(n % 7)), str(n), {"n": n}) for n in range(600)]
    deletes = [PutOp(*put[:2], None) for put in puts]
    calls = {
        "put": lambda: store.put(NS, "k", {"n": -1}),
        "get": lambda: store.get(NS, "k"),
        "many puts": lambda: store.batch(puts),
        "many gets": lambda: store.batch([GetOp(*put[:2]) for put in puts]),
        "search": lambda: store.search(("users",)),
        "a later page": lambda: store.search(("users",), offset=50, refresh_ttl=False),
        "a rare number": lambda: store.search(("users",), filter={"n": 5}),
        "a rare range": lambda: store.search(("users",), filter={"n": {"$gt": 2, "$lt": 8.5}}),
        "a rare boolean": lambda: store.search(("users",), filter={"done": True}),
        "listing": lambda: store.list_namespaces(max_depth=2, limit=15),
        "wildcards": lambda: store.list_namespaces(prefix=("*", "u9"), suffix=("3",), limit=2),
        "puts and deletes": lambda: store.batch(puts[:50:2] + deletes[1:50:2]),
        "many deletes": lambda: store.batch(deletes),
        "delete": lambda: store.delete(NS, "k"),
    }
    with PostgresStore(proxy.url, pool_size=1, ttl=ttl) as store:
        store.setup()
        assert {name: trips(proxy, call) for name, call in calls.items()} == dict.fromkeys(calls, 1)


def test_a_search_by_meaning_takes_one_trip_with_pgvector(pgvector_url):
    with Proxy(pgvector_url) as proxy, PostgresStore(proxy.url, pool_size=1, index=INDEX) as store:
        store.setup()
        assert trips(proxy, lambda: store.put(NS, "k", {"text": "a"})) == 1
        assert trips(proxy, lambda: store.search(NS, query="a")) == 1


def test_without_pgvector_a_vector_is_fetched_once_however_many_there_are(proxy, monkeypatch):
    def vectors(self, addresses, real=PostgresItems.vectors):
        fetched.extend(key for _, key in addresses)
        return real(self, addresses)

    fetched = []
    monkeypatch.setattr(PostgresItems, "vectors", vectors)
    monkeypatch.setattr(nearest, "_ROOM", 100)  # Six vectors.
    with PostgresStore(proxy.url, pool_size=1, index=INDEX) as store:
        store.batch([PutOp(NS, str(n), {"text": "a" * n}) for n in range(1, 51)])
        store.search(NS, query="a")
        for n in range(51, 61):
            store.put(("other",), "new", {"text": "a" * n})
            store.search(("other",), query="a")
            assert trips(proxy, lambda: store.search(NS, query="a")) == 2
    assert (len(fetched), fetched.count("new")) == (60, 10)


def test_simultaneous_searches_do_not_wait_for_each_other(postgres_url):
    class Meeting(PostgresStore):
        def _search(self, *args):
            both.wait(30)
            return super()._search(*args)

    async def main():
        async with Meeting(postgres_url) as store:
            return await asyncio.gather(store.asearch(NS), store.asearch(NS))

    both = threading.Barrier(2)
    assert asyncio.run(main()) == [[], []]


@pytest.mark.parametrize("delivered", [True, False])
@pytest.mark.parametrize("values", [[{"by": "us"}], [None], [{"by": "us"}, None, {"by": "us"}]])
def test_a_write_whose_reply_is_lost_is_applied_once(
    proxy, postgres_url, monkeypatch, values, delivered
):
    """A rival reverses the write between its two attempts. A second application would undo that."""

    def write(store, values):
        store.batch([PutOp(NS, f"key-{n}", value) for n, value in enumerate(values)])

    def read():
        items = rival.batch([GetOp(NS, f"key-{n}") for n in range(len(values))])
        return [item and item.value for item in items]

    def lend(timeout):
        if not proxy.cuts and not seen:
            seen.append(read())
            write(rival, opposite)
        return real_lend(timeout)

    seen, opposite = [], [None if value else {"by": "rival"} for value in values]
    with PostgresStore(proxy.url) as store, PostgresStore(postgres_url) as rival:
        store.setup()
        write(rival, opposite)
        real_lend = store.database.source.lend
        monkeypatch.setattr(store.database.source, "lend", lend)
        proxy.cut_at(b"key-0", delivered=delivered)
        write(store, values)
        assert (*seen, read()) == ((values, opposite) if delivered else (opposite, values))


def test_old_receipts_are_deleted(postgres_url, monkeypatch):
    monkeypatch.setattr(receipts, "_CLEANUP_EVERY", 1)
    with PostgresStore(postgres_url) as store:
        store.put(NS, "old", {})
        store.database.execute("UPDATE surestep_receipts SET written_at = now() - interval '1h'")
        store.put(NS, "new", {})
        store.put(NS, "newer", {})
        assert store.database.execute("SELECT count(*) FROM surestep_receipts") == [(2,)]


def test_a_role_that_may_not_create_receipts_writes_all_the_same(postgres_url):
    role = f"app_{postgres_url.rpartition('/')[2]}"
    with (
        psycopg.connect(postgres_url, autocommit=True) as admin,
        PostgresStore(postgres_url) as owner,
        Proxy(postgres_url.replace("postgres@", f"{role}@")) as proxy,
        PostgresStore(proxy.url, pool_size=1) as store,
    ):
        owner.get(NS, "k")  # The database now has the tables of surestep 0.2.0.
        admin.execute(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        admin.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
        store.put(NS, "k", {"n": 1})
        assert trips(proxy, lambda: store.put(NS, "k", {"n": 2})) == 2
        assert owner.get(NS, "k").value == {"n": 2}
        owner.setup()
        store.setup()
        assert trips(proxy, lambda: store.delete(NS, "k")) == 1
        assert owner.get(NS, "k") is None
