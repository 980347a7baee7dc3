"""Tells whether values are still exactly as they were, several times faster than encoding them.

A *snapshot* is bytes that spell out all that a serializer could see of some values. It is only
ever compared with another. ``==`` would not do: it takes 1, 1.0 and True for one value, ignores
the order of a dict, never finds NaN again, and has no answer for an array.

pickle's walker writes the built-in types, at the speed of C. A dataclass, attrs class or pydantic
model is written as its class and its attributes, and so are a few common types such as times. Of
any other object we cannot be sure, so the serializer encodes it. No pickling method of the user's
is called, and nothing is unpickled.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any, NamedTuple

_LONGEST = 2**25
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")

Encode = Callable[[Any], Any]


class Snapshot(NamedTuple):
    frames: list[bytes]
    size: int
    is_builtin: bool
    """Whether the values hold only the built-in types, which marshal copies faithfully."""


def snapshot(values: Sequence[Any], encode: Encode, limit: int = _LONGEST) -> Snapshot | None:
    """Return a snapshot, or ``None`` if none can be taken within about ``limit`` bytes."""
    output = _Output(min(limit, _LONGEST))
    walker = _Walker(output, encode)
    try:
        walker.walk(values)
    except Exception:  # If the values cannot be stored either, encoding them will say why.
        return None
    return Snapshot(output.frames, output.size, walker.is_builtin)


def is_unchanged(values: Sequence[Any], kept: Snapshot | None, encode: Encode) -> bool:
    """Tell whether ``values`` are certainly the same as those that ``kept`` was taken of."""
    return kept is not None and snapshot(values, encode, kept.size) == kept


class _Output:
    """The limit ends a walk early, and one that shared references would make endless."""

    def __init__(self, limit: int) -> None:
        self.frames: list[bytes] = []
        self.size, self._limit = 0, limit

    def write(self, frame: bytes) -> None:
        self.size += len(frame)
        if self.size > self._limit:
            raise OverflowError
        self.frames.append(frame)


class _Walker(pickle.Pickler):
    def __init__(self, output: _Output, encode: Encode) -> None:
        super().__init__(output, 4)
        self.fast = True  # Without shared references, equal values give equal bytes.
        self.is_builtin = True
        self._encode = encode

    def walk(self, values: Sequence[Any]) -> None:
        classes = list(map(type, values))
        if not any(map(_attributes_of, set(classes))):
            return self.dump(list(values))
        # A chat is a long list of records. This spares a call of `reducer_override` for each.
        self.is_builtin = False
        attributes: list[Any] = []
        for getter, value in zip(map(_attributes_of, classes), values):
            attributes += getter(value) if getter else (value,)
        self.dump((list(map(id, classes)), attributes))

    def reducer_override(self, obj: Any) -> Any:
        """Under protocol 4, pickle asks this about everything but the built-in types."""
        self.is_builtin = False
        if obj is tuple or obj is bytearray:  # pickle names these in what it writes.
            return NotImplemented
        cls: Any = type(obj)
        return tuple, (id(cls), (_attributes_of(cls) or self._encode)(obj))


def _arguments(value: Any) -> tuple[Any, ...]:
    return (value.__reduce_ex__(4)[1],)


def _array(array: Any) -> tuple[Any, ...]:
    if array.dtype.kind not in "biufc":
        raise TypeError("Only an array of numbers is all in its bytes.")
    return array.dtype.str, array.shape, array.strides, array.tobytes()


# By name, so that no module is imported for the sake of this table.
_COMMON: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    "datetime.date": _arguments,
    "datetime.datetime": _arguments,
    "datetime.timedelta": _arguments,
    "datetime.timezone": _arguments,
    "decimal.Decimal": _arguments,
    "uuid.UUID": lambda uuid: (uuid.int,),
    "numpy.ndarray": _array,
}


@cache  # It also keeps each class alive, so that its id is never another's.
def _attributes_of(cls: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    """Return a getter of all of an instance's state, or ``None`` if it is not known."""
    if common := _COMMON.get(f"{cls.__module__}.{cls.__qualname__}"):
        return common
    # A base with a `__new__` of its own, such as list, may keep state outside of attributes.
    if cls.__new__ is not object.__new__ or not any(hasattr(cls, m) for m in _RECORD_MARKS):
        return None
    names = [
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
    if cls.__dictoffset__:
        names.append("__dict__")
    if len(names) == 1:  # attrgetter makes a tuple only of two or more.
        return lambda record: (getattr(record, names[0]),)
    return attrgetter(*names) if names else None
