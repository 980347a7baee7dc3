"""One try at a run: own its thread, apply its input once, and store its outcome.

The attempt owns the thread from before it looks at the run until the outcome is stored, and lends
the thread to the graph. So while its process lives no other process can attempt the run, and once
its lease has lapsed it can store nothing.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from surestep._core.records import addressed_to
from surestep._engine.settings import OWN_THREADS
from surestep._runs.admission import MAX_LOST_ATTEMPTS, Admission
from surestep._runs.host import Host, Outcome, Request
from surestep._runs.origin import current_run
from surestep._runs.records import ACTIVE, Json, Run, now
from surestep._scheduling import current_scheduler
from surestep._scheduling.waiting import on_waiting_for_run
from surestep._storage.ownership import IfBusy, Owner, Rival, acquire, owner_of
from surestep._storage.sql.database import keep_trying
from surestep.constants import CONF
from surestep.errors import (
    GraphDrained,
    SerializationError,
    StorageError,
    StorageUnavailableError,
    ThreadBusyError,
    UnknownInterruptError,
)
from surestep.recovery import RETRYING, Position, input_left, take_back
from surestep.runtime import RunControl
from surestep.types import Command

T = TypeVar("T")
log = logging.getLogger("surestep.runs")

WHILE_OWNED = 0.25
"""The seconds to wait before looking again at a thread that another process owns."""
_TO_UNWIND = 1.0
"""The seconds that an abandoned node gets to react to its cancellation."""
_LONGEST_PAUSE = 5.0


class Attempt:
    has_begun = False
    """Whether the attempt owns the thread, and no longer waits for its turn."""

    def __init__(self, host: Host, run: Run, control: RunControl, timeout: float | None) -> None:
        self._host, self._queue, self.run = host, host.queue, run
        self._control, self._timeout = control, timeout
        self._stopped, self._abandoned = asyncio.Event(), asyncio.Event()
        self.stepped_aside = asyncio.Event()
        """Set when the run starts to wait for another run, and stops counting against limits."""

    def cancel(self, action: str) -> None:
        """Stop the graph. A sync node cannot be stopped, so its result is waited for and kept."""
        self.run.cancel_action = action
        self._stopped.set()

    def abandon(self) -> None:
        """Stop the graph without waiting for it, and put the run back in the queue."""
        self._stopped.set()
        self._abandoned.set()

    async def make(self, admission: Admission, lease: float | None) -> float | None:
        """Make the attempt. Return the seconds until the thread's next turn, or None."""
        run, scheduler = self.run, current_scheduler()
        current_run.set(run)
        owner = Owner(self._queue.db.saver, run.thread_id, lease=lease, reads_head=True)
        # An outage must not cost a node's result, so the graph's saves wait until the outage ends.
        keep_trying.set(lambda: not self._stopped.is_set())
        with ExitStack() as place:
            if admission.must_wait(run.losses) and not run.cancel_action:
                await self._unless_stopped(admission.enter(run.run_id, run.losses, place))
                if self._stopped.is_set() or self._control.drain_requested:
                    return 0
            on_waiting_for_run.set(lambda: scheduler.call_soon(lambda: self._step_aside(place)))
            try:
                if not await self._own(owner):
                    return 0 if self._stopped.is_set() else WHILE_OWNED
                self.has_begun = True
                with owner.lend():
                    return 0 if await self._carry_out(owner) else None
            except (StorageError, ThreadBusyError) as error:
                if isinstance(error, StorageUnavailableError) or run.status != "pending":
                    raise
                # No later attempt would get further, and the client must learn why.
                self._host.failed(run, error)
                return 0 if await end(self._host, run, Outcome("error", error)) else None
            finally:
                await owner.release(scheduler)

    async def _own(self, owner: Owner) -> bool:
        """Take the thread, unless it is better to come back later."""
        scheduler = current_scheduler()
        if (rival := await owner.try_to_own(scheduler)) is None:
            return True
        if_busy: IfBusy = "wait" if self.run.attempt else self._host.if_busy
        # The rival may be attempting this same run.
        if if_busy == "wait" and isinstance(rival, Rival):
            return False
        await self._unless_stopped(acquire(owner, scheduler, if_busy))
        return not self._stopped.is_set()

    def _step_aside(self, place: ExitStack) -> None:
        place.close()
        self.stepped_aside.set()

    async def _carry_out(self, owner: Owner) -> bool:
        """Run or cancel the run on the owned thread. Return whether more runs are left."""
        run, outcome = self.run, None
        if run.cancel_action:  # The thread's last owner may have ended the run.
            stored = await self._queue.reread(run)
            if not (stored and stored.status in ACTIVE and stored.attempt == run.attempt):
                return True
        elif await self._queue.begin(run):
            outcome = await self._execute(owner)
        else:
            return True
        if outcome is None and not run.cancel_action:
            await self._queue.change(run, status="pending")
            return True
        if run.cancel_action == "rollback":
            outcome = await self._roll_back()
        owner.stopping = True  # A caller that sees the run end must not find the thread busy.
        return await self._end(outcome or Outcome("interrupted"), owner)

    async def _unless_stopped(
        self, work: Coroutine[Any, Any, T], timeout: float | None = None
    ) -> T | None:
        """Await ``work`` in its own task, so that a stop never cancels our own bookkeeping."""
        task = asyncio.create_task(work)
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        in_time = await _until(task, self._stopped, deadline)
        if task.done() and not task.cancelled():
            return task.result()
        task.cancel()
        self._stopped.set()
        in_time = in_time and await _until(task, self._abandoned, deadline)
        if not task.done():
            await asyncio.wait([task], timeout=_TO_UNWIND)
        if not task.done():
            await self._shut_out_graph()
        if not in_time:
            raise TimeoutError(f"The run was stopped at its time limit of {timeout:g} seconds.")
        return task.result() if task.done() and not task.cancelled() else None

    async def _shut_out_graph(self) -> None:
        thread_id = self.run.thread_id
        if (stuck := owner_of(self._host.saver, thread_id)) and stuck.activity:
            error = ThreadBusyError(thread_id, "has gone on without a node that did not stop")
            await stuck.evict(current_scheduler(), error, force=True)

    async def _execute(self, owner: Owner) -> Outcome | None:
        """Return None if the graph was stopped or drained. Raise if the attempt is lost."""
        run = self.run
        self._host.began(run)
        try:
            outcome = await self._unless_stopped(self._call_graph(), self._timeout)
        except TimeoutError as error:
            outcome = Outcome("timeout", error)
        if outcome and isinstance(outcome.error, ThreadBusyError):
            await current_scheduler().io(owner.session.confirm)  # This raises if the lease is lost.
        if outcome and outcome.error:
            self._host.failed(run, outcome.error)
        return outcome

    async def _call_graph(self) -> Outcome | None:
        run = self.run
        try:
            if isinstance(run.options.input, SerializationError):
                raise run.options.input
            if run.lost_attempts >= MAX_LOST_ATTEMPTS:
                raise RuntimeError(
                    f"The run of thread {run.thread_id!r} was cut short {run.lost_attempts} times. "
                    "See the log for a node that crashes its process. Then continue the thread."
                )
            async with self._host.open(run, to_run=True) as request:
                return await self._host.execute(
                    run, await self._what_is_left(request), self._options()
                )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            is_drained = isinstance(error, GraphDrained) and self._control.drain_requested
            task = asyncio.current_task()
            if is_drained or (task and task.cancelling()):
                return None
            return Outcome("error", error)

    def _options(self) -> Json:
        options = self.run.options
        return {
            "control": self._control,
            "durability": options.durability,
            "interrupt_before": options.interrupt_before,
            "interrupt_after": options.interrupt_after,
        }

    async def _what_is_left(self, request: Request) -> Request:
        """Leave out of the request whatever an earlier attempt has given to the thread."""
        run, config = self.run, request.config
        input, is_applied = await self._input_left(request.graph, request.input)
        # The thread may be in use by a program that shares a saver of the project's own.
        own = {"run_id": run.run_id, "if_busy": "wait", OWN_THREADS: True}
        own |= {RETRYING: True} if run.attempt > 1 else {}
        own |= {} if is_applied else run.options.checkpoint
        metadata = {**config.get("metadata", {}), "run_id": run.run_id}
        config = {**config, CONF: config[CONF] | own, "metadata": metadata}
        return request._replace(input=input, config=config)

    async def _input_left(self, graph: Any, input: Any) -> tuple[Any, bool]:
        """Return the input to give, and whether an earlier attempt has changed the thread."""
        run = self.run
        is_new = input is not None and not isinstance(input, Command)
        if is_new and run.attempt == 1:
            return input, False
        position = await Position.read(graph, run.thread_id, input)
        if position.run_id == run.run_id:
            return None, True
        if run.start_position:
            start = Position.loads(run.start_position)
        elif is_new:
            # If this run has made an older checkpoint, another caller has changed the thread since.
            config = {CONF: {"thread_id": run.thread_id, "checkpoint_ns": ""}}
            made = graph.checkpointer.alist(config, filter={"run_id": run.run_id}, limit=1)
            start = Position() if [found async for found in made] else position
        else:
            if run.options.strict_resume and input and not run.options.checkpoint:
                _check_answer(run.thread_id, input.resume, position.waiting)
            start, run.start_position = position, position.dumps()
            await self._queue.change(run, start_position=run.start_position)
        return input_left(input, run.thread_id, run.run_id, start, position), position != start

    async def _roll_back(self) -> Outcome:
        run = self.run
        try:
            if run.attempt:
                await self._host.saver.adelete_for_runs([run.run_id])
            if run.start_position:
                async with self._host.open(run, to_run=False) as request:
                    await take_back(
                        request.graph, run.thread_id, Position.loads(run.start_position)
                    )
        except (StorageError, ThreadBusyError):
            raise
        except Exception:  # Trying again would not help, as when the saver cannot delete runs.
            log.exception("Run %s was stopped, but could not be rolled back.", run.run_id)
        return Outcome("interrupted")

    async def _end(self, outcome: Outcome, owner: Owner) -> bool:
        """Keep trying to store the outcome, since a new attempt would rerun a failed node."""
        pause, is_told, releasing = 0.05, False, cast("Owner | None", owner)
        while True:
            try:
                return await end(self._host, self.run, outcome, releasing)
            except StorageError as error:
                if self._abandoned.is_set():
                    raise
                log.error("The end of run %s cannot be stored yet: %s", self.run.run_id, error)
                if not (releasing or is_told or isinstance(error, StorageUnavailableError)):
                    # Only an operator can help, so clients must not be kept waiting.
                    is_told = True
                    await self._host.ended(self.run, outcome)
                releasing = None  # The database may be refusing only the saver's tables.
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


