"""The shapes in which clients get records and states."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import attrs

from surestep._runs.records import Json, Run, now
from surestep.server._aegra.owners import shown
from surestep.server._configs import config_of
from surestep.server._errors import Refusal
from surestep.server._records import Assistant, Cron, Thread
from surestep.types import PregelTask, StateSnapshot

_TIMES = ("created_at", "updated_at")
ASSISTANT = (
    *("assistant_id", "graph_id", "name", "description", "config", "context", "metadata"),
    *("version", *_TIMES),
)
THREAD = ("thread_id", "status", "metadata", "config", "error", *_TIMES, "state_updated_at")
RUN = (
    *("run_id", "thread_id", "assistant_id", "status", "metadata", "multitask_strategy"),
    *("cancel_reason", *_TIMES),
)
CRON = (
    *("cron_id", "assistant_id", "thread_id", "user_id", "schedule", "timezone", "end_time"),
    *("next_run_date", "enabled", "on_run_completed", "payload", "metadata", *_TIMES),
)
_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


class Latest(NamedTuple):
    """What a thread's own view shows of its state."""

    values: Any
    interrupts: Json
    """The open questions, by the id of the task that asks."""
    paused: bool


def _fields(record: Any, names: Collection[str]) -> Json:
    return {name: getattr(record, name) for name in names} | {"metadata": shown(record.metadata)}


def assistant(record: Assistant) -> Json:
    return _fields(record, ASSISTANT)


def run(record: Run) -> Json:
    options = attrs.asdict(record.options, recurse=False)
    del options["output_keys"]
    options |= {"config": config_of(record), "feedback_keys": None}
    options["checkpoint_during"] = record.options.durability != "exit"
    return _fields(record, RUN) | {"kwargs": options}


def cron(record: Cron) -> Json:
    return _fields(record, CRON) | {"now": now()}


def thread(record: Thread, latest: Latest | None) -> Json:
    values, interrupts, _ = latest or (None, {}, False)
    return _fields(record, THREAD) | {"values": values, "interrupts": interrupts}


def selected(view: Json, select: Collection[str]) -> Json:
    """Keep the fields that a client asked for. A state's may be given as ``values.KEY``."""
    if not select:
        return view
    kept: Json = {}
    for name in sorted(select, key=lambda name: "." in name):
        field, _, key = name.partition(".")
        if field not in view or (key and field != "values"):
            raise Refusal(422, f"select: there is no field {name!r}. Use any of {list(view)}.")
        if not key:
            kept[field] = view[field]
        elif field not in select:
            values = view[field] if isinstance(view[field], dict) else {}
            kept.setdefault(field, {}).update({key: values[key]} if key in values else {})
    return kept


def checkpoint(config: Any) -> Json | None:
    named = config["configurable"] if config else {}
    return {key: named[key] for key in _ADDRESS if key in named} or None


def state(snapshot: StateSnapshot | None) -> Json:
    if snapshot is None or snapshot.created_at is None:
        snapshot = StateSnapshot({}, (), {}, None, None, None, (), ())
    here, parent = checkpoint(snapshot.config), checkpoint(snapshot.parent_config)
    return {
        "values": snapshot.values,
        "next": snapshot.next,
        "tasks": [_task(task) for task in snapshot.tasks],
        "interrupts": snapshot.interrupts,
        "metadata": here and {**(snapshot.metadata or {}), "thread_id": here["thread_id"]},
        "created_at": snapshot.created_at,
        "checkpoint": here,
        "parent_checkpoint": parent,
        "checkpoint_id": here and here.get("checkpoint_id"),
        "parent_checkpoint_id": parent and parent.get("checkpoint_id"),
    }


def _task(task: PregelTask) -> Json:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": repr(task.error) if isinstance(task.error, BaseException) else task.error,
        "interrupts": task.interrupts,
        "checkpoint": None if isinstance(inner, StateSnapshot) else checkpoint(inner),
        "state": state(inner) if isinstance(inner, StateSnapshot) else None,
        "result": task.result,
    }
