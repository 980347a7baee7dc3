"""Turns what clients and assistants ask for into what a graph is given."""

from __future__ import annotations

import dataclasses
from typing import Any

import attrs
from pydantic import BaseModel

from surestep._runs.records import Json, Run
from surestep.server._bodies import Config, warn_once
from surestep.server._users import User
from surestep.types import Command, Send

_SETTINGS = Config.model_fields.keys()
# Clients pass these on from the config that they were given. The server has its own values.
_REPLACED = frozenset(
    {"thread_id", "run_id", "assistant_id", "graph_id", "task_id"}
    | {"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
)
_FORBIDDEN = ("__pregel", "__probe", "__surestep", "langgraph_auth_")


def allowed_keys(given: Json) -> Json:
    """Leave out the keys by which a client could pose as another user, or steer the engine."""
    kept = {}
    for key, value in given.items():
        if key.startswith(_FORBIDDEN) or key == "if_busy":
            warn_once(f"A client may not set {key[:80]!r}. It was left out.")
        elif key not in _REPLACED:
            kept[key] = value
    return kept


def configurable_of(config: Json) -> Json:
    """The engine takes any key of a config that is no setting as configurable, so check those."""
    loose = {key: value for key, value in config.items() if key not in _SETTINGS}
    return allowed_keys(loose | config.get("configurable", {}))


def overlay(*layers: tuple[Json, Json]) -> tuple[Json, Json]:
    """Merge pairs of a config and a context, the later winning key by key.

    Older graphs read ``configurable`` and newer ones the context, so each gets the keys of both.
    """
    merged: Json = {}
    shared: Json = {}
    metadata: Json = {}
    for config, context in layers:
        merged |= {key: value for key, value in config.items() if key in _SETTINGS}
        shared |= configurable_of(config) | allowed_keys(context)
        metadata |= allowed_keys(config.get("metadata", {}))
    return merged | {"configurable": shared, "metadata": metadata}, dict(shared)


def with_keys(config: Json, **keys: Any) -> Any:
    return {**config, "configurable": {**config.get("configurable", {}), **keys}}


def with_server_keys(config: Json, user: User | None, **keys: Any) -> Any:
    """Add ``keys``, and the keys that say who is calling. Graphs expect those without auth too."""
    if user and config.get("configurable", {}).get("user_id") is None:
        keys["user_id"] = user.identity
    return with_keys(
        config,
        **keys,
        langgraph_auth_user=user,
        langgraph_auth_user_id=user.identity if user else "",
        langgraph_auth_permissions=user.permissions if user else [],
    )


def config_of(run: Run) -> Json:
    """Return the config that a run's graph gets, apart from who is calling."""
    config = run.options.config
    ids = {key: getattr(run, key) for key in ("thread_id", "run_id", "assistant_id", "graph_id")}
    metadata = allowed_keys(config.get("metadata", {}) | run.metadata) | ids
    attempt = {"run_attempt": run.attempt} if run.attempt else {}
    return {**with_keys(config, **ids), "metadata": metadata | attempt}


def context_for(schema: Any, context: Json) -> Any:
    """Build a context of the keys that its class has. The others are meant for ``configurable``."""
    if not isinstance(schema, type):
        return context or None
    if issubclass(schema, BaseModel):
        fields = schema.model_fields
        names = {*fields, *(field.alias for field in fields.values())}
        if schema.model_config.get("extra") == "allow":
            names.update(context)
    elif dataclasses.is_dataclass(schema):
        names = {field.name for field in dataclasses.fields(schema) if field.init}
    elif attrs.has(schema):
        names = {field.alias for field in attrs.fields(schema) if field.init}
    else:
        return context
    kept = {key: value for key, value in context.items() if key in names}
    try:
        return schema(**kept)
    except (TypeError, ValueError):
        if kept:
            raise
        return None  # The class has required fields, and the run was given no context at all.


def command_of(given: Json) -> Command[Any]:
    update = given.get("update")
    if isinstance(update, list) and all(_is_pair(item) for item in update):
        update = [tuple(pair) for pair in update]
    goto = [
        target if isinstance(target, str) else Send(target["node"], target.get("input"))
        for target in given.get("goto", ())
    ]
    return Command(update=update or None, resume=given.get("resume"), goto=goto or ())


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)
