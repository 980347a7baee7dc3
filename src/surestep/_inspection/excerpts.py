"""As much of a value as a page shows at first, with the path by which it can ask for more.

An excerpt has a ``kind``. A "literal" has its ``text``, so that no number is rounded. The others
have a ``size``, and from ``start`` on a stretch of their ``text`` or their ``items``. A "list",
"dict" or "conversation" that is closed has no items, only a ``preview``.
"""

from __future__ import annotations

import json
from itertools import islice
from typing import Any, NamedTuple

from surestep._inspection.previews import (
    CLASS,
    calls_of,
    is_conversation,
    preview,
    preview_call,
    role_of,
)
from surestep._inspection.steps import Json

Path = tuple[str | int, ...]

_TEXT, _MORE_TEXT = 1200, 50_000
_ITEMS, _MESSAGES = 50, 20
_BUDGET = 1500
"""After so many parts in one reply, the rest come closed."""
_OPEN = 16
"""A list or dict with more items comes closed, so that it does not push all else away."""
_ONE_LINE = 70
"""A list or dict whose preview is no longer says all in it, and comes closed."""


class Excerpts:
    """Cuts parts out of one document, for one reply."""

    def __init__(self, document: Json) -> None:
        self._document, self._budget = document, _BUDGET
        self._pairings: dict[Path, dict[int, _Call]] = {}

    def at(self, path: Path) -> Any:
        """Raises `LookupError` or `TypeError` if there is nothing."""
        value: Any = self._document
        for key in path:
            value = value[key]
        return value

    def first(self, path: Path, depth: int = 3) -> Json:
        """Return what is shown unasked, which is open to that depth."""
        value = self.at(path)
        self._budget -= 1
        if isinstance(value, str):
            return self._text(value, path, 0, _TEXT)
        if not isinstance(value, list | dict):
            return {"kind": "literal", "text": json.dumps(value)}
        if not depth or self._budget <= 0:
            return self._closed(value, path)
        if isinstance(value, dict) and role_of(value):
            return self._message(value, path)
        if is_conversation(value):
            return self._conversation(value, path, len(value))
        closed = self._closed(value, path)
        if len(closed["preview"]) <= _ONE_LINE or len(value) > _OPEN:
            return closed
        return self._opened(value, path, 0, depth)

    def more(self, path: Path, edge: int | None, *, raw: bool) -> Json:
        """Return the stretch after ``edge``, or for a conversation the one before it.

        With ``raw``, a message or a conversation is shown as the data that it is.
        """
        value = self.at(path)
        if isinstance(value, str):
            return self._text(value, path, edge or 0, _MORE_TEXT)
        if not isinstance(value, list | dict) or (role_of(value) and not raw):
            return self.first(path)
        if is_conversation(value) and not raw:
            return self._conversation(value, path, len(value) if edge is None else edge)
        return self._opened(value, path, edge or 0, 2)

    def _text(self, text: str, path: Path, start: int, size: int) -> Json:
        end = min(start + size, len(text))
        place = {"path": path, "size": len(text), "start": start, "end": end}
        return {"kind": "text", "text": text[start:end], **place}

    def _closed(self, value: list[Any] | Json, path: Path) -> Json:
        kind = "conversation" if is_conversation(value) else type(value).__name__
        return {"kind": kind, "path": path, "size": len(value), "preview": preview(value)}

    def _opened(self, value: list[Any] | Json, path: Path, start: int, depth: int) -> Json:
        keys: Any = range(len(value)) if isinstance(value, list) else value
        end = min(start + _ITEMS, len(value))
        items = [(key, self.first((*path, key), depth - 1)) for key in islice(keys, start, end)]
        stretch = {"kind": type(value).__name__, "start": start, "end": end, "items": items}
        return self._closed(value, path) | stretch

    def _conversation(self, messages: list[Any], path: Path, end: int) -> Json:
        end = min(end, len(messages))
        start = max(end - _MESSAGES, 0)
        items = [self.first((*path, index)) for index in range(start, end)]
        return self._closed(messages, path) | {"start": start, "end": end, "items": items}

    def _message(self, message: Json, path: Path) -> Json:
        calls = [
            {
                "name": str(call["name"]),
                "args": self.first((*path, "tool_calls", index, "args"), 2),
            }
            for index, call in enumerate(calls_of(message))
        ]
        parts = [self.first(part, 1) for part in _content_paths(message, path)]
        for key in ("invalid_tool_calls", "tool_calls"):
            if message.get(key) and not (calls and key == "tool_calls"):
                parts.append(self.first((*path, key)))
        return {
            "kind": "message",
            "path": path,
            "role": role_of(message),
            "name": preview(message.get("name") or ""),
            "parts": parts,
            "calls": calls,
            "answers": self._call_answered_by(message, path),
            "failed": message.get("status") == "error",
        }

    def _call_answered_by(self, result: Json, path: Path) -> Json | None:
        """Describe the call of a tool's result, and give its place if the same list has it."""
        if not isinstance(id := result.get("tool_call_id"), str):
            return None
        around, index = path[:-1], path[-1]
        if isinstance(index, int):
            if around not in self._pairings:
                self._pairings[around] = _pair_results(self.at(around))
            if found := self._pairings[around].get(index):
                return {
                    "place": [found.message, found.position],
                    "preview": preview_call(found.call),
                }
        # A result that a step has added stands alone, and is for the latest call with its id.
        for chat in filter(is_conversation, self._document["state"].values()):
            for message in filter(role_of, reversed(chat)):
                if calls := [call for call in calls_of(message) if call.get("id") == id]:
                    return None if calls[1:] else {"place": None, "preview": preview_call(calls[0])}
        return None


class _Call(NamedTuple):
    message: int
    position: int
    call: Json


def _pair_results(messages: list[Any]) -> dict[int, _Call]:
    """Return the call of each result, by the result's index. Some models use an id many times."""
    unanswered: dict[str, list[_Call]] = {}
    paired = {}
    for index, message in enumerate(messages):
        if not role_of(message):
            continue
        made: dict[str, list[_Call]] = {}
        for position, call in enumerate(calls_of(message)):
            made.setdefault(str(call.get("id")), []).append(_Call(index, position, call))
        unanswered |= made
        if "tool_call_id" in message and (calls := unanswered.get(str(message["tool_call_id"]))):
            paired[index] = calls.pop(0) if calls[1:] else calls[0]
    return paired


def _content_paths(message: Json, path: Path) -> list[Path]:
    content, here = message["content"], (*path, "content")
    if not content:
        return []
    if isinstance(content, str) or len(content) > _ITEMS:
        return [here]
    paths: list[Path] = []
    for index, block in enumerate(content):
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "text" and "text" in block:
            paths.append((*here, index, "text"))
        elif not (kind in ("tool_use", "tool_call") and calls_of(message)):
            paths.append((*here, index))
    return paths


def as_json(value: Any) -> str:
    """Return a value as text, since a browser would round large integers and turn 1.0 into 1."""
    return json.dumps(without_classes(value), indent=2, ensure_ascii=False)


def without_classes(value: Any) -> Any:
    """Return a value as a graph would be given it, in JSON."""
    if isinstance(value, dict):
        return {key: without_classes(item) for key, item in value.items() if key != CLASS}
    return [*map(without_classes, value)] if isinstance(value, list) else value
