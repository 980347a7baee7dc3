"""The names that are fixed by the format, and the types that the serializer's parts share."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final, NamedTuple, Protocol, runtime_checkable

from surestep.errors import SerializationError

logger = logging.getLogger("surestep")

FORMAT: Final = "surestep1"
"""The name, with its version, under which values are stored."""

MESSAGE_TYPES: Final = frozenset(
    {"human", "ai", "system", "tool", "chat", "function", "remove"}
    | {f"{kind}MessageChunk" for kind in ("Human", "AI", "System", "Tool", "Chat", "Function")}
)

expected_types: ContextVar[tuple[Any, ...]] = ContextVar("expected_types", default=())
"""The schemas and annotations of the graph whose thread is being read.

A class defined inside a function cannot be found by name, but the annotations lead to it.
"""

Parts = dict[str, Any]
"""What a value is stored as: the members of its JSON object, apart from the tag."""

Reader = Callable[[Parts], Any]


@runtime_checkable
class SerializerProtocol(Protocol):
    """Turns a value into a format name and bytes, and back."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]: ...

    def loads_typed(self, data: tuple[str, bytes]) -> Any: ...


class Form(NamedTuple):
    """How one type is stored. ``join`` is called with the parts that ``split`` returned."""

    tag: str
    split: Callable[[Any], Parts]
    join: Callable[..., Any]


def one_part(tag: str, split: Callable[[Any], Any], join: Callable[[Any], Any]) -> Form:
    return Form(tag, lambda value: {"v": split(value)}, lambda v: join(v))


class Unstorable(Exception):
    """A value cannot be written. Each container around the value adds itself to the trail."""

    def __init__(self, what: str, advice: str) -> None:
        self.what, self.advice = what, advice
        self.trail: list[tuple[object, str]] = []

    def explain(self) -> str:
        steps = [step for _, step in reversed(self.trail) if step]
        path = "".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-6:]])
        return f"Cannot store {self.what}{f', found at value{path}' if path else ''}. {self.advice}"


def unsupported(cls: type, advice: str = "Keep it out of the state") -> Unstorable:
    return Unstorable(
        f"a value of type {type_name(cls)}",
        f"{advice}, or say how to store it with surestep.checkpoint.serde.register_type().",
    )


def unloadable(cls: type, reason: object) -> SerializationError:
    return SerializationError(f"Cannot load a stored {type_name(cls)}: {reason}.")


def type_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def inherits(cls: type, package: str, name: str) -> bool:
    """``issubclass``, without importing the base."""
    return any(b.__name__ == name and b.__module__.startswith(package) for b in cls.__mro__)
