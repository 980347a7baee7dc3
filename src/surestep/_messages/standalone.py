"""The message class of programs that run without langchain-core."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

_TYPE_OF_ROLE = {
    "user": "human",
    "assistant": "ai",
    "developer": "system",
    **{kind: kind for kind in ("human", "ai", "system", "tool", "function", "remove")},
}


@attrs.define(kw_only=True, repr=False)
class Message:
    """A chat message, with the everyday attributes of langchain-core's classes.

    ``type`` tells the kinds apart: ``"human"``, ``"ai"``, ``"system"`` or ``"tool"``.
    ``extra`` keeps any other field of a message that was stored with langchain-core.
    """

    # In langchain-core's order, so that a message is stored as the same bytes either way.
    content: str | list[Any] = attrs.field(kw_only=False)
    additional_kwargs: dict[str, Any] = attrs.Factory(dict)
    response_metadata: dict[str, Any] = attrs.Factory(dict)
    type: str = "human"
    name: str | None = None
    id: str | None = None
    tool_calls: list[dict[str, Any]] = attrs.Factory(list)
    invalid_tool_calls: list[dict[str, Any]] = attrs.Factory(list)
    usage_metadata: dict[str, Any] | None = None
    tool_call_id: str | None = None
    artifact: Any = None
    status: str = "success"
    extra: dict[str, Any] = attrs.Factory(dict)

    @property
    def text(self) -> str:
        """The content's text, without images and other blocks."""
        if isinstance(self.content, str):
            return self.content
        return "".join(
            block if isinstance(block, str) else block.get("text", "")
            for block in self.content
            if isinstance(block, str) or block.get("type") == "text"
        )

    def model_dump(self) -> dict[str, Any]:
        """Return the type, the content and every field that is not at its default."""
        fields = {"type": self.type, "content": self.content}
        for name in _DEFAULTS:
            if not _is_default(name, value := getattr(self, name)):
                fields[name] = value
        return fields | self.extra | fields  # Extra fields come last, and replace no other field.

    def pretty_repr(self, html: bool = False) -> str:
        """Lay the message out for reading. ``html`` is accepted, and changes nothing."""
        lines = [f" {self.type.title()} Message ".center(80, "=")]
        if self.name is not None:
            lines.append(f"Name: {self.name}")
        lines += ["", str(self.content)]
        if self.tool_calls:
            lines.append("Tool Calls:")
        for call in self.tool_calls:
            lines += [f"  {call['name']} ({call['id']})", f" Call ID: {call['id']}", "  Args:"]
            lines += [f"    {name}: {value}" for name, value in call["args"].items()]
        return "\n".join(lines).rstrip()

    def pretty_print(self) -> None:
        """Print `pretty_repr`."""
        print(self.pretty_repr())

    def __repr__(self) -> str:
        return f"Message({', '.join(f'{k}={v!r}' for k, v in self.model_dump().items())})"


_DEFAULTS = attrs.asdict(Message(""), filter=attrs.filters.exclude("content", "type", "extra"))


def _is_default(name: str, value: Any) -> bool:
    return type(value) is type(_DEFAULTS[name]) and value == _DEFAULTS[name]


def RemoveMessage(id: str) -> Message:
    """Make the marker that tells ``add_messages`` to drop the message with this id."""
    return Message("", type="remove", id=id)


def from_fields(kind: str, fields: dict[str, Any]) -> Message:
    """Undo `Message.model_dump`, using up ``fields``."""
    # A default value was stored only if the field was an extra field, such as a human message's
    # "status".
    names = [name for name in fields if name in _DEFAULTS and not _is_default(name, fields[name])]
    known = {name: fields.pop(name) for name in names}
    return Message(fields.pop("content"), type=kind, extra=fields, **known)


def parse(value: Any) -> Message:
    """Make a message of a string, a ``(role, content)`` pair or a dict."""
    if isinstance(value, str):
        return Message(value)
    if isinstance(value, Mapping):
        return _parse_dict(value)
    if isinstance(value, Sequence) and len(value) == 2:
        return _parse_dict({"role": value[0], "content": value[1]})
    raise NotImplementedError(
        f"Unsupported message type: {type(value)}. Give a string, a (role, content) pair, or a "
        "dict with 'role' and 'content'."
    )


def _parse_dict(value: Mapping[str, Any]) -> Message:
    rest = dict(value)
    role = rest.pop("role", None) or rest.pop("type", None)
    if role is None or "content" not in rest:
        raise ValueError(f"Message dict must contain 'role' and 'content' keys, got {value}")
    if not isinstance(role, str) or role not in _TYPE_OF_ROLE:
        raise ValueError(f"Unexpected message type: {role!r}. Use one of {list(_TYPE_OF_ROLE)}.")
    content = rest.pop("content") or ""
    known = {name: given for name in _DEFAULTS if (given := rest.pop(name, None)) is not None}
    message = Message(content, type=_TYPE_OF_ROLE[role], **known)
    if message.type == "tool" and message.tool_call_id is None:
        raise ValueError(f"A tool message needs a 'tool_call_id', got {value}")
    if role == "developer":
        rest["__openai_role__"] = role
    if message.id is not None:
        message.id = str(message.id)
    message.additional_kwargs = {**rest, **message.additional_kwargs}
    message.tool_calls = [_parse_tool_call(call) for call in message.tool_calls]
    return message


def _parse_tool_call(call: Mapping[str, Any]) -> dict[str, Any]:
    if "function" in call:
        name, args = call["function"]["name"], call["function"]["arguments"]
    else:
        name, args = call["name"], call["args"]
    if isinstance(args, str):
        args = json.loads(args, strict=False)
    return {"name": name, "args": args, "id": call.get("id"), "type": "tool_call"}
