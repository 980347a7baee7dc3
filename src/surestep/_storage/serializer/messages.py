"""Chat messages: tagged with their type, and without the fields that are at their defaults.

The form names no class, so it opens with or without langchain-core.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from surestep._messages.classes import LANGCHAIN_CLASSES
from surestep._messages.standalone import Message, from_fields
from surestep._storage.serializer.base import MESSAGE_TYPES, Parts, Reader, Unstorable

_REQUIRED = object()


def splitter(cls: type) -> Callable[[Any], Parts] | None:
    """Return a function that gives a message's tag and fields, or None for users' subclasses."""
    if cls is Message:
        return _split_standalone
    kind = next((kind for kind, known in LANGCHAIN_CLASSES.items() if known is cls), None)
    if kind is None:
        return None
    defaults, factories = _blank(cls)
    defaults.update((name, factory()) for name, factory in factories)

    def split(message: Any) -> Parts:
        parts = {"$": kind}
        for name, value in message.__dict__.items():
            default = defaults.get(name, _REQUIRED)
            if value is not default and (type(value) is not type(default) or value != default):
                parts[name] = value
        extra = message.__pydantic_extra__
        return _extended(parts, extra) if extra else parts

    return split


def _split_standalone(message: Message) -> Parts:
    fields = message.model_dump()
    kind = fields.pop("type")
    if kind not in MESSAGE_TYPES:
        raise Unstorable(f"a message of type {kind!r}", "Use 'human', 'ai', 'system' or 'tool'.")
    return _extended({"$": kind}, fields)


def _extended(parts: Parts, fields: Parts) -> Parts:
    if "$" in fields:
        raise Unstorable("a message with a field named '$'", "Rename it, or keep it in a dict.")
    return parts | fields


def reader(kind: str) -> Reader:
    """Return a function that makes a message of this type from its stored fields."""
    cls = LANGCHAIN_CLASSES.get(kind)
    if cls is None:
        return partial(from_fields, kind)

    from pydantic import BaseModel

    blank, factories = _blank(cls)
    blank = {name: None if value is _REQUIRED else value for name, value in blank.items()}
    size, new = len(blank), object.__new__
    set_values, set_given, set_extra, set_private = (
        vars(BaseModel)[slot].__set__
        for slot in ("__dict__", *(f"__pydantic_{s}__" for s in ("fields_set", "extra", "private")))
    )

    # A whole chat is read on every turn. Its messages were validated when they were made, and
    # filling the slots directly takes a fraction of the time.
    def read_message(fields: dict[str, Any]) -> Any:
        values = blank | fields
        for name, factory in factories:
            if name not in fields:
                values[name] = factory()
        message = new(cls)
        if len(values) == size:
            set_extra(message, {})
        else:
            set_extra(message, {name: values.pop(name) for name in fields if name not in blank})
        set_values(message, values)
        set_given(message, set(fields))
        set_private(message, None)
        return message

    return read_message


def _blank(cls: Any) -> tuple[dict[str, Any], tuple[tuple[str, Callable[[], Any]], ...]]:
    """Return each field's default, and the fields that default to an empty list or dict."""
    fields = cls.model_fields.items()
    defaults = {
        name: _REQUIRED if field.is_required() else None if field.default_factory else field.default
        for name, field in fields
    }
    factories = tuple(
        (name, field.default_factory().copy)  # This is quicker than calling the class.
        for name, field in fields
        if field.default_factory in (list, dict)
    )
    return defaults, factories
