"""Reports a run's tasks to its streams, and stores why a run failed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surestep._core.handback import shown_writes
from surestep._core.outcome import Write
from surestep._core.records import Record, dump_interrupts
from surestep._engine.config import address
from surestep._engine.program import subgraph_of
from surestep._engine.saving.failures import record_failure
from surestep._engine.saving.journal import Journal
from surestep._engine.streaming.audience import (
    Audience,
    Interrupts,
    as_result,
    as_update,
    task_result,
)
from surestep._engine.tasks.task import Step, Task, sends_first
from surestep._keys import RETURN
from surestep._scheduling import Scheduler
from surestep.constants import CONF, START, TAG_HIDDEN
from surestep.errors import GraphBubbleUp, GraphInterrupt, ThreadBusyError


def report_failure(
    journal: Journal, step: Step, tasks: Sequence[Task], error: BaseException
) -> None:
    """Queue the details of a run's error, unless it is a pause, a cancellation or a lost thread."""
    if not isinstance(error, Exception) or isinstance(error, GraphBubbleUp | ThreadBusyError):
        return
    # The record of a task that has a handler keeps the node's error, and not the handler's.
    of_tasks = [
        (task.id, task.handler.failure.error if task.handler else task.error)
        for task in tasks
        if task.error
    ]
    is_recorded = any(task.error and not task.handler for task in tasks)
    record_failure(journal, step.checkpoint_id, None if is_recorded else error, of_tasks)


def show_checkpoint(
    audience: Audience, journal: Journal, step: Step, tasks: Sequence[Task]
) -> None:
    topology = step.scope.topology

    def config(checkpoint_id: str) -> Any:
        given = journal.thread.config(journal.ns, checkpoint_id)[CONF]
        shown = {key: value for key, value in given.items() if not key.startswith("__")}
        if journal.parents:
            shown["checkpoint_map"] = {**journal.parents, journal.ns: checkpoint_id}
        return {CONF: shown}

    def describe(task: Task) -> dict[str, Any]:
        record = step.progress.records.get(task.id) or Record()
        entry: dict[str, Any] = {"id": task.id, "name": task.node.name}
        if task.outcome:
            entry["result"] = task_result(topology, task.node, task.outcome.writes)
        elif record.error:
            entry["error"] = record.error
        if "error" not in entry:
            entry["interrupts"] = tuple(dump_interrupts(record.interrupts or ()))
        entry["state"] = subgraph_of(task.node) and address(journal.thread.id, task.ns)
        return entry

    checkpoint = {
        "config": config(journal.id),
        "parent_config": journal.parent_id and config(journal.parent_id),
        "values": topology.shown.pick(step.state.values),
        "metadata": journal.metadata,
        "next": [task.node.name for task in sends_first(tasks)],
        "tasks": [describe(task) for task in sends_first(tasks)],
    }
    audience.show_checkpoint(step.state.step, checkpoint)


def show_plan(audience: Audience, tasks: Sequence[Task]) -> None:
    """Announce the tasks that will run, and the results of tasks that an earlier run finished."""
    for task in sends_first(tasks):
        if task.outcome is None:
            show_due(audience, task)
    for task in sends_first(tasks):
        if task.outcome:
            show_ending(audience, task, earlier=True)


def show_due(audience: Audience, task: Task) -> None:
    if audience.wants_tasks and not task.quiet and task.node.name != START:
        due = {"id": task.id, "name": task.node.name, "input": task.input()}
        due["triggers"] = task.triggers
        audience.show_task(task.step.number, due, task.metadata, task.scope.config.get("tags"))


async def report(task: Task, scheduler: Scheduler) -> None:
    """Show how a task ended. Call this after the ending is saved."""
    scope = task.scope
    if scope.probe:
        await scope.probe("Report", task, scheduler)
    if scope.audience:
        show_ending(scope.audience, task)


def show_ending(audience: Audience, task: Task, *, earlier: bool = False) -> None:
    outcome, step = task.outcome, task.step
    if task.quiet or task.node.name == START or (outcome and outcome.handed_up):
        return
    detailed = audience.wants_tasks and not earlier
    ended = task
    if task.handler:
        if detailed:
            _show_details(audience, task, (), task.handler.failure.error, ())
        task = task.handler
    writes: Sequence[Write] = ()
    interrupts: Interrupts = ()
    if outcome:
        writes = shown_writes(task.scope.topology, outcome.node, outcome.writes)
        attempt = task.attempt if task.attempts else None  # A stored result has no attempt.
        if audience.taps and TAG_HIDDEN not in task.scope.config.get("tags", ()):
            for tap in audience.taps:
                tap.show_result(audience.path, attempt and attempt.result, lambda: task.metadata)
        if "updates" in audience.modes:
            update = writes[-1][1] if task.caller else as_update(audience.view, writes)
            audience.show_update(
                outcome.node.name, update, cached=earlier or bool(attempt and attempt.cached)
            )
    elif isinstance(ended.pause, GraphInterrupt) and ended.pause.args[0]:
        interrupts = tuple(ended.pause.args[0])
        if not task.caller:
            audience.show_pause(interrupts)
            audience.show_values(step.state.values, step.remaining + 1, None, interrupts)
    elif ended.pause:
        return
    if detailed:
        _show_details(audience, task, writes, ended.error, interrupts)


def _show_details(
    audience: Audience, task: Task, writes: Sequence[Write], error: Any, interrupts: Interrupts
) -> None:
    result = as_result([RETURN] if task.caller else task.scope.topology.shown.keys, writes)
    audience.show_task_result(task.step.number, task.id, task.node.name, result, error, interrupts)
