"""A checkpoint as plain data: its values, and the tasks that are due at it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import attrs

from surestep._core.checkpoints import Saved, check_readable
from surestep._core.records import Progress, Record, caller_id, load_send
from surestep._core.step import Due, State, by_key, plan
from surestep._engine.saving.failures import FAILED_RUN, load_failure
from surestep._keys import FRONTIER, RETURN, WROTE
from surestep.checkpoint.base import CheckpointTuple

Json = dict[str, Any]

TROUBLE_FIRST = ("failed", "waiting", "unfinished", "done")


@attrs.frozen
class Task:
    id: str
    name: str | None
    """None for a call made inside a node, or a caller's `Command`: their names are not stored."""
    input: Any
    """What it was sent, or else the state, of which its node may have read only some keys."""
    is_sent: bool
    done: bool
    result: Any
    goto: list[str]
    handoffs: list[Json]
    """The ``update`` and ``goto`` of each Command that it gave to the parent graph."""
    error: str | None
    """The last error, which a task that is done has got past."""
    traceback: str | None
    questions: list[Json]
    """What it asked last: each has an id, a value and a response_schema, and may have an answer."""
    waiting: list[str]
    """The ids of the questions that are open."""

    @property
    def status(self) -> str:
        if self.done:
            return "done"
        return "failed" if self.error else "waiting" if self.waiting else "unfinished"


@attrs.frozen
class Step:
    id: str
    parent_id: str | None
    metadata: Json
    values: Json | None = None
    """None if it is sealed: only its own serializer or key can open it."""
    tasks: list[Task] = attrs.Factory(list)
    writers: list[str] = attrs.Factory(list)
    """The nodes whose results made it."""
    seed: str = ""
    """The checkpoint whose tasks it carries on, if it is a copy."""
    frontier: Json = attrs.Factory(dict)
    """What was due when it was made, as that is stored."""
    has_commands: bool = False
    """Whether a caller's `Command` changed the values or the tasks after it was made."""
    error: str | None = None
    """Why a run ended here, if no task raised: such as a reducer's error, or a limit."""
    traceback: str | None = None

    @classmethod
    def of(cls, found: CheckpointTuple) -> Step:
        saved = Saved(found)
        check_readable([*saved.values.values(), *(w[2] for w in found.pending_writes or ())])
        values = {key: v for key, v in saved.values.items() if key not in (FRONTIER, WROTE)}
        progress, records, tasks = saved.progress, dict(saved.progress.records), []
        failure = load_failure(progress)
        for name, position, send in _due_at(saved):
            id = saved.lineage.task_id(saved.id, name, position)
            task = _task(id, name, records.pop(id, Record()), progress)
            tasks.append(attrs.evolve(task, input=send.arg if send else values, is_sent=bool(send)))
        records.pop(caller_id(0), None)  # This record only marks a stop at a breakpoint.
        records.pop(FAILED_RUN, None)
        tasks += [_task(id, None, record, progress) for id, record in records.items()]
        return cls(
            saved.id,
            saved.parent_id,
            saved.metadata,
            values,
            tasks,
            writers=saved.writers,
            seed=saved.lineage.seed,
            frontier=saved.frontier,
            has_commands=bool(progress.commands()),
            error=failure.error,
            traceback=failure.tracebacks.get(FAILED_RUN),
        )

    @property
    def next(self) -> list[str]:
        """Name the tasks that have yet to finish, or all the tasks of a step that did finish."""
        unfinished = [task.name for task in self.tasks if task.name and not task.done]
        return unfinished or [task.name for task in self.tasks if task.name]

    @property
    def is_settled(self) -> bool:
        """Whether every task that was due has finished."""
        return all(task.done for task in self.tasks if task.name)

    @property
    def has_handed_off(self) -> bool:
        """Whether its tasks gave control to the parent graph, so that no checkpoint follows."""
        return self.is_settled and any(task.handoffs for task in self.tasks)

    @property
    def errors(self) -> list[str]:
        errors = [self.error, *(task.error for task in self.tasks if not task.done)]
        return [error for error in errors if error]

    @property
    def open_questions(self) -> list[Json]:
        found = {q["id"]: q for t in self.tasks for q in t.questions if q["id"] in t.waiting}
        return list(found.values())

    @property
    def status(self) -> str:
        if self.values is None:
            return "sealed"
        if self.errors:
            return "failed"
        if self.open_questions:
            return "waiting"
        return "unfinished" if self.next and not self.has_handed_off else "done"


def _due_at(saved: Saved) -> list[Due]:
    """List the tasks that the checkpoint made due, and those that callers' Commands added."""
    state = State({})
    saved.restore_frontier(state)
    added = [
        t for record in saved.progress.commands() for t in (record.route or {}).get("goto", ())
    ]
    state.nodes = sorted({*state.nodes, *(t for t in added if isinstance(t, str))})
    state.sends = [*state.sends, *(load_send(t) for t in added if not isinstance(t, str))]
    return plan(state)


def _task(id: str, name: str | None, record: Record, progress: Progress) -> Task:
    written = by_key(record.writes)
    result = {key: values[0] if len(values) == 1 else values for key, values in written.items()}
    route = record.route or {}
    questions = [
        {"id": asked.id, "value": asked.value, "response_schema": asked.response_schema}
        | ({"answer": progress.answers[asked.id]} if asked.id in progress.answers else {})
        for asked in record.interrupts or ()
    ]
    return Task(
        id=id,
        name=name,
        input=None,
        is_sent=False,
        done=record.done,
        result=result.get(RETURN, result),
        goto=_names_of(route.get("goto", ())),
        handoffs=[{"update": new, "goto": _names_of(goto)} for new, goto in route.get("up", ())],
        error=record.error,
        traceback=record.error and load_failure(progress).tracebacks.get(id),
        questions=questions,
        waiting=[asked.id for asked in progress.waiting(record)],
    )


def _names_of(targets: Iterable[Any]) -> list[str]:
    return [target if isinstance(target, str) else target[0] for target in targets]


def by_trouble(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: TROUBLE_FIRST.index(task.status))


def time_of(checkpoint_id: str) -> datetime | None:
    """Return when an id was made, which can be read even where the checkpoint cannot."""
    if not (parts := re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-", checkpoint_id)):
        return None
    ticks = int("".join(parts.groups()), 16)
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=ticks // 10)
