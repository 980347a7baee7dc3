"""The scheduler of the sync API. It needs no event loop, and so works inside one."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

from surestep._scheduling.base import Group, Scheduler, T, Wakeup, Work, drive
from surestep._scheduling.threads import Job, ThreadPool


class _Wakeup(Wakeup):
    def __init__(self) -> None:
        self._signals: SimpleQueue[None] = SimpleQueue()

    def _wake(self) -> None:
        self._signals.put(None)

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(Empty):
            self._signals.get(timeout=timeout)
        self.is_set = False


class _SubmitPool:
    """Gives each job to a caller's function, which may run the job at once."""

    def __init__(self, submit: Callable[..., object]) -> None:
        self._submit = submit

    def submit(self, job: Job) -> None:
        self._submit(job.run)

    def run_waiting(self) -> None:
        pass


class _Group(Group):
    """Runs work in OS threads. These cannot be stopped, so cancelling drops only unstarted work."""

    def __init__(
        self, scheduler: Scheduler, wakeup: Wakeup, pool: ThreadPool | _SubmitPool
    ) -> None:
        super().__init__(scheduler, wakeup)
        self._pool = pool

    def start(self, context: Context, work: Work, *args: Any) -> Job:
        job = Job(context, lambda: drive(work(*args)), (), self._reap)
        self.running.add(job)
        if self.cancelled:
            job.cancel()
        else:
            self._pool.submit(job)
        return job

    def _reap(self, job: Job) -> None:
        self._finished(job, job.error)

    async def join(self) -> None:
        self._pool.run_waiting()
        await super().join()


class BlockingScheduler(Scheduler):
    is_async = False

    def __init__(self) -> None:
        self.next_yield = math.inf

    def wakeup(self) -> Wakeup:
        return _Wakeup()

    def group(self, wakeup: Wakeup | None = None, width: int | None = None) -> Group:
        return _Group(self, wakeup or _Wakeup(), ThreadPool(width or 32))

    def submitting_group(self, submit: Callable[..., object]) -> Group:
        """Return a group whose work runs wherever ``submit(function)`` runs it."""
        return _Group(self, _Wakeup(), _SubmitPool(submit))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait_shielded(self, wakeup: Wakeup, done: Callable[[], bool]) -> None:
        while not done():
            await wakeup.wait()

    def caller(self) -> object:
        return threading.current_thread()

    async def to_thread(
        self, work: Callable[..., T], *args: Any, pool: ThreadPool | None = None
    ) -> T:
        return work(*args)

    async def io(self, work: Callable[..., T], *args: Any) -> T:
        return work(*args)

    async def shield(self, work: Work, *args: Any) -> None:
        await work(*args)


BLOCKING = BlockingScheduler()
