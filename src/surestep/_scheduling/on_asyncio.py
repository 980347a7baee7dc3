"""The scheduler for asyncio and uvloop. Native tasks cost a quarter of anyio's."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from threading import get_ident
from time import monotonic
from typing import Any

import anyio

from surestep._scheduling.base import (
    TIME_SLICE,
    Cancelled,
    CancelScope,
    Group,
    Scheduler,
    Wakeup,
    Work,
)


class _Wakeup(Wakeup):
    _waiter: asyncio.Future[None] | None = None

    def __init__(self, scheduler: AsyncioScheduler) -> None:
        self._scheduler = scheduler

    def _wake(self) -> None:
        self._scheduler.call_soon(self._resume)

    def _resume(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        if not self.is_set:
            loop = self._scheduler.loop
            self._waiter = loop.create_future()
            timer = None if timeout is None else loop.call_later(timeout, self._resume)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
            self._scheduler.next_yield = monotonic() + TIME_SLICE  # Other tasks just ran.
        self.is_set = False


class _CancelScope(CancelScope):
    """Works as `asyncio.timeout` does: the task is cancelled once, and may then clean up."""

    _delivered = False

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def __enter__(self) -> None:
        self.task = asyncio.current_task(self._loop)

    def cancel(self, error: BaseException) -> None:
        self.error = error
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        if self.task and not self._delivered:
            self._delivered = self.task.cancel()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        task, self.task = self.task, None
        if self._delivered:
            self._delivered = False
            if not task.uncancel() and isinstance(error, asyncio.CancelledError):
                kind = Cancelled
        if kind:
            super().__exit__(kind, error, traceback)


class _Group(Group):
    scheduler: AsyncioScheduler

    def start(self, context: Context, work: Work, *args: Any) -> Any:
        if self.cancelled:
            return None
        task = self.scheduler.loop.create_task(self._run(work, args), context=context)
        self.running.add(task)
        task.add_done_callback(self._reap, context=context)
        return task

    async def _run(self, work: Work, args: Any) -> None:
        await work(*args)
        # Report now. `_reap` would run on the loop's next turn, and the waiter on the turn after.
        task: Any = asyncio.current_task(self.scheduler.loop)
        if not task.cancelling():
            task.remove_done_callback(self._reap)
            self._finished(task, None)

    def _reap(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            # A cancellation from outside, such as a loop's shutdown, counts as an error.
            asked = self.cancelled or task in self.dropped
            self._finished(task, None if asked else asyncio.CancelledError())
        else:
            self._finished(task, task.exception())


class AsyncioScheduler(Scheduler):
    is_asyncio = True

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        self.thread = get_ident()

    def call_soon(self, callback: Callable[[], object]) -> None:
        try:  # `suppress` would cost more than the rest, for each streamed token.
            if get_ident() == self.thread:
                callback()
            else:
                self.loop.call_soon_threadsafe(callback)
        except RuntimeError:
            pass  # The loop has closed, so nobody is waiting.

    def is_running(self) -> bool:
        return self.loop.is_running()

    def is_closed(self) -> bool:
        return self.loop.is_closed()

    def cancel_scope(self) -> CancelScope:
        return _CancelScope(self.loop)

    def wakeup(self) -> Wakeup:
        return _Wakeup(self)

    def group(self, wakeup: Wakeup | None = None, width: int | None = None) -> Group:
        return _Group(self, wakeup or _Wakeup(self))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait_shielded(self, wakeup: Wakeup, done: Callable[[], bool]) -> None:
        cancellation = None
        while not (done() or self.loop.is_closed()):
            try:
                if cancellation is None:
                    await wakeup.wait()
                else:
                    # A cancelled anyio scope would otherwise wake us on every turn of the loop.
                    with anyio.CancelScope(shield=True):
                        await wakeup.wait()
            except asyncio.CancelledError as error:
                cancellation = cancellation or error
        if cancellation:
            raise cancellation

    def caller(self) -> object:
        return asyncio.current_task(self.loop)

    def is_cancelled(self, task: Any) -> bool:
        return isinstance(task, asyncio.Task) and task.cancelling() > 0

    def cancellations(self) -> int:
        task = asyncio.current_task(self.loop)
        return task.cancelling() if task else 0

    def is_stray_cancellation(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError) and not self.cancellations()
