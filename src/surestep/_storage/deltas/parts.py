"""Takes a value apart into a list of *parts*, and describes a value that is stored in pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from surestep._storage.deltas.sizing import LARGE, WRAPPERS, unwrap
from surestep.types import Command, Overwrite

GROUP = ""
"""The format of a piece that has refs and no data."""
RECORD = "record"
"""The kind of a record, which is taken apart as the dict that `split_record` returns."""

Levels = list[list[int]]
"""The ids that are not yet in a group, by level: batches, groups, groups of groups, and so on."""


class SplitValue(NamedTuple):
    """A value whose parts are the parts of the pieces in ``levels``, and then ``tail``."""

    kind: str
    levels: Levels
    tail: list[Any]
    """The last few parts, which are small and plain."""

    def refs(self) -> list[int]:
        """Return the ids in the order of their parts."""
        return [ref for level in reversed(self.levels) for ref in level]

    def describe(self) -> list[Any]:
        """Return, as plain data, what must be stored beside `refs`."""
        return [self.kind, [len(level) for level in self.levels], self.tail]

    @classmethod
    def read(cls, described: list[Any], refs: Iterator[int]) -> SplitValue:
        """Undo `describe`, taking as many ids from ``refs`` as belong to this value."""
        kind, sizes, tail = described
        levels = [[next(refs) for _ in range(size)] for size in reversed(sizes)]
        return cls(kind, levels[::-1], tail)


def take_apart(value: Any) -> tuple[str, Sequence[Any]]:
    """Return a value's kind and its parts."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind.__name__, value
    if kind is dict:
        return "dict", list(chain.from_iterable(value.items()))
    if kind is set and set(map(type, value)) in ({str}, {int}):
        return "set", sorted(value)
    if kind is str and len(value) >= LARGE:
        return "text", list(_slices(value))
    if kind in WRAPPERS:
        return kind.__name__.lower(), unwrap(value)
    return "one", [value]


def _slices(text: str) -> Iterator[str]:
    """Cut a text at positions that do not move as it grows, with few slices for a long text."""
    start = 0
    for size in (65536, 8192, 1024):
        while len(text) - start >= size:
            yield text[start : start + size]
            start += size
    yield text[start:]


Builders = Mapping[str, Callable[[list[Any]], Any]]
BUILDERS: Builders = {
    "list": lambda parts: parts,
    "tuple": tuple,
    "dict": lambda parts: dict(zip(parts[::2], parts[1::2])),
    "set": set,
    "text": "".join,
    "overwrite": lambda parts: Overwrite(*parts),
    "command": lambda parts: Command(**dict(zip(("graph", "update", "resume", "goto"), parts))),
    "one": lambda parts: parts[0],
}
"""Undoes `take_apart`, for each kind."""
