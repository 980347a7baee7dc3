"""An accepted run is never lost."""

import signal
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from tests.support.serving import (
    EMPTY,
    PATIENCE,
    Server,
    data,
    ending_of,
    log_of,
    start_gated,
    ungated,
    until,
    until_at_gate,
)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return tmp_path / "db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def test_after_a_kill_runs_go_on_in_order_with_their_input_applied_once(tmp_path, db, gate):
    with Server.of_project(tmp_path, db) as server, server.client() as client:
        queued, answered = (client.threads.create()["thread_id"] for _ in range(2))
        first = start_gated(client, queued, gate, stream_resumable=True)
        last = [client.runs.create(queued, "gated", input=ungated(tag)) for tag in "bc"][-1]
        client.runs.wait(answered, "gated", input={"tag": "q", "gate": str(gate), "ask": True})
        command = {"resume": "yes", "update": {"log": ["note"]}}
        answer = client.runs.create(answered, "gated", command=command)
        until_at_gate(client, answered)
        body = {"assistant_id": "gated", "input": {"tag": "s", "gate": str(gate)}}
        with client.http.client.stream("POST", "/runs/wait", json=body) as reply:
            back = reply.headers["location"]

        server.kill()
        gate.touch()
        server.start()

        log = client.runs.join(queued, last["run_id"])["log"]
        assert log == [f"{word} {tag}" for tag in "abc" for word in ("begin", "end")]
        log = client.runs.join(answered, answer["run_id"])["log"]
        assert log == ["begin q", "note", "yes", "end q"]
        parts = list(client.runs.join_stream(queued, first, last_event_id="-1"))
        assert data(parts, "metadata") == [{"run_id": first, "attempt": 2}]
        # A run without a thread has its result for a client that comes back after it has ended.
        until(lambda: client.http.client.get(back.partition("/runs")[0]).status_code == 404)
        assert client.http.get(back)["log"] == ["begin s", "end s"]
        bob = {"Authorization": "Bearer bob"}
        assert client.http.client.get(back, headers=bob).status_code == 404


def test_at_sigterm_a_step_may_finish_and_the_rest_goes_on_later(tmp_path, gate):
    with Server.of_project(tmp_path, tmp_path / "db", "--grace", 3) as server:
        client, never = server.client(), tmp_path / "never"
        quick, stuck = (client.threads.create()["thread_id"] for _ in range(2))
        runs = {quick: start_gated(client, quick, gate), stuck: start_gated(client, stuck, never)}
        with client.http.client.stream("GET", f"/threads/{stuck}/runs/{runs[stuck]}/join") as reply:
            server.process.send_signal(signal.SIGTERM)
            until(lambda: "Draining" in server.log)
            gate.touch()
            assert server.process.wait(PATIENCE) == 0
            with pytest.raises(httpx.RemoteProtocolError):  # The SDKs then ask again.
                reply.read()
        gate.unlink()  # If the step that finished were run again, it would never end.
        never.touch()
        server.start()
        for thread, run in runs.items():
            assert client.runs.join(thread, run)["log"] == ["begin a", "end a"]


def test_a_run_that_keeps_crashing_the_server_fails_alone(tmp_path, gate):
    db = tmp_path / "db"
    with Server.of_project(tmp_path, db) as server, server.client() as client:
        healthy, culprit = (client.threads.create()["thread_id"] for _ in range(2))
        run = start_gated(client, healthy, gate)
        crash = client.runs.create(culprit, "crash", input=EMPTY)["run_id"]
        server.process.wait(PATIENCE)
        with closing(sqlite3.connect(db)) as connection, connection:  # To spare eight restarts.
            connection.execute("UPDATE surestep_server_runs SET lost_attempts = 8")
        gate.touch()
        server.start().process.wait(PATIENCE)
        server.start()
        assert "cut short 10 times" in client.runs.join(culprit, crash)["__error__"]["message"]
        assert ending_of(client, healthy, run) == "success"


def test_the_first_format_opens(tmp_path):
    """The file was left by a killed server, with a run, an assistant, a cron and a webhook."""
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript(
            (Path(__file__).with_name("fixtures") / "format_1.sql").read_text()
        )
        with connection:  # The first of January if it is a Monday, as that release read it.
            connection.execute("UPDATE surestep_server_crons SET schedule = '0 0 */31 1 1'")
    with Server.of_project(tmp_path, tmp_path / "db") as server, server.client("alice") as client:
        [thread] = client.threads.search(metadata={"topic": ["old"]})
        until(lambda: log_of(client, thread["thread_id"]) == ["drafted", "yes", "sent"])
        [assistant] = client.assistants.search(name="kept")
        assert (assistant["version"], assistant["context"]) == (2, {"tone": "b"})
        [cron] = client.crons.search()
        assert cron["payload"]["input"] == {"text": "a"}
        due = client.crons.update(cron["cron_id"], timezone="UTC")["next_run_date"]
        assert datetime.fromisoformat(due).strftime("%a %d %b") == "Mon 01 Jan"
        due = client.crons.update(cron["cron_id"], schedule="@yearly")["next_run_date"]
        assert due[4:10] == "-01-01"
        [hook] = until(lambda: client.http.get("/hooks/old"))
        assert hook["body"]["values"] == {"log": ["drafted"]}
