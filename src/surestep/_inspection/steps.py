"""A checkpoint as plain data: its values, and the tasks that are due at it."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import attrs

from surestep._core.checkpoints import Saved, check_readable
from surestep._core.records import Progress, Record
from surestep._core.step import State, plan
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
    done: bool
    result: Any
    goto: list[str]
    error: str | None
    """Its last error, which a task that is done has got past."""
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

    @classmethod
    def of(cls, found: CheckpointTuple) -> Step:
        saved = Saved(found)
        check_readable([*saved.values.values(), *(w[2] for w in found.pending_writes or ())])
        values = {key: v for key, v in saved.values.items() if key not in (FRONTIER, WROTE)}
        state, records, tasks = State(values), dict(saved.progress.records), []
        saved.restore_frontier(state)
        for name, position, send in plan(state):
            id = saved.lineage.task_id(saved.id, name, position)
            record, input = records.pop(id, Record()), send.arg if send else values
            tasks.append(_task(id, name, input, record, saved.progress))
        tasks += [_task(id, None, None, record, saved.progress) for id, record in records.items()]
        seed = saved.lineage.seed
        return cls(saved.id, saved.parent_id, saved.metadata, values, tasks, saved.writers, seed)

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
    def errors(self) -> list[str]:
        return [task.error for task in self.tasks if task.error and not task.done]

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
        return "waiting" if self.open_questions else "unfinished" if self.next else "done"


def _task(id: str, name: str | None, input: Any, record: Record, progress: Progress) -> Task:
    written: dict[str, list[Any]] = {}
    for key, value in record.writes:
        written.setdefault(key, []).append(value)
    result = {key: values[0] if len(values) == 1 else values for key, values in written.items()}
    targets = (record.route or {}).get("goto", ())
    questions = [
        {"id": asked.id, "value": asked.value, "response_schema": asked.response_schema}
        | ({"answer": progress.answers[asked.id]} if asked.id in progress.answers else {})
        for asked in record.interrupts or ()
    ]
    return Task(
        id=id,
        name=name,
        input=input,
        done=record.done,
        result=result.get(RETURN, result),
        goto=[target if isinstance(target, str) else target[0] for target in targets],
        error=record.error,
        questions=questions,
        waiting=[asked.id for asked in progress.waiting(record)],
    )


def by_trouble(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: TROUBLE_FIRST.index(task.status))


def time_of(checkpoint_id: str) -> datetime | None:
    """Return when an id was made, which can be read even where the checkpoint cannot."""
    if not (parts := re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-", checkpoint_id)):
        return None
    ticks = int("".join(parts.groups()), 16)
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=ticks // 10)
