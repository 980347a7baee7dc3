"""What a database or an encoder takes with no engine at all, which no row can beat."""

import json
import marshal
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


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/floor.db", isolation_level=None)) as file,
    ):
        file.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (x)")
        yield (
            "One row committed to SQLite",
            median(lambda: file.execute("INSERT INTO t VALUES (?)", [ROW])),
        )
    with psycopg.connect(cluster().create_database(), autocommit=True) as server:
        server.execute("CREATE TABLE t (x bytea)")
        yield (
            "One row committed to Postgres",
            median(lambda: server.execute("INSERT INTO t VALUES (%s)", [ROW])),
        )
    data = records(0, 1000)
    yield "1,000 records through `json.dumps`", median(lambda: json.dumps(data))
    yield "1,000 records through `marshal.dumps`", median(lambda: marshal.dumps(data))
