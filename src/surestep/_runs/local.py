"""The dispatcher that needs nothing but the database. Several processes may each run one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any

from surestep._runs.dispatch import Dispatcher, log, repeat, sleep
from surestep._runs.memory_events import MemoryEvents
from surestep._runs.records import Run
from surestep._runs.tables import Where
from surestep._runs.worker import Worker

PERIOD = 1.0
"""The seconds between searches for work that another process has left or finished."""
_LONGEST_PAUSE = 30.0
_IDS_IN_A_QUERY = 1000


class LocalDispatcher(Dispatcher):
    events: MemoryEvents

    def __init__(self) -> None:
        self._threads: dict[str, asyncio.Event] = {}
        """For each thread that has a task here, the event that makes the task look again."""
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(
        self, saver: Any, new_worker: Callable[..., Worker], encode: Callable[[Any], bytes]
    ) -> AsyncIterator[None]:
        self.events = MemoryEvents(encode)
        self.worker = new_worker(self.events)
        self._tasks.add(asyncio.create_task(repeat(self._look_around)))
        yield

    async def drain(self) -> None:
        await self.worker.drain()
        for task in self._tasks:
            task.cancel()
        if self._tasks:  # Do not wait long for a task that is stuck on an unreachable database.
            await asyncio.wait(self._tasks, timeout=PERIOD)
        self.events.close_listeners()

    async def wake(self, thread_id: str, first: Run | None = None) -> None:
        if changed := self._threads.get(thread_id):
            changed.set()
        elif not self.worker.is_draining:
            changed = self._threads[thread_id] = asyncio.Event()
            task = asyncio.create_task(self._work(thread_id, changed, first), context=Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _work(self, thread_id: str, changed: asyncio.Event, first: Run | None) -> None:
        backoff = 0.05
        try:
            while not self.worker.is_draining:
                changed.clear()
                try:
                    pause = await self.worker.take_turn(thread_id, first)
                except Exception:
                    log.exception("A run of thread %s was cut short, and will go on.", thread_id)
                    pause = backoff = min(backoff * 4, _LONGEST_PAUSE)
                else:
                    if (pause is None or pause > 2 * PERIOD) and not changed.is_set():
                        return  # A run that is due later will be found again.
                first = None
                if pause:
                    await sleep(pause, changed)
        finally:
            del self._threads[thread_id]

    async def _look_around(self) -> float:
        """Find the runs that no worker has taken, and runs that ended in other processes."""
        queue = self.worker.host.queue
        for thread_id in await queue.due_threads(within=PERIOD):
            if thread_id not in self._threads:
                await self.wake(thread_id)
        followed = [t for t in self.events.followed_threads() if not self.worker.has_attempt_at(t)]
        for start in range(0, len(followed), _IDS_IN_A_QUERY):
            threads = followed[start : start + _IDS_IN_A_QUERY]
            runs = [run_id for thread_id in threads for run_id in self.events.followed(thread_id)]
            begun = Where().among("thread_id", threads).among("run_id", runs[:_IDS_IN_A_QUERY])
            begun.also("status <> 'pending'")
            query = queue.runs.selecting(begun, columns="thread_id, run_id, status")
            for thread_id, run_id, status in await queue.db.read(query):
                if self.worker.has_attempt_at(thread_id):
                    continue
                if status != "running":
                    self.events.ended_elsewhere(thread_id, run_id, status)
                elif self.worker.is_draining:
                    self.events.hand_over(thread_id, run_id)
        self.events.expire()
        return PERIOD
