"""Finds how much of each list is as it was last saved, and so need not be encoded again.

The same object is not always the same content, so this trusts only keys whose reducer is known
just to append or replace.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

from surestep._core.outcome import Write
from surestep._core.step import State
from surestep._core.topology import Topology
from surestep.checkpoint.serde.types import WROTE
from surestep.types import Overwrite

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


class Lists:
    def __init__(self, topology: Topology) -> None:
        self._keys = topology.appending
        self._saved: dict[str, list[Any]] = {}
        """Shallow copies of the lists as they were saved."""
        self._touched: set[int] = set()
        """The ids of the items that have been written since."""

    def follow(self, state: State) -> None:
        for key in self._keys:
            if type(value := state.values.get(key)) is list and key not in state.written:
                self._saved[key] = value.copy()

    def note(self, writes: Sequence[Write]) -> None:
        # A node may change an item in place and then return it, so what is written has changed.
        for key, write in writes:
            if key in self._saved:
                if type(write) is Overwrite:
                    del self._saved[key]
                else:
                    items = write if isinstance(write, (list, tuple)) else (write,)
                    self._touched.update(id(item) for item in items if type(item) not in _IMMUTABLE)

    def kept(
        self, values: dict[str, Any], written: Collection[str], writes: Sequence[Write]
    ) -> dict[str, int]:
        """Count each written list's leading items that have not changed, as it is being saved."""
        self.note(writes)
        kept = {}
        for key in (*self._keys.intersection(written), WROTE):
            new, old = values.get(key), self._saved.pop(key, None)
            if type(new) is list:
                self._saved[key] = new.copy()
                if old:
                    kept[key] = _unchanged(old, new, self._touched)
        self._touched.clear()
        return kept


def _unchanged(old: list[Any], new: list[Any], touched: set[int]) -> int:
    """Count the leading items that are the same objects as before, and were not written."""
    same = list(map(operator.is_, old, new))
    count = len(same) if all(same) else same.index(False)
    if not touched or touched.isdisjoint(map(id, old)):
        return count
    return next((index for index in range(count) if id(old[index]) in touched), count)
