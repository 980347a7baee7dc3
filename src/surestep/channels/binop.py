"""The channel of a key with a reducer."""

import operator as operators
from collections import abc, deque
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from typing import Any, get_origin

from surestep.channels.base import MISSING, TypeLike, Value, ValueChannel
from surestep.errors import InvalidUpdateError
from surestep.types import Overwrite

__all__ = ["BinaryOperatorAggregate"]

_PURE = (operators.add, operators.concat, operators.or_, operators.and_, operators.mul, max, min)
_CONTAINERS = (list, dict, set, deque)
_CONCRETE = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def as_overwrite(write: Any) -> Overwrite | None:
    """Recognise an `Overwrite`, also in the two forms that it takes in JSON."""
    if type(write) is not dict:
        return write if type(write) is Overwrite else None
    if len(write) == 1 and "__overwrite__" in write:
        return Overwrite(write["__overwrite__"])
    tag = write.get("type")
    if isinstance(tag, str) and tag == "__overwrite__" and "value" in write:
        return Overwrite(write["value"])
    return None


class BinaryOperatorAggregate(ValueChannel[Value]):
    """Combines the value with each write in turn: ``value = operator(value, write)``.

    It starts from ``typ()`` if that works, and otherwise from the first write.
    """

    reducer: Callable[..., Any]

    def __init__(self, typ: TypeLike, operator: Callable[[Any, Any], Any]) -> None:
        origin: Any = get_origin(typ) or typ
        self._factory: Any = _CONCRETE.get(origin, origin)
        super().__init__(typ)
        self.operator = self.reducer = operator
        # `add_messages` brings a linear way to take many writes, and gives messages their ids.
        self._fold = getattr(operator, "fold", None)
        self.prepare = getattr(operator, "prepare", None)
        self._concatenates = operator in (operators.add, operators.concat)
        self.appends = self._concatenates or self._fold is not None
        self.adds = operator is operators.add and self.value is not MISSING
        self.pure = self.appends or operator in _PURE

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BinaryOperatorAggregate) or type(other) is not type(self):
            return False
        # Lambdas cannot be told apart, so each is taken to agree with any reducer.
        names = [getattr(channel.reducer, "__name__", "") for channel in (self, other)]
        return self.reducer == other.reducer or "<lambda>" in names

    def empty(self) -> Any:
        try:
            return self._factory()
        except Exception:
            return MISSING

    def merge(self, current: Any, writes: Sequence[Any]) -> Any:
        overwrite = None
        for write in writes:
            if type(write) in (dict, Overwrite) and (found := as_overwrite(write)):
                if overwrite:
                    raise InvalidUpdateError(
                        f"At key {self.key!r}: Can receive only one Overwrite value per "
                        "super-step. Let one node overwrite the key."
                    )
                overwrite = found
        if overwrite:
            return overwrite.value
        if self._fold:
            return self._fold([] if current is MISSING else current, writes)
        if current is MISSING:
            current, *writes = writes
        if not self.pure and isinstance(current, _CONTAINERS):
            # The reducer may change the value in place, and a caller or a stream chunk may hold it.
            current = current.copy()
        if len(writes) == 1:
            return self.reducer(current, writes[0])
        if self._concatenates and {type(current), *map(type, writes)} == {list}:
            return list(chain(current, *writes))  # This is linear, where `+` is quadratic.
        return reduce(self.reducer, writes, current)
