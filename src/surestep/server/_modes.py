"""Streams a graph, and turns its chunks into the events of the protocol's stream modes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message

from surestep._runs.host import Namespace, Result
from surestep._runs.records import Json
from surestep.constants import TAG_HIDDEN
from surestep.server import _views
from surestep.server._graphs import Graph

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
    def __init__(
        self, modes: Sequence[str], subgraphs: bool, publish: Callable[[str, Any], None]
    ) -> None:
        self._modes, self._subgraphs, self._publish = frozenset(modes), subgraphs, publish
        self._messages: dict[str | None, Any] = {}
        self._tool_names: dict[str, str] = {}
        self._open_subgraphs: list[Namespace] = []

    def chunks(self, graph: Graph, *args: Any, **options: Any) -> AsyncGenerator[Any, None]:
        options |= Result.options([_SOURCES.get(mode, mode) for mode in self._modes])
        options["subgraphs"] = self._subgraphs or "lifecycle" in self._modes
        stream: Any = (
            partial(self._among_events, graph) if "events" in self._modes else graph.astream
        )
        return stream(*args, **options)  # type: ignore[no-any-return]

    async def _among_events(self, graph: Graph, *args: Any, **options: Any) -> AsyncIterator[Any]:
        """Publish LangChain's events, and yield the graph's chunks, which come among them.

        CopilotKit shows the ``messages`` mode until it has seen a token among the events. So the
        chunk of the first token waits for its event, or that token would be shown twice.
        """
        waiting: list[Any] = []
        has_shown_token = False
        async with aclosing(graph.astream_events(*args, **options)) as events:
            async for event in events:
                if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                    waiting.append(chunk := event["data"]["chunk"])
                    may_yield = has_shown_token or not _is_token(*chunk[-2:])
                else:
                    may_yield = event["event"] == "on_chat_model_stream"
                    if TAG_HIDDEN not in event.get("tags", ()):
                        self._publish("events", event)
                        has_shown_token |= may_yield
                while may_yield and waiting:
                    yield waiting.pop(0)

    def show(self, namespace: Namespace, mode: str, data: Any) -> None:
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
            about = task.get("metadata", {})
            keys = {"graph_name": "lc_agent_name", "tool_call_id": "lc_tool_call_id"}
            announce(namespace, "started", **{k: about[v] for k, v in keys.items() if v in about})
        if "result" not in task:
            return
        caller = (*namespace, f"{task['name']}:{task['id']}")
        for inner in [n for n in reversed(self._open_subgraphs) if n[: len(caller)] == caller]:
            self._open_subgraphs.remove(inner)
            if task["error"]:
                announce(inner, "failed", error=str(task["error"]))
            else:
                announce(inner, "interrupted" if task["interrupts"] else "completed")


def _is_token(mode: str, data: Any) -> bool:
    return mode == "messages" and isinstance(data[0], BaseMessageChunk)


def _checkpoint(payload: Json) -> Json:
    """Add the addresses in the form that the routes for state take."""
    here, parent = payload["config"], payload["parent_config"]
    addresses = {
        "checkpoint": _views.checkpoint(here),
        "parent_checkpoint": _views.checkpoint(parent),
    }
    tasks = [
        task | {"checkpoint": _views.checkpoint(task["state"])} if task.get("state") else task
        for task in payload["tasks"]
    ]
    return payload | addresses | {"tasks": tasks}
