"""Search by meaning in a database that knows nothing of vectors.

The database picks the candidates, and this process ranks them. Fetching their vectors would take
most of the time, so they are remembered by their digest, which cannot go stale.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any

from surestep._storage.stores.queries import CHUNK, Clause, Found, Items
from surestep._storage.stores.vectors import Index

_MOST_REMEMBERED = 256 << 20  # Bytes.


def vector_columns(vectors: bytes | None) -> tuple[int | None, bytes | None]:
    """Give a row's ``vectors_id`` and ``vectors``."""
    if not vectors:
        return None, None
    return int.from_bytes(blake2b(vectors, digest_size=8).digest(), signed=True), vectors


class Nearest:
    def __init__(self, items: Items, index: Index) -> None:
        self._items, self._index = items, index
        self._known: dict[int, bytes] = {}
        self._size = 0

    def search(
        self, query: bytes, path: str, narrowed: Clause, size: int
    ) -> Iterator[dict[Found, float]]:
        """Give the rows under a path and their scores, best first, in pages that grow."""
        rows, vectors = self._candidates(path, narrowed)
        ranking = iter(self._index.rank(query, vectors))
        while best := {rows[n][:2]: score for n, score in islice(ranking, size)}:
            found = self._items.fetch(best)
            yield {found[address]: best[address] for address in best if address in found}
            size *= 8

    def _candidates(self, path: str, narrowed: Clause) -> tuple[list[Any], list[bytes]]:
        known = self._known  # Another thread may start afresh, but takes nothing out of this.
        rows = self._items.embedded(path, narrowed, "namespace, key, vectors_id")
        missing = [row[2] for row in rows if row[2] not in known]
        if 0 < len(missing) <= CHUNK:
            self._remember(
                dict(self._items.embedded(path, narrowed, "vectors_id, vectors", missing))
            )
        if all(id in known for id in missing):
            return rows, [known[row[2]] for row in rows]
        # Many are new, or one was replaced just now.
        rows = self._items.embedded(path, narrowed, "namespace, key, vectors_id, vectors")
        self._remember({row[2]: row[3] for row in rows})
        return rows, [row[3] for row in rows]

    def _remember(self, vectors: Mapping[int, bytes]) -> None:
        self._size += sum(len(vectors[id]) for id in vectors if id not in self._known)
        self._known.update(vectors)
        if self._size > _MOST_REMEMBERED:
            self._known, self._size = {}, 0
