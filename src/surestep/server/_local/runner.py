"""Runs each busy thread's queue in a task of this process, and keeps the time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import copy_context
from typing import Any

import attrs

from surestep.runtime import RunControl
from surestep.server import _schedules
from surestep.server._attempt import Attempt
from surestep.server._database import Where
from surestep.server._errors import log
from surestep.server._local.events import Events
from surestep.server._local.lease import only_server
from surestep.server._records import Run, Webhook, now, seconds_until
from surestep.server._runner import Listener, Runner
from surestep.server._services import Services

_SUSPECT = 2
"""Runs that have lost more attempts go one at a time, so that only the one that crashes fails."""
_LONGEST_SLEEP = 30.0
_WEBHOOKS_AT_ONCE = 50


@attrs.define
class _Queue:
    changed: asyncio.Event = attrs.Factory(asyncio.Event)
    attempt: Attempt | None = None


class LocalRunner(Runner):
    def __init__(self, services: Services) -> None:
        self._services, self._db = services, services.db
        self._events = Events()
        self._queues: dict[str, _Queue] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._sending: set[str] = set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._control, self._drained = RunControl(), False
        self._rescheduled, self._suspects = asyncio.Event(), asyncio.Lock()
        # A run must not inherit the context of a request, which may come from inside a node.
        self._context = copy_context()
        async with only_server(self._db, lambda: self._spawn(set(), self.drain(grace=0))):
            self._spawn(self._chores, self._repeat(self._recover, asyncio.Event()))
            self._spawn(self._chores, self._repeat(self._sweep, asyncio.Event()))
            self._spawn(self._chores, self._repeat(self._do_what_is_due, self._rescheduled))
            try:
                yield
            finally:
                await self.drain()

    async def drain(self, grace: float | None = None) -> None:
        self._control.request_drain()
        for chore in self._chores:
            chore.cancel()
        for queue in self._queues.values():
            queue.changed.set()
        if self._workers:
            grace = self._services.settings.grace if grace is None else grace
            await asyncio.wait(self._workers, timeout=grace)
        for queue in self._queues.values():
            if queue.attempt:
                queue.attempt.stop(None)
        await asyncio.gather(*self._workers, *self._chores, return_exceptions=True)
        self._drained = True
        self._events.close_listeners()

    def _spawn(self, among: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=self._context.copy())
        among.add(task)
        task.add_done_callback(among.discard)

    # Runs

    async def submit(self, run: Run, *, first: bool) -> None:
        self._wake(run.thread_id, run if first and not run.due_at else None)

    async def interrupt(self, run: Run) -> None:
        queue = self._queues.get(run.thread_id)
        if queue and queue.attempt and queue.attempt.run.run_id == run.run_id:
            queue.attempt.stop(run.cancel_action)
        self._wake(run.thread_id)

    def _wake(self, thread_id: str, next_run: Run | None = None) -> None:
        if queue := self._queues.get(thread_id):
            queue.changed.set()
        elif not self._control.drain_requested:
            queue = self._queues[thread_id] = _Queue()
            self._spawn(self._workers, self._work(thread_id, queue, next_run))

    async def _work(self, thread_id: str, queue: _Queue, run: Run | None) -> None:
        more, pause = True, 0.5
        try:
            while (more or queue.changed.is_set()) and not self._control.drain_requested:
                if run is None:
                    queue.changed.clear()
                try:
                    more = await self._take_turn(thread_id, queue, run)
                except Exception:
                    log.exception("A run of thread %s was cut short, and will go on.", thread_id)
                    more, pause = True, min(pause * 2, _LONGEST_SLEEP)
                    await _sleep(pause, queue.changed)
                run = queue.attempt = None
        finally:
            del self._queues[thread_id]

    async def _take_turn(self, thread_id: str, queue: _Queue, run: Run | None) -> bool:
        """Attempt the thread's next run, or wait for it to be due. Tell whether there are more."""
        if run is None:
            # One that has begun comes first, and one that is delayed holds up no other.
            where = Where(thread_id=thread_id).active()
            delay = f"CASE WHEN due_at > '{now()}' THEN due_at ELSE '' END"
            order = f"ORDER BY attempt DESC, {delay}, arrival LIMIT 1"
            found = await self._db.select(self._db.runs, where, order)
            if not found:
                return False
            [run] = found
            if run.due_at and not run.cancel_action and (left := seconds_until(run.due_at)) > 0:
                await _sleep(min(left, _LONGEST_SLEEP), queue.changed)
                return True
        async with self._suspects if run.lost_attempts > _SUSPECT else nullcontext():
            if self._control.drain_requested:
                return True
            queue.attempt = Attempt(self._services, run, self._control)
            return await queue.attempt.make()

    # Chores, each of which returns the seconds until it is next needed.

    async def _repeat(self, chore: Callable[[], Awaitable[float]], wake: asyncio.Event) -> None:
        while True:
            wake.clear()
            try:
                pause = await chore()
            except Exception:
                log.exception("The server's %s failed, and will be tried again.", chore.__name__)
                pause = 5
            await _sleep(pause, wake)

    async def _recover(self) -> float:
        """Find the runs of an earlier process, and any whose request was cancelled halfway."""
        find, active = self._db.runs.column_values, Where().active()
        for (thread_id,) in await self._db.call(find, self._db, "DISTINCT thread_id", active):
            if thread_id not in self._queues:
                self._wake(thread_id)
        self._events.expire()
        return _LONGEST_SLEEP

    async def _sweep(self) -> float:
        await _schedules.sweep_threads(self._services)
        return self._services.settings.thread_ttl.sweep_interval_minutes * 60

    async def reschedule(self) -> None:
        self._rescheduled.set()

    async def _do_what_is_due(self) -> float:
        db = self._db
        due = Where(enabled=True).also("next_run_date <= ?", now())
        for cron in await db.select(db.crons, due):
            await _schedules.fire(self._services, cron)
        times = await db.call(db.crons.column_values, db, "MIN(next_run_date)", Where(enabled=True))
        pauses = [seconds_until(time) for (time,) in times if time]

        sending = set(self._sending)
        first = f"ORDER BY due_at LIMIT {_WEBHOOKS_AT_ONCE}"
        for webhook in await db.select(db.webhooks, Where(), first):
            if (left := seconds_until(webhook.due_at)) > 0:
                pauses.append(left)
            elif webhook.run_id not in sending:
                self._sending.add(webhook.run_id)
                self._spawn(self._chores, self._send(webhook))
        return min([_LONGEST_SLEEP, *pauses])

    async def _send(self, webhook: Webhook) -> None:
        try:
            await self._services.webhooks.deliver(self._db, webhook)
        finally:
            self._sending.remove(webhook.run_id)
            self._rescheduled.set()

    # Events

    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Listener:
        listener = self._events.listen(thread_id, run_id, wants, after)
        if self._drained:
            listener.close()
        return listener

    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        self._events.publish(thread_id, run, name, data)

    async def forget(self, thread_id: str) -> None:
        self._events.forget(thread_id)


async def _sleep(seconds: float, wake: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, 0.001)):
            await wake.wait()
