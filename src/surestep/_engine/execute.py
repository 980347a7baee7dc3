"""Sees a task through from its start to the record of how it ended."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from surestep._core.outcome import read_result
from surestep._core.records import dump_interrupts, dump_outcome
from surestep._engine import events
from surestep._engine.perform import perform
from surestep._engine.policies import perform_guarded
from surestep._engine.task import Task
from surestep._mixing import note_mixing
from surestep._scheduling import Scheduler, Slots
from surestep.checkpoint.serde.types import ERROR, INTERRUPT
from surestep.errors import GraphDrained, GraphInterrupt, NodeCancelledError
from surestep.types import Interrupt


async def execute(task: Task, scheduler: Scheduler, others: Iterator[int] | None) -> None:
    """Run a task, then save and show it. A pause is noted on the task; an error is raised.

    ``others`` counts down the tasks of the step that are yet to end. The last to end leaves
    saving and showing to the run, which can then use one transaction for it and the checkpoint.
    """
    run, slot = task.run, None
    try:
        try:
            if run.slots:
                lender = task.caller or run.parent
                pools = [lender.slots] if lender and lender.slots else []
                slot = await Slots.acquire(scheduler, *pools, run.slots)
                task.slots = Slots(1)
            if run.probe:
                await run.probe("Start", run, task, scheduler)
            if task.node.guarded or run.graph.retry_policy or (task.send and task.send.timeout):
                await perform_guarded(task, scheduler)
            else:
                await perform(task, scheduler)
            if run.probe:
                await run.probe("Finish", run, task, scheduler)
        except (GraphInterrupt, GraphDrained) as pause:
            task.pause = pause.with_traceback(None)  # or its frames would keep the run alive
        except ExceptionGroup as group:  # from a task group inside the node
            if group.split(GraphInterrupt)[1]:
                raise
            task.pause = GraphInterrupt(tuple(_questions(group)))
        finally:
            if slot:
                slot.release()
            if run.journal and (task.outcome or task.pause):
                _record(task)
    except BaseException as error:
        if isinstance(error, Exception):
            _fail(task, error)
        elif scheduler.is_stray_cancellation(error):
            raise _fail(task, NodeCancelledError(task.node.name)) from error
        elif task.outcome:
            run.unshown.append(task)
        raise
    if task.pause and not task.caller:
        run.stalled = True
    if not task.caller and (others is None or next(others) == 0):
        run.unshown.append(task)
        return
    if run.journal:
        await run.journal.save(scheduler)
    if run.watching:
        await events.show_ended(task, scheduler)


def pass_input(task: Task) -> None:
    """Do all that `execute` would for a passive entry, which spares a short run a tenth."""
    assert task.send
    if task.outcome is None:
        task.outcome = read_result(task.run.topology, task.node, task.send.arg)
        if task.run.journal:
            _record(task)


def _questions(error: BaseException) -> Iterator[Interrupt[Any]]:
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from _questions(inner)
    else:
        yield from error.args[0]


def _record(task: Task) -> None:
    run = task.run
    assert run.journal
    if task.outcome:
        run.journal.add_writes(task, dump_outcome(run.topology, task.node, task.outcome))
    elif isinstance(task.pause, GraphInterrupt) and not task.caller:
        writes: list[tuple[str, object]] = [(INTERRUPT, dump_interrupts(task.pause.args[0]))]
        record = run.progress.records.get(task.id)
        if record and record.error and not record.handling:
            writes.append((ERROR, None))
        run.journal.add_writes(task, writes)


def _fail(task: Task, error: Exception) -> Exception:
    task.outcome, task.pause, task.error = None, None, error
    if not task.quiet:
        failed = task.standin or task
        with suppress(AttributeError):  # a frozen dataclass takes no notes
            error.add_note(f"During task with name {failed.node.name!r} and id {failed.id!r}")
            note_mixing(error)
    run = task.run
    if task.asked:
        run.root.progress.failures.append((error, task.asked))
    if not task.caller:
        run.unshown.append(task)
        if run.journal:
            writes: list[tuple[str, Any]] = [] if task.standin else [(ERROR, repr(error))]
            if writes := writes + _still_open(task, error):
                run.journal.add_writes(task, writes)
    return error


def _still_open(task: Task, error: Exception) -> list[tuple[str, Any]]:
    """Drop the task's questions whose answers are spent: a subgraph or call has saved their use.

    The task that raised will ask its own again, so those may be given a better answer.
    """
    progress = task.run.progress
    record = progress.records.get(task.id)
    if task.run.parent or not (record and record.interrupts):
        return []
    again = {id for known, asked in progress.failures if known is error for id in asked}
    kept = [i for i in record.interrupts if i.id in again or i.id not in progress.answers]
    return [(INTERRUPT, dump_interrupts(kept))]
