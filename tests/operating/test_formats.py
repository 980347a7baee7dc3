"""What each format of the server's and the fleet's tables holds is kept, and its runs go on."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from surestep._runs.records import ACTIVE
from surestep._runs.worker import Worker
from surestep.checkpoint.postgres import PostgresSaver
from surestep.temporal._host import FleetHost
from tests.operating.formats.orders import order
from tests.operating.formats.write import CONFIG, FAILED, FIXTURES, LAMP, PAYING
from tests.support.serving import PATIENCE, Server, status_of, until


@pytest.fixture
def db(fixture, request, tmp_path):
    script = (FIXTURES / f"{fixture}.sql").read_text()
    if fixture.endswith("sqlite"):
        with closing(sqlite3.connect(tmp_path / "db")) as connection:
            connection.executescript(script)
        return tmp_path / "db"
    with psycopg.connect(url := request.getfixturevalue("postgres_url")) as connection:
        connection.execute(script)
    return url


def named(part):
    return pytest.mark.parametrize("fixture", sorted(f.stem for f in FIXTURES.glob(f"{part}-*")))


@named("server")
def test_a_servers_records_open(db, tmp_path):
    with Server(tmp_path, "--config", CONFIG, "--db", db) as server:
        alice = server.client("alice")
        [thread] = until(
            lambda: alice.threads.search(metadata={"topic": "lamps"}, status="interrupted")
        )
        assert thread["values"]["log"] == ["lamp", "yes", "paid by alice on gold", "desk"]
        assert [run["status"] for run in alice.runs.list(PAYING)] == ["success"] * 3
        cancelled, failed = alice.runs.list(FAILED)
        assert (cancelled["status"], cancelled["kwargs"]["input"]) == ("interrupted", LAMP)
        error = alice.runs.join(FAILED, failed["run_id"])["__error__"]
        assert error == {"error": "ValueError", "message": "The order is empty."}
        [assistant] = alice.assistants.search(name="kept")
        versions = alice.assistants.get_versions(assistant["assistant_id"])
        assert [version["context"] for version in versions] == [{"tone": "curt"}, {}]
        assert assistant["description"] == "Takes orders"
        assert [cron["payload"]["input"] for cron in alice.crons.search()] == [LAMP]
        [hook] = until(lambda: alice.http.get("/hook"))
        assert (hook["thread_id"], hook["values"]["log"]) == (PAYING, ["lamp"])
        assert status_of(server.client("bob").threads.get, PAYING) == 404
        paid = alice.runs.wait(PAYING, "order", command={"resume": "too"})
        assert paid["log"][-2:] == ["too", "paid by alice on gold"]


@named("fleet")
def test_a_fleets_runs_open(db):
    """Temporal would only say which worker is to take a turn."""

    async def result_of(host, thread_id):
        async with asyncio.timeout(PATIENCE):
            while (run := await host.db.find(thread_id, None)).status in ACTIVE:
                await asyncio.sleep(await Worker(host, grace=0).take_turn(thread_id, run) or 0)
        return host.result_of(run)

    async def check(host):
        assert await result_of(host, PAYING) == {"log": ["lamp", "yes", "paid"]}
        assert (await result_of(host, "queued"))["__interrupt__"][0].value == "Pay?"
        with pytest.raises(ValueError, match="The order is empty"):
            await result_of(host, FAILED)

    with PostgresSaver(db) as saver:
        asyncio.run(check(FleetHost(order.copy({"checkpointer": saver}), None, "")))
