"""Databases of other formats: older, newer and LangGraph's."""

import asyncio
import operator
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest

from surestep.errors import StorageError
from surestep.graph import START, StateGraph, add_messages
from surestep.types import Command, Overwrite, Send, interrupt
from tests.support.savers import latest, open_saver, put, thread

FIXTURES = Path(__file__).parent / "fixtures"


@dataclass
class Order:
    item: str
    price: Decimal


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]
    data: Any


DATA = {
    "order": Order("bell", Decimal("9.50")),
    "when": datetime(2026, 1, 2, tzinfo=UTC),
    "numbers": tuple(range(3000)),
    "seen": {f"page {n}" for n in range(200)},
    "text": "".join(f"line {n}\n" for n in range(1200)),
}
ADDED = {1: {}, 2: {"large order": Order("x" * 9000, Decimal(1))}}
"""What the fixture of each format has besides."""
PAGES = [str(n) * 600 for n in range(3)]


def paused_graph(saver):
    """Pauses inside a subgraph, with a finished Send and a half-finished join."""
    child = StateGraph(State)
    child.add_node("ask", lambda state: {"log": [interrupt("ship?")]}).add_edge(START, "ask")
    builder = StateGraph(State).add_node("child", child.compile())
    builder.add_node("plan", lambda state: {"log": Overwrite(PAGES), "data": DATA | ADDED[2]})
    builder.add_node("pack", lambda item: {"log": [item]})
    builder.add_node("ship", lambda state: {"messages": [("ai", "shipped")]})
    builder.add_edge(START, "plan").add_edge("plan", "child").add_edge(["plan", "child"], "ship")
    return builder.add_conditional_edges("plan", lambda state: Send("pack", "box")).compile(saver)


def write_fixture(path):
    """Make the fixture of a new format. Never make an existing one again."""
    with open_saver(path) as saver:
        paused_graph(saver).invoke(Command(update={"messages": ["hi"]}, goto="plan"), thread())


@pytest.fixture
def restore(database, monkeypatch):
    """Fills the database from the fixture of a format."""
    # The oldest name their class by the module that wrote them.
    monkeypatch.setitem(sys.modules, "tests.checkpoint.test_format", sys.modules[__name__])

    def restore(version):
        if not database.startswith("postgresql:"):
            return shutil.copy(FIXTURES / f"format-{version}.db", database)
        import psycopg

        with psycopg.connect(database) as connection:
            connection.execute((FIXTURES / f"format-{version}.sql").read_bytes())

    return restore


def version_of(saver):
    return saver._database.read("SELECT version FROM surestep_formats WHERE part = 'threads'")[0][0]


def test_reading_upgrades_nothing_and_setup_does(database, restore):
    restore(1)
    with open_saver(database) as saver:
        history = list(saver.list(thread()))
        assert history and version_of(saver) == 1
        saver.setup()
        assert list(saver.list(thread())) == history and version_of(saver) == 2
        with pytest.raises(StorageError, match="writer"):  # As an old process's next write is.
            saver._database.execute("UPDATE surestep_threads SET writer = 1")


def test_savers_that_upgrade_at_once_do_it_once(database, restore):
    restore(1)

    def upgrade(name):
        with open_saver(database) as saver:
            put(saver, thread(name), n=name)
            return latest(saver, name)["n"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(upgrade, "abcd")) == [*"abcd"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_the_fleets_runs_of_format_1_are_kept(database, restore):
    pytest.importorskip("temporalio")
    from surestep.temporal import RunNotFoundError
    from surestep.temporal._host import FleetHost

    restore(1)
    with open_saver(database) as saver:
        host = FleetHost(paused_graph(saver), None, "")
        assert host.result_of(asyncio.run(host.db.find("t", "ended"))) == {"log": ["done"]}
        lost = asyncio.run(host.db.find("t", "lost"))
        assert (lost.status, lost.losses) == ("pending", 1)
        assert lost.options.input == Command(resume="yes")
        saver.delete_thread("t")
        with pytest.raises(RunNotFoundError):
            asyncio.run(host.db.find("t", "ended"))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_thread_opens_and_resumes(database, restore, version):
    restore(version)
    with open_saver(database) as saver:
        graph = paused_graph(saver)
        assert [question.value for question in graph.get_state(thread()).interrupts] == ["ship?"]
        assert [state.metadata["step"] for state in graph.get_state_history(thread())] == [1, 0, -1]
        result = graph.invoke(Command(resume="yes"), thread())
    assert [message.content for message in result["messages"]] == ["hi", "shipped"]
    assert result["log"] == [*PAGES, "yes", "box"]
    assert result["data"] == DATA | ADDED[version]


def test_a_newer_format_is_refused_and_left_alone(database):
    with open_saver(database) as saver:
        put(saver, thread(), n=1)
        saver._database.execute("UPDATE surestep_formats SET version = 3")
        with open_saver(database) as older:
            for attempt in (latest, lambda saver: put(saver, thread(), n=2)):
                with pytest.raises(StorageError, match=r"format 3.*Upgrade"):
                    attempt(older)
        assert latest(saver) == {"n": 1}


# LangGraph's own saver does not work behind a pooler.
unpooled = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


def run_langgraph(database, *, threads):
    kind = "Postgres" if database.startswith("postgresql:") else "Sqlite"
    module = pytest.importorskip(f"langgraph.checkpoint.{kind.lower()}")
    from langgraph.graph import StateGraph

    builder = StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a")
    with getattr(module, f"{kind}Saver").from_conn_string(database) as saver:
        saver.setup()
        for n in range(threads):
            builder.compile(saver).invoke({"n": 1}, thread(str(n)))


@unpooled
def test_langgraphs_threads_are_never_shown_as_empty(database):
    run_langgraph(database, threads=1)
    with open_saver(database) as migration, open_saver(database) as saver:
        with pytest.raises(StorageError, match="surestep migrate SOURCE TARGET"):
            latest(saver)
        migration._database.setup(migrating=True)
        put(migration, thread(), n=1)
        with pytest.raises(StorageError, match="surestep migrate SOURCE TARGET"):
            latest(saver)
        migration._database.mark_migrated()
        assert latest(saver) == {"n": 1}


@unpooled
def test_langgraphs_empty_tables_are_no_obstacle(database):
    run_langgraph(database, threads=0)
    with open_saver(database) as saver:
        assert latest(saver) is None
