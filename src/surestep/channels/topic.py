"""A channel that collects writes in a list."""

from collections.abc import Sequence
from typing import Any

from surestep.channels.base import MISSING, TypeLike, Value, ValueChannel

__all__ = ["Topic"]


class Topic(ValueChannel[Sequence[Value]]):
    """Lists the items written in the last step, or with ``accumulate`` in all of them.

    A write is one item or a list of items.
    """

    def __init__(self, typ: TypeLike, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate
        self.fades = not accumulate

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topic) and other.accumulate == self.accumulate

    @property
    def ValueType(self) -> Any:
        return Sequence[self.typ]  # type: ignore[name-defined]

    @property
    def UpdateType(self) -> Any:
        return self.typ | list[self.typ]  # type: ignore[name-defined]

    def merge(self, current: Any, writes: Sequence[Any]) -> Any:
        items = list(current) if self.accumulate and current is not MISSING else []
        for write in writes:
            items.extend(write if isinstance(write, list) else (write,))
        return items or MISSING
