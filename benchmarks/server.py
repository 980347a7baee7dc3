"""What a served run costs in CPU time, 1,000 token streams at once, and a search of many threads.

``python -m benchmarks.server [--dev VENV] [--aegra VENV]`` starts its own Postgres, with fsync on.
The options name environments with ``langgraph-cli[inmem]`` and with ``aegra-api``, to measure
those servers in the same run. It reads /proc, so it needs Linux. The exit status is 1 if a
target is missed.
"""

import argparse
import asyncio
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp

from benchmarks import report
from tests.support.fake_services import child_env
from tests.support.postgres import Cluster
from tests.support.serving import PROJECT, human, until

RUNS, CLIENTS, STREAMS, WORDS, THREADS = 200, 50, 1000, 40, 100_000
TARGETS = {("SQLite", "langgraph dev, in memory"): 2, ("Postgres", "Aegra, Postgres"): 5}
QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "OTEL_ENABLED": "false",
    "LOG_LEVEL": "WARNING",
}


def cpu_seconds(*roots):
    """The time of some processes and all their descendants, ended ones included."""
    table = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        table[int(path.parent.name)] = int(fields[1]), sum(map(int, fields[11:15]))

    def ticks(pid):
        return table[pid][1] + sum(ticks(p) for p, (parent, _) in table.items() if parent == pid)

    return sum(map(ticks, roots)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(command, **env):
    """Run a server in a copy of the tests' project. Give its URL, its pid and that folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(PROJECT, Path(temporary) / "project")
        graphs = {name: f"./graphs.py:{name}" for name in ("echo", "chat")}
        config = {"dependencies": ["."], "graphs": graphs, "auth": {"path": "./access.py:auth"}}
        (folder / "langgraph.json").write_text(json.dumps(config))
        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        with (folder / "log").open("w") as log:
            options = {"env": child_env(**QUIET, **env), "stdout": log, "stderr": log}
            process = subprocess.Popen(command, cwd=folder, **options)
        try:
            until(is_up)
            yield f"http://127.0.0.1:{port}", process.pid, folder
        finally:
            process.terminate()
            process.wait()


def session(url):
    return aiohttp.ClientSession(
        url, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
    )


async def post(http, path, body):
    async with http.post(path, json=body) as reply:
        return json.loads(await reply.read())


async def new_thread(http):
    return "/threads/" + (await post(http, "/threads", {}))["thread_id"]


async def echo(http):
    body = {"assistant_id": "echo", "input": {"text": "a"}}
    result = await post(http, f"{await new_thread(http)}/runs/wait", body)
    assert result == {"text": "a", "reply": "A"}, result


async def chat(http, text="hello there"):
    """Return when each token came."""
    body = {"assistant_id": "chat", "input": human(text), "stream_mode": ["messages-tuple"]}
    tokens, times = [], []
    async with http.post(f"{await new_thread(http)}/runs/stream", json=body) as reply:
        async for line in reply.content:
            if line.startswith(b"data: [") and (token := json.loads(line[5:])[0]["content"]):
                tokens.append(token)
                times.append(time.monotonic())
    assert "".join(tokens) == f"you said {text}", tokens
    return times


async def cost(url, pids, work):
    """Return the milliseconds of CPU for making a thread and a run on it, under load."""

    async def client(count):
        for _ in range(count):
            await work(http)

    async with session(url) as http:
        await client(5)
        before = cpu_seconds(*pids)
        await asyncio.gather(*(client(RUNS // CLIENTS) for _ in range(CLIENTS)))
        return (cpu_seconds(*pids) - before) / RUNS * 1000


async def many_streams(url, pid):
    before, text = cpu_seconds(pid), "together" + " word" * (WORDS - 3)
    async with session(url) as http:
        streams = await asyncio.gather(*(chat(http, text) for _ in range(STREAMS)))
    earliest_end = min(times[-1] for times in streams)
    at_once = sum(times[0] < earliest_end for times in streams)
    each = (cpu_seconds(pid) - before) / STREAMS / WORDS * 1e6
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(
        f"{at_once} of {STREAMS} streams ran at once, and each got its {WORDS} tokens: "
        f"{each:.0f} µs of CPU a token, and {int(peak) // 1024} MB at most."
    )
    return at_once


async def searches(url, pid, db):
    async with session(url) as http:
        await post(http, "/threads", {"metadata": {"rare": True}})
        with closing(sqlite3.connect(db)) as connection, connection:
            columns = [
                row[1] for row in connection.execute("PRAGMA table_info(surestep_server_threads)")
            ]
            connection.execute(
                f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {THREADS}) "
                f"INSERT INTO surestep_server_threads SELECT printf('%036d', i), "
                f"{', '.join(columns[1:])} FROM n, (SELECT * FROM surestep_server_threads LIMIT 1)"
            )
        for name, metadata in ("all", {}), ("one", {"rare": True}), ("none", {"rare": False}):
            before = cpu_seconds(pid)
            for _ in range(10):
                await post(http, "/threads/search", {"metadata": metadata})
            took = (cpu_seconds(pid) - before) * 100
            print(f"A search that matches {name} of {THREADS:,} threads: {took:.0f} ms of CPU.")


def main(options):
    ours, costs = [sys.executable, "-m", "surestep", "serve"], {}

    def measure(name, url, *pids):
        costs[name] = [asyncio.run(cost(url, pids, work)) for work in (echo, chat)]

    with serving([*ours, "--db", "db"]) as (url, pid, folder):
        measure("SQLite", url, pid)
        missed = [] if asyncio.run(many_streams(url, pid)) == STREAMS else ["streams at once"]
        asyncio.run(searches(url, pid, folder / "db"))
    if options.dev:
        flags = "--no-browser --no-reload --server-log-level WARNING --n-jobs-per-worker 50"
        with serving([options.dev.resolve() / "bin/langgraph", "dev", *flags.split()]) as (
            url,
            pid,
            _,
        ):
            measure("langgraph dev, in memory", url, pid)
    with Cluster(fsync="on") as cluster:
        postgres = int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0])
        with serving([*ours, "--db", cluster.create_database()]) as (url, pid, _):
            measure("Postgres", url, pid, postgres)
        if options.aegra:
            command = [
                options.aegra.resolve() / "bin/uvicorn",
                "aegra_api.main:app",
                "--no-access-log",
            ]
            env = {"DATABASE_URL": cluster.create_database(), "AEGRA_CONFIG": "langgraph.json"}
            with serving(command, **env, AUTH_TYPE="custom", REDIS_BROKER_ENABLED="false") as (
                url,
                pid,
                _,
            ):
                measure("Aegra, Postgres", url, pid, postgres)

    rows = [(name, *(f"{ms:.1f} ms" for ms in each)) for name, each in costs.items()]
    print(report.table(["CPU for a thread and a run", "One node", "A streamed chat"], rows))
    for (name, other), target in TARGETS.items():
        if other in costs and costs[other][0] / costs[name][0] < target:
            missed.append(f"{target} times less than {other}")
    return f"Missed: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", type=Path, metavar="VENV")
    parser.add_argument("--aegra", type=Path, metavar="VENV")
    sys.exit(main(parser.parse_args()))
