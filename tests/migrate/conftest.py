import itertools
from contextlib import ExitStack

import langgraph.checkpoint.postgres
import langgraph.checkpoint.sqlite
import langgraph.store.postgres
import langgraph.store.sqlite
import pytest

import surestep.checkpoint.postgres
import surestep.checkpoint.sqlite
import surestep.store.postgres
import surestep.store.sqlite

ENGINES = {"langgraph": langgraph, "surestep": surestep}


class Databases(ExitStack):
    """Makes empty databases of one kind, and opens them with either engine."""

    def __init__(self, kind, new):
        super().__init__()
        self.kind, self.new = kind, new

    def _open(self, package, name, database, **options):
        opener = getattr(getattr(package, self.kind), self.kind.title() + name)
        return self.enter_context(opener.from_conn_string(database, **options))

    def saver(self, engine, database):
        saver = self._open(ENGINES[engine].checkpoint, "Saver", database)
        saver.setup()
        return saver

    def store(self, engine, database, **options):
        store = self._open(ENGINES[engine].store, "Store", database, **options)
        store.setup()
        return store


@pytest.fixture
def sqlite(tmp_path):
    numbers = itertools.count()
    with Databases("sqlite", lambda: str(tmp_path / f"data #{next(numbers)}?.db")) as databases:
        yield databases


@pytest.fixture
def on_postgres(postgres, postgres_url):
    """Each of its databases is a schema, which is quicker to make."""
    import psycopg

    numbers = itertools.count()

    def new():
        name = f"schema_{next(numbers)}"
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{postgres_url}?options=-csearch_path%3D{name}"

    with Databases("postgres", new) as databases:
        yield databases


@pytest.fixture(params=["sqlite", "on_postgres"])
def databases(request):
    return request.getfixturevalue(request.param)
