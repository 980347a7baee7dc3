"""What a call does when its thread has an owner.

**A run owns its thread while it shows life.** An executing run shows life by itself, and an idle
stream each time that a chunk is taken. So a call watches for a while, and finds that the owner:

* is a stream that the caller itself is reading: the call stops it, and goes ahead;
* is being stopped: the call waits for that, and goes ahead;
* shows life, or finishes by itself: the call follows ``if_busy``;
* shows none: the call goes ahead once the lease has lapsed, or at once if the owner is surely dead.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Literal, get_args

from surestep._scheduling import Scheduler, current_scheduler
from surestep._storage.ownership.owner import Owner
from surestep._storage.ownership.rival import Rival
from surestep.errors import RunInterruptedError, ThreadBusyError

IfBusy = Literal["raise", "wait", "interrupt"]

LEASE = 10.0
"""The seconds without a sign of life after which a thread may be taken."""
GRACE = 1.0
"""The seconds for which a call watches a live owner, since a Stop may still be on its way."""
_LONGEST_POLL = 0.1
_CHOICES = get_args(IfBusy)


def if_busy_of(saver: Any, given: Any = None) -> IfBusy:
    """Return the ``if_busy`` of the call, or else of the saver, or else of the environment."""
    choice = given or getattr(saver, "if_busy", None) or os.environ.get("SURESTEP_IF_BUSY", "raise")
    if choice not in _CHOICES:
        raise ValueError(f"if_busy must be 'raise', 'wait' or 'interrupt', not {choice!r}")
    return choice  # type: ignore[return-value]


async def acquire(
    owner: Owner,
    scheduler: Scheduler,
    if_busy: IfBusy | None,
    changes_thread: Callable[[], Awaitable[bool]] | None = None,
) -> bool:
    """Own the thread, or raise `ThreadBusyError`. Release the owner afterwards in either case.

    If there is a rival, ``changes_thread`` is called once, since a call that would change nothing
    must not stop the rival. Returns whether the call took over from a stream that its caller was
    reading.
    """
    rival = await owner.try_to_own(scheduler)
    if rival is None:
        return False
    is_own = isinstance(rival, Owner) and _is_own_stream(rival)
    owner.join_line(wakeup := scheduler.wakeup(), at_front=is_own)
    try:
        displaces = await changes_thread() if changes_thread else True
        watch = _Watch(owner, scheduler, if_busy_of(owner.saver, if_busy), rival, displaces)
        delay = 0.002
        while rival is not None:
            if not await watch.consider(rival):
                await wakeup.wait(delay)
                delay = min(2 * delay, _LONGEST_POLL)
            if owner.error:
                raise owner.error
            last, rival = rival, await owner.try_to_own(scheduler)
            watch.check_ending(last)
    finally:
        owner.leave_line()
    return is_own and displaces


def _is_own_stream(rival: Owner) -> bool:
    activity = rival.activity
    return activity is not None and activity.is_read_by_caller()


def _has_lapsed(rival: Owner) -> bool:
    return monotonic() - rival.last_sign() >= getattr(rival.saver, "lease", LEASE)


def _sighting(rival: Owner | Rival) -> Rival:
    if isinstance(rival, Rival):
        return rival
    return Rival(rival.token, rival.last_sign(), monotonic(), rival.stopping)


class _Watch:
    """Watches the owners that keep one call from its thread."""

    def __init__(
        self,
        owner: Owner,
        scheduler: Scheduler,
        if_busy: IfBusy,
        first: Owner | Rival,
        displaces: bool,
    ) -> None:
        self._owner, self._scheduler, self._displaces = owner, scheduler, displaces
        self._if_busy = "raise" if if_busy == "interrupt" and not displaces else if_busy
        self._began, self._first = monotonic(), _sighting(first)
        self._asked: int | None = None
        """The token of the owner that this call has told to stop, or is letting finish."""

    async def consider(self, rival: Owner | Rival) -> bool:
        """Act on one observation of a rival.

        Return whether the rival is gone, or raise to give up.
        """
        seen = _sighting(rival)
        shows_life = seen.token != self._first.token or seen.sign > self._first.now
        if isinstance(rival, Owner):
            owns = rival.present_owner() is rival
            if await self._consider_local(rival) if owns else self._consider_waiter(rival):
                return True
            # The caller's own stream cannot show life while the caller waits.
            shows_life |= _is_own_stream(rival)
        elif self._if_busy == "interrupt" and self._asked != rival.token:
            self._asked = rival.token
            await self._scheduler.io(
                self._owner.saver.ask_to_stop, self._owner.thread_id, rival.token
            )
        staying = shows_life and not rival.stopping and self._asked != rival.token
        if staying and self._if_busy == "raise" and monotonic() - self._began >= GRACE:
            raise ThreadBusyError(self._owner.thread_id)
        return False

    async def _consider_local(self, rival: Owner) -> bool:
        thread_id = rival.thread_id
        is_own = _is_own_stream(rival)
        stops_it = self._displaces and (is_own or self._if_busy == "interrupt")
        error = _taken_over(thread_id) if is_own else RunInterruptedError(thread_id)
        held_up = self._holds_up(rival)
        if rival.evicted:
            return False
        if _has_lapsed(rival) or rival.loop.is_closed():
            await rival.evict(self._scheduler, _taken_over(thread_id))
            return True
        if (stops_it and rival.idle) or (held_up and (stops_it or rival.stopping)):
            await rival.evict(self._scheduler, error, force=held_up)
            return True
        if stops_it:
            self._asked = rival.token
            # Let a pausing step finish. Cancelling its other tasks would make them run twice.
            if not (is_own and rival.activity and rival.activity.is_pausing()):
                rival.stop(error)
        elif is_own and self._if_busy == "wait" and not rival.stopping:
            self._if_busy = "raise"  # The caller would be waiting for itself.
        elif held_up:
            raise _needs_this_loop(thread_id)
        return False

    def _consider_waiter(self, rival: Owner) -> bool:
        """Handle a rival that is only ahead in line, and may be unable to take the thread."""
        held_up = self._holds_up(rival)
        if _has_lapsed(rival) or (held_up and (rival.stopping or self._if_busy == "interrupt")):
            rival.lose_place()
            return True
        if held_up:
            raise _needs_this_loop(rival.thread_id)
        return False

    def _holds_up(self, rival: Owner) -> bool:
        """Tell whether this sync call is blocking the event loop that the rival needs."""
        loop = rival.loop
        return loop.is_async and not self._scheduler.is_async and loop is current_scheduler()

    def check_ending(self, rival: Owner | Rival) -> None:
        """Refuse a call, such as a second click, whose rival finished normally while it waited."""
        session = self._owner.session
        if isinstance(rival, Owner):
            finished = rival.finished
        else:
            finished = session is not None and session.follows in (rival.token, self._first.token)
        if finished and self._if_busy == "raise" and self._asked != rival.token:
            self._owner.stopping = True
            raise ThreadBusyError(self._owner.thread_id)


def _taken_over(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        thread_id,
        "was taken over by another call while this stream was not being read. "
        "Start a new stream to continue it",
    )


def _needs_this_loop(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        thread_id,
        "is busy with a run that needs this event loop, so a sync call cannot wait for it. "
        "Use the async form of the call",
    )
