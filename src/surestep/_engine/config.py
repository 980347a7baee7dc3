"""Works out a run's config, and whether the run is part of another."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from surestep._context import CURRENT_CONFIG, TASK, current_task
from surestep._langchain.bases import var_child_runnable_config
from surestep._langchain.listeners import join_callbacks
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER

if TYPE_CHECKING:
    from surestep._engine.program import Program
    from surestep._engine.task import Task

Config = dict[str, Any]

DEFAULT_RECURSION_LIMIT = int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "10007"))

_SETTINGS = {"callbacks", "max_concurrency", "recursion_limit", "run_id", "run_name"}
_ADDRESS = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map"}
_LABELS = _ADDRESS - {"checkpoint_map"} | {"task_id", "run_id", "assistant_id", "graph_id"}


def merge_configs(*configs: Any) -> Config:
    """Combine configs, the later winning. A key that is no setting counts as configurable."""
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
    """Return the ``configurable`` of a caller's config, having checked that it is one."""
    try:
        return (config.get(CONF) or {}) if config else {}
    except AttributeError:
        example = {CONF: {"thread_id": "1"}}
        raise TypeError(f"The config must be a dict such as {example}, not {config!r}.") from None


def resolve(bound: Any, given: Any) -> tuple[Config, Task | None, bool]:
    """Return a run's config, the task that it was started in, and whether it is a subgraph.

    A graph that is called inside a node is a subgraph of the node's run, and shares its
    thread, unless the call names a thread of its own.
    """
    own = configurable_of(given)
    task, nested, ambient = current_task.get(), False, var_child_runnable_config.get()
    if task or ambient or TASK in own:
        config, task, nested = _resolve_inside(bound, given, own, task, ambient)
    else:
        config = merge_configs(bound, given)
    for key, value in config[CONF].items():
        if key in _LABELS and value:
            metadata = config.setdefault("metadata", {})
            if key not in metadata or (task and not nested):
                metadata[key] = value
    return config, task, nested


def _resolve_inside(
    bound: Any, given: Any, own: Config, task: Task | None, ambient: Any
) -> tuple[Config, Task | None, bool]:
    """For a graph that is called in a node, or in some other Runnable."""
    if ambient is CURRENT_CONFIG:
        ambient = task and task.inheritance()
    elif ambient and task is None:
        task = ambient.get(CONF, {}).get(TASK)
    task = own.get(TASK, task)
    if task is not None and task.finished:  # something that the node left running
        task = ambient = None

    nested = task is not None
    if task is not None:
        thread = own.get("thread_id", given.get("thread_id") if given else None)
        if thread is not None:
            nested = TASK in own and str(thread) == task.run.thread_id
    if ambient and given and given.get("callbacks"):
        ambient = {**ambient, "callbacks": None}  # the given ones descend from these
    if not nested and (task or TASK in own):
        ambient = _without_run(ambient, _ADDRESS)
        given = _without_run(given, _ADDRESS - {"thread_id"}) if TASK in own else given
    config = merge_configs(ambient, bound, given)
    if ambient:
        for key in ("run_id", "run_name"):
            if not any(c and c.get(key) for c in (bound, given)):
                config.pop(key, None)
    return config, task, nested


def inherit(bound: Any, task: Task) -> Config:
    """Return the config of a graph that is itself a node."""
    return merge_configs(bound, task.inheritance()) if bound else task.inheritance().copy()


def _without_run(config: Any, keys: set[str]) -> Any:
    """Drop what ties a config to the run that it came from."""
    if not config:
        return None
    configurable = config.get(CONF) or {}
    kept = {k: v for k, v in configurable.items() if k not in keys and not k.startswith("__pregel")}
    return {**config, CONF: kept}


def saver_of(graph: Program, config: Config) -> Any:
    """Return the saver of a graph that is nobody's subgraph, or None."""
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
