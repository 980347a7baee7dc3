"""Calls made inside a node: ``@task`` functions, and a tool node's parallel tool calls.

A call is a task within its caller's step. Its result is saved when it ends, so when the caller
runs again, after a pause, a retry or a crash, the call is not repeated.
"""

from __future__ import annotations

import concurrent.futures
from collections.abc import Generator, Sequence
from contextlib import suppress
from contextvars import copy_context
from heapq import heappop, heappush
from time import monotonic
from typing import Any, cast

from surestep._core.answers import merge_pauses
from surestep._core.outcome import Outcome, Write
from surestep._core.records import PUSH, Record
from surestep._core.topology import Node, Topology
from surestep._engine.lazy import lazy
from surestep._engine.saving.journal import Journal
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.execute import execute, must_finish
from surestep._engine.tasks.reporting import report, show_due
from surestep._engine.tasks.task import Task
from surestep._ids import task_id
from surestep._keys import RETURN
from surestep._langchain.context import find_running
from surestep._scheduling import BLOCKING, Group, Scheduler, current_scheduler, drive
from surestep._values.copying import copy_data
from surestep.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from surestep.types import Send

MAX_DEPTH = 300
_TURNS_TO_GO_ON = 4
"""The turns of the event loop that a waiter may need to wake, through a `gather` or a timeout."""


def read_return(topology: Topology, node: Node, result: Any) -> Outcome:
    return Outcome(node, [(RETURN, result)], [])


class Call(Task):
    caller: Task
    depth = 0
    """How deeply the call is nested in other calls."""

    @lazy
    def ns(self) -> str:
        return f"{self.caller.ns}|{self.node.name}:{self.id}"

    @lazy
    def id(self) -> str:
        alias = self.step.lineage.aliases.get(f"{self.caller.id}|{self.index}")
        return alias or task_id(self.caller.id, self.node.name, self.index)

    @property
    def path(self) -> tuple[Any, ...]:
        return (PUSH, self.caller.path, self.index, True)

    @lazy
    def rank(self) -> int:
        """How many of the caller's other calls ended before this call."""
        return int(self.caller.attempt.numbers.next("ending"))

    def route(self) -> dict[str, Any] | None:
        """Return what must be stored for a rerun to see the calls end in the same order."""
        return None if self.quiet or self.rank == self.index else {"rank": self.rank}

    def record(self, journal: Journal, writes: Sequence[Write]) -> None:
        # Under "exit" the result is encoded later, when the caller may have changed it.
        if self.scope.durability == "exit":
            writes = [(key, copy_data(value)) for key, value in writes]
        super().record(journal, Record([*writes], self.route()).dump())


class QuietCall(Call):
    """A call that streams and traces show as part of the node that made it."""

    quiet = True
    position = 0

    @lazy
    def ns(self) -> str:
        return self.caller.ns

    @lazy
    def metadata(self) -> dict[str, Any]:
        return self.caller.metadata

    def subgraph_suffix(self, number: int) -> str:
        return (
            f"|{self.position}.{number}" if number else f"|{self.position}" if self.position else ""
        )


class _ThreadFuture(concurrent.futures.Future[Any]):
    job = None  # With an annotation, a node that returns a future would seem to return a state.

    def result(self, timeout: float | None = None) -> Any:
        if self.job and timeout is None:
            self.job.run()  # If no worker has begun the job, running it here saves waking a worker.
        return super().result(timeout)


class _TrioFuture:
    def __init__(self) -> None:
        import trio

        self._done = trio.Event()
        self._future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._future.add_done_callback(lambda _: self._done.set())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._future, name)

    def result(self) -> Any:
        return self._future.result(timeout=0)

    def __await__(self) -> Generator[Any, None, Any]:
        yield from self._done.wait().__await__()
        return self.result()


