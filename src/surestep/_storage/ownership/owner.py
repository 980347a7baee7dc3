"""A call's ownership of a thread, as the call's own process sees it.

An owner is *executing*, or it is *idle*: a stream between two steps, whose reader may never come
back. An executing owner is asked to stop, and frees the thread itself. An idle owner, or an owner
whose event loop cannot run, is *evicted*: another call frees the thread on its behalf.

An owner can `lend` the thread to the calls that it makes, so that no other call gets in between.
"""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, Protocol

from surestep._scheduling import BLOCKING, Scheduler, Wakeup, current_scheduler, drive, spawn
from surestep._storage.numbers import unique_number
from surestep._storage.ownership.rival import Rival
from surestep.errors import RunInterruptedError, ThreadBusyError


class Activity(Protocol):
    """The run on whose behalf an owner holds the thread."""

    def is_read_by_caller(self) -> bool:
        """Tell whether the run is a stream that the calling task or OS thread is reading."""

    def is_pausing(self) -> bool:
        """Tell whether a task has asked a question, so that the present step is the last."""

    def is_cancelled(self) -> bool:
        """Tell, from any OS thread, whether the run's caller has cancelled the run."""

    def cancel(self, error: Exception) -> None:
        """Make the run end with ``error``. Any OS thread may call this, and it does not wait."""

    async def save(self, scheduler: Scheduler) -> None:
        """Store whatever the run has not yet saved. Called only while the run is idle."""


_Key = tuple[int, str]
_lock = threading.Lock()
_owners: dict[_Key, Owner] = {}
_lines: dict[_Key, deque[Owner]] = {}
_lender: ContextVar[Owner | None] = ContextVar("lender", default=None)


def _key_of(saver: Any, thread_id: str) -> _Key:
    # Shallow copies of a built-in saver keep the same threads, and have the same scope.
    return id(getattr(saver, "ownership_scope", saver)), thread_id


def owner_of(saver: Any, thread_id: str) -> Owner | None:
    """Return the call of this process that has the thread, or is waiting for it in the database."""
    return _owners.get(_key_of(saver, thread_id))


