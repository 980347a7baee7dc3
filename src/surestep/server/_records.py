"""What the server stores beside the threads' checkpoints. A new field needs a default."""

from __future__ import annotations

import attrs

from surestep._runs.records import Json, now
from surestep._runs.tables import prose, secret, secret_text


@attrs.define(kw_only=True)
class Assistant:
    assistant_id: str
    graph_id: str
    name: str = attrs.field(metadata=prose)
    description: str | None = attrs.field(default=None, metadata=secret_text)
    config: Json = attrs.field(factory=dict, metadata=secret)
    context: Json = attrs.field(factory=dict, metadata=secret)
    metadata: Json = attrs.Factory(dict)
    version: int = 1
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)


@attrs.define(kw_only=True)
class Thread:
    """A thread's values are not here: they are read from its newest checkpoint."""

    thread_id: str
    status: str = "idle"
    """Besides the statuses that clients know there is "deleting", which hides the thread."""
    settled_status: str = "idle"
    """What the status is whenever no run is active."""
    metadata: Json = attrs.Factory(dict)
    config: Json = attrs.field(factory=dict, metadata=secret)
    error: Json | None = attrs.field(default=None, metadata=secret)
    value_terms: str = ""
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)
    state_updated_at: str = attrs.Factory(now)
    ttl_minutes: float | None = None
    ttl_strategy: str | None = None
    expires_at: str | None = None
    """When the sweeper looks at the thread next. A later change of state puts its expiry off."""


@attrs.define(kw_only=True)
class Cron:
    cron_id: str
    assistant_id: str
    thread_id: str | None
    user_id: str | None
    schedule: str
    read_by: str = "cronsim"
    """The library that says what its schedule means."""
    timezone: str | None
    end_time: str | None
    next_run_date: str | None = None
    enabled: bool = attrs.field(converter=bool)
    on_run_completed: str | None
    payload: Json = attrs.field(metadata=secret)
    metadata: Json
    caller: Json | None = attrs.field(metadata=secret)
    created_at: str = attrs.Factory(now)
    updated_at: str = attrs.Factory(now)


@attrs.define(kw_only=True)
class Webhook:
    """A webhook that has yet to be delivered."""

    run_id: str
    url: str = ""
    """Only format 1 filled this in. The URL is in the payload, where it can be encrypted."""
    payload: Json = attrs.field(metadata=secret)
    due_at: str = attrs.Factory(now)
    attempt: int = 0
