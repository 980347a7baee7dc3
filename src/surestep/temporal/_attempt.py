"""One worker's try at a run.

A worker that Temporal has given up on may only be frozen, and may wake at any line. Three rules
keep it harmless:

1. An attempt takes the thread, and only then asks Temporal whether it is still the current one.
   So whichever attempt or run comes next finds it owning the thread, knows it by its token, and
   evicts it. Any other owner is treated by the usual rule.
2. An evicted attempt can store nothing in the thread. The saver sees to that.
3. Only the newest attempt can store the run's outcome.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import attrs
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from surestep._engine.config import merge_configs
from surestep._engine.saving.protocol import expecting
from surestep._scheduling import Scheduler, current_scheduler
from surestep._storage.ownership import Owner, acquire
from surestep._storage.savers.rows import overtaken
from surestep.constants import CONF
from surestep.errors import GraphDrained, StorageError, ThreadBusyError
from surestep.recovery import RETRYING, Position, input_left
from surestep.runtime import RunControl
from surestep.temporal._tickets import Ticket, Tickets, token_of

MAX_LOST_ATTEMPTS = 10
"""After so many, the run itself is taken to be the cause."""

_LONGEST_SILENCE = 2.0  # a cancellation arrives only as the reply to a heartbeat


def _hand_over(why: str) -> ApplicationError:
    """Return the error that brings on another attempt at once, and alarms nobody."""
    at_once = timedelta(milliseconds=1)
    return ApplicationError(why, next_retry_delay=at_once, category=ApplicationErrorCategory.BENIGN)


class _Loan:
    """Hands the engine the session that an attempt has, so that nobody can come in between.

    To the ownership rule it stands for the run, to which it passes on any order to stop.
    """

    _borrower: Owner | None = None

    def lender(self, owner: Owner) -> Any:
        """Return a copy of the owner's saver, for the engine to use."""

        def claim(thread_id: str, borrower: Owner) -> Any:
            if thread_id != owner.thread_id:
                return owner.saver.claim(thread_id, borrower)
            self._borrower = borrower
            if owner.error:
                raise owner.error
            return owner.session

        lender = copy.copy(owner.saver)
        vars(lender).update(claim=claim, ownership_scope=self)
        return lender

    def cancel(self, error: Exception) -> None:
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


@attrs.define
class Attempt:
    tickets: Tickets
    run_id: str
    _scheduler: Scheduler = attrs.Factory(current_scheduler)
    _control: RunControl = attrs.Factory(RunControl)
    _ticket: Ticket | None = None
    _owner: Owner | None = None
    _loan: _Loan = attrs.Factory(_Loan)
    _cut_off: Exception | None = None
    """What the session raised, if it lost the thread or the database."""

    async def run(self) -> None:
        """Return once the run has an outcome. Temporal answers any error with another attempt."""
        io, number = self._scheduler.io, activity.info().attempt
        chores = [asyncio.create_task(chore) for chore in (_beat(), self._drain_at_shutdown())]
        ended = False
        try:
            await io(self._begin, number)
            if ticket := self._ticket:
                outcome = await self._outcome(ticket)
                ended = await io(self.tickets.end, self.run_id, ticket.thread_id, number, *outcome)
                if not ended:
                    raise _hand_over("A later attempt has begun.")
        except AsyncActivityCancelledError:
            await asyncio.Event().wait()  # the next heartbeat cancels this task in the usual way
        finally:
            try:
                # One whose write has failed counts as lost, since it may fail every time.
                if self._ticket and not ended and not isinstance(self._cut_off, StorageError):
                    with contextlib.suppress(StorageError):
                        await io(self.tickets.leave, self.run_id)
            finally:
                for chore in chores:
                    chore.cancel()

    def _begin(self, number: int) -> None:
        self._ticket = self.tickets.begin(self.run_id, number)
        if self._ticket is None and not self.tickets.exists(self.run_id):
            raise ApplicationError(
                "The worker's database has no record of this run. Give workers and callers the "
                "same database, and each database a Temporal namespace of its own.",
                non_retryable=True,
            )

    async def _drain_at_shutdown(self) -> None:
        await activity.wait_for_worker_shutdown()
        self._control.request_drain()

    async def _outcome(self, ticket: Ticket) -> tuple[Any, BaseException | None]:
        """Return the run's result or its error, or raise if it has not reached either."""
        io, thread_id = self._scheduler.io, ticket.thread_id
        engine_started = False
        try:
            if ticket.lost_attempts >= MAX_LOST_ATTEMPTS:
                raise RuntimeError(
                    f"The run of thread {thread_id!r} was cut short {ticket.lost_attempts} times. "
                    "See the workers' logs for a node that crashes its process or blocks the event "
                    "loop, or a write that Postgres refuses. Then continue the thread with None."
                )
            request = await io(self.tickets.decode, ticket.request)
            await self._take(thread_id)
            input = await io(self._input_left, request["input"], thread_id)
            engine_started = True
            return await self._invoke(input, request, thread_id), None
        except (Exception, SystemExit) as error:
            if isinstance(error, GraphDrained) and activity.is_worker_shutdown():
                raise _hand_over("The worker is shutting down.") from None
            if self._cut_off:
                raise self._cut_off from None
            outages = StorageError, RPCError, AsyncActivityCancelledError
            if not engine_started and isinstance(error, outages):
                raise
            return None, error
        finally:
            if self._owner:
                await self._owner.release(self._scheduler)

    async def _take(self, thread_id: str) -> None:
        scheduler, tickets = self._scheduler, self.tickets
        owner = self._owner = Owner(tickets.saver, thread_id, self._loan)
        owner.token = token_of(self.run_id, activity.info().attempt)
        if rival := await owner.try_to_own(scheduler):
            # An attempt that Temporal has given up on may still show life to the database.
            if rival.token in await scheduler.io(tickets.tokens_at_large, thread_id):
                await _confirm_current()
                if isinstance(rival, Owner):
                    await rival.evict(scheduler, overtaken(thread_id))
                else:
                    await scheduler.io(tickets.saver._backend.evict, thread_id, rival.token)
            await acquire(owner, scheduler, "raise")
        for name in ("load", "write"):
            setattr(owner.session, name, self._watched(getattr(owner.session, name)))
        await _confirm_current()

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Tell the session's failures from errors of the same classes that a node raises."""

        def call(*args: Any) -> Any:
            try:
                return method(*args)
            except (StorageError, ThreadBusyError) as error:
                self._cut_off = error
                raise

        return call

    def _input_left(self, input: Any, thread_id: str) -> Any:
        assert self._owner
        with expecting(self.tickets.graph.topology):
            now = Position.of(self._owner.session.load("", None))
        start = self.tickets.fix_start(self.run_id, now)
        return input_left(input, thread_id, self.run_id, start, now)

    async def _invoke(self, input: Any, request: dict[str, Any], thread_id: str) -> Any:
        assert self._owner
        lender = self._loan.lender(self._owner)
        label = {"run_id": self.run_id}
        own = {CONF: {**label, RETRYING: True}, "metadata": label}
        config: Any = merge_configs(request["config"], own)
        graph = self.tickets.graph.copy({"checkpointer": lender})
        return await graph.ainvoke(input, config, control=self._control, **request["options"])


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout
    assert timeout
    while True:
        await asyncio.sleep(min(timeout.total_seconds() / 4, _LONGEST_SILENCE))
        activity.heartbeat()


async def _confirm_current() -> None:
    """Raise unless Temporal still waits for this attempt. `activity.heartbeat` awaits no reply."""
    token = activity.info().task_token
    await activity.client().get_async_activity_handle(task_token=token).heartbeat()
