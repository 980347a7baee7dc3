"""One line that tells what a value or a change is, at a cost that its size does not raise."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

from surestep._inspection.changes import Change
from surestep._inspection.steps import Json, Task
from surestep._storage.serializer.base import MESSAGE_TYPES
from surestep.constants import START

WIDTH = 160
CLASS = "__class__"
"""The key under which `PlainSerializer` names a record's class."""

_ROLES = {"user": "human", "assistant": "ai"}


def role_of(value: Any) -> str | None:
    """Return who speaks, if the value is a chat message."""
    if not isinstance(value, dict) or not isinstance(value.get("content"), str | list | None):
        return None
    role, kind = value.get("role"), value.get("type")
    if isinstance(role, str) and "content" in value:
        return _ROLES.get(role, role)
    if isinstance(kind, str) and kind in MESSAGE_TYPES and "content" in value:
        return kind.removesuffix("MessageChunk").lower()
    return None


def is_conversation(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and all(map(role_of, (value[0], value[-1])))


def calls_of(message: Json) -> list[Json]:
    """Return a message's tool calls, if they have LangChain's form."""
    return _as_calls(message.get("tool_calls"))


def _as_calls(calls: Any) -> list[Json]:
    is_regular = isinstance(calls, list) and all(
        isinstance(call, dict) and "name" in call and "args" in call for call in calls
    )
    return calls if calls and is_regular else []


def preview(value: Any) -> str:
    if is_conversation(value):
        value = value[-1]
    if role_of(value):
        return _cut(_message_parts(value))
    return _cut([value[: WIDTH + 1]] if isinstance(value, str) else _parts(value))


def preview_call(call: Json) -> str:
    return _cut(_call_parts(call))


def calls_to_review(question: Any) -> list[Json]:
    """Return the tool calls in a question from LangChain's ``HumanInTheLoopMiddleware``."""
    if not isinstance(question, dict):
        return []
    if question.get("type") == "tool_approval":
        return _as_calls([question])
    return _as_calls(question.get("action_requests")) if "review_configs" in question else []


def preview_question(question: Any) -> str:
    match calls_to_review(question):
        case []:
            return preview(question)
        case [call]:
            return _cut(["Allow ", preview_call(call), "?"])
        case calls:  # The arguments of the first call could push the others out of the line.
            names = preview_names(str(call["name"]) for call in calls)
            return _cut([f"Allow {len(calls)} calls: {names}?"])


def preview_sends(tasks: Iterable[Task]) -> dict[str, str]:
    """Return, by id, what tells each task that a `Send` made from the others of its node."""
    inputs: dict[str, Json] = {}
    for task in tasks:
        if task.is_sent and task.name and task.name != START:
            inputs.setdefault(task.name, {})[task.id] = task.input
    labels: dict[str, str] = {}
    for sent in inputs.values():
        shared = _shared_keys([*sent.values()])
        labels |= {id: _preview_send(input, shared) for id, input in sent.items()}
    return labels


def _shared_keys(inputs: list[Any]) -> set[str]:
    """Return the keys that have one value in all inputs, as when each is a copy of the state."""
    first = inputs[0]
    if not all(isinstance(input, dict) for input in inputs):
        return set()
    shared = {key for key in first if all(input.get(key) == first[key] for input in inputs)}
    return shared if any(input.keys() - shared for input in inputs) else set()


def _preview_send(input: Any, shared: set[str]) -> str:
    call = input.get("tool_call", input) if isinstance(input, dict) else input
    if calls := _as_calls(call if isinstance(call, list) else [call]):
        return _cut(f"{preview_call(call)} " for call in calls)
    if not isinstance(input, dict):
        return preview(input)
    return preview_state({key: value for key, value in input.items() if key not in shared})


def preview_state(values: Json) -> str:
    """A chat is known by how it began."""
    for chat in filter(is_conversation, values.values()):
        return preview(next((m for m in chat if role_of(m) == "human"), chat[0]))
    return _cut(_fields(values))


def preview_changes(changes: Iterable[Change]) -> str:
    def parts() -> Iterator[str]:
        for index, change in enumerate(changes):
            yield ";  " if index else ""
            if change.kind == "removed":
                yield f"{change.place} -{change.items}" if change.items else f"-{change.place}"
            elif is_conversation(change.after):
                yield preview(change.after)
            else:
                yield f"{change.place} += " if change.items else f"{change.place} = "
                yield from _parts(change.after)

    return _cut(parts())


def preview_names(names: Iterable[str]) -> str:
    return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())


def _cut(parts: Iterable[str]) -> str:
    line = ""
    for part in parts:
        line += part
        if len(line) > WIDTH:
            line = line[: WIDTH - 3] + "..."
            break
    return " ".join(line.split())


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        name = value.get(CLASS)
        yield f"{name.rpartition('.')[2]} {{" if isinstance(name, str) else "{"
        yield from _fields(value)
        yield "}"
    elif is_conversation(value) and len(value) > 1:
        yield f"[{len(value)} messages]"
    elif isinstance(value, list):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _parts(preview(item) if role_of(item) else item)
        yield "]"
    else:
        yield json.dumps(value[:WIDTH] if isinstance(value, str) else value, ensure_ascii=False)


def _fields(value: Json) -> Iterator[str]:
    for index, key in enumerate(key for key in value if key != CLASS):
        yield f"{', ' if index else ''}{key[:WIDTH]}: "
        yield from _parts(value[key])


def texts_of(message: Json) -> Iterator[str]:
    content = message["content"] or ""
    for block in [content] if isinstance(content, str) else content:
        text = block.get("text") if isinstance(block, dict) else block
        if isinstance(text, str):
            yield text


def _message_parts(message: Json) -> Iterator[str]:
    yield from (f"{text[: WIDTH + 1]} " for text in texts_of(message))
    for call in calls_of(message):
        yield from _call_parts(call)
        yield " "


def _call_parts(call: Json) -> Iterator[str]:
    yield f"{call['name']}("
    yield from _fields(call["args"]) if isinstance(call["args"], dict) else _parts(call["args"])
    yield ")"
