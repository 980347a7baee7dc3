"""What a run and a token cost each part of a served fleet, and the delay that it adds to a token.

``python -m benchmarks.served_fleet`` starts its own Temporal, Redis and Postgres. It reads CPU
time from /proc, and so needs Linux. The exit status is 1 if the target is missed.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
from redis import Redis

from benchmarks import report
from surestep.config import get_stream_writer
from surestep.graph import START, StateGraph
from tests.support import serving, temporal
from tests.support.fleet import ServedFleet
from tests.support.postgres import Cluster

TARGET = 0.020
"""The most seconds that the fleet may add to the median token."""
RUNS, STREAMS, TOKENS, PAUSE = 200, 10, 1000, 0.02
FILLER = "x" * 700
"""A token of the mode messages-tuple brings about this much with it."""


async def talk(state):
    for _ in range(state["tokens"]):
        get_stream_writer()([time.monotonic(), FILLER])
        await asyncio.sleep(PAUSE)


graph = StateGraph(dict).add_node(talk).add_edge(START, "talk")


async def stream(http, tokens):
    """Return the seconds until the run's first event, and each token's way from node to client."""
    thread = (await http.post("/threads", json={})).json()["thread_id"]
    body = {"assistant_id": "talk", "input": {"tokens": tokens}, "stream_mode": "custom"}
    began, first, delays = time.monotonic(), None, []
    async with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as reply:
        async for line in reply.aiter_lines():
            first = first or time.monotonic() - began
            if line.startswith("data: ["):
                delays.append(time.monotonic() - json.loads(line[6:])[0])
    assert len(delays) == tokens
    return first, delays


def streams(url, count, at_once, tokens):
    async def client(http):
        return [await stream(http, tokens) for _ in range(count // at_once)]

    async def clients():
        async with httpx.AsyncClient(base_url=url, timeout=120) as http:
            done = await asyncio.gather(*(client(http) for _ in range(at_once)))
        return [one for some in done for one in some]

    return asyncio.run(clients())


def cpu_seconds(pid):
    """Those of a process and its children."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if str(pid) in (stat.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def cost(parts, work, *args):
    """Return the CPU seconds of each part, less what it uses in as long a time of doing nothing."""

    def used(action, *args):
        before = [sum(map(cpu_seconds, pids)) for pids in parts.values()]
        began = time.monotonic()
        action(*args)
        after = [sum(map(cpu_seconds, pids)) for pids in parts.values()]
        return [new - old for new, old in zip(after, before)], time.monotonic() - began

    busy, seconds = used(work, *args)
    time.sleep(1)
    idle, rest = used(time.sleep, 5)
    return [spent - seconds / rest * wasted for spent, wasted in zip(busy, idle)]


def delays(urls):
    """The servers take turns, so that a change in the machine's load falls on both."""
    firsts, tokens = ({url: [] for url in urls} for _ in "12")
    for _ in range(20):
        for url in urls:
            [(first, some)] = streams(url, 1, 1, 25)
            firsts[url].append(first)
            tokens[url] += some
    rows = {
        "From the request to its first event, median": map(statistics.median, firsts.values()),
        "A token from node to client, median": map(statistics.median, tokens.values()),
        "The same, 99th percentile": (statistics.quantiles(t, n=100)[-1] for t in tokens.values()),
    }
    return {name: [*values] for name, values in rows.items()}


def measure(fleet, lone, parts, db):
    url = fleet.urls[0]
    for warming in (url, lone.url):
        streams(warming, 40, STREAMS, 1)
    times = delays([lone.url, url])
    rows = [[name, *(f"{s * 1e3:.1f} ms" for s in both)] for name, both in times.items()]
    print(report.table(["Delay", "One server", "A fleet"], rows), end="\n\n")

    with psycopg.connect(db, autocommit=True) as connection, Redis.from_url(fleet.redis.url) as r:
        transactions = "SELECT txid_snapshot_xmax(txid_current_snapshot())"
        [commits] = connection.execute(transactions).fetchone()
        a_run = [s / RUNS for s in cost(parts, streams, url, RUNS, STREAMS, 0)]
        commits = connection.execute(transactions).fetchone()[0] - commits
        r.flushall()
        total = cost(parts, streams, url, STREAMS, STREAMS, TOKENS)
        kept = sum(r.memory_usage(key, samples=0) for key in r.scan_iter())
    a_token = [(all - STREAMS * run) / (STREAMS * TOKENS) for all, run in zip(total, a_run)]
    rows = [
        [part, f"{run * 1e3:.1f} ms", f"{token * 1e6:.0f} µs"]
        for part, run, token in zip(parts, a_run, a_token)
    ]
    print(report.table(["CPU time of", "A new thread and its run", "A token"], rows), end="\n\n")
    print(f"Commits for a new thread and its run of one step: {commits / RUNS:.1f}")
    print(f"Bytes in Redis for a token: {kept / (STREAMS * TOKENS):.0f}")
    alone, on_fleet = times["A token from node to client, median"]
    return on_fleet - alone


def main():
    with (
        Cluster(fsync="on", autovacuum="off") as postgres,
        temporal.Server() as scheduler,
        tempfile.TemporaryDirectory() as folder,
    ):
        config, db = Path(folder, "langgraph.json"), postgres.create_database()
        project = {"dependencies": [str(temporal.ROOT)], "graphs": {"talk": f"{__file__}:graph"}}
        config.write_text(json.dumps(project))
        with (
            serving.Server(folder, "--db", postgres.create_database()) as lone,
            ServedFleet(config, scheduler.address, db) as fleet,
        ):
            parts = {
                "Front end": [fleet.front_ends[0].process.pid],
                "Workers": [worker.process.pid for worker in fleet.workers],
                "Temporal": [scheduler.process.pid],
                "Postgres": [(postgres.folder / "data/postmaster.pid").read_text().split()[0]],
                "Redis": [fleet.redis.process.pid],
            }
            added = measure(fleet, lone, parts, db)
    sys.exit("Missed: the delay that the fleet adds to a token" if added > TARGET else 0)


if __name__ == "__main__":
    main()
