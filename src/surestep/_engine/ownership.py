"""One run owns a thread at a time.

Within a process that is settled here, for any saver. Across processes it is settled by a
built-in saver's session.

A stream whose consumer holds a chunk between two steps is *parked*. The consumer may never
come back, so a parked run can be overtaken: at once by that same consumer, and by anyone else,
in any process, after `GRACE`. It fails if it is pulled after that.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any
from weakref import ref

from surestep._scheduling import Bell, Scheduler, current_scheduler
from surestep._storage.savers.session import Session
from surestep.errors import ThreadBusyError

if TYPE_CHECKING:
    from surestep._engine.run import Run

GRACE = 1.0
_LONGEST_POLL = 0.1

_lock = threading.RLock()  # a finalizer may release a claim while the lock is held
_holders: dict[tuple[int, str], Claim] = {}
_queues: dict[tuple[int, str], deque[Bell]] = {}
_read_here: ContextVar[tuple[ref[Any], ...]] = ContextVar("read_here", default=())


class Claim:
    session: Session | None = None
    parked_at: float | None = None
    overtaken = False
    _overtook: Session | None = None
    followed_own_stream = False
    """Whether what it waited for was a stream that its own caller was reading."""

    def __init__(self, saver: Any, thread_id: str, run: Run) -> None:
        self._saver, self._thread_id, self._stream = saver, thread_id, run.stream
        self.run: Run | None = run
        self._key = (id(saver), thread_id)

    @property
    def is_lost(self) -> bool:
        """Whether the run may no longer write."""
        return self.overtaken or self.parked_at is not None

    def holder(self) -> Claim | None:
        return _holders.get(self._key)

    async def take(
        self, scheduler: Scheduler, *, patient: bool, before_waiting: Callable[[], Awaitable[None]]
    ) -> None:
        """Own the thread, or raise `ThreadBusyError`. Call `release` afterwards in either case."""
        with _lock:
            free = self._key not in _holders and self._key not in _queues
            if free:
                _holders[self._key] = self
        if not free:
            await self._wait_in_line(scheduler, patient, before_waiting)
        delay, began, last_try = 0.002, monotonic(), False
        while hasattr(self._saver, "claim"):
            try:
                return await self._do(scheduler, self._open_session)
            except ThreadBusyError:
                if last_try:
                    raise
            # With no reason to wait, try once more: a stream may have been closed just now.
            if last_try := not (patient or self._may_be_abandoned(began)):
                continue
            await before_waiting()
            await scheduler.sleep(delay)
            delay = min(2 * delay, _LONGEST_POLL)

    async def _wait_in_line(
        self, scheduler: Scheduler, patient: bool, before_waiting: Callable[[], Awaitable[None]]
    ) -> None:
        bell, first = scheduler.bell(), self.holder()
        first_park = first and first.parked_at
        with _lock:
            queue = _queues.setdefault(self._key, deque())
            queue.append(bell)
        try:
            while True:
                with _lock:
                    holder = self.holder()
                    parked_at = holder and holder.parked_at
                    ours = holder is not None and holder._is_read_by(scheduler)
                    self.followed_own_stream |= ours
                    stale = parked_at and (ours or monotonic() - parked_at >= GRACE)
                    if (holder is None or stale) and (ours or queue[0] is bell):
                        if holder:
                            holder.overtaken, self._overtook = True, holder.session
                        _holders[self._key] = self
                        return
                if not (patient or ours or (parked_at and parked_at == first_park)):
                    raise ThreadBusyError(self._thread_id)
                await before_waiting()
                await bell.wait(GRACE / 4)
        finally:
            with _lock:
                queue.remove(bell)
                if not queue:
                    del _queues[self._key]
            self._call_next()

    def _may_be_abandoned(self, since: float) -> bool:
        """Tell whether a stream of some other saver has the thread's id, and is about to let go."""
        parked = (c.parked_at for key, c in _holders.copy().items() if key[1] == self._thread_id)
        return any(at and monotonic() - 2 * GRACE < at < since for at in parked)

    def _is_read_by(self, scheduler: Scheduler) -> bool:
        """Tell whether the caller is this run's consumer, calling from inside or after its loop."""
        stream = self._stream
        if stream is None or stream.reader is None:
            return False
        if stream.reader == scheduler.caller():
            # A server's pool may lend the reader's thread to another request, in another context.
            pooled = not (
                scheduler.is_async or threading.current_thread() is threading.main_thread()
            )
            return not pooled or stream.wrapped or ref(stream) in _read_here.get()
        # Sync code in an async consumer must not wait for a step that needs its event loop.
        return self.parked_at is not None and stream.reader == current_scheduler().caller()

    def _call_next(self) -> None:
        with _lock:
            queue = _queues.get(self._key, ())
            # Whoever waits for a parked run may be anywhere in the line, but such lines are short.
            bells = list(queue) if self._stream else [queue[0]] if queue else []
        for bell in bells:
            bell.ring()

    def _open_session(self) -> None:
        if self._overtook:
            self._overtook.release()
        self.session = self._saver.claim(self._thread_id)

    async def _do(self, scheduler: Scheduler, work: Callable[[], None]) -> None:
        if self._saver.blocking:
            await scheduler.io(work)
        else:
            work()

    def park(self) -> None:
        if self.session:
            self.session.release_later(GRACE)
        self.parked_at = monotonic()
        if self._key in _queues:
            self._call_next()

    def hand_out(self, chunks: Iterable[Any], scheduler: Scheduler) -> Iterator[Any]:
        """Yield a stream's chunks, and note each time who is reading it."""
        assert self._stream
        mark = ref(self._stream)
        for chunk in chunks:
            self._stream.reader = scheduler.caller()
            if mark not in (marks := _read_here.get()):
                _read_here.set((mark, *(other for other in marks if other())))
            if self.parked_at and not self.overtaken:
                self.park()
            yield chunk

    async def unpark(self, scheduler: Scheduler) -> None:
        with _lock:
            self.parked_at = None
        if self._key in _queues:
            self._call_next()
        try:
            if self.overtaken:
                raise ThreadBusyError(
                    self._thread_id,
                    "was taken over by another call while this stream was not being read. "
                    "Start a new stream to continue it",
                )
            if self.session and not self.session.keep():
                await self._do(scheduler, self.session.reclaim)
        except ThreadBusyError:
            self.overtaken = True
            raise

    async def release(self, scheduler: Scheduler) -> None:
        try:
            if self.session:
                await self._do(scheduler, self.session.release)
        finally:
            with _lock:
                if self.holder() is self:
                    del _holders[self._key]
            self.run = None
            if self._key in _queues:
                self._call_next()
