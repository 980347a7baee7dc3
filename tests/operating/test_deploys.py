"""Two servers on one Postgres, and how a server stops."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import httpx
import pytest

from surestep.cli._process import AFTER_GRACE
from tests.operating import rollout
from tests.operating.parts import CONFIG, Served, start
from tests.support.serving import PATIENCE, data, ending_of, events_in, until

DONE = ["on_loop", "in_thread"]


def test_a_rolling_deploy_under_load(tmp_path, postgres_url):
    """`make soak` does the same for longer."""
    seen = asyncio.run(rollout.run(tmp_path, postgres_url, deploys=1, clients=5))
    assert seen["streams"] and seen["cancels"] and seen["cron runs"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory, postgres):
    """Two servers. Only the new one has the graph "added"."""
    folder, db = tmp_path_factory.mktemp("releases"), postgres.create_database()
    jobs = CONFIG.with_name("jobs.py")
    graphs = {"act": f"{jobs}:act", "added": f"{jobs}:act"}
    (config := folder / "langgraph.json").write_text(json.dumps({"graphs": graphs}))
    with Served(folder, db) as old, Served(folder, db, config=config) as new:
        yield old.ready(), new.ready()


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_run_is_cancelled_through_the_other_server(action, releases, gate):
    old, new = (server.client() for server in releases)
    thread, run = start(old, do="wait", gate=str(gate))
    until(lambda: releases[0].notes(run))
    new.runs.cancel(thread, run, wait=True, action=action)
    statuses = [run["status"] for run in new.runs.list(thread)]
    assert statuses == ([] if action == "rollback" else ["interrupted"])
    assert new.runs.wait(thread, "act", input={"do": "nothing"})["log"] == DONE


def test_a_run_is_joined_through_the_other_server(releases, gate):
    old, new = (server.client() for server in releases)
    thread, run = start(old, do="wait", gate=str(gate))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(new.runs.join, thread, run)
        parts = pool.submit(list, new.runs.join_stream(thread, run))
        until(lambda: releases[1].metrics()["surestep_open_streams"] == 2)
        gate.touch()
    assert result.result()["log"] == DONE
    assert [part.event for part in parts.result()] == ["gap", "values", "end"]
    assert data(parts.result(), "values")[0]["log"] == DONE
    assert len(releases[0].notes(run)) == 1


def test_a_threads_stream_tells_of_a_run_on_the_other_server(releases):
    old, new = (server.client() for server in releases)
    thread = old.threads.create()["thread_id"]
    new.runs.wait(thread, "act", input={})
    with old.http.client.stream("GET", f"/threads/{thread}/stream?stream_mode=lifecycle") as reply:
        here, there = (start_and_join(client, thread) for client in (old, new))
        heard = [(name, content) for name, content, _ in islice(events_in(reply), 4)]
    assert heard == [
        ("metadata", {"run_id": here, "attempt": 1}),
        ("metadata", {"run_id": here, "status": "run_done"}),
        ("gap", {"reason": "unavailable"}),
        ("metadata", {"run_id": there, "status": "run_done"}),
    ]


def start_and_join(client, thread):
    run = client.runs.create(thread, "act", input={})["run_id"]
    client.runs.join(thread, run)
    return run


def test_a_threads_stream_shows_nothing_of_a_later_thread_with_its_id(releases):
    old, new = (server.client() for server in releases)
    old.threads.create(thread_id="reused")
    with old.http.client.stream("GET", "/threads/reused/stream") as reply:
        new.threads.delete("reused")
        new.threads.create(thread_id="reused")
        start_and_join(old, "reused")
        assert next(events_in(reply), None) is None


def test_the_old_release_leaves_a_new_graph_to_the_new_release(releases, gate):
    old, new = (server.client() for server in releases)
    thread, first = start(old, do="wait", gate=str(gate))
    until(lambda: releases[0].notes(first))
    second = new.runs.create(thread, "added", input={"do": "nothing"})["run_id"]
    cron = new.crons.create_for_thread(thread, "added", schedule="* * * * * *", input={})
    gate.touch()
    assert ending_of(new, thread, second) == "success"
    until(lambda: len(new.runs.list(thread)) > 4)
    new.crons.delete(cron["cron_id"])
    assert " ERROR " not in releases[0].log


def test_a_stopping_server_turns_unready_and_then_hands_its_streams_over(releases, tmp_path, gate):
    """This test stops the old server, so it is the last to use it."""
    old, new = releases
    client, first_gate = old.client(), tmp_path / "first"
    _, slow = start(client, do="wait", gate=str(gate))
    input = {"do": "wait", "gate": str(first_gate), "thread_gate": str(gate)}
    body = {"assistant_id": "act", "input": input}
    with client.http.client.stream("POST", "/runs/stream", json=body) as reply:
        run = reply.headers["content-location"].rpartition("/")[2]
        until(lambda: old.notes(run) and old.notes(slow))
        assert old.get("/ready").status_code == 200
        old.process.terminate()
        until(lambda: "Unready" in old.log)
        assert [old.get(path).status_code for path in ("/ready", "/ok", "/live")] == [503, 503, 200]
        until(lambda: client.http.client.post("/threads").headers.get("connection") == "close")
        until(lambda: "Draining" in old.log)
        first_gate.touch()
        with pytest.raises(httpx.RemoteProtocolError):  # The SDKs then reconnect.
            reply.read()
    until(lambda: len(old.notes(run)) == 2)
    assert old.notes(run) == [("began", old.process.pid), ("blocked", new.process.pid)]
    assert " ERROR " not in old.log and old.process.poll() is None, "the slow run has its grace"
    gate.touch()
    assert old.process.wait(PATIENCE) == 0
    assert len(old.notes(slow)) == 1


@pytest.mark.parametrize(("misdeed", "status"), [("block an executor", 0), ("block the loop", 1)])
def test_the_grace_bounds_the_exit(misdeed, status, tmp_path, gate):
    with Served(tmp_path, tmp_path / "db", "--grace", 0.5) as server:
        client = server.ready().client()
        in_thread = start(client, thread_gate=str(gate))
        until(lambda: len(server.notes(in_thread[1])) == 2)
        other = start(client, do=misdeed, gate=str(gate))
        until(lambda: server.notes(other[1]))
        server.process.terminate()
        assert server.process.wait(AFTER_GRACE + 10) == status
        assert "Traceback" not in server.log
        gate.touch()
        server.launch().ready()
        assert [client.runs.join(*run)["log"] for run in (in_thread, other)] == [DONE, DONE]
