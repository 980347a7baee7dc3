"""After a migration, only one engine can use a database."""

import shutil
import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

import psycopg
import pytest

from surestep.cli import main
from surestep.errors import StorageError
from surestep.migrate import is_closed, migrate, reopen
from tests.support.graphs import thread

DATABASE_ERRORS = sqlite3.Error, psycopg.Error


class Shop:
    """Orders that are paid once they have been approved, on either engine."""

    def __init__(self, databases):
        self.databases, self.paid = databases, []

    def graph(self, engine, database):
        def pay(state):
            import_module(f"{engine}.types").interrupt("Pay?")
            self.paid.append(engine)

        builder = import_module(f"{engine}.graph").StateGraph(dict).add_node(pay)
        return builder.add_edge("__start__", "pay").compile(self.databases.saver(engine, database))

    def with_an_order(self):
        database = self.databases.new()
        self.graph("langgraph", database).invoke({"total": 1}, thread())
        self.databases.store("langgraph", database).put(("a",), "k", {"v": 1})
        return database

    def approve(self, engine, database, graph=None):
        answer = import_module(f"{engine}.types").Command(resume=True)
        (graph or self.graph(engine, database)).invoke(answer, thread())


@pytest.fixture
def shop(databases):
    return Shop(databases)


def run(*words):
    assert main(words) == 0


@pytest.mark.parametrize("in_place", [True, False])
def test_a_process_without_the_alias_cannot_use_an_approval_again(shop, in_place):
    source = shop.with_an_order()
    target = source if in_place else shop.databases.new()
    still_running = shop.graph("langgraph", source)
    for _ in range(6):  # By now psycopg has prepared its statements.
        still_running.get_state(thread())
    for _ in range(2):
        run("migrate", source, target, *([] if in_place else ["--final"]))

    shop.approve("surestep", target)

    for graph in (still_running, None):
        with pytest.raises(DATABASE_ERRORS, match="surestep alias on"):
            shop.approve("langgraph", source, graph)
    with pytest.raises(DATABASE_ERRORS):
        shop.approve("langgraph", target)
    assert shop.paid == ["surestep"]
    their_store = shop.databases.store("langgraph", source)
    with pytest.raises((*DATABASE_ERRORS, ValueError), match="surestep alias on"):
        their_store.get(("a",), "k")
    with pytest.raises(DATABASE_ERRORS, match=r"surestep alias on|store because it is a view"):
        their_store.put(("a",), "k", {"v": 2})
    assert shop.databases.store("surestep", target).get(("a",), "k").value == {"v": 1}


@pytest.mark.parametrize("in_place", [True, False])
def test_a_rehearsal_leaves_the_source_to_langgraph(shop, in_place, capsys):
    source = shop.with_an_order()
    run("migrate", source, *([source, "--rehearse"] if in_place else [shop.databases.new()]))
    assert "--final" in capsys.readouterr().out
    with pytest.raises(StorageError, match="surestep migrate"):
        shop.approve("surestep", source)
    shop.approve("langgraph", source)
    assert shop.paid == ["langgraph"]


def test_going_back_and_switching_again(shop):
    database = shop.with_an_order()
    with pytest.raises(StorageError, match="No migration has closed"):
        reopen(database)
    run("migrate", database, database)

    run("reopen", database)

    with pytest.raises(StorageError, match="surestep migrate"):
        shop.approve("surestep", database)
    shop.approve("langgraph", database)
    shop.databases.store("langgraph", database).put(("a",), "k", {"v": 2})
    run("migrate", database, database)
    shop.approve("surestep", database)
    assert shop.paid == ["langgraph"]
    assert shop.databases.store("surestep", database).get(("a",), "k").value == {"v": 2}


@pytest.mark.parametrize("changed", ["thread", "item"])
def test_tables_that_are_in_use_are_not_closed(shop, changed):
    database = shop.with_an_order()
    copying = migrate(database, database)
    assert [next(copying)[0].status for _ in range(2)] == ["copied", "copied"]
    if changed == "thread":
        shop.approve("langgraph", database)
    else:
        shop.databases.store("langgraph", database).put(("a",), "k", {"v": 2})

    with pytest.raises(StorageError, match="still running"):
        next(copying)

    assert not is_closed(database)
    with pytest.raises(StorageError, match="surestep migrate"):
        shop.approve("surestep", database)


def test_a_target_with_threads_of_langgraphs_own_stays_closed_to_surestep(shop):
    source, target = shop.with_an_order(), shop.with_an_order()
    run("migrate", source, target)
    with pytest.raises(StorageError, match="surestep migrate"):
        shop.approve("surestep", target)


def test_a_table_of_the_users_that_is_named_store_is_left_alone(sqlite):
    source, target = Shop(sqlite).with_an_order(), sqlite.new()
    connection = sqlite.enter_context(closing(sqlite3.connect(target, isolation_level=None)))
    connection.executescript("CREATE TABLE store (city); INSERT INTO store VALUES ('Oslo')")
    run("migrate", source, target)
    run("reopen", target)
    assert connection.execute("SELECT * FROM store").fetchall() == [("Oslo",)]


def test_emptying_the_closed_tables_never_deletes_the_copies(sqlite):
    shop = Shop(sqlite)
    database = shop.with_an_order()
    run("migrate", database, database)
    sqlite.enter_context(closing(sqlite3.connect(database))).executescript(
        "DELETE FROM checkpoints_before_surestep; DELETE FROM store_before_surestep"
    )
    run("migrate", database, database, "--deleted", "delete")
    shop.approve("surestep", database)
    assert shop.paid == ["surestep"] and sqlite.store("surestep", database).get(("a",), "k")


def test_a_file_that_an_earlier_release_closed_can_be_reopened(sqlite, tmp_path):
    database = shutil.copy(Path(__file__).parent / "fixtures" / "closed.db", tmp_path)
    assert [result.status for result, _ in migrate(database, database)] == ["already copied"] * 2
    assert is_closed(database)
    reopen(database)
    shop = Shop(sqlite)
    shop.approve("langgraph", database)
    assert shop.paid == ["langgraph"]


def test_one_database_is_recognised_through_a_pooler(on_postgres, postgres_url, pgbouncer_url):
    on_postgres.new = lambda: postgres_url
    Shop(on_postgres).with_an_order()
    run("migrate", pgbouncer_url, postgres_url)
    assert is_closed(postgres_url)
