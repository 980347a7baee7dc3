"""Remembers the trees of recently read checkpoints, so that a chat's turn fetches only news."""

from __future__ import annotations

import threading
from collections import OrderedDict

from surestep._storage.deltas.trees import Trees

_LIMIT = 32 * 2**20  # Molds come on top, and are usually about as large.
_NOTHING: tuple[Trees, int] = {}, 0

Place = tuple[str, str]
"""A thread and a namespace."""


class RecentTrees:
    """It cannot go stale: a tree never changes, and is only looked for when a row names it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Place, tuple[Trees, int]] = OrderedDict()
        self._size = 0

    def __reduce__(self) -> tuple[type[RecentTrees], tuple[()]]:
        return RecentTrees, ()  # A copy of a saver starts without any.

    def get(self, place: Place) -> Trees:
        return self._entries.get(place, _NOTHING)[0]

    def put(self, place: Place, trees: Trees) -> None:
        size = sum([tree.size for tree in trees.values()])
        if size <= _LIMIT:
            with self._lock:
                self._size += size - self._entries.pop(place, _NOTHING)[1]
                self._entries[place] = trees, size
                while self._size > _LIMIT:
                    self._size -= self._entries.popitem(last=False)[1][1]

    def forget(self, thread_id: str) -> None:
        with self._lock:
            for place in [place for place in self._entries if place[0] == thread_id]:
                self._size -= self._entries.pop(place)[1]
