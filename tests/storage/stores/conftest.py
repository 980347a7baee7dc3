from contextlib import ExitStack

import pytest

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.store.memory import InMemoryStore
from surestep.store.postgres import PostgresStore
from surestep.store.sqlite import SqliteStore
from tests.support import pgvector
from tests.support.postgres import _missing


@pytest.fixture(scope="session")
def vector_cluster(postgres):
    with pgvector.VectorCluster() as cluster:
        if not cluster.has_pgvector():
            _missing(pgvector.MISSING)
        yield cluster


@pytest.fixture
def pgvector_url(vector_cluster):
    """The URL of an empty database in which pgvector can be created."""
    return vector_cluster.create_database()


def _opener(request, tmp_path):
    with ExitStack() as stack:

        def open_store(**options):
            if request.param == "memory":
                return InMemoryStore(**options)
            if request.param == "encrypted":
                options["serde"] = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
            if url is None:
                return stack.enter_context(SqliteStore(tmp_path / "store.db", **options))
            return stack.enter_context(PostgresStore(url, **options))

        url = None
        if request.param in ("postgres", "pgbouncer", "pgvector"):
            url = request.getfixturevalue(f"{request.param}_url")
        yield open_store


@pytest.fixture(params=["memory", "sqlite", "encrypted", "postgres"])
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
