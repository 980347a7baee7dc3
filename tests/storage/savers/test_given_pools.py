"""Postgres pools and connections as programs really set them up, for the saver and the store."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar, copy_context

import pytest

from tests.storage.savers.worker import single
from tests.support.savers import Claim, latest, put, thread

psycopg = pytest.importorskip("psycopg")

from psycopg_pool import AsyncConnectionPool, ConnectionPool  # noqa: E402

from surestep.checkpoint.postgres import PostgresSaver  # noqa: E402
from surestep.checkpoint.postgres.aio import AsyncPostgresSaver  # noqa: E402
from surestep.errors import ThreadBusyError  # noqa: E402
from surestep.store.base import PutOp  # noqa: E402
from surestep.store.postgres import AsyncPostgresStore, PostgresStore  # noqa: E402

TENANTS = ("ann", "bob")
tenant = ContextVar("tenant")


class TenantPool(ConnectionPool):
    @contextmanager
    def connection(self, timeout=None):
        with super().connection(timeout) as connection:
            connection.execute(f"SET LOCAL search_path = {tenant.get()}")
            yield connection


class AsyncTenantPool(AsyncConnectionPool):
    @asynccontextmanager
    async def connection(self, timeout=None):
        async with super().connection(timeout) as connection:
            await connection.execute(f"SET LOCAL search_path = {tenant.get()}")
            yield connection


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        for name in TENANTS:
            connection.execute(f"CREATE SCHEMA {name}")
        yield connection


def as_tenant(name, function, *args):
    context = copy_context()
    context.run(tenant.set, name)
    return context.run(function, *args)


def test_a_pool_chooses_the_tenant(admin, pgbouncer_url):
    with TenantPool(pgbouncer_url, min_size=1) as pool:
        graph = single(saver := PostgresSaver(pool), lambda state: {"log": [1]})
        for name in TENANTS:
            as_tenant(name, saver.setup)
            assert as_tenant(name, graph.invoke, {"log": [name]}, thread()) == {"log": [name, 1]}
        assert as_tenant("ann", latest, saver)["log"] == ["ann", 1]


def test_tenants_with_the_same_thread_id_never_meet_each_others_state(admin, postgres_url):
    def run(name, saver):
        return as_tenant(name, single(saver, lambda state: {}).invoke, {"log": [name]}, thread())

    with TenantPool(postgres_url, min_size=1) as pool:
        shared = PostgresSaver(pool)
        for name in TENANTS:
            as_tenant(name, shared.setup)
        assert [run(name, shared)["log"] for name in TENANTS] == [["ann"], ["bob"]]
        claim = as_tenant("ann", Claim, shared, thread()["configurable"]["thread_id"])
        with pytest.raises(ThreadBusyError):
            run("bob", shared)
        assert run("bob", PostgresSaver(pool)) == {"log": ["bob", "bob"]}
        as_tenant("ann", claim.release)
        assert run("ann", shared) == {"log": ["ann", "ann"]}


def test_the_heartbeat_reaches_every_tenant(admin, postgres_url):
    def sign(name):
        return admin.execute(f"SELECT sign FROM {name}.surestep_threads").fetchone()

    with TenantPool(postgres_url, min_size=1) as pool:
        saver = PostgresSaver(pool)
        for name in TENANTS:
            as_tenant(name, saver.setup)
        claims = {name: as_tenant(name, Claim, saver, name) for name in TENANTS}
        first, deadline = {name: sign(name) for name in TENANTS}, time.monotonic() + 30
        while any(sign(name) == first[name] for name in TENANTS):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        for name, claim in claims.items():
            as_tenant(name, claim.release)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_tenants_that_call_at_once_stay_apart(admin, postgres_url):
    async def set_up(name):
        tenant.set(name)
        await saver.setup()
        await store.setup()

    async def serve(name):
        tenant.set(name)
        await store.aput(("notes",), "mine", {"by": name})
        await single(saver, lambda state: {}).ainvoke({"log": [name]}, thread(name))
        threads = {found.config["configurable"]["thread_id"] async for found in saver.alist(None)}
        return threads, (await store.aget(("notes",), "mine")).value

    async with AsyncTenantPool(postgres_url, min_size=2, open=False) as pool:
        saver, store = AsyncPostgresSaver(pool), AsyncPostgresStore(pool)
        for name in TENANTS:
            await asyncio.create_task(set_up(name))
        served = await asyncio.gather(*map(serve, TENANTS))
    assert served == [({name}, {"by": name}) for name in TENANTS]


def test_a_pool_that_prepares_statements_works_behind_a_pooler(pgbouncer_url):
    with psycopg.connect(pgbouncer_url) as one, psycopg.connect(pgbouncer_url) as other:
        one.execute("SELECT 1")  # The pooler now has two sessions to hand out in turn.
        other.execute("SELECT 1")
    with ConnectionPool(pgbouncer_url, min_size=1, kwargs={"prepare_threshold": 0}) as pool:
        saver, store = PostgresSaver(pool), PostgresStore(pool)
        for n in range(3):
            put(saver, thread(), n=n)
            store.batch([PutOp(("a",), "kept", {"n": n}), PutOp(("a",), "gone", None)])
            assert latest(saver) == store.get(("a",), "kept").value == {"n": n}


def test_tables_that_the_caller_rolled_back_are_made_again(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        PostgresSaver(connection).setup()
        store = PostgresStore(connection)
        with connection.transaction(force_rollback=True):
            store.put(("a",), "undone", {"n": 1})
        store.put(("a",), "kept", {"n": 2})
        assert [item.key for item in store.search(("a",))] == ["kept"]
