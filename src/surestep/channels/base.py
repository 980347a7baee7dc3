"""A channel decides how the writes of one step change one state key."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum
from types import UnionType
from typing import Any, Generic, Self, TypeVar

from surestep.errors import EmptyChannelError

__all__ = ["MISSING", "BaseChannel", "ValueChannel"]

Value = TypeVar("Value")
Update = TypeVar("Update")
Checkpoint = TypeVar("Checkpoint")
TypeLike = Callable[..., Any] | UnionType
"""A class, or a form such as ``list[int]`` or ``int | None``."""


class _Missing(Enum):  # An enum member keeps its identity in a deep copy.
    MISSING = "missing"


MISSING: Any = _Missing.MISSING
"""The checkpoint of a channel that has no value."""


class BaseChannel(Generic[Value, Update, Checkpoint], ABC):
    """Subclass this, and name the class or an instance in a key's ``Annotated``."""

    def __init__(self, typ: Any, key: str = "") -> None:
        self.typ = typ
        self.key = key

    @property
    @abstractmethod
    def ValueType(self) -> Any:
        """The type that nodes read."""

    @property
    @abstractmethod
    def UpdateType(self) -> Any:
        """The type that nodes write."""

    @abstractmethod
    def get(self) -> Value:
        """Return the value, or raise `EmptyChannelError`."""

    @abstractmethod
    def update(self, values: Sequence[Update]) -> bool:
        """Take a step's writes, which may be none, and tell whether anything changed."""

    @abstractmethod
    def from_checkpoint(self, checkpoint: Checkpoint | Any) -> Self:
        """Return a channel like this one, holding ``checkpoint``."""

    def checkpoint(self) -> Checkpoint | Any:
        """Return what a saver should keep."""
        return self.get() if self.is_available() else MISSING

    def copy(self) -> Self:
        return self.from_checkpoint(self.checkpoint())

    def is_available(self) -> bool:
        try:
            self.get()
        except EmptyChannelError:
            return False
        return True

    def consume(self) -> bool:
        """For channels that trigger nodes, which state keys never do."""
        return False

    def finish(self) -> bool:
        """For channels that trigger nodes, which state keys never do."""
        return False


class ValueChannel(BaseChannel[Value, Any, Any]):
    """A channel that is wholly described by `merge`.

    The engine keeps bare values in a dict and calls `merge` on them, so a run never copies
    or even visits the channels that a step leaves alone.
    """

    reducer: Callable[..., Any] | None = None
    fades = False
    """Whether a step without writes changes the value."""
    tracked = True
    """Whether the value is saved."""
    pure = True
    """Whether `merge` is known to leave ``current`` as it was."""
    replaces = adds = False
    """Whether merging one ordinary write gives just that write, or ``current + write``."""
    appends = False
    """Whether an item that `merge` keeps, and that was not written, is known to be unchanged."""
    prepare: Callable[..., Any] | None = None
    """Fills in a write's random parts, such as message ids, before it is saved or shown."""
    default: Callable[[], Any] | None = None
    """Makes the value that the schema declares for a key that the input leaves out."""

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, key)
        self.value = self.empty()

    def empty(self) -> Any:
        """Return the value before any write."""
        return MISSING

    @abstractmethod
    def merge(self, current: Any, writes: Sequence[Any]) -> Any:
        """Return the value after a step. `MISSING` means no value, as argument and as result."""

    def prepare_overwrite(self, value: Any, seed: Any) -> Any:
        """Like ``prepare``, for the value of an `Overwrite`."""
        return self.prepare(value, seed) if self.prepare else value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    @property
    def ValueType(self) -> Any:
        return self.typ

    @property
    def UpdateType(self) -> Any:
        return self.typ

    def get(self) -> Value:
        if self.value is MISSING:
            raise EmptyChannelError(f"Key {self.key!r} has no value yet.")
        return self.value  # type: ignore[no-any-return]

    def update(self, values: Sequence[Any]) -> bool:
        before = self.value
        if values or self.fades:
            self.value = self.merge(before, values)
        return bool(values) or self.value is not before

    def checkpoint(self) -> Any:
        return self.value if self.tracked else MISSING

    def copy(self) -> Self:
        return copy.copy(self)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = self.copy()
        channel.value = self.empty() if checkpoint is MISSING or not self.tracked else checkpoint
        return channel
