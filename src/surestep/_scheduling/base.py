"""The interface that the run loop needs from an event loop.

The run loop is one coroutine. On asyncio and trio its awaits suspend. Under the blocking scheduler
they block instead, so the coroutine runs to its end in a single `drive`.
"""

from __future__ import annotations

import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, copy_context
from time import monotonic
from typing import Any, TypeVar

from surestep._scheduling.threads import Job, ThreadPool

T = TypeVar("T")
Work = Callable[..., Coroutine[Any, Any, Any]]

TIME_SLICE = 0.005
"""Seconds for which nodes that never suspend may hold the event loop, as for the GIL."""


class _Done:
    __await__: Any = ().__iter__


DONE: Awaitable[None] = _Done()
"""What a function returns in place of a coroutine, when there is nothing left to wait for."""


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("A sync run tried to await. Use ainvoke or astream for async code.")


class Wakeup(ABC):
    """Wakes one waiter, from any OS thread. The waiter may wake early, so wait in a loop."""

    is_set = False

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            self._wake()

    @abstractmethod
    def _wake(self) -> None: ...

    @abstractmethod
    async def wait(self, timeout: float | None = None) -> None:
        """Return once `set` has been called since the last wait, or after ``timeout``."""


class Cancelled(BaseException):
    """Unwinds blocking code, which no event loop can cancel."""


class CancelScope:
    """Lets any thread cancel the code in a ``with`` block, which then raises `error`."""

    error: BaseException | None = None
    task: Any = None
    """The async task that is inside the block."""

    def cancel(self, error: BaseException) -> None:
        """Cancel async code. Blocking code looks at `error`, and raises `Cancelled`."""
        self.error = error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if kind is Cancelled and self.error:
            raise self.error from None


class Group(ABC):
    """Concurrent work. The code that starts the work must `join` or `stop` the group.

    Unlike a task group, this group is not tied to a block, so it can outlive a generator's
    ``yield``. The first error cancels the remaining work.
    """

    error: BaseException | None = None
    cancelled = False

    def __init__(self, scheduler: Scheduler, wakeup: Wakeup) -> None:
        self.scheduler = scheduler
        self.wakeup = wakeup
        self.running: set[Any] = set()
        self.dropped: set[Any] = set()

    @abstractmethod
    def start(self, context: Context, work: Work, *args: Any) -> Any: ...

    def cancel(self) -> None:
        if not (self.cancelled or self.scheduler.is_closed()):
            self.cancelled = True
            for handle in list(self.running):
                handle.cancel()

    def drop(self, handle: Any) -> None:
        """Cancel the work whose handle `start` returned, and let the other work go on."""
        self.dropped.add(handle)
        handle.cancel()

    def _finished(self, handle: Any, error: BaseException | None) -> None:
        first = error is not None and self.error is None
        if first:
            self.error = error
        self.running.discard(handle)
        if first:
            self.cancel()
        if not self.running:
            self.wakeup.set()

    async def join(self) -> None:
        """Wait for all work, and raise the first error. If cancelled, stop the work first."""
        try:
            while self.running:
                await self.wakeup.wait()
        except BaseException:
            await self.stop()
            raise
        if self.error is not None:
            raise self.error

    async def settle(self) -> None:
        """Wait for all work, even if the caller is cancelled."""
        if self.running:
            await self.scheduler.wait_shielded(self.wakeup, lambda: not self.running)

    async def stop(self) -> None:
        self.cancel()
        await self.settle()


