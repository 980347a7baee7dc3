"""Counts what the server does, for Prometheus. docs/production.md lists the metrics.

``/metrics`` needs no authentication, so it shows only totals: no label names a graph, a node, a
thread or a user. For the same reason it leaves out the project's own registry.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from time import monotonic

import attrs
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from surestep._runs.events import Events
from surestep._runs.host import Outcome
from surestep._runs.records import ACTIVE, Run, now, seconds_until
from surestep._runs.tables import Where
from surestep._storage.sql.database import Database as SqlDatabase
from surestep._storage.sql.database import Rows
from surestep.server._access import PUBLIC
from surestep.server._database import Database
from surestep.server._errors import log
from surestep.server._health import Probe
from surestep.server._host import ServerHost
from surestep.server._http import Call, Routes
from surestep.server._services import Services

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, math.inf)
_OUTCOMES = ("success", "error", "timeout", "interrupted")
_FRESH = 1.0
"""The seconds for which the queue's counts are reused, so that strangers cannot load Postgres."""
_DUE = "COALESCE(due_at, created_at)"


class Metrics:
    def __init__(self, db: Database) -> None:
        self._db, self._probe, self._read_at = db, Probe(db), -math.inf
        self._queue = _QueueCollector()
        registry = self._registry = CollectorRegistry()
        registry.register(self._queue)
        ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, registry=registry, buckets=_SECONDS)

        self._waits = histogram(
            "surestep_run_wait_seconds", "From when a run was due to its start."
        )
        self._durations = histogram("surestep_run_seconds", "From a run's start to its end.")
        self.stalls = histogram("surestep_stall_seconds", "Times that the event loop was blocked.")
        self.open_streams = Gauge(
            "surestep_open_streams", "Replies that follow a run or a thread.", registry=registry
        )
        ended = Counter("surestep_runs_ended", "Runs that ended.", ["status"], registry=registry)
        self._ended = {status: ended.labels(status) for status in _OUTCOMES}
        self.routes = Routes()
        self.routes("GET", "/metrics", rule=PUBLIC)(self._scrape)

    def count_start(self, run: Run) -> None:
        if run.attempt == 1:
            self._waits.observe(_seconds_since(run.due_at or run.created_at))

    def count_end(self, run: Run) -> None:
        self._ended[run.status].inc()
        seconds = _seconds_since(run.started_at) if run.started_at else 0
        if run.started_at:
            self._durations.observe(seconds)
        ids = {"run_id": run.run_id, "thread_id": run.thread_id, "graph_id": run.graph_id}
        log.info("The run ended with status %r after %.3f seconds.", run.status, seconds, extra=ids)

    async def _scrape(self, call: Call) -> Response:
        if monotonic() - self._read_at > _FRESH:
            due = Where().active().also(f"{_DUE} <= ?", now())
            columns = f"status, COUNT(*), MIN({_DUE})"
            found = await self._probe.ask(
                [self._db.runs.selecting(due, "GROUP BY status", columns)]
            )
            self._queue.rows, self._read_at = found[0] if found else None, monotonic()
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)


class MeasuredHost(ServerHost):
    """Counts the runs that this process begins and ends."""

    def __init__(self, services: Services, events: Events, metrics: Metrics) -> None:
        super().__init__(services, events)
        self._metrics = metrics

    def began(self, run: Run) -> None:
        self._metrics.count_start(run)
        super().began(run)

    async def ended(self, run: Run, outcome: Outcome) -> None:
        self._metrics.count_end(run)
        await super().ended(run, outcome)


@attrs.define(eq=False)
class _QueueCollector:
    """Shows the runs of the whole database, whichever process has them."""

    rows: Rows | None = None
    """For each status, the number of runs and the oldest. None if the database did not answer."""

    def collect(self) -> Iterator[Metric]:
        errors = SqlDatabase.failures
        yield CounterMetricFamily("surestep_storage_errors", "Failed database calls.", errors)
        is_up = self.rows is not None
        yield GaugeMetricFamily("surestep_database_up", "Whether the database answers.", is_up)
        if self.rows is None:
            return
        counts = {status: count for status, count, _ in self.rows}
        runs = GaugeMetricFamily(
            "surestep_runs", "Runs that are due or running.", labels=["status"]
        )
        for status in ACTIVE:
            runs.add_metric([status], counts.get(status, 0))
        yield runs
        waits = (_seconds_since(oldest) for status, _, oldest in self.rows if status == "pending")
        meaning = "The age of the oldest pending run."
        yield GaugeMetricFamily("surestep_queue_oldest_seconds", meaning, next(waits, 0))


def _seconds_since(time: str) -> float:
    return max(-seconds_until(time), 0)  # The time may come from another machine's clock.
