"""The ``messages`` and ``tools`` stream modes."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from surestep._langchain.listeners import StreamListener
from surestep._messages import is_message
from surestep.constants import START, TAG_HIDDEN
from surestep.types import Command

if TYPE_CHECKING:
    from surestep._engine.run import Run
    from surestep._engine.stream import Stream
    from surestep._engine.task import Task


class Tap:
    """Passes on what models and tools say, and then any message that a node made by itself."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._messages = "messages" in stream.modes
        self._running: dict[str | None, Run] = {}
        self._seen: set[str | None] = set()
        self.listener = StreamListener(self, messages=self._messages, tools="tools" in stream.modes)

    def enter(self, task: Task, arg: Any) -> None:
        if not task.quiet:
            self._running[task.ns] = task.run
            if self._messages:
                self._seen.update(message.id for message in _messages_in(arg))

    def leave(self, task: Task) -> None:
        if not task.quiet:
            self._running.pop(task.ns, None)

    def origin(self, task_ns: str | None) -> Run | None:
        return self._running.get(task_ns)

    def show_result(self, task: Task) -> None:
        if self._messages and task.node.name != START:
            if TAG_HIDDEN in task.run.config.get("tags", ()):
                return
            for message in _messages_in(task.result):
                metadata = {"ls_integration": "langgraph", **task.metadata}
                self.message(task.run, message, metadata, once=True)

    def message(self, run: Run, message: Any, metadata: dict[str, Any], *, once: bool) -> None:
        if message.id is None:
            message.id = str(uuid.uuid4())
        elif once and message.id in self._seen:
            return
        if self._messages:
            self._seen.add(message.id)
            self._stream.put(run, "messages", (message, metadata))

    def tool(self, run: Run, event: dict[str, Any]) -> None:
        self._stream.put(run, "tools", event)


def _messages_in(value: Any) -> Iterator[Any]:
    """Yield the messages of a state or a result: those under a key, alone or in a list."""
    if is_message(value):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _messages_in(part)
    elif isinstance(value, Command):
        yield from () if value.graph else _messages_in(value.update)
    else:
        for field in _fields(value):
            yield from filter(is_message, field if isinstance(field, list | tuple) else (field,))


def _fields(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return vars(value).values() if hasattr(type(value), "__pydantic_fields__") else ()
