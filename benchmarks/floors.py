"""What a database or an encoder takes with no engine at all, which no row can beat."""

import asyncio
import json
import marshal
import pickle
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing

import psycopg

from benchmarks import report
from benchmarks.data import records
from benchmarks.storage import cluster

ROW = b"x" * 300


def median(function, times=200):
    def once():
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return report.duration(statistics.median(once() for _ in range(times)) * 1e6)


async def from_a_loop(server):
    times = []
    for _ in range(200):
        began = time.perf_counter()
        await asyncio.to_thread(lambda: server.execute("SELECT 1").fetchall())
        times.append(time.perf_counter() - began)
    return report.duration(statistics.median(times) * 1e6)


def as_json(data):
    return json.dumps(data).encode()


def measure():
    data = records(0, 1000)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/floor.db", isolation_level=None)) as file,
    ):
        file.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (x)")
        yield (
            "One row committed to SQLite",
            median(lambda: file.execute("INSERT INTO t VALUES (?)", [ROW])),
        )
        yield (
            "1,000 records as JSON in one row, committed to SQLite",
            median(lambda: file.execute("INSERT INTO t VALUES (?)", [as_json(data)]), 50),
        )
        file.execute("CREATE TABLE items (key PRIMARY KEY, value)")

        def put_each():
            file.execute("BEGIN")
            rows = [(record["n"], as_json(record)) for record in data]
            file.executemany("REPLACE INTO items VALUES (?, ?)", rows)
            file.execute("COMMIT")

        yield "1,000 records as JSON in a row each, committed to SQLite", median(put_each, 50)
    with psycopg.connect(cluster().create_database(), autocommit=True) as server:
        server.execute("CREATE TABLE t (x bytea)")
        yield (
            "One row committed to Postgres",
            median(lambda: server.execute("INSERT INTO t VALUES (%s)", [ROW])),
        )

        def in_transaction():
            with server.transaction():
                server.execute("INSERT INTO t VALUES (%s)", [ROW])

        yield "The same between `BEGIN` and `COMMIT`", median(in_transaction)
        yield "One empty query to Postgres", median(lambda: server.execute("SELECT 1").fetchall())
        yield "The same from asyncio, in a worker thread", asyncio.run(from_a_loop(server))
        yield (
            "1,000 records as JSON in one row, committed to Postgres",
            median(lambda: server.execute("INSERT INTO t VALUES (%s)", [as_json(data)]), 50),
        )
    yield "1,000 records through `json.dumps`", median(lambda: json.dumps(data))
    yield "1,000 records through `marshal.dumps`", median(lambda: marshal.dumps(data))
    yield (
        "1,000 records through `pickle.dumps` and `loads`",
        median(lambda: pickle.loads(pickle.dumps(data))),
    )
    yield (
        "1,000 records copied by code that knows their shape",
        median(lambda: [{**record, "tags": record["tags"].copy()} for record in data]),
    )
