"""Converts the rows of Aegra's tables, each given as a dict, to the server's records.

Columns that older releases of Aegra lack are optional. Each function adds to ``notes`` whatever it
could not keep as it was.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any

from pydantic import ValidationError

from surestep._runs.records import Json, Run, RunOptions, time_text
from surestep.migrate._values import Unconvertible
from surestep.server._adopting import Head
from surestep.server._aegra import owners
from surestep.server._aegra.auth import cron_caller
from surestep.server._bodies import Config, CronBody
from surestep.server._configs import configurable_of
from surestep.server._errors import Refusal, explain
from surestep.server._records import Assistant, Cron, Thread
from surestep.server._schedules import next_time, reader_for

_ENDED = ("success", "error", "timeout", "interrupted")


def time(text: str | None) -> Any:
    return text and time_text(datetime.fromisoformat(text))


def _times(row: Json) -> Json:
    created = time(row["created_at"])
    return {"created_at": created, "updated_at": time(row.get("updated_at")) or created}


def _owned(resource: str, metadata: Json | None, row: Json, notes: list[str]) -> Json:
    old = metadata or {}
    new = owners.owned(resource, old, row["user_id"])
    for key in old:
        note = (
            f"Its metadata's {key!r} was {old[key]!r}. It decides access, and is now {new[key]!r}."
        )
        if old[key] != new[key] and note not in notes:
            notes.append(note)
    return new


def thread(
    row: Json, ttl: Json | None, runs: list[Run], head: Head | None, notes: list[str]
) -> Thread:
    metadata = _owned("threads", row["metadata_json"], row, notes)
    record = Thread(thread_id=row["thread_id"], metadata=metadata, **_times(row))
    record.state_updated_at = head.time if head else record.created_at
    record.value_terms = head.value_terms if head else ""
    if row["status"] in ("idle", "interrupted", "error"):
        record.status = record.settled_status = row["status"]
    elif head:  # It was busy, and no run goes on here.
        record.status = record.settled_status = head.status
    if runs:
        record.config = {"configurable": configurable_of(runs[-1].options.config)}
        record.error = runs[-1].error if record.status == "error" else None
    if ttl:
        record.ttl_minutes, record.ttl_strategy = ttl["ttl_minutes"], ttl["strategy"]
        record.expires_at = time(ttl["expires_at"])
    return record


def run(row: Json, thread_row: Json, notes: list[str]) -> Run:
    job = row.get("execution_params") or {}
    asked = job.get("execution", {}) | job.get("behavior", {})
    modes = asked.get("stream_mode") or ["values"]
    options = RunOptions(
        input=row["input"],
        command=asked.get("command"),
        config=row.get("config") or {},
        context=row.get("context"),
        checkpoint=asked.get("checkpoint") or {},
        stream_mode=[modes] if isinstance(modes, str) else modes,
        subgraphs=asked.get("subgraphs", False),
        interrupt_before=asked.get("interrupt_before"),
        interrupt_after=asked.get("interrupt_after"),
        durability=asked.get("durability") or "async",
    )
    graph_id = job.get("graph_id") or (thread_row["metadata_json"] or {}).get("graph_id")
    record = Run(
        run_id=row["run_id"],
        thread_id=row["thread_id"],
        graph_id=graph_id or "",
        assistant_id=row["assistant_id"] or "",
        status=row["status"],
        metadata=job.get("run_metadata") or {},
        multitask_strategy=asked.get("multitask_strategy") or "enqueue",
        options=options,
        **_times(row),
    )
    if row["status"] in ("error", "timeout"):
        record.error = {"error": "Error", "message": row["error_message"] or ""}
    if row["status"] not in _ENDED:
        # Aegra may still be at work on it, or may have died long ago without ending it.
        record.status, record.cancel_reason = "interrupted", "Aegra had not ended it at the move."
        notes.append(f"Its run {record.run_id} was {row['status']}, and will not go on here.")
    return record


def assistant(row: Json, version: Json, notes: list[str]) -> Assistant:
    """``version`` is one of the assistant's versions, or the assistant's own row."""
    try:
        config = Config.model_validate(version["config"] or {}).model_dump(exclude_none=True)
    except ValidationError as error:
        raise Unconvertible(f"Its config is not valid. {explain(error)}.") from None
    return Assistant(
        assistant_id=row["assistant_id"],
        graph_id=version["graph_id"],
        name=version.get("name") or row["name"],
        description=version.get("description"),
        config=config,
        context=version.get("context") or {},
        metadata=_owned("assistants", version.get("metadata"), row, notes),
        version=version.get("version", 1),
        **_times(version),
    )


def cron(row: Json, notes: list[str]) -> Cron:
    """The cron has no next time, so it does not fire until it is given one."""
    schedule: str = row["schedule"]
    if len(fields := schedule.split()) == 6:
        schedule = " ".join([*fields[1:], fields[0]])  # Aegra has the seconds first.
    if schedule != row["schedule"]:
        notes.append(f"Its schedule {row['schedule']!r} is written {schedule!r} here.")
    payload: Json = dict(row["payload"] or {}, assistant_id=row["assistant_id"], schedule=schedule)
    if payload.pop("webhook", None):
        notes.append("Its webhook, which Aegra never called, is left out.")
    config = payload.get("config") or {}
    if payload.get("context") and config.get("configurable"):  # A run here takes only one of them.
        payload["context"] = config["configurable"] | payload["context"]
        payload["config"] = {key: value for key, value in config.items() if key != "configurable"}
    record = Cron(
        cron_id=row["cron_id"],
        assistant_id=row["assistant_id"],
        thread_id=row["thread_id"],
        user_id=row["user_id"],
        schedule=schedule,
        read_by=reader_for(schedule),  # Aegra reads schedules with croniter too.
        timezone=payload.get("timezone"),
        end_time=time(row["end_time"]),
        enabled=row["enabled"],
        on_run_completed=row["on_run_completed"],
        payload=payload,
        metadata=_owned("crons", row["metadata"], row, notes),
        caller=cron_caller(row["user_id"]),
        **_times(row),
    )
    try:
        CronBody.model_validate(payload)
        next_time(record)
    except (ValidationError, Refusal) as error:
        problem = error.detail if isinstance(error, Refusal) else f"{explain(error)}."
        raise Unconvertible(f"It could not fire here. {problem}") from None
    return record
