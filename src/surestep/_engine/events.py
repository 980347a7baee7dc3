"""What each stream mode says about a run. Nothing here is called unless somebody listens."""

from __future__ import annotations

from collections.abc import Sequence
from time import time_ns
from typing import TYPE_CHECKING, Any

from surestep._core.handback import shown_writes
from surestep._core.outcome import Write
from surestep._core.records import dump_interrupts
from surestep._core.step import by_key
from surestep._core.topology import Node, Topology
from surestep._core.view import View
from surestep._engine.config import address
from surestep._engine.program import subgraph_of
from surestep._scheduling import Scheduler
from surestep.checkpoint.base.id import timestamp
from surestep.checkpoint.serde.types import INTERRUPT, RETURN
from surestep.constants import CONF, START
from surestep.errors import GraphInterrupt
from surestep.types import Interrupt

if TYPE_CHECKING:
    from surestep._engine.run import Run
    from surestep._engine.task import Task

_ADDRESSES = ("thread_id", "checkpoint_id", "checkpoint_ns")


def show_values(
    run: Run,
    values: dict[str, Any],
    written: Any = None,
    interrupts: Sequence[Interrupt[Any]] = (),
) -> None:
    """Show the state, if any key that is shown is among ``written``."""
    view, typed = run.shown_view, run.graph.state_view
    if written is not None and view.keys.isdisjoint(written):
        return
    for stream in run.streams:
        if "values" in stream.modes:
            if typed and stream.v2 and (view is run.topology.shown or view.keys == typed.keys):
                data = typed.read(values, run.stop - run.state.step)
            else:
                data = view.pick(values)
            stream.put(run, "values", data, interrupts)


def _show_detail(run: Run, mode: str, kind: str, step: int, payload: Any) -> None:
    run.emit(mode, payload)
    if "debug" in run.modes:
        now = timestamp(time_ns())
        run.emit("debug", {"step": step, "timestamp": now, "type": kind, "payload": payload})


def show_checkpoint(run: Run, tasks: Sequence[Task]) -> None:
    journal = run.journal
    if journal is None or run.modes.isdisjoint(("checkpoints", "debug")):
        return

    def config(checkpoint_id: str) -> Any:
        given = journal.storage.config(journal.ns, checkpoint_id)[CONF]
        shown = {key: value for key, value in given.items() if not key.startswith("__")}
        if journal.parents:
            shown["checkpoint_map"] = {**journal.parents, journal.ns: checkpoint_id}
        return {CONF: shown}

    def describe(task: Task) -> dict[str, Any]:
        record = run.progress.records.get(task.id)
        entry: dict[str, Any] = {"id": task.id, "name": task.node.name}
        if task.outcome:
            entry["result"] = task_result(run.topology, task.node, task.outcome.writes)
        elif record and record.error:
            entry["error"] = record.error
        if "error" not in entry:
            entry["interrupts"] = tuple(dump_interrupts((record and record.interrupts) or ()))
        entry["state"] = subgraph_of(task.node) and address(journal.storage.thread_id, task.ns)
        return entry

    payload = {
        "config": config(run.state.id),
        "parent_config": journal.parent_id and config(journal.parent_id),
        "values": run.topology.shown.pick(run.state.values),
        "metadata": journal.metadata,
        "next": [task.node.name for task in tasks],
        "tasks": [describe(task) for task in tasks],
    }
    _show_detail(run, "checkpoints", "checkpoint", run.state.step, payload)


def show_plan(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.outcome is None:
            show_due(task)
    for task in tasks:
        if task.outcome:
            show_result(task, earlier=True)


def show_due(task: Task) -> None:
    run = task.run
    if task.quiet or task.node.name == START or run.modes.isdisjoint(("tasks", "debug")):
        return
    payload = {"id": task.id, "name": task.node.name, "input": task.input()}
    payload["triggers"] = task.triggers
    metadata = {
        key: value
        for key, value in task.metadata.items()
        if not key.startswith("langgraph_") and key not in _ADDRESSES
    }
    if tags := run.config.get("tags"):
        metadata["tags"] = tags
    if metadata:
        payload["metadata"] = metadata
    _show_detail(run, "tasks", "task", task.step, payload)


async def show_ended(task: Task, scheduler: Scheduler) -> None:
    """Report a task whose ending has been saved."""
    if task.run.probe:
        await task.run.probe("Report", task.run, task, scheduler)
    if task.run.streams:
        show_result(task)


def show_result(task: Task, *, earlier: bool = False) -> None:
    """``earlier`` is for a task that an earlier run of this step finished."""
    run, outcome = task.run, task.outcome
    if task.quiet or task.node.name == START or (outcome and outcome.handed_up):
        return
    detailed = run.detailed and not earlier
    if task.standin:
        if detailed:
            _show_task_result(task, (), task.handled, ())
        task.standin.error, task.standin.pause = task.error, task.pause
        return show_result(task.standin)
    writes: Sequence[Write] = ()
    interrupts: Sequence[Interrupt[Any]] = ()
    if outcome:
        writes = shown_writes(run.topology, outcome.node, outcome.writes)
        for tap in run.taps:
            tap.show_result(task)
        for stream in run.streams:
            if "updates" in stream.modes:
                update = writes[-1][1] if task.caller else _update(run.shown_view, writes)
                chunk = {outcome.node.name: update}
                if earlier or task.cached:
                    chunk["__metadata__"] = {"cached": True}
                stream.put(run, "updates", chunk)
    elif isinstance(task.pause, GraphInterrupt) and task.pause.args[0]:
        interrupts = tuple(task.pause.args[0])
        if not task.caller:
            run.emit("updates", {INTERRUPT: interrupts})
            show_values(run, run.state.values, None, interrupts)
    elif task.pause:
        return
    if detailed:
        _show_task_result(task, writes, task.error, interrupts)


def _show_task_result(
    task: Task, writes: Sequence[Write], error: Any, interrupts: Sequence[Interrupt[Any]]
) -> None:
    payload = {
        "id": task.id,
        "name": task.node.name,
        "error": error,
        "result": _by_key([RETURN] if task.caller else task.run.topology.shown.keys, writes),
        "interrupts": dump_interrupts(interrupts),
    }
    _show_detail(task.run, "tasks", "task_result", task.step, payload)


def _update(view: View, writes: Sequence[Write]) -> Any:
    update = dict(writes)
    if view.whole and len(update) == len(writes) and not view.only:
        return update or None
    return _partial_update(view, writes, update)


def _partial_update(view: View, writes: Sequence[Write], update: dict[str, Any]) -> Any:
    keys = view.keys
    parts = [value if view.only else {key: value} for key, value in writes if key in keys]
    if not view.only and len(parts) == len(keys & update.keys()):
        return {key: value for key, value in writes if key in keys} or None
    return parts if len(parts) > 1 else parts[0] if parts else None


def _by_key(keys: Any, writes: Sequence[Write]) -> dict[str, Any]:
    return {
        key: batch[0] if len(batch) == 1 else {"$writes": batch}
        for key, batch in by_key(writes).items()
        if key in keys
    }


def task_result(topology: Topology, node: Node | None, writes: Sequence[Write]) -> Any:
    view = topology.shown
    result = _by_key(view.keys, shown_writes(topology, node, writes) if node else writes)
    return result.get(view.only) if view.only else result