class Scheduler(ABC):
    is_async = True
    is_asyncio = False

    def __init__(self) -> None:
        self.next_yield = monotonic() + TIME_SLICE
        # The pools are separate, so that saving never queues behind nodes or queries.
        self._nodes, self._storage, self._queries = ThreadPool(64), ThreadPool(32), ThreadPool(32)

    @abstractmethod
    def wakeup(self) -> Wakeup: ...

    @abstractmethod
    def group(self, wakeup: Wakeup | None = None, width: int | None = None) -> Group:
        """Return a new group. A scheduler that uses OS threads uses at most ``width``."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def wait_shielded(self, wakeup: Wakeup, done: Callable[[], bool]) -> None:
        """Wait until ``done()``, and only then let a cancellation through."""

    @abstractmethod
    def caller(self) -> object:
        """Identify the task or thread that is calling."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Run a callback on the event loop. This may be called from any OS thread."""
        callback()

    def is_running(self) -> bool:
        """Tell whether the event loop is running, so that started work can make progress."""
        return True

    def is_closed(self) -> bool:
        """Tell whether the event loop has closed, so that started work can never finish."""
        return False

    def cancel_scope(self) -> CancelScope:
        return CancelScope()

    def is_cancelled(self, task: Any) -> bool:
        """Tell, from any thread, whether a task that `caller` returned has been cancelled."""
        return False

    def cancellations(self) -> int:
        """Count the requests to cancel the calling task. On asyncio, a node can swallow them."""
        return 0

    def is_stray_cancellation(self, error: BaseException) -> bool:
        """Tell whether ``error`` looks like cancellation, though nobody cancelled this task."""
        return False

    async def yield_now(self) -> None:
        """Let other tasks run. Call this once the time `next_yield` has passed."""
        await self.sleep(0)
        self.next_yield = monotonic() + TIME_SLICE

    async def to_thread(
        self, work: Callable[..., T], *args: Any, pool: ThreadPool | None = None
    ) -> T:
        """Run blocking code. Cancellation skips code that has not begun, and otherwise waits."""
        return await self._hop(pool or self._nodes, work, args, droppable=True)

    async def io(self, work: Callable[..., T], *args: Any) -> T:
        """Run blocking code to its end, whatever happens to the caller."""
        return await self._hop(self._storage, work, args, droppable=False)

    async def query(self, work: Callable[..., T], *args: Any) -> T:
        """Like `to_thread`, but in the pool for stores and caches, which nodes may wait for."""
        return await self.to_thread(work, *args, pool=self._queries)

    async def _hop(
        self, pool: ThreadPool, work: Callable[..., T], args: Any, *, droppable: bool
    ) -> T:
        wakeup = self.wakeup()
        job = Job(copy_context(), work, args, lambda job: wakeup.set())
        pool.submit(job)
        try:
            while not job.done:
                await wakeup.wait()
        except BaseException:
            if droppable:
                job.cancel()
            # A stopped node may never return. Widen the pool, so that such nodes cannot use it up.
            extra = int(pool is self._nodes and not job.done)
            pool.widen(extra)
            try:
                await self.wait_shielded(wakeup, lambda: job.done)
            finally:
                pool.widen(-extra)
            raise
        if job.error is not None:
            raise job.error
        return job.result  # type: ignore[no-any-return]

    async def shield(self, work: Work, *args: Any) -> None:
        """Run async code to its end, whatever happens to the caller."""
        group = self.group()
        group.start(copy_context(), work, *args)
        await group.settle()
        if group.error is not None:
            raise group.error

    def inline(self, context: Context, coroutine: Coroutine[Any, Any, None]) -> Awaitable[None]:
        """Await ``coroutine`` in ``context``, without the cost of a task.

        The coroutine stays in the caller's task throughout, so timeouts and cancel scopes work in
        it.
        """
        signal = context.run(next, coroutine.__await__(), DONE)
        return DONE if signal is DONE else self._follow(context, coroutine, signal)

    @types.coroutine
    def _follow(self, context: Context, coroutine: Any, signal: Any) -> Generator[Any, Any, None]:
        """Pass signals and wake-ups between a suspended coroutine and the event loop."""
        cancellation, level = None, 0
        while True:
            try:
                resume, value = coroutine.send, (yield signal)
            except BaseException as error:
                resume, value = coroutine.throw, error
                if not isinstance(error, Exception) and not 0 < level <= self.cancellations():
                    cancellation, level = error, self.cancellations()
            try:
                signal = context.run(resume, value)
            except StopIteration:
                break
        if cancellation and 0 < level <= self.cancellations():
            raise cancellation  # The node swallowed the cancellation, but the run must still stop.


async def within(
    scheduler: Scheduler, time_left: Callable[[], float], work: Callable[[], Awaitable[Any]]
) -> bool:
    """Run ``work``, but cancel it and return False once ``time_left()`` is used up."""

    async def run() -> None:
        await work()

    group = scheduler.group()
    group.start(copy_context(), run)
    try:
        while group.running and (left := time_left()) > 0:
            await group.wakeup.wait(left)
        in_time = not group.running
    finally:
        await group.stop()
    if in_time and group.error is not None:
        raise group.error
    return in_time
