"""Keeps the time: fires crons, sends webhooks and sweeps threads, in any number of processes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from surestep.server import _schedules
from surestep.server._database import Where
from surestep.server._errors import log
from surestep.server._records import Webhook, now, seconds_until
from surestep.server._services import Services

LONGEST_SLEEP = 30.0
_WEBHOOKS_AT_ONCE = 50
_SENDING = 40
"""The seconds for which a webhook is left to the process that took it. That outlasts a request."""

Chore = Callable[[], Awaitable[float]]
"""It returns the seconds until it is next needed."""


class Chores:
    """They begin at once. ``recover`` is the runner's own, which finds runs that nobody has."""

    def __init__(self, services: Services, recover: Chore) -> None:
        self._services, self._db = services, services.db
        self._context = copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._rescheduled = asyncio.Event()
        self._sending = 0
        self._spawn(_repeat(recover, asyncio.Event()))
        self._spawn(_repeat(self._sweep, asyncio.Event()))
        self._spawn(_repeat(self._do_what_is_due, self._rescheduled))

    def reschedule(self) -> None:
        self._rescheduled.set()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _sweep(self) -> float:
        await _schedules.sweep_threads(self._services)
        return self._services.settings.thread_ttl.sweep_interval_minutes * 60

    async def _do_what_is_due(self) -> float:
        db = self._db
        due = Where(enabled=True).also("next_run_date <= ?", now())
        for cron in await db.select(db.crons, due):
            await _schedules.fire(self._services, cron)
        times = await db.call(db.crons.column_values, db, "MIN(next_run_date)", Where(enabled=True))
        pauses = [seconds_until(time) for (time,) in times if time]

        first = f"ORDER BY due_at LIMIT {_WEBHOOKS_AT_ONCE - self._sending}"
        for webhook in await db.select(db.webhooks, Where(), first):
            if (left := seconds_until(webhook.due_at)) > 0:
                pauses.append(left)
            else:
                self._sending += 1
                self._spawn(self._send(webhook))
        return min([LONGEST_SLEEP, *pauses])

    async def _send(self, webhook: Webhook) -> None:
        db, untaken = self._db, Where(run_id=webhook.run_id, due_at=webhook.due_at)
        try:
            if await db.update(db.webhooks, untaken, due_at=now(_SENDING)):
                await self._services.webhooks.deliver(db, webhook)
        finally:
            self._sending -= 1
            self.reschedule()


async def _repeat(chore: Chore, wake: asyncio.Event) -> None:
    while True:
        wake.clear()
        try:
            pause = await chore()
        except Exception:
            log.exception("The server's %s failed, and will be tried again.", chore.__name__)
            pause = 5
        await sleep(pause, wake)


async def sleep(seconds: float, wake: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, 0.001)):
            await wake.wait()
