"""Small helpers of LangGraph's, which exist here because other packages call them."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, TypedDict

from surestep._engine.config import default_recursion_limit, merge_configs
from surestep._engine.program import without_ids
from surestep._langchain.bases import Runnable
from surestep._langchain.runnables import RunnableCallable, as_runnable
from surestep.checkpoint.base import uuid6
from surestep.config import get_config
from surestep.constants import CONF
from surestep.errors import ErrorCode
from surestep.runtime import Runtime
from surestep.store.base import NOT_PROVIDED, NotProvided
from surestep.types import TimeoutPolicy

DEFAULT_RUNTIME: Runtime[Any] = Runtime()
logger = logging.getLogger("surestep")


class DeprecatedKwargs(TypedDict):
    """Annotates the ``**kwargs`` of a function that takes none."""


class InvalidModuleError(Exception):
    """Never raised here, but an ``except`` clause may name it."""


class TranscriptConflictError(Exception):
    """Never raised here, but an ``except`` clause may name it."""


def create_error_message(*, message: str, error_code: ErrorCode) -> str:
    """Add the address of LangChain's page about the error."""
    page = f"https://docs.langchain.com/oss/python/langgraph/errors/{error_code.value}"
    return f"{message}\nFor troubleshooting, visit: {page}"


# Configs


def ensure_config(*configs: Any) -> Any:
    """Return a config with every key: the running node's, with ``configs`` laid over it."""
    with suppress(RuntimeError):  # No graph is running.
        configs = get_config(), *configs
    defaults: dict[str, Any] = {"tags": [], "metadata": {}, "callbacks": None}
    return {**defaults, "recursion_limit": default_recursion_limit(), **merge_configs(*configs)}


def patch_configurable(config: Mapping[str, Any] | None, patch: Mapping[str, Any]) -> Any:
    config = config or {}
    return {**config, CONF: {**config.get(CONF, {}), **patch}}


def recast_checkpoint_ns(ns: str) -> str:
    """Return a namespace with only the names of its nodes: no task ids and no call numbers."""
    return "|".join(part for part in without_ids(ns).split("|") if not part.isdigit())


# Nodes


def coerce_to_runnable(thing: Any, *, name: str | None, trace: bool) -> Runnable[Any, Any]:
    """Make a Runnable of anything that ``add_node`` accepts."""
    if isinstance(thing, Runnable):
        return thing
    if isinstance(thing, dict) or isgeneratorfunction(thing) or isasyncgenfunction(thing):
        return as_runnable(thing)  # type: ignore[no-any-return]
    return RunnableCallable(thing, name=name, trace=trace)


def coerce_timeout_policy(value: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
    return TimeoutPolicy.coerce(value)


# Checkpoints, as the tests of other savers make them


def empty_checkpoint() -> Any:
    """Return a checkpoint that holds nothing."""
    return {
        "v": 2,
        "id": str(uuid6(clock_seq=-2)),
        "ts": datetime.now(UTC).isoformat(),
        "channel_values": {},
        "channel_versions": {},
        "versions_seen": {},
        "pending_sends": [],
        "updated_channels": None,
    }


def copy_checkpoint(checkpoint: Any) -> Any:
    """Copy a checkpoint's own containers, and share the values in them."""
    return {
        **checkpoint,
        "channel_values": dict(checkpoint["channel_values"]),
        "channel_versions": dict(checkpoint["channel_versions"]),
        "versions_seen": {node: dict(seen) for node, seen in checkpoint["versions_seen"].items()},
        "pending_sends": list(checkpoint.get("pending_sends", ())),
        "updated_channels": checkpoint.get("updated_channels"),
    }


def create_checkpoint(
    checkpoint: Any, channels: Mapping[str, Any] | None, step: int, *, id: str | None = None
) -> Any:
    """Return a successor of ``checkpoint``, with the values of ``channels`` if they are given."""
    successor = copy_checkpoint(checkpoint)
    successor["id"] = id or str(uuid6(clock_seq=step))
    successor["ts"] = datetime.now(UTC).isoformat()
    successor["updated_channels"] = None
    if channels is not None:
        successor["channel_values"] = {
            key: channel.checkpoint()
            for key, channel in channels.items()
            if key in checkpoint["channel_versions"] and channel.is_available()
        }
    return successor


# For particular packages


def maybe_add_typed_methods(serde: Any) -> Any:
    """Return a serializer, which must have the typed methods already."""
    if not hasattr(serde, "dumps_typed"):
        raise TypeError(f"Give {type(serde).__name__} the methods dumps_typed and loads_typed.")
    return serde


def _ensure_ttl(ttl_config: Any, ttl: Any = NOT_PROVIDED) -> Any:
    """For the Valkey store: the TTL of an item, which is the store's unless it has its own."""
    return (ttl_config or {}).get("default_ttl") if isinstance(ttl, NotProvided) else ttl


def revive(serializer: object, stored: dict[str, Any]) -> Any:
    """`JsonPlusSerializer._reviver`, for the Redis saver, which writes LangChain's own JSON."""
    from langchain_core.load.load import Reviver

    if stored.get("lc") != 1:
        return stored
    return Reviver(allowed_objects="core", secrets_from_env=False)(stored)
