"""The saver protocol: what a graph asks of whatever keeps its threads."""

from __future__ import annotations

import builtins
import re
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, Generic, Literal, NamedTuple, NotRequired, Self, TypedDict, TypeVar, cast

from surestep._keys import ERROR, INTERRUPT, RESUME, SCHEDULED
from surestep._langchain.bases import RunnableConfig
from surestep._storage.serializer.base import SerializerProtocol

V = TypeVar("V", int, float, str)
PendingWrite = tuple[str, str, Any]
"""A task's id, the key that it wrote to, and the value."""
ChannelVersions = dict[str, str | int | float]

WRITES_IDX_MAP = {ERROR: -1, SCHEDULED: -2, INTERRUPT: -3, RESUME: -4}
"""The writes that a task has at most one of, and the position that each is stored at."""

EXCLUDED_METADATA_KEYS = {
    "checkpoint_id",
    "checkpoint_map",
    "checkpoint_ns",
    "if_busy",
    "langgraph_checkpoint_ns",
    "langgraph_node",
    "langgraph_path",
    "langgraph_step",
    "langgraph_triggers",
    "thread_id",
}


class CheckpointMetadata(TypedDict, total=False):
    """How a checkpoint came about. Scalars from the run's config are kept beside these keys."""

    source: Literal["input", "loop", "update", "fork"]
    step: int
    parents: dict[str, str]
    """For each enclosing graph's namespace, the checkpoint that it was at."""
    run_id: str


class Checkpoint(TypedDict):
    """A thread's state between two steps."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: ChannelVersions
    versions_seen: dict[str, ChannelVersions]
    updated_channels: list[str] | None


class CheckpointTuple(NamedTuple):
    """A checkpoint, where it is kept, and what the tasks that follow it have written."""

    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: RunnableConfig | None = None
    pending_writes: list[PendingWrite] | None = None


class DeltaChannelHistory(TypedDict):
    """A type that other packages' savers import. surestep never asks them for one."""

    writes: list[PendingWrite]
    seed: NotRequired[Any]


class _DefaultSerializer:
    """Stands for the default codec, which is imported when a saver first needs it."""

    def __get__(self, saver: object, owner: type) -> SerializerProtocol:
        from surestep._storage.serializer.jsonplus import JsonPlusSerializer

        BaseCheckpointSaver.serde = serde = JsonPlusSerializer()
        return serde


class BaseCheckpointSaver(Generic[V]):
    """Subclass this to keep threads somewhere new.

    A graph needs `get_tuple`, `list`, `put` and `put_writes`, or their async forms. A config
    names a checkpoint by the ``thread_id``, ``checkpoint_ns`` and ``checkpoint_id`` in its
    ``configurable``.
    """

    serde = cast(SerializerProtocol, _DefaultSerializer())

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        if serde is not None:
            self.serde = serde

    @property
    def config_specs(self) -> builtins.list[Any]:
        """The configurable fields that this saver adds to a graph's."""
        return []

    def get(self, config: RunnableConfig) -> Checkpoint | None:
        """Return only the checkpoint of `get_tuple`."""
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the named checkpoint, or with no id the newest of the namespace."""
        raise NotImplementedError

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield the checkpoints that match ``config``, newest first.

        Their metadata must hold the items of ``filter``, and they must be older than ``before``.
        """
        raise NotImplementedError

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a child of the checkpoint that ``config`` names, and return its own config."""
        raise NotImplementedError

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store what a task wrote after the named checkpoint.

        A write named in `WRITES_IDX_MAP` replaces the task's earlier write of that name. The task's
        other writes are stored only the first time.
        """
        raise NotImplementedError

    def delete_thread(self, thread_id: str) -> None:
        """Remove everything that is stored for a thread."""
        raise NotImplementedError

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove the checkpoints whose metadata has one of these run ids, and their writes."""
        raise NotImplementedError

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread, with its history, to a new id."""
        raise NotImplementedError

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove the history of these threads, or with ``strategy="delete"`` all of them."""
        raise NotImplementedError

    async def aget(self, config: RunnableConfig) -> Checkpoint | None:
        """The async form of `get`."""
        found = await self.aget_tuple(config)
        return found.checkpoint if found else None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The async form of `get_tuple`."""
        raise NotImplementedError

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """The async form of `list`."""
        raise NotImplementedError
        yield  # Makes this an async generator, as its overrides are.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """The async form of `put`."""
        raise NotImplementedError

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """The async form of `put_writes`."""
        raise NotImplementedError

    async def adelete_thread(self, thread_id: str) -> None:
        """The async form of `delete_thread`."""
        raise NotImplementedError

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """The async form of `delete_for_runs`."""
        raise NotImplementedError

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The async form of `copy_thread`."""
        raise NotImplementedError

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """The async form of `prune`."""
        raise NotImplementedError

    def get_next_version(self, current: V | None, channel: None) -> V:
        """Return a version greater than ``current``. Override this for versions that are text."""
        if isinstance(current, str):
            raise NotImplementedError
        return cast(V, (current or 0) + 1)  # type: ignore[redundant-cast,unused-ignore]

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """Return this saver: the default codec finds a graph's classes through its schemas."""
        return self


