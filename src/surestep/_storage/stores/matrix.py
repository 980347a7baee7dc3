"""Exact search by meaning: the vectors that a store has searched, kept as one matrix."""

import operator
import struct
import threading
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Any

from surestep._storage.stores.vectors import Score, dimensions

_HAS_NUMPY = find_spec("numpy") is not None

Load = Callable[[list[int]], Iterable[tuple[int, Hashable, bytes]]]
"""Given candidates' positions, yields the position, id and vectors of each that has vectors."""


class Ranker:
    """Ranks candidates by the ids of their vectors, and loads only vectors that it has not kept.

    An id stands for the content of an item's vectors, so nothing that is kept can go stale.
    """

    def __init__(self, score: Score, room: int) -> None:
        """``room`` is the bytes of vectors to keep, besides those of the largest search."""
        self._score, self._room = score, room
        self._matrix = _Matrix(0)
        self._largest = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranker, (self._score, self._room)

    def rank(
        self, query: bytes, ids: Sequence[Hashable], load: Load
    ) -> Iterator[tuple[int, float]]:
        """Give the places and scores of candidates, best first. An item's closest vector counts."""
        if (matrix := self._matrix).width != len(query):
            matrix = self._matrix = _Matrix(len(query))
        entries: list[Any] = list(map(matrix.entries.get, ids))
        places: Sequence[int] = range(len(ids))
        if None in entries:
            for place, id, vectors in load([n for n in places if entries[n] is None]):
                if vectors[:4] != query[:4]:
                    raise ValueError(
                        f"The query's vector has {dimensions(query)} dimensions, but a stored one "
                        f"has {dimensions(vectors)}. Search with the embedding model that the "
                        "items were put with, or put them again."
                    )
                entries[place] = matrix.add(id, vectors)
            places = [n for n in places if entries[n] is not None]
            entries = [entries[n] for n in places]
            self._make_room(matrix, set(entries))
        if not entries:
            return iter(())
        scores = matrix.scores(self._score, query, entries)
        if _HAS_NUMPY:
            order = (-scores).argsort(kind="stable")
        else:
            order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        return ((places[n], float(scores[n])) for n in order)

    def _make_room(self, matrix: "_Matrix", needed: set[int]) -> None:
        self._largest = max(self._largest, sum(map(matrix.size_of, needed)))
        # Spare room keeps a large matrix from being copied often.
        room = max(self._room, self._largest // 2)
        if matrix.size() > self._largest + room:
            # Searches that are under way in other threads keep the old matrix.
            self._matrix = matrix.trimmed(needed, self._largest + room // 2)


class _Matrix:
    """Packed vectors of one size, as the rows of a buffer that only grows.

    An entry is the number of one item's vectors, which lie in adjacent rows.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.entries: dict[Hashable, int] = {}
        self._rows = bytearray()
        self._starts = array("q", [0])  # The offset of each entry, and then the buffer's size.
        self._lock = threading.Lock()  # A buffer cannot grow while numpy has a view of it.

    def add(self, id: Hashable, vectors: bytes | bytearray) -> int:
        with self._lock:
            if id not in self.entries:
                self._rows += vectors
                self._starts.append(len(self._rows))
                self.entries[id] = len(self.entries)
            return self.entries[id]

    def size(self) -> int:
        return len(self._rows)

    def size_of(self, entry: int) -> int:
        return self._starts[entry + 1] - self._starts[entry]

    def trimmed(self, needed: set[int], size: int) -> "_Matrix":
        """Copy the ``needed`` entries, and as many of the newest others as fit in ``size``."""
        room, kept = size - sum(map(self.size_of, needed)), []
        for id, entry in reversed(self.entries.copy().items()):
            if entry in needed or (room := room - self.size_of(entry)) >= 0:
                kept.append((id, entry))
        smaller = _Matrix(self.width)
        for id, entry in reversed(kept):
            smaller.add(id, self._vectors(entry))
        return smaller

    def scores(self, score: Score, query: bytes, entries: list[int]) -> Any:
        """Return the score of each entry, as a numpy array or else as a list."""
        # Scoring every row in place is quicker than copying out more than a few rows.
        if _HAS_NUMPY and 5 * len(entries) > len(self.entries):
            with self._lock:
                return _with_numpy(score, query, self._rows, self._starts)[entries]
        vectors = list(map(self._vectors, entries))
        starts = array("q", accumulate(map(len, vectors), initial=0))
        return (_with_numpy if _HAS_NUMPY else _in_python)(score, query, b"".join(vectors), starts)

    def _vectors(self, entry: int) -> bytearray:
        return self._rows[self._starts[entry] : self._starts[entry + 1]]


def _with_numpy(score: Score, query: bytes, vectors: bytes | bytearray, starts: Any) -> Any:
    import numpy

    rows = numpy.frombuffer(vectors, "<f4").reshape(-1, len(query) // 4)
    asked = numpy.frombuffer(query, "<f4")
    # Unlike `@`, einsum rounds a row's product the same way wherever the row lies.
    dots = numpy.einsum("ij,j->i", rows[:, 2:], asked[2:])
    scores = score(dots.astype(float), float(asked[1]), rows[:, 1].astype(float))
    return numpy.maximum.reduceat(scores, numpy.array(starts)[:-1] // len(query))


def _in_python(score: Score, query: bytes, vectors: bytes | bytearray, starts: Any) -> Any:
    layout = struct.Struct(f"<4x{dimensions(query) + 1}f")
    length, *wanted = layout.unpack(query)
    scores = [
        score(sum(map(operator.mul, wanted, row[1:])), length, row[0])
        for row in layout.iter_unpack(vectors)
    ]
    return [max(scores[start // len(query) : end // len(query)]) for start, end in pairwise(starts)]
