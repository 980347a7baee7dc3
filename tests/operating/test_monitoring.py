"""Logs, metrics and probes, also while Postgres is away."""

import asyncio
import json
import time

import pytest
from starlette.testclient import TestClient

from surestep._runs.queue import Queue
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import StorageUnavailableError
from surestep.graph import START, StateGraph
from surestep.server import create_app
from surestep.server._routes import following
from tests.operating.parts import Served, start
from tests.support.proxy import Proxy
from tests.support.serving import ending_of, until


@pytest.fixture(scope="module")
def proxy(postgres):
    with Proxy(postgres.create_database()) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def server(tmp_path_factory, proxy):
    with Served(tmp_path_factory.mktemp("monitored"), proxy.url, LOG_JSON="true") as server:
        yield server.ready()


@pytest.fixture(scope="module")
def client(server):
    return server.client()


def lines_of(server, run=None):
    lines = [json.loads(line) for line in server.log.splitlines()]
    return [line for line in lines if line.get("run_id") == run]


def test_each_line_is_json_with_its_run_thread_and_node(server, client):
    thread, run = start(client)
    client.runs.join(thread, run)
    lines = [line for line in lines_of(server, run) if line["logger"] != "surestep.stalls"]
    assert [(line.get("node"), line["message"][:16]) for line in lines] == [
        ("on_loop", "An async node sp"),
        ("in_thread", "A sync node spea"),
        (None, "The run ended wi"),
    ]
    assert {(line["thread_id"], line["graph_id"], line["level"]) for line in lines} == {
        (thread, "act", "INFO")
    }
    first, second, *_ = [line["message"] for line in lines_of(server)]
    assert first.startswith("The database is Postgres (host=127.0.0.1 ")
    assert second == "The project is being imported."


def test_a_failure_is_one_line_and_is_counted(server, client):
    before = server.metrics()
    thread, run = start(client, do="fail")
    client.runs.join(thread, run)
    [failure] = [line for line in lines_of(server, run) if line["level"] == "ERROR"]
    assert "ValueError: It broke." in failure["exception"]
    after = server.metrics()
    counts = ["runs_ended_total error", "run_seconds_count", "run_wait_seconds_count"]
    assert [after[f"surestep_{n}"] - before[f"surestep_{n}"] for n in counts] == [1, 1, 1]


def test_a_delay_is_not_counted_as_a_wait(server, client):
    before, began = server.metrics()["surestep_run_wait_seconds_sum"], time.time()
    client.runs.wait(None, "act", input={}, after_seconds=1)
    assert server.metrics()["surestep_run_wait_seconds_sum"] - before < time.time() - began - 1


def test_metrics_name_nothing_of_the_project(server):
    text = server.get("/metrics").text
    labels = {name.partition(" ")[2] for name in server.metrics() if "_bucket" not in name}
    assert labels == {"", "pending", "running", "success", "error", "timeout", "interrupted"}
    assert "on_loop" not in text


@pytest.mark.parametrize("misdeed", ["block the loop", "block the loop in a task"])
def test_a_stall_names_its_node_while_it_lasts(misdeed, server, client, gate):
    before = server.metrics()["surestep_stall_seconds_count"]
    thread, run = start(client, do=misdeed, gate=str(gate))
    [line] = until(lambda: [x for x in lines_of(server, run) if "block_until" in x["message"]])
    assert line["node"] == "on_loop" and line["message"].startswith("Node 'on_loop' has blocked")
    gate.touch()
    client.runs.join(thread, run)
    until(lambda: server.metrics()["surestep_stall_seconds_count"] > before)


def test_log_level_hides_lines_but_not_the_address(tmp_path):
    with Served(tmp_path, tmp_path / "db", LOG_LEVEL="warning") as server:
        thread, run = start(server.ready().client(), do="fail")
        until(lambda: f"ERROR [surestep.server run_id='{run}' thread_id='{thread}']" in server.log)
        assert "speaks" not in server.log


def probes(server):
    replies = [server.get(path) for path in ("/live", "/ready", "/ok?check_db=1", "/metrics")]
    assert max(reply.elapsed.total_seconds() for reply in replies) < 8  # A query would wait 25.
    return [reply.status_code for reply in replies]


@pytest.mark.parametrize("outage", ["stopped", "silent", "read-only"])
def test_in_an_outage_it_is_alive_but_unready_and_its_runs_wait(
    outage, server, client, postgres, proxy, gate
):
    def set_outage(is_on):
        if outage == "stopped":
            postgres.stop() if is_on else postgres.start()
        elif outage == "silent":
            proxy.silent = is_on
        else:
            postgres.execute(f"ALTER SYSTEM SET default_transaction_read_only = {is_on}")
            postgres.execute("SELECT pg_reload_conf()")
        if outage == "silent" and not is_on:  # As a network would, once the server answers again.
            postgres.execute(f"{TERMINATE} '{proxy.url.rpartition('/')[2]}'")

    thread, run = start(client, do="wait", gate=str(gate))
    until(lambda: server.notes(run))
    errors = server.metrics()["surestep_storage_errors_total"]
    set_outage(True)
    try:
        until(lambda: server.get("/ready").status_code == 503)
        gate.touch()
        assert probes(server) == [200, 503, 503, 200]
        until(lambda: server.metrics()["surestep_storage_errors_total"] > errors)
        until(lambda: server.metrics()["surestep_database_up"] == (outage == "read-only"))
    finally:
        set_outage(False)
    until(lambda: server.get("/ready").is_success)
    assert ending_of(client, thread, run) == "success"
    assert len(server.notes(run)) == 1


@pytest.mark.parametrize("route", ["wait", "stream"])
def test_a_client_outlasts_an_outage_with_its_run(route, monkeypatch):
    """A real query would take 25 seconds to fail."""
    looks = []

    async def has_ended(queue, run):
        looks.append(run)
        raise StorageUnavailableError("The database is down.")

    async def node(state):
        while len(looks) < 2:
            await asyncio.sleep(0.01)
        return {"said": "done"}

    monkeypatch.setattr(Queue, "has_ended", has_ended)
    monkeypatch.setattr(following, "SILENCE", 0.01)
    graph = StateGraph(dict).add_node(node).add_edge(START, "node")
    app = create_app({"g": graph}, InMemorySaver(), grace=0)
    with TestClient(app, base_url="http://localhost") as http:
        reply = http.post(f"/runs/{route}", json={"assistant_id": "g", "input": {}})
    assert '{"said":"done"}' in reply.text


TERMINATE = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname ="
