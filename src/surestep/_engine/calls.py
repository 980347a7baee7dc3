"""Calls made inside a node: ``@task`` functions, and a tool node's parallel tool calls.

A call is a task within its caller's step. Its result is saved when it ends, so when the caller
runs again, after a pause, a retry or a crash, the call is not repeated.
"""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Generator, Sequence
from contextvars import copy_context
from time import monotonic
from typing import Any

from surestep._context import CURRENT_CONFIG, find_running
from surestep._core.outcome import Outcome
from surestep._core.records import PUSH, Record
from surestep._core.step import copy_data
from surestep._core.topology import Node, Topology
from surestep._engine import events
from surestep._engine.execute import execute
from surestep._engine.lazy import lazy
from surestep._engine.task import Task
from surestep._langchain.bases import var_child_runnable_config
from surestep._scheduling import BLOCKING, Group, Scheduler, current_scheduler, drive
from surestep.checkpoint.base.id import task_id
from surestep.checkpoint.serde.types import RETURN
from surestep.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from surestep.types import Send

MAX_DEPTH = 300

_lock = threading.Lock()


def read_return(topology: Topology, node: Node, result: Any) -> Outcome:
    return Outcome(node, [(RETURN, result)], [])


class Call(Task):
    caller: Task

    @lazy
    def ns(self) -> str:
        return f"{self.caller.ns}|{self.node.name}:{self.id}"

    @lazy
    def id(self) -> str:
        inherited = self.run.state.inherited.get(f"{self.caller.id}|{self.index}")
        return inherited or task_id(self.caller.id, self.node.name, self.index)

    @property
    def path(self) -> tuple[Any, ...]:
        return (PUSH, self.caller.path, self.index, True)


class Branch(Call):
    """A quiet call, which from outside looks like the node that made it."""

    quiet = True
    position = 0

    @lazy
    def ns(self) -> str:
        return self.caller.ns

    @lazy
    def metadata(self) -> dict[str, Any]:
        return self.caller.metadata

    def subgraph_suffix(self) -> str:
        number = self.number("subgraph")
        return f"|{self.position}.{number}" if number else f"|{self.position}" * bool(self.position)


class _ThreadFuture(concurrent.futures.Future[Any]):
    job = None  # not annotated, or a node that returns a future would seem to return a state

    def result(self, timeout: float | None = None) -> Any:
        if self.job and timeout is None:
            self.job.run()  # if no worker has begun it, doing it here saves waking one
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
    """The calls of one task. The task does not end until they all have."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._groups: dict[Scheduler, Group] = {}
        self._made: list[Call] = []

    @classmethod
    def of(cls, task: Task) -> Calls:
        with _lock:
            task.calls = task.calls or cls(task)
        return task.calls

    def start(self, call: Call, scheduler: Scheduler) -> Any:
        """Return a future of the kind that suits the calling code."""
        task, run = self._task, self._task.run
        call.caller, call.revisit, call.depth = task, task.revisit, task.depth + 1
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
        if task.watched:
            task.heartbeat()
        if run.streams:
            events.show_due(call)
        self._made.append(call)
        record = run.progress.records.get(call.id) if call.revisit else None
        if record and record.done:
            call.outcome = Outcome(call.node, list(record.writes), [])
            future.set_result(copy_data(dict(record.writes)[RETURN], {}))
            return future
        group = self._groups.get(scheduler) or self._groups.setdefault(
            scheduler, scheduler.group(width=run.width)
        )
        job = group.start(copy_context(), self._run, call, scheduler, future)
        if not scheduler.is_async:
            future.job = None if task.caller else job  # deeper ones would overflow one stack
        elif job:
            future.add_done_callback(lambda done: group.drop(job) if done.cancelled() else None)
        return future

    async def _run(self, call: Call, scheduler: Scheduler, future: Any) -> None:
        var_child_runnable_config.set(CURRENT_CONFIG)
        try:
            await execute(call, scheduler, None)
        except BaseException as error:
            if scheduler.is_async and not isinstance(error, Exception):
                future.cancel()
                raise
            call.error = error
            if call.run.streams:
                await events.show_ended(call, scheduler)
        if self._task.watched:
            self._task.heartbeat()
        failure = call.pause if call.error is None else call.error
        if call.outcome and failure is None:
            writes = call.outcome.writes
            if _may_retry(self._task):  # the retry must not see what this attempt does to it
                writes = [(key, copy_data(value, {})) for key, value in writes]
            call.run.progress.records[call.id] = Record(writes)
        if future.done():  # its waiter was cancelled
            return
        if failure is not None:
            future.set_exception(failure)
            if call.pause or call.quiet:
                future.exception()  # these are dealt with anyway, so asyncio need not warn
        else:
            assert call.outcome
            future.set_result(call.outcome.writes[-1][1])

    async def wait(self, *, cancel: bool) -> None:
        try:
            for scheduler, group in list(self._groups.items()):
                if scheduler.is_async:
                    await (group.stop() if cancel else group.join())
        finally:
            if group_of_threads := self._groups.get(BLOCKING):
                await self._task.scheduler.io(drive, group_of_threads.join())

    async def close(self, error: BaseException | None) -> None:
        """Wait for the calls. If any has paused, so does the task, with all their questions."""
        stopping = error is not None and not isinstance(error, GraphInterrupt | GraphDrained)
        await self.wait(cancel=stopping and not isinstance(error, ParentCommand))
        for call in self._made:
            if call.outcome and len(call.outcome.writes) > 1:  # it wrote to the state as well
                self._task.sent = [*self._task.sent, *call.outcome.writes[:-1]]
        pauses = [p for p in (*(call.pause for call in self._made), error) if p]
        if stopping or not pauses:
            return
        if asked := [pause for pause in pauses if isinstance(pause, GraphInterrupt)]:
            raise GraphInterrupt(tuple({i.id: i for p in asked for i in p.args[0]}.values()))
        raise pauses[0]


def _may_retry(task: Task) -> bool:
    while task.caller and not task.node.retry_policy:
        task = task.caller
    return bool(task.node.retry_policy or task.run.graph.retry_policy)


def _running_task(what: str) -> Task:
    task = find_running()
    if not isinstance(task, Task) or task.finished:
        raise RuntimeError(f"{what} can be called only inside an entrypoint, a node or a task.")
    return task


def start_call(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Start a ``@task`` function from the running task, and return its future."""
    task = _running_task(f"Task {node.name!r}")
    scheduler = current_scheduler() if task.scheduler.is_async else BLOCKING
    if not scheduler.is_async and not node.action.func:
        raise TypeError(
            f"In a sync context async tasks cannot be called, and {node.name!r} is async. "
            "Call it from async code, under ainvoke or astream."
        )
    call = Call(task.run, node, task.number("call"), Send(node.name, (args, kwargs)))
    return Calls.of(task).start(call, scheduler)


async def branch_out(
    scheduler: Scheduler, node: Node, items: Sequence[Any], keys: Sequence[str]
) -> list[Any]:
    """Run ``node`` on each item at once, as branches of the running task."""
    task = _running_task("A branch")
    calls, branches, batch = Calls.of(task), [], task.number("call")
    for position, (key, item) in enumerate(zip(keys, items)):
        branch = Branch(task.run, node, f"{batch}|{position}|{key}", Send(node.name, item))
        branch.position = task.number("subgraph")
        branches.append(branch)
        calls.start(branch, scheduler)
        if monotonic() > scheduler.next_breath:
            await scheduler.breathe()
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
