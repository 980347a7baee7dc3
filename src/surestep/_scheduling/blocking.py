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

from surestep._scheduling.base import Bell, Group, Scheduler, T, Work, drive
from surestep._scheduling.threads import Job, Lane


class _Bell(Bell):
    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def _wake(self) -> None:
        self._rings.put(None)

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(Empty):
            self._rings.get(timeout=timeout)
        self.rung = False


class _Group(Group):
    """Cancelling drops what has not begun. A thread cannot be stopped."""

    def __init__(self, scheduler: Scheduler, bell: Bell, width: int) -> None:
        super().__init__(scheduler, bell)
        self._lane = Lane(width)

    def start(self, context: Context, work: Work, *args: Any) -> Job:
        job = Job(context, lambda: drive(work(*args)), (), self._reap)
        self.running.add(job)
        if self.cancelled:
            job.cancel()
        else:
            self._lane.submit(job)
        return job

    def _reap(self, job: Job) -> None:
        self._finished(job, job.error)

    async def join(self) -> None:
        self._lane.help()
        await super().join()


class BlockingScheduler(Scheduler):
    is_async = False

    def __init__(self) -> None:
        self.next_breath = math.inf

    def bell(self) -> Bell:
        return _Bell()

    def group(self, bell: Bell | None = None, width: int | None = None) -> Group:
        return _Group(self, bell or _Bell(), width or 32)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def outlast(self, bell: Bell, done: Callable[[], bool]) -> None:
        while not done():
            await bell.wait()

    def caller(self) -> object:
        return threading.current_thread()

    async def to_thread(self, work: Callable[..., T], *args: Any, lane: Lane | None = None) -> T:
        return work(*args)

    async def io(self, work: Callable[..., T], *args: Any) -> T:
        return work(*args)

    async def shield(self, work: Work, *args: Any) -> None:
        await work(*args)


BLOCKING = BlockingScheduler()
