"""Runs each busy thread's queue in a task of this process."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from typing import Any

import attrs

from surestep._suspects import Suspects
from surestep.runtime import RunControl
from surestep.server._attempt import Attempt, delay_of, losses_of, next_run
from surestep.server._chores import LONGEST_SLEEP, Chores, sleep
from surestep.server._database import Where
from surestep.server._ending import this
from surestep.server._errors import log
from surestep.server._lease import only_server
from surestep.server._local.events import Events
from surestep.server._records import Run
from surestep.server._runner import Listener, Runner
from surestep.server._services import Services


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

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._control, self._drained = RunControl(), False
        self._suspects = Suspects()
        # A run must not inherit the context of a request, which may come from inside a node.
        self._context = copy_context()
        async with only_server(self._db, lambda: self._spawn(set(), self.drain(grace=0))):
            self._chores = Chores(self._services, self._recover)
            self._db.forget_assistants()
            self.is_alone = True
            try:
                yield
            finally:
                await self.drain()

    async def drain(self, grace: float | None = None) -> None:
        self.is_alone = False
        self._control.request_drain()
        await self._chores.stop()
        for queue in self._queues.values():
            queue.changed.set()
        if self._workers:
            grace = self._services.settings.grace if grace is None else grace
            await asyncio.wait(self._workers, timeout=grace)
        for queue in self._queues.values():
            if queue.attempt:
                queue.attempt.stop(None)
        await asyncio.gather(*self._workers, return_exceptions=True)
        self._drained = True
        self._events.close_listeners()

    def _spawn(self, among: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=self._context.copy())
        among.add(task)
        task.add_done_callback(among.discard)

    # Runs

    @contextmanager
    def reserve(self, thread_id: str) -> Iterator[bool]:
        if thread_id in self._queues or self._control.drain_requested:
            yield False
            return
        # With no worker until the block ends, nobody can take the begun run for a lost one.
        self._queues[thread_id] = _Queue()
        try:
            yield True
        finally:
            self._spawn(self._workers, self._work(thread_id))

    async def submit(self, run: Run, *, first: bool) -> None:
        if run.attempt:
            self._queues[run.thread_id].attempt = Attempt(self._services, run, self._control)
        else:
            self._wake(run.thread_id)

    async def interrupt(self, run: Run) -> None:
        queue = self._queues.get(run.thread_id)
        if queue and queue.attempt and queue.attempt.run.run_id == run.run_id:
            queue.attempt.stop(run.cancel_action)
        self._wake(run.thread_id)

    def _wake(self, thread_id: str) -> None:
        if queue := self._queues.get(thread_id):
            queue.changed.set()
        elif not self._control.drain_requested:
            self._queues[thread_id] = _Queue()
            self._spawn(self._workers, self._work(thread_id))

    async def _work(self, thread_id: str) -> None:
        queue, more, pause = self._queues[thread_id], True, 0.5
        try:
            while (more or queue.changed.is_set()) and not self._control.drain_requested:
                try:
                    more = await self._take_turn(thread_id, queue)
                except Exception:
                    log.exception("A run of thread %s was cut short, and will go on.", thread_id)
                    more, pause = True, min(pause * 2, LONGEST_SLEEP)
                    await sleep(pause, queue.changed)
                queue.attempt = None
        finally:
            del self._queues[thread_id]

    async def _take_turn(self, thread_id: str, queue: _Queue) -> bool:
        """Attempt the thread's next run, or wait for it to be due. Tell whether there are more."""
        if begun := queue.attempt:
            # It may have been cancelled in the moment before it was submitted.
            if queue.changed.is_set() and (
                stored := await self._db.get(self._db.runs, this(begun.run))
            ):
                begun.run.cancel_action = begun.run.cancel_action or stored.cancel_action
            return await begun.make(begun=True)
        queue.changed.clear()
        run = await next_run(self._db, thread_id)
        if run is None:
            return False
        if left := delay_of(run):
            await sleep(min(left, LONGEST_SLEEP), queue.changed)
            return True
        async with self._suspects.turn(run.run_id, losses_of(run)):
            if self._control.drain_requested:
                return True
            queue.attempt = Attempt(self._services, run, self._control)
            return await queue.attempt.make()

    async def _recover(self) -> float:
        """Find the runs of an earlier process, and any whose request was cancelled halfway."""
        find, active = self._db.runs.column_values, Where().active()
        for (thread_id,) in await self._db.call(find, self._db, "DISTINCT thread_id", active):
            if thread_id not in self._queues:
                self._wake(thread_id)
        self._events.expire()
        return LONGEST_SLEEP

    async def reschedule(self) -> None:
        self._chores.reschedule()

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
