"""An attempt owns its thread from before it looks at it.

A worker that Temporal has given up on may only be frozen, and may wake at any line. So an attempt
takes the thread, and only then asks Temporal whether it is still the current one. Whichever comes
next finds it owning the thread, and evicts it. From then on the saver lets it store nothing.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any

from temporalio import activity

from surestep._scheduling import Scheduler, current_scheduler
from surestep._storage.ownership import IfBusy, Owner, acquire
from surestep.errors import StorageError, ThreadBusyError

_OWN_BITS = 32
"""Those of a token that are random. The rest are the same for all of a thread's attempts."""


class Loan:
    """Hands the attempt's session to the first call that wants it, so nobody comes in between.

    To the ownership rule it stands for that call, to which it passes on any order to stop.

    Attributes:
        saver: A copy of the saver, through which the attempt must use its thread.
        cut_off: Why the thread could no longer be written. It is no fault of the run's.
    """

    def __init__(self, saver: Any, thread_id: str) -> None:
        self.owner = Owner(saver, thread_id, self)
        self.saver = copy.copy(saver)
        vars(self.saver).update(claim=self._claim, ownership_scope=self)
        self.cut_off: Exception | None = None
        self._borrower: Owner | None = None

    def _claim(self, thread_id: str, borrower: Owner) -> Any:
        owner = self.owner
        if thread_id != owner.thread_id or self._borrower:
            return owner.saver.claim(thread_id, borrower)
        self._borrower = borrower
        if owner.error:
            raise owner.error
        for name in ("load", "write"):
            setattr(owner.session, name, self._watched(getattr(owner.session, name)))
        return owner.session

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            try:
                return method(*args)
            except ThreadBusyError:
                self.cut_off = Superseded(self.owner.thread_id)
            except StorageError as error:
                self.cut_off = error
            raise self.cut_off

        return call

    def cancel(self, error: Exception) -> None:
        if isinstance(error, Superseded):
            self.cut_off = error
        if self._borrower:
            self._borrower.stop(error)

    def is_read_by_caller(self) -> bool:
        return False

    def is_pausing(self) -> bool:
        return False

    def is_cancelled(self) -> bool:
        return self._borrower is not None and self._borrower.stopping

    async def save(self, scheduler: Scheduler) -> None:
        pass


class Superseded(StorageError):
    """Like any `StorageError`, it ends the attempt and not the run."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(f"Thread {thread_id!r} was taken while this worker was silent.")


@asynccontextmanager
async def holding(saver: Any, thread_id: str, if_busy: IfBusy) -> AsyncIterator[Loan]:
    """Own a thread in an activity. ``if_busy`` applies to owners from outside the fleet."""
    scheduler, loan = current_scheduler(), Loan(saver, thread_id)
    owner = loan.owner
    family = int.from_bytes(sha256(str(activity.info().workflow_id).encode()).digest()[:4]) >> 1
    owner.token = family << _OWN_BITS | owner.token % 2**_OWN_BITS
    try:
        if rival := await owner.try_to_own(scheduler):
            # An attempt whose event loop is stuck still shows life to the database.
            if rival.token >> _OWN_BITS == family:
                await confirm_current()
                if isinstance(rival, Owner):
                    await rival.evict(scheduler, Superseded(thread_id), force=True)
                else:
                    await scheduler.io(saver._backend.evict, thread_id, rival.token)
            await acquire(owner, scheduler, if_busy)
        await confirm_current()
        yield loan
    finally:
        await owner.release(scheduler)


async def confirm_current() -> None:
    """Raise unless Temporal still waits for this attempt. `activity.heartbeat` awaits no reply."""
    token = activity.info().task_token
    await activity.client().get_async_activity_handle(task_token=token).heartbeat()
