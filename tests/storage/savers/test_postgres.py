"""What a Postgres saver can be given."""

import gc
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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


def connections(admin):
    sql = f"SELECT count(*) FROM pg_stat_activity WHERE {HERE} AND backend_type = 'client backend'"
    return admin.execute(sql).fetchone()[0]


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


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_the_callers_transaction_is_theirs_to_end(postgres_url, admin, rival, end):
    admin.execute("CREATE TABLE orders (id int)")
    with psycopg.connect(postgres_url) as connection:
        saver = PostgresSaver(connection)
        connection.execute("INSERT INTO orders VALUES (1)")
        put(saver, thread(), n=1)
        with pytest.raises(StorageError):
            put(saver, thread(checkpoint_ns="\0"), n=2)
        assert admin.execute("SELECT * FROM orders").fetchall() == []
        assert connection.execute("SHOW synchronous_commit").fetchone() == ("on",)
        getattr(connection, end)()
        assert latest(saver) == latest(rival) == ({"n": 1} if end == "commit" else None)
    assert admin.execute("SELECT * FROM orders").fetchall() == [(1,)] * (end == "commit")


def test_a_thread_used_in_an_open_transaction_is_busy(postgres_url, rival):
    rival.setup()
    with psycopg.connect(postgres_url) as connection, connection.transaction():
        put(PostgresSaver(connection), thread(), n=1)
        with pytest.raises(ThreadBusyError):
            Claim(rival)


def test_a_heartbeat_never_commits_the_callers_work(postgres_url, admin):
    admin.execute("CREATE TABLE orders (id int)")
    with psycopg.connect(postgres_url) as connection:
        session, signs = Claim(PostgresSaver(connection, lease=0.004)), set()
        while len(signs) < 30:
            connection.execute("INSERT INTO orders VALUES (1)")
            connection.rollback()
            signs.add(admin.execute("SELECT sign FROM surestep_threads").fetchone())
        session.release()
        assert not connection.autocommit
        assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    assert admin.execute("SELECT * FROM orders").fetchall() == []


def test_a_saver_follows_its_connection_from_tenant_to_tenant(admin, rival):
    put(rival, thread(), tenant="public")
    saver = PostgresSaver(admin)
    for tenant in "AB":
        admin.execute(f'CREATE SCHEMA "{tenant}"; SET search_path = "{tenant}", public')
        assert latest(saver) is None
        put(saver, thread(), tenant=tenant)
    admin.execute('SET search_path = "A"')
    assert latest(saver) == {"tenant": "A"}
    assert latest(rival) == {"tenant": "public"}


def test_conn_is_what_was_given_or_else_a_connection(admin, saver):
    assert PostgresSaver(admin).conn is admin
    assert saver.conn.execute("SELECT 1 AS one").fetchone() == {"one": 1}


def test_savers_stay_within_their_pool(postgres_url, admin):
    with ConnectionPool(postgres_url, min_size=2, max_size=2) as pool:
        sessions = [Claim(PostgresSaver(pool), str(n)) for n in range(12)]
        assert connections(admin) <= 2
        for session in sessions:
            session.release()


def test_a_saver_that_is_dropped_closes_its_connections(postgres_url, admin):
    put(PostgresSaver(postgres_url), thread(), n=1)
    gc.collect()
    while connections(admin):
        time.sleep(0.01)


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
        with pytest.raises(StorageError, match="aget_state"):
            graph.invoke({"log": []}, thread("run"))
        assert await graph.ainvoke({"log": []}, thread("run")) == {"log": [1, 1]}


def test_many_owners_share_a_few_connections(saver, admin):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(partial(Claim, saver), map(str, range(300))))
        list(pool.map(write, sessions))
        assert connections(admin) <= 3
        list(pool.map(Claim.release, sessions))
    assert admin.execute("SELECT count(*) FROM surestep_checkpoints").fetchone() == (300,)


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_the_default_isolation_changes_nothing(postgres_url, admin, level):
    name = admin.info.dbname
    admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    with PostgresSaver(postgres_url) as saver, ThreadPoolExecutor(8) as pool:
        graph = single(saver, lambda state: {"log": [1]})
        results = pool.map(lambda n: graph.invoke({"log": []}, thread(n)), range(60))
        assert list(results) == [{"log": [1]}] * 60


def test_an_evicted_run_can_do_nothing_more(saver, rival):
    session = Claim(saver)
    write(session, n=1)
    rival.evict("t")
    with pytest.raises(ThreadBusyError, match="taken over"):
        write(session, n=2)
    successor = Claim(rival)
    session.release()
    write(successor, n=3)
    successor.release()
    assert latest(saver) == {"n": 3}


def test_evict_ends_a_statement_that_its_client_never_committed(saver, rival, postgres_url):
    write(session := Claim(saver), n=1)
    frozen = psycopg.connect(postgres_url, autocommit=True)
    pgconn = frozen.pgconn
    pgconn.enter_pipeline_mode()
    pgconn.send_query_params(b"UPDATE surestep_threads SET revision = 0", None)
    pgconn.send_flush_request()
    pgconn.flush()
    assert pgconn.get_result().command_tuples == 1
    with pytest.raises(ThreadBusyError):
        Claim(rival)
    rival.evict("t")
    put(rival, thread(), n=2)
    frozen.close()
    session.release()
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


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a@hush@127.0.0.1/db",
        "postgresql://me:a?b@hush@127.0.0.1/db",
        "postgresql://me:hush/a@127.0.0.1/db",
        "postgresql://me:hush%zz@127.0.0.1/db",
        "mysql://me:hush@127.0.0.1/db",
        "host=127.0.0.1 password=a hush",
    ],
)
def test_a_malformed_url_is_refused_without_the_password(url):
    with pytest.raises(StorageError, match="malformed") as failure:
        PostgresSaver(url)
    assert "hush" not in "".join(traceback.format_exception(failure.value))


def test_a_url_may_name_a_driver(postgres_url):
    with PostgresSaver(postgres_url.replace("://", "+asyncpg://")) as saver:
        assert latest(saver) is None


def test_sql_ascii_is_refused_by_name(postgres):
    postgres.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    url = postgres.url("ascii")
    with PostgresSaver(url) as saver, pytest.raises(StorageError, match="SQL_ASCII"):
        saver.setup()
    postgres.drop_database(url)


@pytest.mark.parametrize("ns", ["a\0b", "a\ud800"])
def test_text_that_postgres_cannot_hold_is_not_cut_short(saver, ns):
    put(saver, thread(), n=1)
    with pytest.raises(StorageError, match=r"(?i)unicode|0x00|json"):
        put(saver, thread(checkpoint_ns=ns), n=2)
    assert [found.checkpoint["channel_values"] for found in saver.list(thread())] == [{"n": 1}]
