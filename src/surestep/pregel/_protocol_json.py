"""Converts between surestep's types and the JSON that `RemoteGraph` exchanges with a server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from surestep.types import Command, Interrupt, PregelTask, Send, StateSnapshot

Json = dict[str, Any]

_ADDRESS = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")
_LOCAL = (*_ADDRESS, "thread_id", "run_id", "task_id", "assistant_id", "graph_id", "if_busy")
_UNSENDABLE: Any = object()


def checkpoint_in(configurable: Mapping[str, Any]) -> Json:
    return {key: configurable[key] for key in _ADDRESS if configurable.get(key)}


def sendable(config: Json) -> Json:
    """Keep what JSON can carry, but nothing that describes the caller's own run or user."""
    kept: Json = {key: config[key] for key in ("recursion_limit", "tags") if key in config}
    for section in "metadata", "configurable":
        kept[section] = {
            key: value
            for key, value in _plain(config.get(section, {})).items()
            if key not in _LOCAL and not key.startswith(("__", "langgraph_"))
        }
    return kept


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        pairs = ((key, _plain(item)) for key, item in value.items() if isinstance(key, str))
        return {key: item for key, item in pairs if item is not _UNSENDABLE}
    if isinstance(value, list | tuple):
        return [item for item in map(_plain, value) if item is not _UNSENDABLE]
    return value if isinstance(value, str | int | float | UUID | None) else _UNSENDABLE


def command(given: Command[Any]) -> Json:
    targets = [given.goto] if isinstance(given.goto, str | Send) else given.goto
    goto = [{"node": to.node, "input": to.arg} if isinstance(to, Send) else to for to in targets]
    return {"resume": given.resume, "update": given.update, "goto": goto or None}


def interrupts(given: Iterable[Json]) -> tuple[Interrupt[Any], ...]:
    return tuple(
        Interrupt(one["value"], one["id"], response_schema=one.get("response_schema"))
        for one in given
    )


def split_interrupts(values: Any) -> tuple[Any, Iterable[Json]]:
    if not isinstance(values, dict) or "__interrupt__" not in values:
        return values, ()
    values = dict(values)
    return values, values.pop("__interrupt__")


def config_at(checkpoint: Json | None) -> Any:
    return checkpoint and {"configurable": dict(checkpoint)}


def snapshot(state: Json, thread_id: str) -> StateSnapshot:
    tasks = tuple(
        PregelTask(
            task["id"],
            task["name"],
            tuple(task.get("path") or ()),
            Exception(task["error"]) if task.get("error") else None,
            interrupts(task["interrupts"]),
            snapshot(task["state"], thread_id) if task["state"] else config_at(task["checkpoint"]),
            task.get("result"),
        )
        for task in state["tasks"]
    )
    return StateSnapshot(
        state["values"],
        tuple(state["next"]),
        config_at(state["checkpoint"] or {"thread_id": thread_id}),
        state["metadata"],
        state["created_at"],
        config_at(state["parent_checkpoint"]),
        tasks,
        interrupts(state["interrupts"]),
    )


def picture(drawing: Json) -> Any:
    from langchain_core.runnables.graph import Edge, Graph, Node

    nodes = {}
    for node in drawing["nodes"]:
        id, data = str(node["id"]), node.get("data", {})
        name = data.get("name", id) if isinstance(data, dict) else id
        nodes[id] = Node(id, name, data, node.get("metadata"))
    return Graph(nodes, [Edge(**edge) for edge in drawing["edges"]])