def get_checkpoint_id(config: RunnableConfig) -> str | None:
    """Return the id of the checkpoint that ``config`` names, if it names one."""
    return cast("str | None", config["configurable"].get("checkpoint_id"))


_SECRET = re.compile(
    r"(^|_)(password|passwd|passphrase|secret|credentials?|authorization|apikey)(_|$)"
    r"|(^|_)(token|jwt|bearer|cookie|(api|access|private|signing|encryption)_keys?)$"
    r"|(^|_)(openai|anthropic|azure|aws|cohere|gemini|google|groq|langsmith|mistral|openrouter"
    r"|pinecone|stripe|tavily|aes|auth|client|license|master|service|ssh)_keys?$"
)
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|(?i:\b(password|pwd|api_?key|access_token)=\S)"
    r"|^(sk[-_][\w-]{20}|Bearer \S{16}|-----BEGIN [A-Z ]*PRIVATE KEY)"
)
"""A URL or connection string with a password, or a key or token in a well-known form."""


@lru_cache(maxsize=1024)
def _may_be_stored(key: object) -> bool:
    if not isinstance(key, str) or key.startswith("__") or key in EXCLUDED_METADATA_KEYS:
        return False
    return not names_secret(key)


def _holds_secret(value: object) -> bool:
    return isinstance(value, str) and _SECRET_VALUE.search(value) is not None


def names_secret(name: str) -> bool:
    return bool(_SECRET.search(re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]", "_", name).lower()))


def get_checkpoint_metadata(
    config: RunnableConfig, metadata: CheckpointMetadata
) -> CheckpointMetadata:
    """Return ``metadata`` with the scalars of the config's metadata and ``configurable``.

    Keys that plainly name a secret, such as ``api_key`` or ``accessToken``, are left out, and so
    are values that plainly hold one, such as a URL with a password.
    """
    merged: dict[str, Any] = dict(metadata)
    for source in (config.get("metadata"), config.get("configurable")):
        for key, value in (source or {}).items():
            is_scalar = isinstance(value, (str, int, float))
            if is_scalar and _may_be_stored(key) and not _holds_secret(value):
                merged.setdefault(key, value)
    for key, value in merged.items():
        # Other savers put metadata in Postgres's jsonb, which has no NUL.
        if isinstance(value, str) and "\0" in value:
            merged[key] = value.replace("\0", "")
    return cast(CheckpointMetadata, merged)


def get_serializable_checkpoint_metadata(
    config: RunnableConfig, metadata: CheckpointMetadata
) -> CheckpointMetadata:
    """As `get_checkpoint_metadata`, without the ``writes`` that old checkpoints carry."""
    merged = get_checkpoint_metadata(config, metadata)
    cast("dict[str, Any]", merged).pop("writes", None)
    return merged


def writes_sort_key(task_path: str, task_id: str = "", idx: int = 0) -> tuple[str, str, int]:
    """Return what a checkpoint's pending writes are ordered by."""
    return task_path, task_id, idx
