"""Health checks of async applications await `conn`, also when it was made from a string."""

import threading

import pytest

from surestep.checkpoint.postgres.aio import AsyncPostgresSaver
from surestep.checkpoint.sqlite.aio import AsyncSqliteSaver
from surestep.store.postgres.aio import AsyncPostgresStore
from surestep.store.sqlite.aio import AsyncSqliteStore


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    "kind", [AsyncPostgresSaver, AsyncPostgresStore, AsyncSqliteSaver, AsyncSqliteStore]
)
async def test_conn_is_async_and_reaches_the_same_tables(kind, request):
    is_postgres = "Postgres" in kind.__name__
    address = request.getfixturevalue("postgres_url") if is_postgres else ":memory:"
    async with kind.from_conn_string(address) as storage:
        await storage.setup()
        async with (conn := storage.conn).cursor() as cursor:
            await cursor.execute("SELECT part FROM surestep_formats")
            assert await cursor.fetchone()
        assert await (await storage.conn.execute("SELECT 1")).fetchone()
    if is_postgres:
        assert conn.closed
    else:  # Its thread would keep the process from ending.
        for thread in threading.enumerate():
            if "_connection_worker" in thread.name:
                thread.join(10)
                assert not thread.is_alive()
