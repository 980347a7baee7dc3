"""Connections, pools and their failures."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from surestep.errors import StorageError, ThreadBusyError
from tests.storage.savers.worker import single
from tests.support.savers import Claim, checkpoint, latest, put, thread, write

psycopg = pytest.importorskip("psycopg")

from psycopg.rows import dict_row  # noqa: E402
from psycopg_pool import AsyncConnectionPool, ConnectionPool  # noqa: E402

from surestep.checkpoint.postgres import PostgresSaver  # noqa: E402
from surestep.checkpoint.postgres.aio import AsyncPostgresSaver  # noqa: E402

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
HERE = "datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def saver(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url, pool_size=3) as opened:
        yield opened


@pytest.fixture
def rival(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as opened:
        yield opened


def test_the_callers_transaction_is_left_alone(postgres_url, admin, rival):
    admin.execute("CREATE TABLE orders (id int)")
    with psycopg.connect(postgres_url) as connection:
        connection.execute("INSERT INTO orders VALUES (1)")
        with PostgresSaver(connection) as saver:
            put(saver, thread(), n=1)
        assert admin.execute("SELECT * FROM orders").fetchall() == []
        assert connection.execute("SELECT * FROM orders").fetchall() == [(1,)]
        connection.rollback()
    assert latest(rival) == {"n": 1}


def test_a_connections_search_path_keeps_tenants_apart(admin, rival):
    put(rival, thread(), n=1)
    admin.execute('CREATE SCHEMA "Tenant"; SET search_path = "Tenant", public')
    with PostgresSaver(admin) as saver:
        assert latest(saver) is None
        put(saver, thread(), n=2)
    assert latest(rival) == {"n": 1}


def test_a_role_that_cannot_create_tables_can_use_them(admin, rival):
    rival.setup()
    admin.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO public")
    admin.execute("SET ROLE pg_monitor")
    with PostgresSaver(admin) as saver:
        put(saver, thread(), n=1)
        assert saver._database.execute("SELECT current_user::text") == [("pg_monitor",)]


def test_a_pool_of_one_is_enough_and_comes_back_as_it_was(postgres_url, rival):
    options = {"min_size": 1, "max_size": 1, "kwargs": {"row_factory": dict_row}}
    with ConnectionPool(postgres_url, **options) as pool, PostgresSaver(pool) as saver:
        put(saver, thread(), value="x" * 9000)
        with pool.connection() as connection:
            assert not connection.autocommit
            assert connection.execute("SELECT 1 AS one").fetchone() == {"one": 1}
    assert latest(rival) == {"value": "x" * 9000}


@on_asyncio
@pytest.mark.parametrize("kind", ["connection", "pool"])
async def test_async_connections_and_pools(postgres_url, kind):
    if kind == "pool":
        given = AsyncConnectionPool(postgres_url, min_size=1, open=False)
    else:
        given = await psycopg.AsyncConnection.connect(postgres_url)
    async with given, AsyncPostgresSaver(given) as saver:
        await saver.setup()
        await saver.aput(thread(), checkpoint(value="x" * 9000), {}, {})
        assert (await saver.aget(thread()))["channel_values"] == {"value": "x" * 9000}
        graph = single(saver, lambda state: {"log": [1]})
        chunks = [chunk async for chunk in graph.astream({"log": []}, thread("run"))]
        assert chunks == [{"node": {"log": [1]}}]
        if kind == "pool":
            with pytest.raises(StorageError, match="aget_state"):
                graph.invoke({"log": []}, thread("run"))
        assert await graph.ainvoke({"log": []}, thread("run")) == {"log": [1, 1]}


def test_a_hold_is_ended_after_its_pool_has_been_closed(postgres_url, rival):
    def configure(connection):
        connection.execute("CREATE SCHEMA IF NOT EXISTS tenant; SET search_path = tenant")
        connection.commit()

    rival.setup()  # The same tables, in the default schema.
    with ConnectionPool(postgres_url, min_size=1, max_size=1, configure=configure) as pool:
        saver = PostgresSaver(pool)
        session = Claim(saver)
    with saver, psycopg.connect(postgres_url) as connection:
        session.release()
        assert not connection.execute("SELECT * FROM tenant.surestep_threads").fetchall()


def test_thousands_of_holds_share_a_few_connections(saver, admin):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(saver.claim, map(str, range(2000))))
        list(pool.map(write, sessions))
    assert admin.execute(f"SELECT count(*) FROM pg_stat_activity WHERE {HERE}").fetchone()[0] <= 5
    assert admin.execute("SELECT count(*) FROM surestep_checkpoints").fetchone() == (2000,)


def test_an_owner_that_lost_its_connection_cannot_write(saver, rival, admin):
    session = Claim(saver)
    write(session, n=1)
    admin.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {HERE}")
    with pytest.raises(ThreadBusyError, match="lost its connection"):
        write(session, n=2)
    successor = Claim(rival)
    session.release()
    write(successor, n=3)
    successor.release()
    put(saver, thread("another"), n=4)
    assert latest(saver) == {"n": 3}


@pytest.mark.parametrize("kind", ["url", "connection", "pool"])
def test_the_same_saver_works_after_a_restart(postgres, postgres_url, kind):
    given = {
        "url": str,
        "connection": psycopg.connect,
        "pool": lambda url: ConnectionPool(url, min_size=2, open=True, timeout=20),
    }[kind](postgres_url)
    with PostgresSaver(given) as saver:
        session = Claim(saver)
        write(session, n=1)
        postgres.stop()
        try:
            if kind != "pool":  # A pool waits for the server to come back.
                with pytest.raises(StorageError, match="Postgres"):
                    write(session, n=2)
                session.release()
        finally:
            postgres.start()
        assert latest(saver) == {"n": 1}
        put(saver, thread(), n=3)
        assert latest(saver) == {"n": 3}
    if kind != "url":
        given.close()


def test_a_release_that_fails_is_tried_again(saver, rival, admin):
    session = Claim(saver)
    admin.execute("ALTER TABLE surestep_threads RENAME TO away")
    session.release()
    admin.execute("ALTER TABLE away RENAME TO surestep_threads")
    for _ in range(200):
        if not admin.execute("SELECT * FROM surestep_threads").fetchall():
            break
        time.sleep(0.05)
    Claim(rival).release()


@pytest.mark.parametrize("parked", [False, True])
def test_an_evicted_run_can_do_nothing_more(saver, rival, parked):
    session = Claim(saver)
    write(session, n=1)
    if parked:
        session.release()
    rival.evict("t")
    with pytest.raises(ThreadBusyError, match="taken over"):
        session.reclaim() if parked else write(session, n=2)
    successor = Claim(rival)
    session.release()
    write(successor, n=3)
    assert latest(saver) == {"n": 3}


def test_evict_ends_a_statement_that_its_client_never_committed(saver, rival, postgres_url):
    write(Claim(saver), n=1)
    frozen = psycopg.connect(postgres_url, autocommit=True)
    pgconn = frozen.pgconn
    pgconn.enter_pipeline_mode()
    pgconn.send_query_params(b"UPDATE surestep_threads SET writer = 0", None)
    pgconn.send_flush_request()
    pgconn.flush()
    assert pgconn.get_result().command_tuples == 1
    with pytest.raises(ThreadBusyError):
        Claim(rival)
    rival.evict("t")
    put(rival, thread(), n=2)
    frozen.close()
    assert latest(saver) == {"n": 2}


def test_reading_a_long_thread_among_short_ones_does_not_scan_it(saver):
    saver.setup()
    execute, fill = saver._database.execute, "INSERT INTO surestep_pieces SELECT {}, n, '', '', ''"
    execute(fill.format("n") + " FROM generate_series(1, 5000) n")
    execute("ANALYZE surestep_pieces")
    execute(fill.format("'t'") + " FROM generate_series(1, 1000) n")
    plan = execute(f"EXPLAIN ANALYZE {saver._backend.PIECES_BY_ID}", ("t", "1,2,3,4,5,6,7,8"))
    assert "rows=8 loops=1" in plan[0][0]
    assert "Rows Removed" not in str(plan)


def test_a_deleted_thread_leaves_no_row(saver, admin):
    saver.put_writes(put(saver, thread(), value="x" * 9000), [("n", 1)], "task")
    saver.delete_thread("t")
    for table in ("threads", "checkpoints", "writes", "pieces"):
        assert admin.execute(f"SELECT * FROM surestep_{table}").fetchall() == []


def test_a_failure_to_connect_is_explained_without_the_password(postgres):
    url = postgres.url("absent").replace("@", ":hush@")
    with pytest.raises(StorageError, match='"absent" does not exist') as failure:
        PostgresSaver.from_conn_string(url).setup()
    assert "hush" not in str(failure.value)
