"""Turns a chat model's output into content blocks, each with a start, deltas and a finish."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata, add_usage

from surestep._runs.records import Json

_GROWING = {
    "text": "text",
    "reasoning": "reasoning",
    "tool_call_chunk": "args",
    "server_tool_call_chunk": "args",
}
"""For each type of block that arrives in pieces, the key of the text that grows."""
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call")


class _Message:
    """A message that has started, and not finished."""

    def __init__(self, id: str | None, namespace: list[str], node: str | None) -> None:
        self.id, self.namespace, self.node = id, namespace, node
        self.usage: UsageMetadata | None = None
        self._blocks: list[tuple[Json, list[str]]] = []
        """Each block's fields, and the pieces of its text."""
        self._places: dict[tuple[str, Any], int] = {}

    def event(self, name: str, **more: Any) -> Json:
        return {"event": name, "id": self.id, **more}

    def add(self, block: Json) -> Iterator[Json]:
        kind, given = block["type"], {k: v for k, v in block.items() if v not in (None, "")}
        key = _GROWING.get(kind)
        place, piece = (kind, block.get("index")), given.pop(key, "") if key else ""
        # Only text and reasoning continue an earlier block without naming it by an index.
        is_apart = place[1] is None and kind not in ("text", "reasoning")
        if is_apart or place not in self._places:
            self._places[place] = len(self._blocks)
            self._blocks.append(({}, []))
            empty = given | {key: ""} if key else given
            yield self.event("content-block-start", index=self._places[place], content=empty)
        index = self._places[place]
        fields, pieces = self._blocks[index]
        fields |= given
        pieces.append(piece)
        # A client would take a delta of a provider's own tool for a call that the graph must make.
        if key and piece and kind != "server_tool_call_chunk":
            if key == "args":  # The client for JavaScript reads "content", and Python's "delta".
                more = {"type": "tool-call-delta", key: piece}
                content = {"content": given | {key: piece}}
            else:
                more, content = {"type": f"{kind}-delta", key: piece}, {}
            yield self.event("content-block-delta", index=index, delta=more, **content)

    def finish(self) -> Iterator[Json]:
        for index, (fields, pieces) in enumerate(self._blocks):
            key = _GROWING.get(fields["type"])
            block = fields | {key: "".join(pieces)} if key else fields
            content = _tool_call(block) if key == "args" else block
            yield self.event("content-block-finish", index=index, content=content)
        yield self.event("message-finish", **({"usage": self.usage} if self.usage else {}))


def _tool_call(chunk: Json) -> Json:
    call = {"id": chunk.get("id"), "name": chunk.get("name")}
    try:
        args = json.loads(chunk["args"] or "{}", strict=False)
    except (ValueError, RecursionError):
        args = None
    if isinstance(args, dict):
        return call | {"type": chunk["type"].removesuffix("_chunk"), "args": args}
    error = "The arguments are not a JSON object."
    return call | {"type": "invalid_tool_call", "args": chunk["args"], "error": error}


class Messages:
    """The open messages of one run. Each event comes with the name of the node that sends it."""

    def __init__(self) -> None:
        self._open: dict[str | None, _Message] = {}
        self.abandoned: list[str | None] = []
        """The ids of the messages of which a client has only the beginning."""

    def note_gap(self) -> None:
        self.abandoned += self._open
        self._open.clear()

    def add(
        self, namespace: list[str], given: Any, metadata: Json
    ) -> Iterator[tuple[str | None, Json]]:
        """What a node or a tool returns is left to ``values``, which shows all of its fields."""
        kind, node = given.get("type"), metadata.get("langgraph_node")
        if kind == "ai" and "ls_model_type" in metadata:
            yield from self.whole(namespace, node, AIMessage(**given))
        elif kind == "AIMessageChunk":
            # The constructor would parse the tool calls, which is of no use until they are whole.
            # Anthropic's blocks need them, to tell the graph's tools from the provider's own.
            chunk = AIMessageChunk(**given | {"tool_call_chunks": [], "tool_calls": []})
            chunk.tool_call_chunks = given["tool_call_chunks"]
            blocks = [b for b in _blocks_of(chunk) if b["type"] not in _CALLS]
            blocks += [call | {"type": "tool_call_chunk"} for call in given["tool_call_chunks"]]
            is_last = chunk.chunk_position == "last"
            yield from self._grow(namespace, node, chunk, blocks, is_last)

    def whole(
        self, namespace: list[str], node: str | None, message: AIMessage
    ) -> Iterator[tuple[str | None, Json]]:
        blocks = [block | {"index": index} for index, block in enumerate(_blocks_of(message))]
        return self._grow(namespace, node, message, blocks, True)

    def _grow(
        self,
        namespace: list[str],
        node: str | None,
        part: AIMessage,
        blocks: list[Json],
        is_last: bool,
    ) -> Iterator[tuple[str | None, Json]]:
        events = []
        if not (message := self._open.get(part.id)):
            if not blocks:  # It follows the last chunk, or it only gives the role.
                return
            # The client for JavaScript tells messages that are open at once apart by their node.
            is_taken = any((m.namespace, m.node) == (namespace, node) for m in self._open.values())
            message = _Message(part.id, namespace, f"{node}:{part.id}" if is_taken else node)
            self._open[part.id] = message
            about = {"langgraph_node": node}
            events.append(message.event("message-start", role="ai", metadata=about))
        if part.usage_metadata:
            message.usage = add_usage(message.usage, part.usage_metadata)
        events += [event for block in blocks for event in message.add(block)]
        if is_last:
            events += self._open.pop(part.id).finish()
        yield from ((message.node, event) for event in events)

    def close(
        self, namespace: list[str] | None, error: str | None
    ) -> Iterator[tuple[list[str], str | None, Json]]:
        """End the open messages of one namespace, or of all. With an ``error``, they fail."""
        for message in [m for m in self._open.values() if namespace in (None, m.namespace)]:
            del self._open[message.id]
            self.abandoned += [message.id] if error else []
            events = [message.event("error", message=error)] if error else message.finish()
            yield from ((message.namespace, message.node, event) for event in events)


def _blocks_of(message: AIMessage) -> list[Json]:
    return [dict(block) for block in message.content_blocks]
