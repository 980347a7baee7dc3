"""Streams a graph, and turns its chunks into the events of the protocol's stream modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message

from surestep.constants import TAG_HIDDEN
from surestep.server import _views
from surestep.server._graphs import Graph
from surestep.server._records import Json

Namespace = tuple[str, ...]

_INTERRUPT = "__interrupt__"
_SOURCES = {"messages-tuple": "messages", "lifecycle": "tasks", "events": "values"}
"""The engine's mode behind each of those that it does not have."""
_TOOL_EVENTS = {
    "tool-started": ("on_tool_start", "input", "input"),
    "tool-output-delta": ("on_tool_event", "data", "delta"),
    "tool-finished": ("on_tool_end", "output", "output"),
    "tool-error": ("on_tool_error", "error", "message"),
}
"""For each of the engine's: the protocol's name, its key for the content, and the engine's key."""


def mode_of(event_name: str) -> str:
    name = event_name.partition("|")[0]
    return "messages-tuple" if name == "messages" else name.partition("/")[0]


class Translator:
    """It also learns how the run ended, which saves reading the thread afterwards."""

    def __init__(
        self, modes: Sequence[str], subgraphs: bool, publish: Callable[[str, Any], None]
    ) -> None:
        self._modes, self._subgraphs, self._publish = frozenset(modes), subgraphs, publish
        self.values: Any = None
        self.paused = False
        self.interrupts: dict[str, Any] = {}
        self._messages: dict[str | None, Any] = {}
        self._tool_names: dict[str, str] = {}
        self._open_subgraphs: list[Namespace] = []

    async def run(self, graph: Graph, input: Any, config: Any, **options: Any) -> None:
        sources = {_SOURCES.get(mode, mode) for mode in self._modes} | {"values", "updates"}
        nested = self._subgraphs or "lifecycle" in self._modes
        options |= {"stream_mode": list(sources), "subgraphs": nested}

        def take(chunk: Any) -> None:
            self._translate(*(chunk if nested else ((), *chunk)))

        if "events" not in self._modes:
            chunks: Any = graph.astream(input, config, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    take(chunk)
            return
        async with aclosing(graph.astream_events(input, config, **options)) as events:
            async for event in events:
                if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                    take(event["data"]["chunk"])
                elif TAG_HIDDEN not in event.get("tags", ()):
                    self._publish("events", event)

    def _translate(self, namespace: Namespace, mode: str, data: Any) -> None:
        if not namespace:
            self._note(mode, data)
        if mode == "tasks" and "lifecycle" in self._modes:
            self._lifecycle(namespace, data)
        if namespace and not self._subgraphs:
            return
        suffix = "".join(f"|{level}" for level in namespace)
        if mode == "messages":
            if "messages-tuple" in self._modes:
                self._publish(f"messages{suffix}", data)
            if "messages" in self._modes:
                self._message_so_far(*data)
        elif mode in self._modes:
            if mode == "tools":
                data = self._tool_event(data)
            elif mode == "checkpoints":
                data = _checkpoint(data)
            elif mode == "debug" and data["type"] == "checkpoint":
                data = data | {"payload": _checkpoint(data["payload"])}
            self._publish(mode + suffix, data)

    def _note(self, mode: str, data: Any) -> None:
        asked = data.get(_INTERRUPT) if isinstance(data, dict) else None
        if mode == "values":
            self.values = {k: v for k, v in data.items() if k != _INTERRUPT} if asked else data
        elif mode == "updates" and asked is not None:
            self.paused = True
            self.interrupts |= {question.id: question for question in asked}

    def _message_so_far(self, message: Any, metadata: Json) -> None:
        if message.id not in self._messages:
            self._publish("messages/metadata", {message.id: {"metadata": metadata}})
        if isinstance(message, BaseMessageChunk):
            earlier = self._messages.get(message.id)
            whole = self._messages[message.id] = message if earlier is None else earlier + message
            self._publish("messages/partial", [message_chunk_to_message(whole)])
        else:
            self._messages[message.id] = None
            self._publish("messages/complete", [message])

    def _tool_event(self, data: Json) -> Json:
        event, key, source = _TOOL_EVENTS[data["event"]]
        call = data["tool_call_id"]
        name = self._tool_names.setdefault(call, data.get("tool_name", ""))
        return {"event": event, "name": name, "toolCallId": call, key: data.get(source)}

    def _lifecycle(self, namespace: Namespace, task: Json) -> None:
        """A subgraph starts with its first task, and ends with the task that called it."""

        def announce(inner: Namespace, event: str, **more: Any) -> None:
            data = {"event": event, "namespace": inner, **more}
            self._publish("|".join(("lifecycle", *inner)), data)

        if namespace and namespace not in self._open_subgraphs:
            self._open_subgraphs.append(namespace)
            announce(namespace, "started")
        if "result" not in task:
            return
        caller = (*namespace, f"{task['name']}:{task['id']}")
        for inner in [n for n in reversed(self._open_subgraphs) if n[: len(caller)] == caller]:
            self._open_subgraphs.remove(inner)
            if task["error"]:
                announce(inner, "failed", error=str(task["error"]))
            else:
                announce(inner, "interrupted" if task["interrupts"] else "completed")


def _checkpoint(payload: Json) -> Json:
    """Add the addresses in the form that the routes for state take."""
    here, parent = payload["config"], payload["parent_config"]
    addresses = {
        "checkpoint": _views.checkpoint(here),
        "parent_checkpoint": _views.checkpoint(parent),
    }
    return payload | addresses
