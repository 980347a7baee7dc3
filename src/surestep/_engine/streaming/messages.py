"""The ``messages`` and ``tools`` stream modes."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any

from surestep._langchain.listeners import StreamListener
from surestep._messages import is_message, only_messages
from surestep._values.records import record_fields
from surestep.types import Command

Path = tuple[str, ...]
"""A run's namespace, in parts."""

_id_of = attrgetter("id")


class Tap:
    """Streams the events of models and tools, and then any message that a node made by itself."""

    def __init__(self, modes: Collection[str], put: Callable[[Path, str, Any], None]) -> None:
        self._put = put
        self._messages = "messages" in modes
        self._running: dict[str | None, Path] = {}
        self._seen: set[str | None] = set()
        self.listener = StreamListener(self, messages=self._messages, tools="tools" in modes)

    def enter(self, task_ns: str, path: Path, arg: Any) -> None:
        self._running[task_ns] = path
        if self._messages:
            self._seen.update(map(_id_of, _messages_in(arg)))

    def leave(self, task_ns: str) -> None:
        self._running.pop(task_ns, None)

    def origin(self, task_ns: str | None) -> Path | None:
        return self._running.get(task_ns)

    def show_result(self, path: Path, result: Any, metadata: Callable[[], dict[str, Any]]) -> None:
        for message in _messages_in(result) if self._messages else ():
            self.message(path, message, {"ls_integration": "langgraph", **metadata()}, once=True)

    def message(self, path: Path, message: Any, metadata: dict[str, Any], *, once: bool) -> None:
        if message.id is None:
            message.id = str(uuid.uuid4())
        elif once and message.id in self._seen:
            return
        if self._messages:
            self._seen.add(message.id)
            self._put(path, "messages", (message, metadata))

    def tool(self, path: Path, event: dict[str, Any]) -> None:
        self._put(path, "tools", event)


def _messages_in(value: Any) -> Iterable[Any]:
    """List the messages that a state or a result holds under a key, alone or in a list."""
    fields: Iterable[Any]
    if isinstance(value, dict):
        fields = value.values()
    elif isinstance(value, (list, tuple)):
        return [message for part in value for message in _messages_in(part)]
    elif isinstance(value, Command):
        return [] if value.graph else _messages_in(value.update)
    elif is_message(value):
        return [value]
    else:
        fields = [getattr(value, name, None) for name in record_fields(type(value)) or ()]
    items: list[Any] = []
    for field in fields:
        items += field if isinstance(field, (list, tuple)) else (field,)
    return only_messages(items)
