from contextlib import ExitStack

import pytest

from surestep.store.memory import InMemoryStore
from surestep.store.postgres import PostgresStore
from surestep.store.sqlite import SqliteStore


def _opener(request, tmp_path):
    with ExitStack() as stack:

        def open_store(**options):
            if request.param == "memory":
                return InMemoryStore(**options)
            if request.param == "sqlite":
                return stack.enter_context(SqliteStore(tmp_path / "store.db", **options))
            return stack.enter_context(PostgresStore(url, **options))

        url = None
        if request.param in ("postgres", "pgbouncer"):
            url = request.getfixturevalue(f"{request.param}_url")
        yield open_store


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_store(request, tmp_path):
    """Opens a store of each kind."""
    yield from _opener(request, tmp_path)


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def open_sql(request, tmp_path):
    """Opens a store on one database, as often as it is called."""
    yield from _opener(request, tmp_path)


@pytest.fixture
def store(open_store):
    return open_store()
