"""A run as it is stored. To give runs a new field, add it here with a default."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

import attrs

from surestep._runs.tables import secret, secret_text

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
class RunOptions:
    """What a run was asked to do. A served run has JSON here, and a `Fleet`'s has any values."""

    input: Any = None
    command: Json | None = None
    config: Json = attrs.Factory(dict)
    context: Any = None
    checkpoint: Json = attrs.Factory(dict)
    """The ``checkpoint_id`` and ``checkpoint_ns`` to start from, if not the newest."""
    output_keys: Any = None
    stream_mode: list[str] = attrs.Factory(list)
    subgraphs: bool = False
    resumable: bool = False
    """Whether the run's events are kept for clients that join later."""
    interrupt_before: Any = None
    interrupt_after: Any = None
    durability: str = "sync"
    strict_resume: bool = False
    webhook: str | None = None
    temporary: bool = False
    """Whether the thread was made for this run, and is deleted after the run."""


def options_of(stored: RunOptions | Json) -> RunOptions:
    """Read stored options, ignoring any that a later release has added during a deploy."""
    if isinstance(stored, RunOptions):
        return stored
    names = attrs.fields_dict(RunOptions).keys() & stored.keys()
    return RunOptions(**{name: stored[name] for name in names})


@attrs.define(kw_only=True)
class Run:
    run_id: str
    thread_id: str
    graph_id: str
    assistant_id: str = ""
    status: str = "pending"
    metadata: Json = attrs.Factory(dict)
    multitask_strategy: str = "enqueue"
    options: RunOptions = attrs.field(factory=RunOptions, converter=options_of, metadata=secret)
    caller: Json | None = attrs.field(default=None, metadata=secret)
    """The authenticated user, until the run has ended."""
    result: Any = attrs.field(default=None, metadata=secret)
    """What a `Fleet`'s run returned. A served run's result is read from its thread."""
    error: Json | None = attrs.field(default=None, metadata=secret)
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)
    due_at: str | None = None
    """For a delayed run that has not begun, the time at which it may begin."""
    started_at: str | None = None
    attempt: int = 0
    lost_attempts: int = 0
    """How many attempts stored no outcome, as when the process was killed."""
    start_position: str | None = None
    """The thread's `Position` before the first attempt, if the run brings no new input."""
    end_position: str | None = None
    """For a `Fleet`'s run, the thread's `Position` after the run."""
    cancel_action: str | None = None
    cancel_reason: str | None = attrs.field(default=None, metadata=secret_text)

    @property
    def losses(self) -> int:
        """Count the lost attempts. If the run is still "running", its last attempt was lost."""
        return self.lost_attempts + (self.status == "running")

    def seconds_to_wait(self) -> float:
        return max(seconds_until(self.due_at), 0) if self.due_at and not self.cancel_action else 0