async def end(host: Host, run: Run, outcome: Outcome, owner: Owner | None = None) -> bool:
    """Store a run's outcome and publish it. Return whether the thread has more runs."""
    if host.events:  # A client that sees the run end stops waiting for events.
        await host.events.flush(run.thread_id)
    run.status, run.updated_at = outcome.status, now()
    changes, along = await host.ending(run, outcome)
    # Drop the caller, who may hold a token that is no longer needed.
    changes = {"status": run.status, "updated_at": run.updated_at, "caller": None, **changes}
    is_erased = run.cancel_action == "rollback" and outcome.status == "interrupted"
    has_ended, more = await host.queue.end(run, None if is_erased else changes, along, owner)
    if has_ended:
        await host.ended(run, outcome)
    return more


async def _until(task: asyncio.Task[Any], event: asyncio.Event, deadline: float | None) -> bool:
    """Wait for a task or an event. Return False if the deadline came first."""
    if not (task.done() or event.is_set()):
        waiter = asyncio.create_task(event.wait())
        timeout = deadline and deadline - asyncio.get_running_loop().time()
        await asyncio.wait([task, waiter], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        waiter.cancel()
    return task.done() or event.is_set()


def _check_answer(thread_id: str, resume: Any, waiting: list[str]) -> None:
    named = addressed_to(resume)
    if resume is not None and not (waiting and set(named) <= set(waiting)):
        raise UnknownInterruptError(
            f"Thread {thread_id!r} has no open question that this answer is for.",
            reason="not_pending",
            interrupt_ids=named,
            pending_ids=waiting,
        )