class Calls:
    """The calls of one attempt. The attempt does not end until all its calls have ended."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._task = attempt, attempt.task
        self._groups: dict[Scheduler, Group] = {}
        self._made: list[Call] = []
        self._repeats: list[tuple[int, int, Any, Any]] = []
        self._repeating = False
        self._lent: dict[Group, _ThreadFuture] = {}
        """The async calls that a sync node has handed to its run's event loop."""

    @classmethod
    def of(cls, attempt: Attempt) -> Calls:
        # setdefault is atomic, and OS threads may race here.
        calls = attempt.calls or attempt.__dict__.setdefault("calls", cls(attempt))
        return cast(Calls, calls)

    def start(self, call: Call, scheduler: Scheduler) -> Any:
        """Return a future of the kind that suits the calling code."""
        task, scope = self._task, self._task.scope
        call.caller, call.revisit = task, task.revisit
        call.depth = task.depth + 1 if isinstance(task, Call) else 1
        if call.depth > MAX_DEPTH:
            raise GraphRecursionError(
                f"Tasks are nested more than {MAX_DEPTH} deep at {call.node.name!r}. "
                "Does it call itself without end?"
            )
        future: Any
        if scheduler.is_asyncio:
            future = scheduler.loop.create_future()  # type: ignore[attr-defined]
        else:
            future = _TrioFuture() if scheduler.is_async else _ThreadFuture()
        if self._attempt.watched:
            self._attempt.heartbeat()
        if scope.audience:
            show_due(scope.audience, call)
        self._made.append(call)
        record = task.step.progress.records.get(call.id) if call.revisit else None
        if record and record.done:
            call.outcome = Outcome(call.node, list(record.writes), [])
            result = copy_data(dict(record.writes)[RETURN])
            if scheduler.is_async and not call.quiet:
                rank = (record.route or {}).get("rank", call.index)
                heappush(self._repeats, (rank, call.index, future, result))
                if not self._repeating:
                    self._repeating = True
                    self._group(scheduler).start(copy_context(), self._repeat, scheduler)
            else:
                future.set_result(result)
            return future
        if not (scheduler.is_async or call.node.action.func):
            self._lend(call, scope.scheduler, future)
            return future
        group = self._group(scheduler)
        job = group.start(copy_context(), self._run, call, scheduler, future)
        if not scheduler.is_async:
            # Nested calls that ran inline would overflow the stack.
            future.job = None if task.caller else job
        elif job:
            future.add_done_callback(lambda done: group.drop(job) if done.cancelled() else None)
        return future

    def _lend(self, call: Call, loop: Scheduler, future: _ThreadFuture) -> None:
        context, group = copy_context(), loop.group()
        self._lent[group] = future
        loop.call_soon(lambda: group.start(context, self._run, call, loop, future))
        future.add_done_callback(
            lambda _: loop.call_soon(group.cancel) if future.cancelled() else None
        )

    def _group(self, scheduler: Scheduler) -> Group:
        return self._groups.get(scheduler) or self._groups.setdefault(
            scheduler, self._task.scope.group(scheduler)
        )

    async def _repeat(self, scheduler: Scheduler) -> None:
        """Give out stored results one by one, in the order in which their calls first ended.

        Concurrent code then makes its next calls in the same order as before, and only the order
        tells apart calls whose arguments are equal, or differ from one run to the next.
        """
        await scheduler.sleep(0)
        while self._repeats:
            *_, future, result = heappop(self._repeats)
            self._attempt.numbers.next("ending")
            if not future.done():
                future.set_result(result)
            for _ in range(_TURNS_TO_GO_ON):
                await scheduler.sleep(0)
        self._repeating = False

    async def _run(self, call: Call, scheduler: Scheduler, future: Any) -> None:
        try:
            await execute(call, scheduler)
        except BaseException as error:
            if scheduler.is_async and not isinstance(error, Exception):
                future.cancel()
                raise
            call.error = error
            await report(call, scheduler)
        if self._attempt.watched:
            self._attempt.heartbeat()
        failure = call.pause if call.error is None else call.error
        if call.outcome:
            writes = call.outcome.writes
            if self._task.may_retry:  # A retry must not see this attempt's changes to the result.
                writes = [(key, copy_data(value)) for key, value in writes]
            call.step.progress.records[call.id] = Record(writes, call.route())
        if future.done():  # The waiter was cancelled.
            return
        if failure is not None:
            future.set_exception(failure)
            if call.pause or call.quiet:
                future.exception()  # Mark the error as retrieved, since the engine handles it.
        else:
            assert call.outcome
            future.set_result(call.outcome.writes[-1][1])

    async def wait(self, *, cancel: bool) -> None:
        try:
            for scheduler, group in list(self._groups.items()):
                if scheduler.is_async:
                    await (group.stop() if cancel else group.join())
        finally:
            for future in self._lent.values():
                with suppress(concurrent.futures.CancelledError):
                    await self._attempt.scheduler.io(future.exception)
            if group_of_threads := self._groups.get(BLOCKING):
                await self._attempt.scheduler.io(drive, group_of_threads.join())

    async def close(self, error: BaseException | None) -> None:
        """Wait for the calls. If any call has paused, the task pauses with all their questions."""
        pausing = error is None or isinstance(error, GraphInterrupt | GraphDrained)
        spares = isinstance(error, ParentCommand) or (
            isinstance(error, Exception) and must_finish(error, self._made)
        )
        await self.wait(cancel=not (pausing or spares))
        for call in self._made:
            if call.outcome and len(call.outcome.writes) > 1:  # The call also wrote to the state.
                self._attempt.early_writes = [
                    *self._attempt.early_writes,
                    *call.outcome.writes[:-1],
                ]
        if pausing and (pause := merge_pauses([*(call.pause for call in self._made), error])):
            raise pause


