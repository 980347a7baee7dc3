"""A served fleet whose processes are stopped, frozen and killed."""

import asyncio
import json
import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import TimeoutExpired

import psycopg
import pytest
from langgraph_sdk import get_sync_client
from temporalio.client import Client

from surestep.cli import main
from tests.fleet import chaos
from tests.support.fleet import Program, ServedFleet
from tests.support.serving import PATIENCE, data, ending_of, log_of, until

DONE = ["first", "through", "last"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fleet")


@pytest.fixture(scope="module")
def db(postgres):
    return postgres.create_database()


@pytest.fixture(scope="module")
def started(temporal, db, folder):
    arguments = chaos.CONFIG, temporal.address, db, "--heartbeat-timeout", 3
    with ServedFleet(*arguments, FLEET_FOLDER=str(folder)) as fleet:
        yield fleet


@pytest.fixture
def fleet(started):
    """With whatever an earlier test has killed started again."""
    programs = [started.redis, *started.front_ends, *started.workers]
    for program in [one.launch() for one in programs if one.process.poll() is not None]:
        program.ready()
    return started


@pytest.fixture
def client(fleet):
    with fleet.client() as client:
        yield client


class Gated:
    """A streamed run that is waiting at its gate, in the process ``worker``."""

    def __init__(self, fleet, client, gate, *, keep_thread=True):
        self.thread = client.threads.create()["thread_id"] if keep_thread else None
        options = {"stream_mode": "custom", "stream_resumable": True}
        self.parts = client.runs.stream(self.thread, "gated", input={"gate": str(gate)}, **options)
        self.gate, self._fleet, self.id = gate, fleet, next(self.parts).data["run_id"]
        self.arrive()

    def arrive(self):
        """Read until an attempt is at the gate, and return what came before."""
        before = []
        while (part := next(self.parts)).event != "custom":
            before.append(part)
        [self.worker] = [one for one in self._fleet.workers if one.process.pid == part.data]
        return before

    def finish(self):
        self.gate.touch()
        # On a slow machine the run may have moved once more.
        parts = (part for part in self.parts if part.event != "metadata")
        return [part[:2] for part in parts if not isinstance(part.data, int)]


@pytest.fixture
def run(fleet, client, tmp_path):
    yield Gated(fleet, client, tmp_path / "gate")
    (tmp_path / "gate").touch()


def test_a_frozen_workers_run_moves_and_it_can_add_nothing_when_it_wakes(client, run):
    frozen = run.worker.process
    frozen.send_signal(signal.SIGSTOP)
    try:
        assert data(run.arrive(), "metadata")[-1]["attempt"] > 1
        assert run.finish() == [("custom", "through"), ("end", ending(run))]
        history = client.threads.get_history(run.thread)
    finally:
        frozen.send_signal(signal.SIGCONT)
    frozen.terminate()  # Its exit shows that its attempt is over.
    assert frozen.wait(PATIENCE) == 0
    assert client.threads.get_history(run.thread) == history
    assert (log_of(client, run.thread), ending_of(client, run.thread, run.id)) == (DONE, "success")


def test_a_worker_whose_event_loop_is_blocked_keeps_its_runs(fleet, client, run, temporal):
    """Temporal gives up on the worker. The next worker finds the thread owned, and leaves it."""

    async def count_finished_turns():
        connection = await Client.connect(temporal.address)
        workflow = connection.get_workflow_handle(f"surestep-server:{run.thread}")
        events = (await workflow.fetch_history()).events
        return sum(event.HasField("activity_task_completed_event_attributes") for event in events)

    (block := run.gate.with_name("block")).touch()
    try:
        until(lambda: "Node 'wait' has blocked the event loop" in run.worker.log)
        until(lambda: asyncio.run(count_finished_turns()) >= 3 or time.sleep(0.3))
    finally:
        block.unlink()
    run.gate.touch()
    assert [part[:2] for part in run.parts] == [("custom", "through"), ("end", ending(run))]
    assert log_of(client, run.thread) == DONE


def ending(run):
    return {"run_id": run.id, "status": "success"}


def test_a_client_goes_on_at_another_front_end_when_its_own_stops(fleet, client, run):
    for front_end in fleet.front_ends:
        front_end.process.terminate()
        assert front_end.process.wait(PATIENCE) == 0
        if front_end is fleet.front_ends[0]:
            front_end.launch().ready()
    assert run.finish() == [("custom", "through"), ("end", ending(run))]


def test_without_redis_runs_still_start_end_answer_and_can_be_cancelled(fleet, client, run):
    fleet.redis.kill()
    assert any(part.event == "gap" for part in run.parts)
    client.runs.cancel(run.thread, run.id, wait=True)
    assert run.finish() == [("end", ending(run) | {"status": "interrupted"})]
    assert client.runs.wait(run.thread, "gated")["log"] == DONE
    # The gap that comes at once is not the end of the run.
    threading.Timer(1.5, (later := run.gate.with_name("later")).touch).start()
    assert client.runs.wait(None, "gated", input={"gate": str(later)})["log"] == DONE


def test_a_run_outlasts_the_loss_of_its_workflow(temporal, client, run):
    async def terminate():
        connection = await Client.connect(temporal.address)
        await connection.get_workflow_handle(f"surestep-server:{run.thread}").terminate()

    asyncio.run(terminate())
    assert run.finish() == [("custom", "through"), ("end", ending(run))]


def test_a_webhook_is_sent_by_one_process(client, tmp_path):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(json.loads(body)["run_id"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        options = {"input": {"gate": str(tmp_path)}}
        options["webhook"] = f"http://127.0.0.1:{receiver.server_port}"
        runs = [client.runs.create(None, "gated", **options)["run_id"] for _ in range(20)]
        until(lambda: len(received) >= len(runs))
        receiver.shutdown()
    assert sorted(received) == sorted(runs)


def test_a_run_that_keeps_crashing_workers_fails_alone(fleet, client, db, tmp_path):
    def start(graph):
        thread = client.threads.create()["thread_id"]
        run = client.runs.create(thread, graph, input={"gate": str(tmp_path / "gate")})
        return thread, run["run_id"]

    for worker in fleet.workers:
        worker.kill()
    healthy, culprit = start("gated"), start("crash")
    with psycopg.connect(db, autocommit=True) as connection:  # Each has one attempt left.
        connection.execute("UPDATE surestep_server_runs SET lost_attempts = 9")
    worker.launch().ready()
    with suppress(TimeoutExpired):  # The culprit crashes it now, unless it waits for the other.
        worker.process.wait(3)
    (tmp_path / "gate").touch()
    assert worker.process.wait(PATIENCE) == 1
    worker.launch()
    assert "cut short 10 times" in client.runs.join(*culprit)["__error__"]["message"]
    assert client.runs.join(*healthy)["log"] == DONE


def test_kills_at_random(fleet, folder):
    seen = asyncio.run(chaos.run(fleet, folder, threads=8, seed=1))
    assert seen["runs"] == 24 and seen["kills of workers"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("worker --temporal {temporal} --db {db}", "needs --redis"),
        ("worker --temporal {temporal} --redis {redis} --db file.db", "postgresql://"),
        ("worker --config absent.json", "no file"),
        ("serve orders.py:order --temporal {temporal}", "langgraph.json"),
        ("fleet --workers 0", "at least 1"),
    ],
)
def test_mistakes_get_one_line(command, message, fleet, temporal, db, capsys, monkeypatch):
    monkeypatch.chdir(chaos.CONFIG.parent)
    words = command.format(temporal=temporal.address, db=db, redis=fleet.redis.url).split()
    assert main(words) == 2
    assert message in capsys.readouterr().err


def test_one_command_starts_and_stops_it_all(temporal, postgres_url, tmp_path):
    config = tmp_path / "langgraph.json"
    config.write_text(json.dumps({"graphs": {"gated": f"{chaos.CONFIG.parent}/orders.py:gated"}}))
    command = [sys.executable, "-m", "surestep", "fleet", "--port", 0, "--workers", 1]
    command += ["--db", postgres_url] if os.geteuid() == 0 else []
    with Program(command, "Serving", cwd=tmp_path) as program:
        try:
            url = re.search(r"Serving .* at (\S+)", program.ready().log)[1]
            with get_sync_client(url=url, api_key=None, timeout=PATIENCE) as client:
                options = {"input": {"gate": str(tmp_path)}, "stream_mode": "custom"}
                worker, last = data(client.runs.stream(None, "gated", **options), "custom")
        finally:
            program.process.terminate()
            assert program.process.wait(PATIENCE) == 0
    assert last == "through"
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