class Owner:
    session: Any = None
    """A built-in saver's session, which keeps other processes out."""
    idle = False
    evicted = False
    freed = False
    finished = False
    """Whether the run ended without being stopped."""
    error: Exception | None = None
    """What the run must end with, since another call has stopped or evicted it."""
    wakeup: Wakeup | None = None
    lender: Owner | None = None
    """The owner that lent the thread to this call, and gets the thread back afterwards."""
    _stopping = False

    def __init__(
        self,
        saver: Any,
        thread_id: str,
        activity: Activity | None = None,
        *,
        lease: float | None = None,
        reads_head: bool = False,
    ) -> None:
        """``lease`` overrides the saver's lease. ``reads_head`` fetches the head with the claim."""
        self.lease, self.reads_head = lease, reads_head or activity is not None
        self.saver, self.thread_id, self.activity = saver, thread_id, activity
        self.token = unique_number()
        self._key = _key_of(saver, thread_id)
        self.show_life()

    @property
    def stopping(self) -> bool:
        """Whether the owner is about to end, so that other calls should wait for it."""
        activity = self.activity
        return self._stopping or (activity is not None and activity.is_cancelled())

    @stopping.setter
    def stopping(self, stopping: bool) -> None:
        self._stopping = stopping

    # Signs of life

    def show_life(self) -> None:
        self._last_sign = monotonic()
        self.loop = current_scheduler()
        """The event loop, if any, without which the run cannot go on."""

    def fall_silent(self) -> None:
        """Make the lease count as lapsed, until the next sign of life."""
        self._last_sign = -math.inf

    def last_sign(self) -> float:
        """Return when the owner last showed life, by `time.monotonic`."""
        if not self.idle and self.loop.is_running():
            self._last_sign = monotonic()
        return self._last_sign

    def rest(self) -> None:
        """Become idle, or raise if another call has stopped the run."""
        with _lock:
            if self.error:
                raise self.error
            self._last_sign, self.idle = monotonic(), True

    async def wake(self, scheduler: Scheduler) -> None:
        """Stop being idle, or raise `ThreadBusyError` if the thread has been taken."""
        with _lock:
            if self.error:
                raise self.error
            self.loop = current_scheduler()  # A sync stream may outlive the loop that last read it.
            self.idle = False
        if self.session and self.session.may_have_lapsed():
            await self._call(scheduler, self.session.confirm)

    # Taking the thread

    def present_owner(self) -> Owner | None:
        return _owners.get(self._key)

    async def try_to_own(self, scheduler: Scheduler) -> Owner | Rival | None:
        """Take the thread if it is free. Otherwise return the owner, or the call ahead in line."""
        with _lock:
            if (lender := _lender.get()) and _owners.get(self._key) is lender:
                self._borrow(lender)
                return None
            line = _lines.get(self._key)
            ahead = _owners.get(self._key) or (line and _first_alive(line)) or self
            if ahead is not self:
                return ahead
            _owners[self._key] = self
        if not hasattr(self.saver, "claim"):
            return None
        rival: Rival | None = await self._call(scheduler, self._claim)
        if rival is None:
            return None
        # Another saver of this process may be on the same database.
        return next((o for o in [*_owners.values()] if o.token == rival.token), rival)

    @contextmanager
    def lend(self) -> Iterator[None]:
        """Let calls in this context use the thread, one at a time, under this owner's lease."""
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)

    def _borrow(self, lender: Owner) -> None:
        if lender.error:
            raise lender.error
        self.lender, self.token, self.session = lender, lender.token, lender.session
        self.session.bypassed = self.saver.is_bypassed_by(self)
        _owners[self._key] = self

    def _claim(self) -> Rival | None:
        found = self.saver.claim(self.thread_id, self)
        if isinstance(found, Rival):
            return found
        # Set here, so that the session is released even if the caller is cancelled.
        self.session = found
        return None

    def join_line(self, wakeup: Wakeup, *, at_front: bool) -> None:
        self.wakeup = wakeup
        with _lock:
            line = _lines.setdefault(self._key, deque())
            line.insert(0 if at_front else len(line), self)

    def lose_place(self) -> None:
        """Move to the back of the line, if this call is still waiting."""
        with _lock:
            if (line := _lines.get(self._key)) and self in line:
                line.remove(self)
                line.append(self)

    def leave_line(self) -> None:
        with _lock:
            if self in (line := _lines.get(self._key, deque())):
                line.remove(self)
                if not line:
                    del _lines[self._key]
        self._wake_next()

    def _wake_next(self) -> None:
        with _lock:
            first = _first_alive(_lines.get(self._key, deque()))
        if first and first.wakeup:
            first.wakeup.set()

    # Losing the thread

    def stop(self, error: Exception | None = None) -> None:
        """Ask the run to end. Any OS thread may call this, and it does not wait."""
        with _lock:
            if self.error:
                return
            self.error = error = error or RunInterruptedError(self.thread_id)
            self.stopping = True
        if self.idle:
            spawn(lambda: drive(self.evict(BLOCKING, error)))
        elif activity := self.activity:
            activity.cancel(error)
        elif (borrower := self.present_owner()) and borrower.lender is self:
            borrower.stop(error)

    async def evict(self, scheduler: Scheduler, error: Exception, *, force: bool = False) -> None:
        """Free the thread for a run that cannot do so itself. The run can store nothing afterwards.

        Without ``force``, an executing owner is left alone. An idle stream may have resumed by now.
        """
        with _lock:
            if self.evicted or not (self.idle or force or not self.loop.is_running()):
                return
            self.error = self.error or error
            self.evicted = self.stopping = True
            activity = self.activity
        if activity and not self.idle:
            activity.cancel(self.error)
        save = activity.save if activity and self.idle else None
        await scheduler.shield(self._save_and_free, scheduler, save)

    async def _save_and_free(
        self, scheduler: Scheduler, save: Callable[[Scheduler], Awaitable[None]] | None
    ) -> None:
        try:
            if save:
                await save(scheduler)
        except Exception as failure:  # The evicted run reports this error, and the caller does not.
            self.error = failure
        finally:
            await self._free(scheduler)

    def begin_release(self) -> bool:
        """Keep other calls from evicting a run that is ending. Tell whether the run may write."""
        with _lock:
            if not self.evicted:
                self.idle = False
            return not self.evicted

    async def release(self, scheduler: Scheduler) -> None:
        if not self.evicted:
            self.finished = not self.stopping
            await self._free(scheduler)

    async def _free(self, scheduler: Scheduler) -> None:
        try:
            if self.session and not self.lender:
                await self._call(scheduler, self.session.release, not self.finished)
        finally:
            self.activity, self.freed = None, True
            with _lock:
                if _owners.get(self._key) is self:
                    del _owners[self._key]
                    if self.lender and not self.lender.freed:
                        _owners[self._key] = self.lender
            if self._key in _lines:
                self._wake_next()

    async def _call(self, scheduler: Scheduler, work: Callable[..., Any], *args: Any) -> Any:
        return await scheduler.io(work, *args) if self.saver.blocking else work(*args)


def _first_alive(line: deque[Owner]) -> Owner | None:
    return next((waiter for waiter in line if not waiter.loop.is_closed()), None)


def _disown_after_fork() -> None:
    """Forget the parent's runs in a forked child, which must neither wait for nor end them."""
    global _lock
    _lock = threading.Lock()
    for owner in _owners.values():
        owner.evicted = True
        owner.error = ThreadBusyError(owner.thread_id, "is owned by the process that forked this")
    _owners.clear()
    _lines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
