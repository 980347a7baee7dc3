"""The specification takes a commit to be durable, so each step's must wait for the disk.

A trigger notes the setting that is in force in the very transaction that stores the step.
"""

import operator
import sqlite3
import time
from contextlib import closing
from typing import Annotated, TypedDict

import anyio
import psycopg
import pytest

from surestep.graph import START, StateGraph
from tests.support.savers import open_saver, thread

TABLES = ("surestep_checkpoints", "surestep_writes")
FULL = 2


class State(TypedDict):
    log: Annotated[list, operator.add]


def run_turns(saver):
    """Renewals and releases, which do not wait for the disk, come between the steps."""

    def slow(state):
        time.sleep(saver.lease / 3)
        return {"log": [1]}

    graph = StateGraph(State).add_node(slow).add_edge(START, "slow").compile(saver)
    for durability in ("sync", "async", "exit"):
        graph.invoke({"log": []}, thread(), durability=durability)
    anyio.run(graph.ainvoke, {"log": []}, thread())


def test_sqlite_syncs_each_step(tmp_path):
    path = str(tmp_path / "threads.db")
    with open_saver(path, lease=0.3) as saver, closing(sqlite3.connect(path)) as admin:
        saver.setup()
        admin.execute("CREATE TABLE settings (value)")
        for table in TABLES:
            admin.execute(
                f"CREATE TRIGGER note_{table} AFTER INSERT ON {table} BEGIN "
                "INSERT INTO settings SELECT synchronous FROM pragma_synchronous; END"
            )
        run_turns(saver)
        assert admin.execute("SELECT DISTINCT value FROM settings").fetchall() == [(FULL,)]


@pytest.mark.parametrize("url", ["postgres_url", "pgbouncer_url"])
def test_postgres_waits_for_the_disk_at_each_step(request, url):
    url = request.getfixturevalue(url)
    with open_saver(url, lease=0.3) as saver, psycopg.connect(url, autocommit=True) as admin:
        saver.setup()
        admin.execute("CREATE TABLE settings (value text)")
        admin.execute(
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "INSERT INTO settings VALUES (current_setting('synchronous_commit')); "
            "RETURN NULL; END $$"
        )
        for table in TABLES:
            admin.execute(
                f"CREATE CONSTRAINT TRIGGER note AFTER INSERT ON {table} "
                "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"
            )
        run_turns(saver)
        assert admin.execute("SELECT DISTINCT value FROM settings").fetchall() == [("on",)]
