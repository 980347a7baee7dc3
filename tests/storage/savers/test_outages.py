"""Postgres connections that end, and servers that go away."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from surestep.errors import StorageError, ThreadBusyError
from tests.storage.savers.worker import single
from tests.support.proxy import Proxy
from tests.support.savers import Claim, latest, put, thread, write

psycopg = pytest.importorskip("psycopg")

from psycopg_pool import ConnectionPool  # noqa: E402

from surestep._storage.sql import postgres as sql  # noqa: E402
from surestep.checkpoint.postgres import PostgresSaver  # noqa: E402
from surestep.store.base import PutOp  # noqa: E402
from surestep.store.postgres import PostgresStore  # noqa: E402

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def proxy(postgres_url):
    with Proxy(postgres_url) as started:
        yield started


@pytest.fixture
def saver(proxy):
    with PostgresSaver(proxy.url) as opened:
        opened.setup()
        yield opened


def test_a_run_outlives_the_end_of_all_its_connections(saver, admin):
    def node(state):
        assert admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}").fetchall()
        return {"log": [1]}

    assert single(saver, node).invoke({"log": []}, thread()) == latest_log(saver) == {"log": [1]}


def latest_log(saver):
    return {"log": latest(saver)["log"]}


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("statement", [b"WITH rival", b"WITH fence", b"token = NULL"])
def test_a_run_outlives_a_statement_that_was_cut_off(saver, proxy, statement, delivered):
    proxy.cut_at(statement, delivered=delivered)
    graph = single(saver, lambda state: {"log": [1]})
    assert graph.invoke({"log": [0]}, thread()) == latest_log(saver) == {"log": [0, 1]}
    assert not proxy.cuts
    Claim(saver).release()


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("message", [b"BEGIN", b"INSERT", b"COMMIT"])
def test_any_statement_is_applied_once(saver, proxy, admin, message, delivered):
    admin.execute("CREATE TABLE orders (id int)")
    proxy.cut_at(b"COMMIT\0" if message == b"COMMIT" else message, delivered=delivered)
    assert saver._database.execute("INSERT INTO orders VALUES (?) RETURNING id", (7,)) == [(7,)]
    assert not proxy.cuts
    assert admin.execute("SELECT * FROM orders").fetchall() == [(7,)]


@pytest.mark.parametrize(
    ("message", "delivered"),
    [(b"DELETE", False), (b"INSERT", False), (b"COMMIT\0", False), (b"COMMIT\0", True)],
)
def test_a_stores_batch_outlives_its_connection(proxy, message, delivered):
    with PostgresStore.from_conn_string(proxy.url) as store:
        store.put(("a",), "gone", {"n": 1})
        proxy.cut_at(message, delivered=delivered)
        store.batch([PutOp(("a",), "gone", None), PutOp(("a",), "new", {"n": 2})])
        assert not proxy.cuts
        assert [item.key for item in store.search(("a",))] == ["new"]


def test_a_write_that_arrives_very_late_changes_nothing(saver):
    session, backend = Claim(saver), saver._backend
    write(session, n=1)
    stale = session.revision
    write(session, n=2)
    write(session, n=3)
    with pytest.raises(ThreadBusyError):
        backend.remove("t", session.owner.token, stale, None)
    session.release()
    assert latest(saver) == {"n": 3}


@pytest.mark.parametrize("kind", ["url", "pool"])
def test_a_run_outlives_a_crash_of_the_server(postgres, postgres_url, kind):
    with ConnectionPool(postgres_url, min_size=2) as pool, ThreadPoolExecutor() as threads:

        def node(state):
            postgres.stop()
            threads.submit(postgres.start)
            return {"log": [1]}

        with PostgresSaver(pool if kind == "pool" else postgres_url) as saver:
            assert single(saver, node).invoke({"log": []}, thread()) == {"log": [1]}
            assert latest_log(saver) == {"log": [1]}


def test_a_connection_to_a_former_primary_is_replaced(postgres_url):
    with ConnectionPool(postgres_url, min_size=1, max_size=1) as pool:
        put(saver := PostgresSaver(pool), thread(), n=1)
        with pool.connection() as connection:
            connection.execute("SET default_transaction_read_only = on")
        put(saver, thread(), n=2)
        assert latest(saver) == {"n": 2}


def test_a_single_connection_that_is_lost_is_an_error(postgres_url, admin):
    with psycopg.connect(postgres_url) as connection:
        session = Claim(PostgresSaver(connection))
        admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")
        with pytest.raises(StorageError):
            write(session, n=1)
        session.release()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.timeout(60)
async def test_a_server_that_falls_silent_is_a_storage_error(proxy, monkeypatch):
    async def node(state):
        if not patches:
            patches.append(monkeypatch.setattr(sql, "TIMEOUT", 0.5))
            proxy.silent = True
        return {"log": [1]}

    patches = []
    with PostgresSaver(f"{proxy.url}?connect_timeout=2", lease=1) as saver:
        graph = single(saver, node)
        with pytest.raises(StorageError, match=r"No answer|No connection"):
            await asyncio.create_task(graph.ainvoke({"log": []}, thread()))
        proxy.silent = False
        monkeypatch.undo()
        assert await graph.ainvoke(None, thread()) == {"log": [1]}


def test_an_interrupt_from_the_keyboard_ends_a_slow_commit(postgres_url, admin):
    def press():
        while not admin.execute(f"SELECT 1 {OTHERS} AND wait_event_type = 'Lock'").fetchone():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with PostgresSaver(postgres_url) as saver, psycopg.connect(postgres_url) as brake:
        put(saver, thread(), n=1)
        brake.execute("LOCK surestep_checkpoints IN SHARE MODE")
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Thread(target=press).start()
            with pytest.raises(KeyboardInterrupt):
                put(saver, thread(), n=2)
        finally:
            signal.signal(signal.SIGINT, before)
        brake.rollback()
        assert latest(saver) == {"n": 1}
