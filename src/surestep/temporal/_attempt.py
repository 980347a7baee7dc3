"""One worker's try at a `Fleet`'s run. Only the newest can store the run's outcome."""

from __future__ import annotations

import contextlib
from contextvars import copy_context
from datetime import timedelta
from typing import Any

import attrs
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from surestep._engine.config import merge_configs
from surestep._scheduling import current_scheduler
from surestep._suspects import MAX_LOST_ATTEMPTS, Suspects
from surestep.constants import CONF
from surestep.errors import GraphDrained, StorageError
from surestep.recovery import RETRYING, Position, input_left
from surestep.runtime import RunControl
from surestep.temporal._chunks import Modes, Sender
from surestep.temporal._holding import Loan, Superseded, holding
from surestep.temporal._live import Live
from surestep.temporal._tickets import Ticket, Tickets
from surestep.temporal._watch import Watch


def _hand_over(why: str) -> ApplicationError:
    """Return the error that brings on another attempt at once, and alarms nobody."""
    at_once = timedelta(milliseconds=1)
    return ApplicationError(why, next_retry_delay=at_once, category=ApplicationErrorCategory.BENIGN)


class Attempts:
    """Makes those of one worker."""

    def __init__(self, tickets: Tickets, live: Live | None) -> None:
        self._tickets, self._live, self._suspects = tickets, live, Suspects()
        self._watch = Watch(lambda ids: current_scheduler().io(tickets.newest_attempts, ids))

    async def make(self, run_id: str, control: RunControl) -> None:
        """Return once the run has an outcome. Temporal answers any error with another attempt."""
        io, number, context = current_scheduler().io, activity.info().attempt, copy_context()

        def notice(newest: int) -> None:
            if newest > number:
                context.run(activity.heartbeat)  # The reply is what cancels this attempt.

        lost = await io(self._tickets.lost_attempts, run_id) if number > 1 else 0
        with self._watch.over(run_id, notice):
            async with self._suspects.turn(run_id, lost):
                await Attempt(self._tickets, self._live, run_id, number, control).run()


@attrs.define
class Attempt:
    tickets: Tickets
    live: Live | None
    run_id: str
    number: int
    control: RunControl
    _ticket: Ticket | None = None
    _loan: Loan | None = None
    _sender: Sender | None = None

    async def run(self) -> None:
        io, ended = current_scheduler().io, False
        try:
            await io(self._begin)
            if ticket := self._ticket:
                ids = self.run_id, ticket.thread_id, self.number
                ended = await io(self.tickets.end, *ids, *await self._outcome(ticket))
                if not ended:
                    raise _hand_over("A later attempt has begun.")
                if self._sender:
                    await self._sender.end()
        finally:
            # One whose write has failed counts as lost, since it may fail every time.
            cut_off = self._loan.cut_off if self._loan else None
            if self._ticket and not ended and isinstance(cut_off, Superseded | None):
                with contextlib.suppress(StorageError):
                    await io(self.tickets.leave, self.run_id)

    def _begin(self) -> None:
        self._ticket = self.tickets.begin(self.run_id, self.number)
        if self._ticket is None and not self.tickets.exists(self.run_id):
            raise ApplicationError(
                "The worker's database has no record of this run. Give workers and callers the "
                "same database, and each database a Temporal namespace of its own.",
                non_retryable=True,
            )

    async def _outcome(self, ticket: Ticket) -> tuple[Any, BaseException | None]:
        """Return the run's result or its error, or raise if it has not reached either."""
        io, thread_id = current_scheduler().io, ticket.thread_id
        try:
            if ticket.lost_attempts >= MAX_LOST_ATTEMPTS:
                raise RuntimeError(
                    f"The run of thread {thread_id!r} was cut short {ticket.lost_attempts} times. "
                    "See the workers' logs for a node that crashes its process or blocks the event "
                    "loop, or a write that Postgres refuses. Then continue the thread with None."
                )
            request = await io(self.tickets.decode, ticket.request)
            async with holding(self.tickets.saver, thread_id, "raise") as loan:
                await self._drop_what_is_applied(request, thread_id)
                self._loan = loan
                return await self._invoke(request, loan), None
        except (Exception, SystemExit) as error:
            if isinstance(error, GraphDrained) and activity.is_worker_shutdown():
                raise _hand_over("The worker is shutting down.") from None
            if self._loan and self._loan.cut_off:
                raise self._loan.cut_off from None
            # Once the engine has started, an error of these classes is a node's own.
            outages = StorageError, RPCError, AsyncActivityCancelledError
            if not self._loan and isinstance(error, outages):
                raise
            return None, error

    async def _drop_what_is_applied(self, request: dict[str, Any], thread_id: str) -> None:
        """An earlier attempt may have given the thread its input, or gone back in its history."""
        now = await Position.read(self.tickets.graph, thread_id)
        start = await current_scheduler().io(self.tickets.fix_start, self.run_id, now)
        request["input"] = input_left(request["input"], thread_id, self.run_id, start, now)
        if now != start:
            request["config"][CONF].pop("checkpoint_id", None)

    async def _invoke(self, request: dict[str, Any], loan: Loan) -> Any:
        input, label = request["input"], {"run_id": self.run_id}
        own = {CONF: {**label, RETRYING: True}, "metadata": label}
        config: Any = merge_configs(request["config"], own)
        graph = self.tickets.graph.copy({"checkpointer": loan.saver})
        options = request["options"] | {"control": self.control}
        modes = Modes(*request["modes"]) if request.get("modes") else None
        if self.live:
            self._sender = Sender(self.live, graph, loan.owner.thread_id, self.run_id, self.number)
            self._sender.begin(modes)
        if modes is None:
            return await graph.ainvoke(input, config, **options)
        if self._sender is None:
            raise ValueError("This run's stream modes need Redis. Start its worker with --redis.")
        return await self._sender.invoke(modes, input, config, **options)
