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

from surestep._scheduling.base import TIME_SLICE, Bell, Group, Scheduler, Work
from surestep._scheduling.inbox import Post, poster


class _Waiter(asyncio.Future[None]):
    """A future for one task, which a callback of the loop can resume without another turn."""

    def add_done_callback(self, wake: Any, /, *, context: Any = None) -> None:
        self._wake, self._its_context = wake, context
        super().add_done_callback(wake, context=context)

    def resume(self) -> None:
        if not self.done():
            self.remove_done_callback(self._wake)
            self.set_result(None)
            self._its_context.run(self._wake, self)


class _Bell(Bell):
    _waiter: _Waiter | None = None

    def __init__(self, scheduler: AsyncioScheduler) -> None:
        self._scheduler = scheduler

    def _wake(self) -> None:
        if get_ident() != self._scheduler.thread:
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                self._scheduler.post(self.resume)
        elif self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def resume(self) -> None:
        if self._waiter:
            self._waiter.resume()

    async def wait(self, timeout: float | None = None) -> None:
        if not self.rung:
            loop = self._scheduler.loop
            self._waiter = _Waiter(loop=loop)
            timer = None if timeout is None else loop.call_later(timeout, self.resume)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
            self._scheduler.next_breath = monotonic() + TIME_SLICE  # others have just had a turn
        self.rung = False


class _Group(Group):
    scheduler: AsyncioScheduler

    def start(self, context: Context, work: Work, *args: Any) -> Any:
        if self.cancelled:
            return None
        task = self.scheduler.loop.create_task(work(*args), context=context)
        self.running.add(task)
        task.add_done_callback(self._reap, context=context)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            # Unless we asked, somebody else did: a loop that is shutting down, say.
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
        self.post: Post = self._post_first

    def _post_first(self, call: Callable[[], None]) -> None:
        """Only a loop that other threads call into is given an inbox."""
        self.loop.call_soon_threadsafe(self._open_inbox)
        self.loop.call_soon_threadsafe(call)

    def _open_inbox(self) -> None:
        self.post = poster(self.loop)

    def bell(self) -> Bell:
        return _Bell(self)

    def group(self, bell: Bell | None = None, width: int | None = None) -> Group:
        return _Group(self, bell or _Bell(self))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def outlast(self, bell: Bell, done: Callable[[], bool]) -> None:
        cancellation = None
        while not done():
            try:
                if cancellation is None:
                    await bell.wait()
                else:
                    # A cancelled anyio scope would otherwise wake us on every turn of the loop.
                    with anyio.CancelScope(shield=True):
                        await bell.wait()
            except asyncio.CancelledError as error:
                cancellation = cancellation or error
        if cancellation:
            raise cancellation

    async def readable(self, socket: int) -> None:
        bell = _Bell(self)
        with suppress(NotImplementedError):  # Windows's usual loop cannot
            self.loop.add_reader(socket, bell.resume)
            try:
                await bell.wait()
            finally:
                self.loop.remove_reader(socket)

    def caller(self) -> object:
        return asyncio.current_task()

    def cancellations(self) -> int:
        task = asyncio.current_task(self.loop)
        return task.cancelling() if task else 0

    def is_stray_cancellation(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError) and not self.cancellations()
