"""What clients may send."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from surestep._runs.records import Json
from surestep.server import _json
from surestep.server._errors import log
from surestep.server._thread_ids import ThreadId

Id = Annotated[str, AfterValidator(lambda text: str(UUID(text)))]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # Postgres cannot store NUL as text.
Limit = Annotated[int, Field(ge=1, le=1000)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
IfExists = Literal["raise", "do_nothing"]
CancelAction = Literal["interrupt", "rollback"]
StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
    "lifecycle",
]
AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
MAX_METADATA_BYTES = 2**18
"""Every fact in it is indexed, which takes time."""
_YEAR = 365 * 24 * 3600


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    log.warning("%s", message)


class Body(BaseModel):
    """A null counts as a key that was left out."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None}
        for key in sorted(given.keys() - cls.__pydantic_fields__.keys())[:10]:
            warn_once(f"A request has {key[:80]!r}, which is not supported, and has no effect.")
        if "metadata" in given and len(_json.dumps(given["metadata"])) > MAX_METADATA_BYTES:
            raise ValueError(f"metadata may have at most {MAX_METADATA_BYTES} bytes")
        return given


class Paging(Body):
    limit: Limit = 10
    offset: Count = 0
    sort_by: str = "created_at"
    sort_order: Annotated[Literal["asc", "desc"], BeforeValidator(lambda v: str(v).lower())] = (
        "desc"
    )
    select: Annotated[list[str], AsList] = []
    metadata: Json = {}


class Config(BaseModel, extra="allow"):
    configurable: Json | None = None
    metadata: Json | None = None
    tags: list[str] | None = None
    recursion_limit: Annotated[int, Field(ge=1)] | None = None
    max_concurrency: Annotated[int, Field(ge=1)] | None = None
    run_name: str | None = None


def _checked_config(config: Json) -> Json:
    return Config.model_validate(config).model_dump(exclude_none=True)


ConfigJson = Annotated[Json, AfterValidator(_checked_config)]


class Checkpoint(BaseModel):
    """The thread is always the one in the path, whichever is named here."""

    checkpoint_ns: Text | None = None
    checkpoint_id: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_id_or_config(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"checkpoint_id": given}
        return given.get("configurable", given) if isinstance(given, dict) else given

    def address(self) -> Json:
        return {key: value for key, value in self if value}


class AtCheckpoint(Body):
    checkpoint: Checkpoint | None = None
    checkpoint_id: Text | None = None

    def address(self) -> Json:
        named = {"checkpoint_id": self.checkpoint_id} if self.checkpoint_id else {}
        return named | (self.checkpoint.address() if self.checkpoint else {})


class SendBody(BaseModel):
    node: str
    input: Any = None


class CommandBody(Body):
    resume: Any = None
    update: Any = None
    goto: Annotated[list[str | SendBody], AsList] = []


class RunBody(AtCheckpoint):
    assistant_id: Text
    input: Any = None
    command: CommandBody | None = None
    config: ConfigJson = {}
    context: Json = {}
    metadata: Json = {}
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool = True
    stream_mode: Annotated[list[StreamMode], AsList] = []
    stream_subgraphs: bool = False
    stream_resumable: bool = False
    strict_resume: bool = False
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback"] = "enqueue"
    if_not_exists: Literal["reject", "create"] = "reject"
    webhook: Text | None = None
    after_seconds: Annotated[float, Field(ge=0, le=100 * _YEAR)] = 0


def _in_utc(time: datetime) -> datetime:
    try:
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError("give a time in the years 1 to 9999, in UTC") from None


class CronBody(RunBody):
    schedule: Text
    timezone: Text | None = None
    end_time: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] | None = None


class Ttl(Body):
    ttl: Annotated[float, Field(ge=0, le=100 * _YEAR / 60)]
    strategy: Literal["delete", "keep_latest"] = "delete"


class Update(Body):
    values: Any = None
    command: CommandBody | None = None
    as_node: str | None = None


class Superstep(Body):
    updates: list[Update]


class ThreadChange(Body):
    metadata: Json = {}
    ttl: Ttl | None = None


class NewThread(ThreadChange):
    thread_id: ThreadId | None = None
    if_exists: IfExists = "raise"
    supersteps: list[Superstep] = []
