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
from hashlib import sha256
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any, NamedTuple

from surestep._messages.classes import LANGCHAIN_CLASSES
from surestep._storage.serializer.registry import REGISTERED

_LONGEST = 2**25
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")
_MESSAGES = frozenset(LANGCHAIN_CLASSES.values())
_MESSAGE_FIELDS = attrgetter("__dict__", "__pydantic_extra__")

Encode = Callable[[Any], Any]
Getter = Callable[[Any], tuple[Any, ...]]


class Snapshot(NamedTuple):
    classes: list[type]
    frames: list[bytes]
    size: int
    holds_builtins: bool
    """Whether there are only the built-in types in the values, or in those that are records."""

    @property
    def is_builtin(self) -> bool:
        """Whether the values are wholly of the built-in types, which marshal copies faithfully."""
        return self.holds_builtins and not any(map(_attributes_of, set(self.classes)))

    def digest(self) -> bytes:
        """Return what only equal snapshots have in common, within this process."""
        return sha256(b"".join([b"%a" % list(map(id, self.classes)), *self.frames])).digest()


class Stretch(NamedTuple):
    """The parts that one piece leads to, as they were when it was stored."""

    length: int
    snapshot: Snapshot | None


class Snapshots:
    """Takes and compares the snapshots for one serializer."""

    def __init__(self, encode: Encode, *, is_builtin: bool = False) -> None:
        self._encode = encode
        self._getter_of = _stored_attributes_of if is_builtin else _attributes_of

    def take(self, values: Sequence[Any], limit: int = _LONGEST) -> Snapshot | None:
        """Return a snapshot, or ``None`` if none can be taken within about ``limit`` bytes."""
        output, classes = _Output(), list(map(type, values))
        walker = _Walker(output, self._encode)
        output.room = limit = min(limit, _LONGEST)
        try:
            walker.dump(self._states(values, classes))
        except Exception:  # If the values cannot be stored either, encoding them will say why.
            return None
        return Snapshot(classes, output.frames, limit - output.room, walker.met_only_builtins)

    def count_unchanged(self, values: Sequence[Any], stretches: Sequence[Stretch]) -> int:
        """Count the stretches with which ``values`` certainly start, one after another."""
        if not stretches:
            return 0
        # A chat has many stretches of one message, and a walker costs more to make than to use.
        output, classes = _Output(), list(map(type, values))
        walker = _Walker(output, self._encode)
        count = start = 0
        try:
            states = self._states(values, classes)
            for length, kept in stretches:
                stop = start + length
                if kept is None or classes[start:stop] != kept.classes:
                    break
                output.frames, output.room = [], kept.size
                walker.dump(states[start:stop])
                if output.frames != kept.frames:
                    break
                count, start = count + 1, stop
        except Exception:  # No snapshot could be taken now, so the stretch has changed.
            return count
        return count

    def _states(self, values: Sequence[Any], classes: list[type]) -> list[Any]:
        """Put each record's attributes in its place. That spares a call of `reducer_override`."""
        by_class = {cls: self._getter_of(cls) for cls in set(classes)}
        if len(distinct := set(by_class.values())) == 1:
            [only] = distinct
            return list(map(only, values) if only else values)
        getters = map(by_class.get, classes)
        return [getter(value) if getter else value for getter, value in zip(getters, values)]


class _Output:
    room = 0
    """The bytes left. It ends a walk early, and one that shared references would make endless."""

    def __init__(self) -> None:
        self.frames: list[bytes] = []

    def write(self, frame: bytes) -> None:
        self.room -= len(frame)
        if self.room < 0:
            raise OverflowError
        self.frames.append(frame)


class _Walker(pickle.Pickler):
    met_only_builtins = True

    def __init__(self, output: _Output, encode: Encode) -> None:
        super().__init__(output, 4)
        self.fast = True  # Without shared references, equal values give equal bytes.
        self._encode = encode

    def reducer_override(self, obj: Any) -> Any:
        """Under protocol 4, pickle asks this about everything but the built-in types."""
        self.met_only_builtins = False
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
_COMMON: dict[str, Getter] = {
    "datetime.date": _arguments,
    "datetime.datetime": _arguments,
    "datetime.timedelta": _arguments,
    "datetime.timezone": _arguments,
    "decimal.Decimal": _arguments,
    "uuid.UUID": lambda uuid: (uuid.int,),
    "numpy.ndarray": _array,
}


@cache  # It also keeps each class alive, so that its id is never another's.
def _attributes_of(cls: Any) -> Getter | None:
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


def is_stock_message(cls: type) -> bool:
    """Tell whether the built-in serializer keeps just its fields, by no code of the user's."""
    return cls in _MESSAGES and cls not in REGISTERED


def _stored_attributes_of(cls: type) -> Getter | None:
    return _MESSAGE_FIELDS if is_stock_message(cls) else _attributes_of(cls)
