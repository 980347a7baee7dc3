"""Merges and reads configs."""

from __future__ import annotations

import os
from typing import Any

from surestep._engine.program import Program
from surestep._langchain.listeners import join_callbacks
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER

Config = dict[str, Any]


def default_recursion_limit() -> int:
    """It is read at each use, since a server sets its project's variables after this import."""
    return int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "10007"))


DEFAULT_RECURSION_LIMIT = default_recursion_limit()

_SETTINGS = {"callbacks", "max_concurrency", "recursion_limit", "run_id", "run_name"}


def merge_configs(*configs: Any) -> Config:
    """Combine configs, of which the later win. An unknown key goes into ``configurable``."""
    merged: Config = {CONF: {}}
    for config in filter(None, configs):
        for key, value in config.items():
            if value is None:
                continue
            if key in (CONF, "metadata"):
                merged[key] = {**merged.get(key, {}), **value}
            elif key == "callbacks":
                merged[key] = join_callbacks(merged.get(key), value)
            elif key in _SETTINGS:
                merged[key] = value
            elif key == "tags":
                merged[key] = list(dict.fromkeys([*merged.get(key, ()), *value]))
            else:
                merged[CONF][key] = value
    return merged


def configurable_of(config: Any) -> Config:
    """Return the ``configurable`` of a caller's config. Raise if the config is not a dict."""
    try:
        return (config.get(CONF) or {}) if config else {}
    except AttributeError:
        example = {CONF: {"thread_id": "1"}}
        raise TypeError(f"The config must be a dict such as {example}, not {config!r}.") from None


def recursion_limit_of(config: Config) -> int:
    limit: int = config.get("recursion_limit", default_recursion_limit())
    if limit < 1:
        raise ValueError("recursion_limit must be at least 1")
    return limit


def saver_of(graph: Program, config: Config) -> Any:
    """Return the saver of an outermost graph, or None."""
    saver = config[CONF].get(CONFIG_KEY_CHECKPOINTER)
    saver = graph.checkpointer if saver is None else saver
    if saver is True:
        raise RuntimeError(
            "checkpointer=True cannot be used for root graphs. It makes a subgraph remember "
            "between calls; give the outermost graph a saver."
        )
    return None if saver is False else saver


def thread_id_of(config: Config) -> str:
    thread_id = config[CONF].get("thread_id")
    if thread_id is None:
        raise ValueError(
            "Checkpointer requires one or more of the following 'configurable' keys: thread_id. "
            "Pass a config such as {'configurable': {'thread_id': '1'}}."
        )
    return str(thread_id)


def address(thread_id: str, ns: str, checkpoint_id: str | None = None) -> Any:
    configurable = {"thread_id": thread_id, "checkpoint_ns": ns}
    if checkpoint_id:
        configurable["checkpoint_id"] = checkpoint_id
    return {CONF: configurable}
