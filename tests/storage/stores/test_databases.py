import asyncio
import datetime as dt
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import aiosqlite
import anyio
import psycopg
import pytest
from langgraph.store.postgres import PostgresStore as LangGraphPostgresStore
from langgraph.store.sqlite import SqliteStore as LangGraphSqliteStore
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import SerializationError, StorageError
from surestep.store.base import PutOp
from surestep.store.postgres import AsyncPostgresStore, PostgresStore
from surestep.store.sqlite import AsyncSqliteStore, SqliteStore, StoredItem

NS = ("users", "ada")
THEN = dt.datetime(2025, 3, 1, 12, 0, 0, 123456, dt.UTC)
INDEX = {"dims": 2, "embed": lambda texts: [[0, 1]] * len(texts)}
POSTGRES_FORMAT_1 = """
    CREATE TABLE surestep_formats (part TEXT PRIMARY KEY, version INTEGER NOT NULL);
    INSERT INTO surestep_formats VALUES ('memories', 1);
    CREATE TABLE surestep_items (
        namespace TEXT COLLATE "C" NOT NULL, key TEXT COLLATE "C" NOT NULL,
        created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL, ttl BIGINT, expires_at BIGINT,
        facts BYTEA NOT NULL, format TEXT NOT NULL, value BYTEA NOT NULL,
        vectors_id BIGINT, vectors BYTEA, PRIMARY KEY (namespace, key));
    CREATE INDEX surestep_items_by_age ON surestep_items (namespace, updated_at, key);
"""
# What the files in fixtures hold. Every release must read them as they are.
ITEMS = [
    StoredItem(
        namespace=NS,
        key="food",
        value={"likes": "soup", "stars": 4.5, "at": {"city": "Paris " * 9}, "cost": (Decimal(3),)},
        created_at=THEN,
        updated_at=THEN + dt.timedelta(days=1),
        vectors=[[1, 0], [3, 4]],
    ),
    StoredItem(
        namespace=("users", "é\0\\"),
        key="\ud800",
        value={},
        created_at=THEN,
        updated_at=THEN,
        ttl=90,
        expires_at=THEN + dt.timedelta(minutes=90),
    ),
]


def assert_holds_the_items(store):
    assert list(store.export_items()) == ITEMS
    filter = {"likes": "soup", "stars": {"$gt": 4}, "at": {"city": "Paris " * 9}}
    (found,) = store.search(("users",), query="any", filter=filter)
    assert (found.key, found.created_at, found.score) == ("food", THEN, pytest.approx(0.8))
    assert store.sweep_ttl() == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_database_in_each_format_opens(tmp_path, version):
    path = tmp_path / "store.db"
    path.write_bytes((Path(__file__).parent / "fixtures" / f"format-{version}.db").read_bytes())
    with SqliteStore(path, index=INDEX) as store:
        assert_holds_the_items(store)
        assert_takes_more(store)


def test_an_encrypted_database_opens(tmp_path):
    path = tmp_path / "store.db"
    path.write_bytes((Path(__file__).parent / "fixtures" / "format-2-encrypted.db").read_bytes())
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with SqliteStore.from_conn_string(path, index=INDEX, serde=serde) as store:
        assert_holds_the_items(store)
        assert_takes_more(store)


def test_a_postgres_database_in_format_1_opens(postgres_url):
    fixture = Path(__file__).parent / "fixtures" / "format-1.db"
    with closing(sqlite3.connect(f"{fixture.as_uri()}?immutable=1", uri=True)) as source:
        rows = source.execute("SELECT * FROM surestep_items").fetchall()
    with psycopg.connect(postgres_url) as connection:
        connection.execute(POSTGRES_FORMAT_1)
        connection.cursor().executemany(f"INSERT INTO surestep_items VALUES (%s{',%s' * 10})", rows)
    with PostgresStore(postgres_url, index=INDEX) as store:
        assert_holds_the_items(store)
        assert_takes_more(store)


def assert_takes_more(store):
    store.batch([PutOp(NS, key, {"likes": key}) for key in ("tea", "café")])
    assert [item.key for item in store.search(NS, filter={"likes": "café"})] == ["café"]


def test_imported_items_keep_their_times_and_vectors(open_sql):
    open_sql().put(NS, "food", {"likes": "nothing"})
    open_sql().import_items(ITEMS)
    assert_holds_the_items(open_sql(index=INDEX))


def test_an_export_misses_nothing(open_sql):
    store = open_sql()
    store.batch([PutOp((str(n % 3),), str(n), {"n": n}) for n in range(600)])
    assert sorted(item.value["n"] for item in store.export_items()) == list(range(600))


def test_a_newer_format_is_refused(open_sql):
    open_sql().database.execute("UPDATE surestep_formats SET version = 3")
    with pytest.raises(StorageError, match=r"format 3.*Upgrade"):
        open_sql().get(NS, "k")


GONE = b'{"v":{"$":"object","class":"gone:Order"}}'


