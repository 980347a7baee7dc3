"""The attempts of one process: their limits, their cancellation, and the process's shutdown."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import copy_context
from time import monotonic

from surestep._runs.admission import Admission
from surestep._runs.attempt import WHILE_OWNED, Attempt, end
from surestep._runs.host import Host, Outcome
from surestep._runs.limits import LEFT_TO_OTHERS
from surestep._runs.records import Run, now
from surestep._storage.ownership import LEASE
from surestep.errors import StorageError
from surestep.runtime import RunControl

_WATCH_PERIOD = 0.2
"""The seconds in which an attempt hears of a cancellation that another process has stored."""
_TO_REQUEUE = 3.0
"""The seconds that abandoned attempts get to put their runs back in the queue."""
_UNTIL_OTHERS_TAKE_IT = 1.0


class Worker:
    """Attempts the runs of the threads that a dispatcher names, on one event loop."""

    def __init__(
        self,
        host: Host,
        *,
        grace: float,
        limit: int | None = None,
        timeout: float | None = None,
        lease: float | None = None,
    ) -> None:
        """``limit`` counts the runs at once, and ``timeout`` the seconds of one attempt."""
        self.host, self._timeout, self._lease = host, timeout, lease
        self.grace = grace
        self._admission, self._control = Admission(limit), RunControl()
        self._attempts: dict[str, tuple[Attempt, asyncio.Task[float | None]]] = {}
        """The running attempts, by thread id."""
        self._watching: asyncio.Task[None] | None = None
        # A run must not inherit the context of a request, which may come from inside a node.
        self._context = copy_context()

    @property
    def is_draining(self) -> bool:
        return self._control.drain_requested

    def has_attempt_at(self, thread_id: str) -> bool:
        return thread_id in self._attempts

    async def take_turn(
        self, thread_id: str, run: Run | None = None, *, until_aside: bool = False
    ) -> float | None:
        """Attempt a thread's next run. Return the seconds until the next turn, or None if idle.

        ``run`` is the next run, if the caller knows it. If this call is cancelled, the attempt goes
        on. With ``until_aside``, the call also returns early when the run waits for another run.
        """
        if not (run := run or await self.host.queue.next(thread_id)):
            return None
        if delay := run.seconds_to_wait():
            return delay
        if self._is_for_others(run):
            return _UNTIL_OTHERS_TAKE_IT
        if self.is_draining or thread_id in self._attempts:
            return WHILE_OWNED
        attempt = Attempt(self.host, run, self._control, self._timeout)
        work = attempt.make(self._admission, self._lease)
        task = asyncio.create_task(work, context=self._context.copy())
        self._attempts[thread_id] = attempt, task
        task.add_done_callback(lambda _: self._attempts.pop(thread_id))
        if not self._watching:
            self._watching = asyncio.create_task(self._watch(), context=self._context.copy())
        if until_aside:
            aside = asyncio.create_task(attempt.stepped_aside.wait())
            task.add_done_callback(lambda _: aside.cancel())
            await asyncio.wait([aside])
            if not task.done():
                return WHILE_OWNED
        return await asyncio.shield(task)

    def _is_for_others(self, run: Run) -> bool:
        # During an outage no owner could renew its lease, so the run's owner may well be alive.
        since_outage = monotonic() - self.host.queue.db.outage_ended_at
        if run.status == "running" and since_outage < (self._lease or LEASE):
            return True
        is_recent = max(run.updated_at, run.due_at or "") > now(-LEFT_TO_OTHERS)
        return is_recent and not (run.cancel_action or self.host.has_graph(run.graph_id))

    async def stop(self, cancelled: list[Run]) -> None:
        """Act on runs that have been marked as cancelled. Other processes' workers notice later."""
        for run in cancelled:
            self._cancel(run.thread_id, run.run_id, str(run.cancel_action))
            # The run can no longer begin, so end it without waiting for its turn.
            if not run.attempt:
                await end(self.host, run, Outcome("interrupted"))

    def _cancel(self, thread_id: str, run_id: str, action: str) -> None:
        if (found := self._attempts.get(thread_id)) and found[0].run.run_id == run_id:
            found[0].cancel(action)

    async def _watch(self) -> None:
        """Poll for cancellations of all the attempts in one statement, while any is running."""
        try:
            while self._attempts:
                await asyncio.sleep(_WATCH_PERIOD)
                runs = [attempt.run for attempt, _ in self._attempts.values()]
                threads = {run.run_id: run.thread_id for run in runs if run.attempt}
                with suppress(StorageError):
                    for id, action in await self.host.queue.cancelled() if threads else ():
                        self._cancel(threads.get(id, ""), id, action)
        finally:
            self._watching = None

    async def drain(self) -> None:
        """Give running steps `grace` seconds to finish, and put their runs back in the queue."""
        self._control.request_drain()
        for attempt, _ in self._attempts.values():
            if not attempt.has_begun:
                attempt.abandon()
        for timeout in self.grace, _TO_REQUEUE:
            if tasks := [task for _, task in self._attempts.values()]:
                await asyncio.wait(tasks, timeout=timeout)
            for attempt, _ in self._attempts.values():
                attempt.abandon()
        if self._watching:
            self._watching.cancel()
