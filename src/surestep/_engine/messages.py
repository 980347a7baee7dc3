"""The ``messages`` and ``tools`` stream modes."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterator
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
                self._seen.update(message.id for message in _messages_in(arg, 3))

    def leave(self, task: Task) -> None:
        if not task.quiet:
            self._running.pop(task.ns, None)

    def origin(self, task_ns: str | None) -> Run | None:
        return self._running.get(task_ns)

    def show_result(self, task: Task) -> None:
        if self._messages and task.node.name != START:
            if TAG_HIDDEN in task.run.config.get("tags", ()):
                return
            for message in _messages_in(task.result, 4):
                self.message(task.run, message, task.metadata, once=True)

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


def _messages_in(value: Any, depth: int) -> Iterator[Any]:
    parts: Any
    if is_message(value):
        yield value
        return
    if isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, Command):
        parts = () if value.graph else (value.update,)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        parts = vars(value).values() if hasattr(type(value), "__pydantic_fields__") else ()
    for part in parts if depth else ():
        if is_message(part):  # spares a generator for each message of a long chat
            yield part
        elif type(part) not in (str, int, float, bool):
            yield from _messages_in(part, depth - 1)
