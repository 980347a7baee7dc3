"""Answers the probes of load balancers and orchestrators. docs/production.md describes them."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Literal

from starlette.responses import Response

from surestep._runs.tables import Where
from surestep._scheduling import ThreadPool, current_scheduler
from surestep._storage.sql.database import Rows, Statement
from surestep.errors import StorageError
from surestep.server._access import PUBLIC
from surestep.server._bodies import Body
from surestep.server._database import Database
from surestep.server._errors import log
from surestep.server._http import Call, Routes, reply

_QUERY_TIMEOUT = 1.0
_ANSWER_WITHIN = 1.5
_BETWEEN_PROBES = 60
"""A load balancer is taken to probe at least once in so many seconds."""


class Probe:
    """Asks the database one thing, and gives up soon. Callers that overlap share one query."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._thread = ThreadPool(1)  # In an outage, requests take up the usual worker threads.
        self._asking: asyncio.Task[list[Rows] | None] | None = None
        self._is_failing = False

    async def ask(self, statements: Sequence[Statement]) -> list[Rows] | None:
        """Return the rows of each statement, or None if the database has failed or is silent."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask(statements))
        done, _ = await asyncio.wait([self._asking], timeout=_ANSWER_WITHIN)
        return done.pop().result() if done else None

    async def _ask(self, statements: Sequence[Statement]) -> list[Rows] | None:
        try:
            rows = await current_scheduler().to_thread(
                self._db.sql.batch, statements, _QUERY_TIMEOUT, pool=self._thread
            )
        except StorageError as error:
            if not self._is_failing:
                log.error("The database cannot be used: %s", error)
            rows = None
        self._is_failing = rows is None
        return rows


class Checking(Body):
    check_db: bool = False


class Health:
    phase: Literal["serving", "stopping", "stopped"] = "serving"

    def __init__(self, db: Database) -> None:
        self._probe, self._probed_at = Probe(db), -math.inf
        # This changes no row. But unlike a read it fails on a standby, where no run could start.
        self._write = db.runs.updating(Where().also("FALSE"), status="pending")
        self.routes = Routes()
        self.routes("GET", "/live", rule=PUBLIC)(self._live)
        self.routes("GET", "/ready", "/health", rule=PUBLIC)(self._ready)
        self.routes("GET", "/ok", rule=PUBLIC)(self._ok)

    @property
    def is_watched(self) -> bool:
        """Whether a load balancer is probing, and so would notice if the server turned unready."""
        return time.monotonic() - self._probed_at < _BETWEEN_PROBES

    async def _live(self, call: Call) -> Response:
        return _verdict("The server has stopped." if self.phase == "stopped" else None)

    async def _ready(self, call: Call) -> Response:
        return await self._readiness(checks_database=True)

    async def _ok(self, call: Call) -> Response:
        return await self._readiness(checks_database=call.query(Checking).check_db)

    async def _readiness(self, *, checks_database: bool) -> Response:
        self._probed_at = time.monotonic()
        if self.phase != "serving":
            return _verdict("The server is stopping.")
        if checks_database and await self._probe.ask([self._write]) is None:
            return _verdict("The database cannot be used. See the server's log.")
        return _verdict(None)


def _verdict(problem: str | None) -> Response:
    return reply({"ok": False, "detail": problem}, status=503) if problem else reply({"ok": True})