def _running_attempt(what: str) -> Attempt:
    attempt = find_running()
    if not isinstance(attempt, Attempt) or attempt.finished:
        raise RuntimeError(f"{what} can be called only inside an entrypoint, a node or a task.")
    return attempt


def start_call(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Start a ``@task`` function from the running task, and return its future."""
    attempt = _running_attempt(f"Task {node.name!r}")
    task, scheduler = attempt.task, current_scheduler() if attempt.scheduler.is_async else BLOCKING
    if not (node.action.func or task.scope.scheduler.is_async):
        raise TypeError(
            f"In a sync context async tasks cannot be called, and {node.name!r} is async. "
            "Run the graph with ainvoke or astream."
        )
    number = attempt.number_call("call", node.name, (args, kwargs))
    call = Call(task.step, node, number, Send(node.name, (args, kwargs)))
    return Calls.of(attempt).start(call, scheduler)


async def branch_out(
    scheduler: Scheduler, node: Node, items: Sequence[Any], keys: Sequence[str]
) -> list[Any]:
    """Run ``node`` on each item at once, as branches of the running task."""
    attempt = _running_attempt("A branch")
    calls, branches = Calls.of(attempt), []
    batch = attempt.number_call("call", node.name, keys, is_branch=True)
    for position, (key, item) in enumerate(zip(keys, items)):
        branch = QuietCall(
            attempt.task.step, node, f"{batch}|{position}|{key}", Send(node.name, item)
        )
        branch.position = attempt.number_call("subgraph", node.name, key, is_branch=True)
        branches.append(branch)
        calls.start(branch, scheduler)
        if monotonic() > scheduler.next_yield:
            await scheduler.yield_now()
    if group := calls._groups.get(scheduler):
        await group.join()
    errors = [branch.error for branch in branches if branch.error is not None]
    handed_up = [error for error in errors if isinstance(error, ParentCommand)]
    for failure in (*errors, *(branch.pause for branch in branches)):
        if failure is not None and not isinstance(failure, ParentCommand):
            raise failure
    if handed_up:
        raise ParentCommand(*(command for error in handed_up for command in error.args))
    return [branch.outcome.writes[-1][1] for branch in branches if branch.outcome]
