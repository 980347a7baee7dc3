"""Writes the fixtures of a new format. Never write an existing fixture again.

``python -m tests.operating.formats.write server VERSION`` and ``... fleet VERSION``. Each is what a
process left behind when it was killed in the middle of a run.
"""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from temporalio.client import Client

from surestep.temporal import Fleet
from surestep.types import Command
from tests.operating.formats.orders import order
from tests.support import temporal
from tests.support.postgres import Cluster, find_programs
from tests.support.serving import Server, log_of, until

HERE = Path(__file__).parent
CONFIG, FIXTURES = HERE / "langgraph.json", HERE / "fixtures"
PAYING, FAILED = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"
LAMP, NOTHING = {"log": ["lamp"]}, {"log": ["nothing"]}


def use_server(folder, db):
    with Server(folder, "--config", CONFIG, "--db", db) as server, server.client("alice") as client:
        assistant = client.assistants.create("order", name="kept", description="Takes orders")
        client.assistants.update(assistant["assistant_id"], context={"tone": "curt"})
        client.crons.create("order", schedule="0 0 29 2 *", input=LAMP, enabled=False)
        client.threads.create(thread_id=FAILED)
        client.runs.wait(FAILED, "order", input=NOTHING, raise_error=False)
        delayed = client.runs.create(FAILED, "order", input=LAMP, after_seconds=3600)
        client.runs.cancel(FAILED, delayed["run_id"], wait=True)
        client.threads.create(thread_id=PAYING, metadata={"topic": "lamps"})
        client.runs.wait(PAYING, "order", input=LAMP, webhook="/hook")
        client.runs.create(PAYING, "order", command={"resume": "yes"})
        client.runs.create(PAYING, "order", input={"log": ["desk"]})
        until(lambda: log_of(client, PAYING)[-1] == "yes" and "sent again" in server.log)


async def use_fleet(address, db):
    fleet = Fleet(
        order, await Client.connect(address), db, task_queue="orders", heartbeat_timeout=5
    )
    with temporal.Workers(address, db, "orders") as workers:
        workers.start("tests.operating.formats.orders:order")
        with suppress(ValueError):
            await fleet.ainvoke(NOTHING, {"thread_id": FAILED})
        await fleet.ainvoke(LAMP, paying := {"thread_id": PAYING})
        await fleet.start(Command(resume="yes"), paying)
        until(lambda: fleet.graph.get_state(paying).next == ("pay",))
    await fleet.start(LAMP, {"thread_id": "queued"})


def dump(db):
    if isinstance(db, Path):
        with closing(sqlite3.connect(db)) as connection:
            return "\n".join(connection.iterdump()) + "\n"
    options = "--inserts", "--no-owner", "--no-privileges", "--no-comments"
    text = subprocess.check_output([find_programs() / "pg_dump", *options, db], text=True)
    noise = "--", "\\", "SET ", "SELECT pg_catalog.set_config"
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(noise))


def main(part, version):
    os.environ["WRITING_FIXTURE"] = "1"
    with Cluster() as postgres, tempfile.TemporaryDirectory() as folder:
        databases = {"postgres": postgres.create_database()}
        if part == "fleet":
            with temporal.Server() as server:
                asyncio.run(use_fleet(server.address, databases["postgres"]))
        else:
            databases["sqlite"] = Path(folder, "db")
            for db in databases.values():
                use_server(folder, db)
        for dialect, db in databases.items():
            with (FIXTURES / f"{part}-{version}-{dialect}.sql").open("x") as file:
                file.write(dump(db))


if __name__ == "__main__":
    main(*sys.argv[1:])
