"""With ``CONFIG_KEY_RUNNER_SUBMIT``, all that a run does is inside the caller's transaction."""

import weakref
from concurrent.futures import Future

import django
import pytest
from django.conf import settings
from django.db import transaction
from django.db.utils import ConnectionHandler
from langchain_core.messages import AIMessage
from psycopg.conninfo import conninfo_to_dict

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import task
from surestep.prebuilt import ToolNode
from tests.support.graphs import chain, logs, parallel, thread

SUBMIT = "__pregel_runner_submit"


def run_here(function, *args, **kwargs):
    future = Future()
    future.set_result(function(*args, **kwargs))
    return future


@pytest.fixture
def connections(postgres_url, monkeypatch):
    """Django's connections, of which each OS thread has its own."""
    if not settings.configured:
        settings.configure()
        django.setup()
    parts = conninfo_to_dict(postgres_url)
    database = {name.upper().removeprefix("DB"): value for name, value in parts.items()}
    handler = ConnectionHandler(
        {"default": {"ENGINE": "django.db.backends.postgresql", **database}}
    )
    monkeypatch.setattr("django.db.transaction.connections", handler)
    yield handler
    handler.close_all()


@pytest.mark.parametrize("mode", ["values", "updates", "messages"])
@pytest.mark.parametrize("limit", [None, 1])
def test_a_rollback_undoes_every_write(connections, mode, limit):
    def execute(sql):
        with connections["default"].cursor() as cursor:
            cursor.execute(sql)
            return cursor.description and cursor.fetchone()[0]

    def write(state=None) -> None:
        """Add a row."""
        execute("INSERT INTO orders DEFAULT VALUES")

    def tasks(state):
        for future in [task(write)(), task(write)()]:
            future.result()

    def tools(state):
        calls = [{"name": "write", "args": {}, "id": id} for id in "12"]
        ToolNode([write]).invoke([AIMessage("", tool_calls=calls)])

    def other_thread(state):
        pair.compile(InMemorySaver()).invoke({}, thread("other"))

    pair = parallel(a=write, b=write)
    nodes = {"tasks": tasks, "tools": tools, "subgraph": pair.compile(), "other": other_thread}
    graph = parallel(plain=write, **nodes).compile(InMemorySaver())
    config = {**thread(**{SUBMIT: weakref.ref(run_here)}), "max_concurrency": limit}
    execute("CREATE TABLE orders (id serial)")

    with transaction.atomic():
        graph.invoke({}, config, stream_mode=mode)
        assert execute("SELECT count(*) FROM orders") == 9
        transaction.set_rollback(True)

    assert execute("SELECT count(*) FROM orders") == 0


def test_a_reference_that_has_died_is_refused():
    with pytest.raises(ValueError, match="no longer exists"):
        chain(a=logs("a")).compile().invoke({}, thread(**{SUBMIT: weakref.ref(lambda: None)}))


async def test_an_async_run_says_that_it_cannot():
    with pytest.warns(UserWarning, match="no effect on an async run"):
        await chain(a=logs("a")).compile().ainvoke({}, thread(**{SUBMIT: weakref.ref(run_here)}))
