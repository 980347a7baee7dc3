"""Throughput and latency on a Temporal fleet, and what a step costs Postgres.

``python -m benchmarks.fleet [--publish]`` starts its own Temporal and Postgres, with fsync on.
The exit status is 1 if the target is missed.
"""

import asyncio
import itertools
import statistics
import sys
import time
from typing import TypedDict

import psycopg
from temporalio.client import Client

from benchmarks import report
from surestep.graph import END, START, StateGraph
from surestep.temporal import Fleet
from tests.support.postgres import Cluster
from tests.support.temporal import MISSING, Server, Workers, find_program

SLOTS, STEPS, WAIT = 5, 5, 0.2
"""Each worker takes 5 runs at once, and a run waits 0.2 s in each of 5 steps."""
TARGET = 1.5


class State(TypedDict):
    left: int
    wait: float
    note: str


async def work(state):
    if state["wait"]:
        await asyncio.sleep(state["wait"])
    return {"left": state["left"] - 1, "note": f"{state['left']:0200}"}


builder = StateGraph(State).add_node(work).add_edge(START, "work")
builder.add_conditional_edges("work", lambda state: "work" if state["left"] else END)
thread_ids = itertools.count()


async def run(graph, steps, wait=0.0):
    """Return the seconds that one run takes, on a graph or a fleet."""
    began = time.perf_counter()
    result = await graph.ainvoke({"left": steps, "wait": wait}, {"thread_id": next(thread_ids)})
    assert result["left"] == 0
    return time.perf_counter() - began


async def medians(fleet, steps, rounds):
    """Return the time of a run on the saver directly, and on the fleet."""
    pairs = [(await run(fleet.graph, steps), await run(fleet, steps)) for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*pairs)]


async def throughput(fleet, slots, each, steps, wait):
    """Keep twice as many runs open as the workers have slots, and return runs a second."""

    async def caller():
        for _ in range(each):
            await run(fleet, steps, wait)

    began = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(2 * slots)))
    return 2 * slots * each / (time.perf_counter() - began)


async def written(connection, graph, steps):
    """Return the transactions that write, the rows added and the bytes of log, for one run."""
    tables = "checkpoints", "writes", "pieces", "threads", "fleet_runs"
    counters = (
        "SELECT txid_snapshot_xmax(txid_current_snapshot()), "
        + " + ".join(f"(SELECT count(*) FROM surestep_{table})" for table in tables)
        + ", (pg_current_wal_insert_lsn() - '0/0')::bigint"
    )
    before = connection.execute(counters).fetchone()
    await run(graph, steps)
    return [new - old for new, old in zip(connection.execute(counters).fetchone(), before)]


async def measure(address, url, workers):
    fleet = Fleet(builder.compile(), await Client.connect(address), url, task_queue="bench")
    rows = []

    def add_worker():
        workers.start("benchmarks.fleet:builder", "--concurrency", str(SLOTS))

    add_worker()
    await medians(fleet, 1, 3)  # to warm up
    direct, queued = await medians(fleet, 1, 31)
    latency = queued - direct
    direct, queued = await medians(fleet, 100, 15)
    missed = queued > TARGET * direct + latency
    rows += [
        ("Latency that the fleet adds to a run", report.duration(latency * 1e6)),
        ("100 steps, on the Postgres saver directly", report.duration(direct * 1e6)),
        ("100 steps, on the fleet", report.duration(queued * 1e6)),
    ]
    direct, queued = await medians(fleet, 2000, 5)
    rows.append(
        (
            "2,000 steps on the fleet less the latency, over directly",
            f"{(queued - latency) / direct:.2f}",
        )
    )

    with psycopg.connect(url, autocommit=True) as connection:
        short, long = [await written(connection, fleet.graph, steps) for steps in (1, 1001)]
        on_fleet = await written(connection, fleet, 1)
    commits, added, log = ((more - less) / 1000 for more, less in zip(long, short))
    rows += [
        ("A step that writes 200 bytes: commits", f"{commits:.1f}"),
        ("The same: rows added", f"{added:.1f}"),
        ("The same: bytes of write-ahead log", f"{log:,.0f}"),
        ("A run of one step: commits directly, and on the fleet", f"{short[0]}, {on_fleet[0]}"),
    ]

    for count in (1, 2, 3, 4):
        if count > 1:
            add_worker()
        if count != 3:
            rate = await throughput(fleet, count * SLOTS, 5, STEPS, WAIT)
            ideal = count * SLOTS / (STEPS * WAIT)
            name = f"{count} worker{'s' * (count > 1)}, {STEPS} waits of {WAIT} s"
            rows.append((f"Runs a second, {name} (their slots allow {ideal:.0f})", f"{rate:.1f}"))
    rate = await throughput(fleet, 4 * SLOTS, 5, 1, 0)
    rows.append(("Runs a second, 4 workers, one step and no waiting", f"{rate:.1f}"))
    return rows, missed


def main():
    if find_program() is None:
        sys.exit(MISSING)
    with Cluster(fsync="on", autovacuum="off") as postgres, Server() as temporal:
        url = postgres.create_database()
        with Workers(temporal.address, url, "bench") as workers:
            rows, missed = asyncio.run(measure(temporal.address, url, workers))
    text = report.table(["Measure", "Result"], rows)
    print(text)
    if "--publish" in sys.argv:
        report.publish("fleet", text)
    sys.exit("Missed: the time of 100 steps on the fleet" if missed else 0)


if __name__ == "__main__":
    main()
