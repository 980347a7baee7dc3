"""Tells whether values are still exactly as they were, several times faster than encoding them.

A *snapshot* is bytes that spell out all that a serializer could see of some values. It is only
ever compared with another snapshot. ``==`` would not do: it takes 1, 1.0 and True for one value,
ignores the order of a dict, never finds NaN again, and has no answer for an array.

The pickler writes the built-in types, at the speed of C. A dataclass, attrs class or pydantic
model is written as its class and its attributes, and so are a few common types such as times. Any
other object may keep its state anywhere, so the serializer encodes it. No pickling method of the
user's is called, and nothing is unpickled.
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
from surestep._values.records import record_fields

NO_LIMIT = 2**25
"""Even "no limit" needs a bound, since shared references can expand to terabytes."""
BUILT_IN = frozenset({str, int, float, bool, type(None), list, dict, tuple, bytes, set, frozenset})
_MESSAGES = frozenset(LANGCHAIN_CLASSES.values())
_DOCUMENT = "langchain_core.documents.base.Document"
_MESSAGE_FIELDS = attrgetter("__dict__", "__pydantic_extra__")

Encode = Callable[[Any], Any]
Getter = Callable[[Any], tuple[Any, ...]]


class Snapshot(NamedTuple):
    size: int
    frames: list[bytes]
    classes: list[type]
    """The class of each value."""
    inner_classes: list[type]
    """The class of each object inside the values that is not of a built-in type."""

    @property
    def is_builtin(self) -> bool:
        """Whether the values are wholly of the built-in types, which marshal copies faithfully."""
        return not self.inner_classes and BUILT_IN.issuperset(self.classes)

    def digest(self) -> bytes:
        """Return a digest that identifies the snapshot within this process."""
        classes = b"%a" % list(map(id, self.classes + self.inner_classes))
        return sha256(b"".join([classes, *self.frames])).digest()


class Snapshots:
    """Takes the snapshots for one serializer."""

    def __init__(self, encode: Encode, *, is_builtin: bool = False) -> None:
        self._encode = encode
        self._getter_of = _stored_attributes_of if is_builtin else _attributes_of

    def take(self, values: Sequence[Any], limit: int = NO_LIMIT) -> Snapshot | None:
        """Return a snapshot, or ``None`` if none can be taken within ``limit`` bytes."""
        try:
            walker = _idle_walkers.pop()
        except IndexError:
            walker = _Walker()
        output, classes = walker.output, list(map(type, values))
        frames: list[bytes] = []
        inner_classes: list[type] = []
        walker.encode, walker.met = self._encode, inner_classes
        output.frames, output.room = frames, limit
        try:
            walker.dump(self._states(values, classes))
        except Exception:  # If the values cannot be stored either, encoding them will say why.
            return None  # The walker is dropped, since it has stopped halfway.
        taken = Snapshot(limit - output.room, frames, classes, inner_classes)
        del output.frames, walker.encode, walker.met
        _idle_walkers.append(walker)
        return taken

    def _states(self, values: Sequence[Any], classes: list[type]) -> list[Any]:
        """Replace each record by its attributes, which saves a call of `reducer_override`."""
        if len(classes) == 1:
            getter = self._getter_of(classes[0])
            return [getter(values[0]) if getter else values[0]]
        by_class = {cls: self._getter_of(cls) for cls in set(classes)}
        if len(distinct := set(by_class.values())) == 1:
            [only] = distinct
            return list(map(only, values) if only else values)
        getters = map(by_class.get, classes)
        return [getter(value) if getter else value for getter, value in zip(getters, values)]


class _Output:
    frames: list[bytes]
    room: int
    """The bytes left before the walk is abandoned."""

    def write(self, frame: bytes) -> None:
        self.room -= len(frame)
        if self.room < 0:
            raise OverflowError
        self.frames.append(frame)


class _Walker(pickle.Pickler):
    encode: Encode
    met: list[type]

    def __init__(self) -> None:
        self.output = _Output()
        super().__init__(self.output, 4)
        self.fast = True  # Without shared references, equal values give equal bytes.

    def reducer_override(self, obj: Any) -> Any:
        """Under protocol 4, pickle asks this about everything but the built-in types."""
        cls: Any = type(obj)
        if obj is tuple or obj is bytearray:  # pickle names these classes in what it writes.
            self.met.append(obj)
            return NotImplemented
        self.met.append(cls)
        return tuple, ((_attributes_of(cls) or self.encode)(obj),)


_idle_walkers: list[_Walker] = []  # A walker costs more to make than to use on a small value.


def _arguments(value: Any) -> tuple[Any, ...]:
    return (value.__reduce_ex__(4)[1],)


def _array(array: Any) -> tuple[Any, ...]:
    if array.dtype.kind not in "biufc":
        raise TypeError("Only an array of numbers is all in its bytes.")
    return array.dtype.str, array.shape, array.strides, array.tobytes()


# Classes are listed by name, so that this table imports no module.
_COMMON: dict[str, Getter] = {
    "datetime.date": _arguments,
    "datetime.datetime": _arguments,
    "datetime.timedelta": _arguments,
    "datetime.timezone": _arguments,
    "decimal.Decimal": _arguments,
    "uuid.UUID": lambda uuid: (uuid.int,),
    "numpy.ndarray": _array,
}


@cache  # The cache also keeps each class alive, so that its id is never reused.
def _attributes_of(cls: Any) -> Getter | None:
    """Return a getter of all of an instance's state, or ``None`` if it is not known."""
    if common := _COMMON.get(f"{cls.__module__}.{cls.__qualname__}"):
        return common
    # A base with a `__new__` of its own, such as list, may keep state outside of attributes.
    if cls.__new__ is not object.__new__ or record_fields(cls) is None:
        return None
    names = [
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
    if cls.__dictoffset__:
        names.append("__dict__")
    if len(names) == 1:  # attrgetter returns a tuple only for two or more names.
        return lambda record: (getattr(record, names[0]),)
    return attrgetter(*names) if names else None


def is_stock_message(cls: type) -> bool:
    """Tell whether this is a LangChain message class that the user has not registered."""
    return cls in _MESSAGES and cls not in REGISTERED


def loads_repeatably(taken: Snapshot) -> bool:
    """Tell whether the built-in serializer loads these values without running the user's code."""
    return all(map(_is_library_class, {*taken.classes, *taken.inner_classes} - BUILT_IN))


def _is_library_class(cls: type) -> bool:
    name = f"{cls.__module__}.{cls.__qualname__}"
    is_known = cls in _MESSAGES or name in _COMMON or name == _DOCUMENT
    return is_known and cls not in REGISTERED


def _stored_attributes_of(cls: type) -> Getter | None:
    return _MESSAGE_FIELDS if is_stock_message(cls) else _attributes_of(cls)
