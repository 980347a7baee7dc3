"""What the server stores beside the threads' checkpoints. docs/serving.md describes the format."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

import attrs

Json = dict[str, Any]

ACTIVE = ("pending", "running")
"""The statuses of a run that has not ended."""


def now(plus_seconds: float = 0) -> str:
    return time_text(datetime.now(UTC) + timedelta(seconds=plus_seconds))


def time_text(time: datetime) -> str:
    """All times are stored in one zone and at one width, so that they sort as text."""
    return time.astimezone(UTC).isoformat(timespec="microseconds")


def seconds_until(time: str) -> float:
    return (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()


@attrs.define(kw_only=True)
class Assistant:
    assistant_id: str
    graph_id: str
    name: str
    description: str | None = None
    config: Json = attrs.Factory(dict)
    context: Json = attrs.Factory(dict)
    metadata: Json = attrs.Factory(dict)
    version: int = 1
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)


@attrs.define(kw_only=True)
class Thread:
    """Its values are not here: they are read from its newest checkpoint."""

    thread_id: str
    status: str = "idle"
    """Besides those that clients know, "deleting", which hides the thread from them."""
    settled_status: str = "idle"
    """What the status is whenever no run is active."""
    metadata: Json = attrs.Factory(dict)
    config: Json = attrs.Factory(dict)
    error: Json | None = None
    value_terms: str = ""
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)
    state_updated_at: str = attrs.Factory(now)
    ttl_minutes: float | None = None
    ttl_strategy: str | None = None
    expires_at: str | None = None


@attrs.define(kw_only=True)
class Run:
    run_id: str
    thread_id: str
    assistant_id: str
    graph_id: str
    status: str = "pending"
    metadata: Json = attrs.Factory(dict)
    multitask_strategy: str = "enqueue"
    kwargs: Json = attrs.Factory(dict)
    """The request's settings, laid over the assistant's."""
    caller: Json | None = None
    """The authenticated user, until the run has ended."""
    error: Json | None = None
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)
    due_at: str | None = None
    started_at: str | None = None
    attempt: int = 0
    lost_attempts: int = 0
    """How many attempts ended without a word, as when the process is killed."""
    start_position: str | None = None
    """Where the thread stood at first, for a run that continues it and brings no new input."""
    cancel_action: str | None = None
    cancel_reason: str | None = None

    def begin_attempt(self) -> Json:
        """Count one more attempt, and return the fields that this changes."""
        self.lost_attempts += self.status == "running"
        self.attempt += 1
        self.status, self.updated_at = "running", now()
        self.started_at = self.started_at or self.updated_at
        changed = "status", "attempt", "lost_attempts", "started_at", "updated_at"
        return {name: getattr(self, name) for name in changed}


@attrs.define(kw_only=True)
class Cron:
    cron_id: str
    assistant_id: str
    thread_id: str | None
    user_id: str | None
    schedule: str
    timezone: str | None
    end_time: str | None
    next_run_date: str | None = None
    enabled: bool = attrs.field(converter=bool)
    on_run_completed: str | None
    payload: Json
    metadata: Json
    caller: Json | None
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)


@attrs.define(kw_only=True)
class Webhook:
    """One that has yet to be delivered."""

    run_id: str
    url: str
    payload: Json
    due_at: str = attrs.Factory(now)
    attempt: int = 0


VERSION = 1


def _statements(text: str, blob: str, serial: str) -> list[str]:
    times = f"created_at {text} NOT NULL, updated_at {text} NOT NULL"
    metadata = f"metadata {text} NOT NULL, terms {text} NOT NULL"
    assistant = (
        f"assistant_id {text} NOT NULL, graph_id {text} NOT NULL, name TEXT NOT NULL, "
        f"description TEXT, {metadata}, version INTEGER NOT NULL, {times}, "
        f"config {blob}, context {blob}"
    )
    tables = {
        "assistants": f"{assistant}, PRIMARY KEY (assistant_id)",
        "versions": f"{assistant}, PRIMARY KEY (assistant_id, version)",
        "threads": f"thread_id {text} PRIMARY KEY, status {text} NOT NULL, {metadata}, "
        f"value_terms {text} NOT NULL, settled_status {text} NOT NULL, {times}, "
        f"state_updated_at {text} NOT NULL, ttl_minutes DOUBLE PRECISION, ttl_strategy {text}, "
        f"expires_at {text}, config {blob}, error {blob}",
        "runs": f"arrival {serial} PRIMARY KEY, run_id {text} NOT NULL, "
        f"thread_id {text} NOT NULL, assistant_id {text} NOT NULL, graph_id {text} NOT NULL, "
        f"status {text} NOT NULL, {metadata}, multitask_strategy {text} NOT NULL, {times}, "
        f"due_at {text}, started_at {text}, attempt INTEGER NOT NULL, "
        f"lost_attempts INTEGER NOT NULL, start_position {text}, cancel_action {text}, "
        f"cancel_reason {text}, error {blob}, caller {blob}, kwargs {blob}, "
        "UNIQUE (thread_id, run_id)",
        "crons": f"cron_id {text} PRIMARY KEY, assistant_id {text} NOT NULL, thread_id {text}, "
        f"user_id {text}, schedule {text} NOT NULL, timezone {text}, end_time {text}, "
        f"next_run_date {text}, enabled BOOLEAN NOT NULL, on_run_completed {text}, {metadata}, "
        f"{times}, caller {blob}, payload {blob}",
        "webhooks": f"run_id {text} PRIMARY KEY, url {text} NOT NULL, due_at {text} NOT NULL, "
        f"attempt INTEGER NOT NULL, payload {blob}",
        "lease": f"id INTEGER PRIMARY KEY, owner {text} NOT NULL, expires DOUBLE PRECISION",
    }
    indexes = {
        "newest": "threads (created_at, thread_id)",
        "expiring": "threads (expires_at) WHERE expires_at IS NOT NULL",
        "active": "runs (thread_id) WHERE status IN ('pending', 'running')",
    }
    return [
        *(f"CREATE TABLE surestep_server_{name} ({columns})" for name, columns in tables.items()),
        *(f"CREATE INDEX surestep_server_{n} ON surestep_server_{on}" for n, on in indexes.items()),
    ]


STATEMENTS = {
    "sqlite": _statements("TEXT", "BLOB", "INTEGER"),
    "postgres": _statements('TEXT COLLATE "C"', "BYTEA", "BIGINT GENERATED ALWAYS AS IDENTITY"),
}
