"""Keeps the time: fires crons, sends webhooks and sweeps threads, in any number of processes."""

from __future__ import annotations

import asyncio

from surestep._runs.dispatch import repeat
from surestep._runs.limits import LEFT_TO_OTHERS
from surestep._runs.records import now, seconds_until
from surestep._runs.tables import Where
from surestep.errors import StorageError
from surestep.server import _schedules
from surestep.server._errors import log
from surestep.server._records import Webhook
from surestep.server._services import Services

_PERIOD = 2.0
"""The seconds in which a cron or a webhook that another process has left is noticed."""
_WEBHOOKS_AT_ONCE = 50
_SENDING = 40
"""The seconds for which a webhook is left to the process that took it: more than a request."""


class Chores:
    """The chores begin when this is made, and go on until `stop`."""

    def __init__(self, services: Services) -> None:
        self._services, self._db = services, services.db
        services.schedule_changed = asyncio.Event()
        self._loops = [
            asyncio.create_task(repeat(self._sweep)),
            asyncio.create_task(repeat(self._do_what_is_due, services.schedule_changed)),
        ]
        self._sending: dict[str, asyncio.Task[None]] = {}

    async def stop(self, grace: float) -> None:
        """A webhook that is cut off would be sent twice, so it gets time to finish."""
        for task in self._loops:
            task.cancel()
        await asyncio.wait([*self._loops, *self._sending.values()], timeout=max(grace, 1))
        for task in self._sending.values():
            task.cancel()

    async def _sweep(self) -> float:
        has_more = await _schedules.sweep_threads(self._services)
        return 0 if has_more else self._services.settings.thread_ttl.sweep_interval_minutes * 60

    async def _do_what_is_due(self) -> float:
        """Fire crons and send webhooks. Return the seconds until the next is due."""
        db = self._db
        pauses = [_PERIOD]
        for cron in await db.select(db.crons, self._crons_due_soon()):
            pauses.append(left := seconds_until(str(cron.next_run_date)))
            if left <= 0:
                await _schedules.fire(self._services, cron)
        first = f"ORDER BY due_at LIMIT {_WEBHOOKS_AT_ONCE - len(self._sending)}"
        for webhook in await db.select(
            db.webhooks, Where().also("due_at <= ?", now(_PERIOD)), first
        ):
            if (left := seconds_until(webhook.due_at)) > 0:
                pauses.append(left)
            elif webhook.run_id not in self._sending:
                self._sending[webhook.run_id] = asyncio.create_task(self._send(webhook))
        return min(pauses)

    def _crons_due_soon(self) -> Where:
        ours = Where().among("graph_id", self._services.graphs.names)
        assistants, names = self._db.assistants.selecting(ours, columns="assistant_id")
        soon = Where(enabled=True).also("next_run_date <= ?", now(_PERIOD))
        ours_or_overdue = f"(assistant_id IN ({assistants}) OR next_run_date <= ?)"
        return soon.also(ours_or_overdue, *names, now(-LEFT_TO_OTHERS))

    async def _send(self, webhook: Webhook) -> None:
        """Whichever process is first to put off the webhook's time has taken it."""
        db, untaken = self._db, Where(run_id=webhook.run_id, due_at=webhook.due_at)
        try:
            if await db.update(db.webhooks, untaken, due_at=now(_SENDING)):
                await self._services.webhooks.deliver(db, webhook)
            self._services.schedule_changed.set()
        except StorageError as error:
            log.warning("The webhook of run %s will be tried again: %s", webhook.run_id, error)
        finally:
            del self._sending[webhook.run_id]
