"""Runs the tasks of a step, and records how each task ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from surestep._core.answers import merge_pauses
from surestep._core.mixing import note_mixing
from surestep._core.records import dump_interrupts, dump_outcome
from surestep._engine.saving.journal import Journal
from surestep._engine.tasks.perform import perform
from surestep._engine.tasks.policies import perform_guarded
from surestep._engine.tasks.reporting import report
from surestep._engine.tasks.task import Task, sends_first
from surestep._keys import ERROR, INTERRUPT
from surestep._scheduling import Scheduler, Semaphore, within
from surestep._storage.serializer.exceptions import describe_error
from surestep.errors import GraphDrained, GraphInterrupt, NodeCancelledError, is_invalid_resume


class _Siblings:
    """The tasks of a step that run side by side."""

    failure: Exception | None = None
    """The first error, if raising it has to wait for the other tasks."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.countdown = count(len(tasks) - 1, -1)


def must_finish(error: BaseException, siblings: Sequence[Task]) -> bool:
    """Tell whether a failed task's siblings must finish, and not be cancelled.

    A sibling that has used an answer may have acted on an approval, and would act again when the
    thread is continued.
    """
    return is_invalid_resume(error) or any(
        task.answered and not (task.outcome or task.pause or task.error) for task in siblings
    )


async def execute_all(tasks: Sequence[Task], scheduler: Scheduler) -> None:
    """Run, side by side, the tasks of a step that have no outcome yet."""
    scope = tasks[0].scope
    siblings = _Siblings([task for task in sends_first(tasks) if task.outcome is None])
    group = scope.group(scheduler)
    try:
        for started, task in enumerate(siblings.tasks, 1):
            group.start(scope.variables.copy(), execute, task, scheduler, siblings)
            # Each new task runs on the loop's next turn, so keep that turn short too.
            if started % 128 == 0 and scheduler.is_async:
                await scheduler.yield_now()
    except BaseException:
        await group.stop()
        raise
    await group.join()
    if siblings.failure:
        raise siblings.failure


async def execute_in_time(tasks: Sequence[Task], scheduler: Scheduler, seconds: float) -> None:
    deadline = monotonic() + seconds
    if not await within(
        scheduler, lambda: deadline - monotonic(), lambda: execute_all(tasks, scheduler)
    ):
        late = [task.node.name for task in tasks if task.outcome is None]
        raise TimeoutError(f"Step timed out after {seconds} s, in {late}.")


async def execute(task: Task, scheduler: Scheduler, siblings: _Siblings | None = None) -> None:
    """Run a task, then save and show it. A pause is noted on the task, and an error is raised.

    The last task of a step leaves saving and showing to the loop, which can then use one
    transaction for that task and the checkpoint.
    """
    scope, slot = task.scope, None
    try:
        try:
            if scope.concurrency.slots:
                slot = await _take_slot(task, scheduler, scope.concurrency.slots)
            if scope.probe:
                await scope.probe("Start", task, scheduler)
            if task.node.guarded or scope.graph.retry_policy or (task.send and task.send.timeout):
                await perform_guarded(task, scheduler)
            else:
                await perform(task, scheduler)
            if scope.probe:
                await scope.probe("Finish", task, scheduler)
        except (GraphInterrupt, GraphDrained) as pause:
            _pause(task, pause.with_traceback(None))  # Its frames would keep the run alive.
        except ExceptionGroup as group:  # A task group inside the node raised this.
            if group.split(GraphInterrupt)[1]:
                raise
            _pause(task, merge_pauses(_leaves(group)))
        finally:
            if slot:
                slot.release()
            if journal := scope.journal:
                if task.outcome:
                    task.record(journal, dump_outcome(scope.topology, task.node, task.outcome))
                elif task.pause and not task.caller:
                    _record_pause(task, journal)
    except Exception as error:
        _fail(task, error)
        if not (siblings and must_finish(error, siblings.tasks)):
            raise
        siblings.failure = siblings.failure or error
        return
    except BaseException as error:
        if scheduler.is_stray_cancellation(error):
            raise _fail(task, NodeCancelledError(task.node.name)) from error
        if task.outcome:
            task.step.unshown.append(task)
        raise
    if not task.caller and (siblings is None or next(siblings.countdown) == 0):
        task.step.unshown.append(task)
        return
    if scope.journal:
        await scope.journal.save(scheduler)
    if scope.audience or scope.probe:
        await report(task, scheduler)


async def _take_slot(task: Task, scheduler: Scheduler, shared: Semaphore) -> Semaphore:
    lender = task.caller or task.scope.parent
    semaphores = [lender.slots, shared] if lender and lender.slots else [shared]
    slot = await Semaphore.acquire(scheduler, *semaphores)
    task.slots = Semaphore(1)
    return slot


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _pause(task: Task, pause: BaseException | None) -> None:
    task.pause = pause
    if not task.caller:
        questions = task.step.__dict__.setdefault("questions", [])  # Siblings in threads may race.
        questions += [q.id for q in pause.args[0]] if isinstance(pause, GraphInterrupt) else ()


def _record_pause(task: Task, journal: Journal) -> None:
    if isinstance(task.pause, GraphInterrupt):
        writes: list[tuple[str, object]] = [(INTERRUPT, dump_interrupts(task.pause.args[0]))]
        record = task.step.progress.records.get(task.id)
        if record and record.error and not record.handling:
            writes.append((ERROR, None))
        task.record(journal, writes)


def _fail(task: Task, error: Exception) -> Exception:
    task.outcome, task.pause, task.error = None, None, error
    if not task.quiet:
        failed = task.handler or task
        with suppress(AttributeError):  # A frozen dataclass takes no notes.
            error.add_note(f"During task with name {failed.node.name!r} and id {failed.id!r}")
            note_mixing(error)
    if not task.caller:
        task.step.unshown.append(task)
        if journal := task.scope.journal:
            writes: list[tuple[str, Any]] = [] if task.handler else [(ERROR, describe_error(error))]
            if writes := writes + _still_open(task):
                task.record(journal, writes)
    return error


def _still_open(task: Task) -> list[tuple[str, Any]]:
    """Return the write that keeps a failed task's questions closed if their answers are used up.

    A failure reopens a task's questions, except where a subgraph or a call has saved a result that
    used the answer.
    """
    record, spent = task.step.progress.records.get(task.id), task.step.resumption.spent
    if task.scope.parent or not (record and record.interrupts and spent):
        return []
    return [(INTERRUPT, dump_interrupts(i for i in record.interrupts if i.id not in spent))]