@pytest.mark.parametrize("search", [{}, {"filter": {"kind": "a"}}, {"query": "any"}])
def test_an_unreadable_item_is_named_and_is_in_nobodys_way(open_sql, caplog, search):
    store, named = open_sql(index=INDEX), "'bad' in ('users', 'ada')"
    for mend in (lambda: store.put(NS, "bad", {}, index=False), lambda: store.delete(NS, "bad")):
        for key in ("old", "bad", "new"):
            store.put(NS, key, {"kind": "a"})
        store.database.execute("UPDATE surestep_items SET value = ? WHERE key = 'bad'", (GONE,))
        with pytest.raises(SerializationError, match=re.escape(named)):
            store.get(NS, "bad")
        assert {item.key for item in store.search(NS, limit=2, **search)} == {"old", "new"}
        assert named in caplog.text
        mend()
        caplog.clear()
        assert len(store.search(NS, **search)) >= 2
        assert not [record for record in caplog.records if record.name.startswith("surestep")]


@pytest.mark.parametrize("search", [{}, {"filter": {"kind": "a"}}, {"query": "any"}])
def test_pages_past_an_unreadable_item_give_each_other_once(open_sql, search):
    store = open_sql(index=INDEX)
    for key in "abcdefg":
        store.put(NS, key, {"kind": "a"})
    store.database.execute("UPDATE surestep_items SET value = ? WHERE key IN ('b', 'f')", (GONE,))
    pages = [store.search(NS, limit=2, offset=offset, **search) for offset in (0, 2, 4, 6)]
    assert sorted(item.key for page in pages for item in page) == [*"acdeg"]


@pytest.mark.parametrize("value", [[1], (1,)])
def test_pages_are_the_same_whether_or_not_the_database_skips(open_sql, value):
    store = open_sql()
    for n in range(7):
        store.put((*NS, "below")[: 2 + n % 2], str(n), {"v": value})
    pages = [store.search(NS, limit=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert [[item.key for item in page] for page in pages] == [[*"654"], [*"321"], ["0"], []]
    assert store.search(NS, limit=0, offset=1) == []


def test_a_search_that_meets_damaged_bytes_names_the_item(open_sql):
    store = open_sql()
    store.put(NS, "bad", {})
    store.database.execute("UPDATE surestep_items SET value = ?", (b'{"a"',))
    with pytest.raises(SerializationError, match="'bad'"):
        store.search(NS)


@pytest.mark.parametrize("kind", [SqliteStore, PostgresStore])
def test_langgraphs_items_are_never_shown_as_absent(kind, request, tmp_path):
    if kind is SqliteStore:
        theirs, where = LangGraphSqliteStore, str(tmp_path / "store.db")
    else:
        theirs, where = LangGraphPostgresStore, request.getfixturevalue("postgres_url")
    with theirs.from_conn_string(where) as store:
        store.setup()
        store.put(NS, "k", {})
    with kind.from_conn_string(where) as store:
        for call in store.list_namespaces, store.setup, lambda: store.put(NS, "k", {}):
            with pytest.raises(StorageError, match="surestep migrate SOURCE TARGET"):
                call()


def test_the_callers_transaction_stays_open(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        store = SqliteStore(connection)
        store.put(NS, "kept", {})
        connection.execute("BEGIN")
        store.put(NS, "undone", {})
        connection.rollback()
        assert [item.key for item in store.search(NS)] == ["kept"]


def test_postgres_connections_and_pools_are_accepted(postgres_url):
    config = {"max_size": 2, "kwargs": {"autocommit": True, "application_name": "memories"}}
    with (
        psycopg.connect(postgres_url) as connection,
        ConnectionPool(postgres_url, min_size=1) as pool,
        PostgresStore(connection) as by_connection,
        PostgresStore.from_conn_string(postgres_url, pool_config=config) as by_url,
    ):
        by_connection.put(NS, "k", {"n": 1})
        assert PostgresStore(pool).get(NS, "k").value == by_url.get(NS, "k").value == {"n": 1}
        assert by_url.database.execute("SHOW application_name") == [("memories",)]


def test_asyncio_connections_and_pools_are_accepted(postgres_url):
    async def main():
        async with (
            aiosqlite.connect(":memory:") as connection,
            AsyncConnectionPool(postgres_url, min_size=1, open=False) as pool,
        ):
            for store in AsyncSqliteStore(connection), AsyncPostgresStore(pool):
                await store.abatch([PutOp(NS, "k", {"n": 1}), PutOp(NS, "gone", None)])
                assert (await store.aget(NS, "k")).value == {"n": 1}

    asyncio.run(main())


def test_a_store_works_again_after_postgres_restarts(postgres, postgres_url, monkeypatch):
    with PostgresStore(postgres_url) as store:
        store.put(NS, "k", {"n": 1})
        postgres.stop()
        try:
            with monkeypatch.context() as patch, pytest.raises(StorageError):
                patch.setattr("surestep._storage.sql.postgres.TIMEOUT", 0.2)
                store.put(NS, "k", {"n": 2})
        finally:
            postgres.start()
        assert store.get(NS, "k").value == {"n": 1}


async def test_waiting_for_the_database_leaves_the_loop_free(tmp_path):
    with (
        SqliteStore(tmp_path / "store.db") as store,
        closing(sqlite3.connect(tmp_path / "store.db")) as rival,
    ):
        store.setup()
        rival.execute("BEGIN IMMEDIATE")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.aput, NS, "k", {})
            await anyio.sleep(0.05)
            rival.commit()
        assert store.get(NS, "k")
