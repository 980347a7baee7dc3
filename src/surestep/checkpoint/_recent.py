"""Remembers the pieces of recently read checkpoints, so that a chat's turn fetches only news."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surestep.checkpoint._rows import Piece

_LIMIT = 32 * 2**20
_OVERHEAD = 250  # What Python spends on a piece, besides its data.


class RecentPieces:
    """It cannot go stale: a piece never changes, and is only looked for when a row names it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Mapping[int, Piece], int]] = OrderedDict()
        self._size = 0

    def get(self, key: Hashable) -> Mapping[int, Piece]:
        return self._entries.get(key, ({}, 0))[0]

    def put(self, key: Hashable, pieces: Mapping[int, Piece]) -> None:
        size = sum([len(piece.data) for piece in pieces.values()]) + _OVERHEAD * len(pieces)
        if 0 < size <= _LIMIT:
            with self._lock:
                self._size += size - self._entries.pop(key, ({}, 0))[1]
                self._entries[key] = pieces, size
                while self._size > _LIMIT:
                    self._size -= self._entries.popitem(last=False)[1][1]
