"""Search by meaning in a database that knows nothing of vectors.

The database lists the candidates, this process ranks them, and the database gives the best rows.
"""

from collections.abc import Callable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from surestep._storage.stores.codec import Codec
from surestep._storage.stores.matrix import Ranker
from surestep._storage.stores.narrowing import Clause
from surestep._storage.stores.queries import Items, chunks
from surestep._storage.stores.table import Found
from surestep._storage.stores.vectors import Index

Scored = dict[Found, float]
"""Rows and their scores, best first."""
Search = Callable[[bytes, str, Clause, int], Iterator[Scored]]
"""The signature of `Nearest.search`."""

_ROOM = 256 << 20
_FETCHED_AT_ONCE = 16 << 20  # Bytes of vectors, if each item has one.


class Nearest:
    def __init__(self, items: Items, index: Index, codec: Codec) -> None:
        self._items, self._codec = items, codec
        self._ranker = Ranker(index.score, _ROOM)

    def search(self, query: bytes, path: str, narrowed: Clause, size: int) -> Iterator[Scored]:
        """Yield the rows under a path and their scores, best first, in pages that grow."""
        ids, paths, keys = self._items.embedded(path, narrowed)

        def load(missing: list[int]) -> Iterator[tuple[int, str, bytes]]:
            for some in chunks(missing, 1 + _FETCHED_AT_ONCE // len(query)):
                places = {(paths[place], keys[place]): place for place in some}
                # The id is read again, since the item may have been replaced since it was listed.
                for address, id, column in self._items.vectors(places):
                    yield places[address], id, self._codec.vectors(address, column)

        # Equal scores are put in order of address, so that pages join up.
        ranking = (
            (address, score)
            for score, tied in groupby(self._ranker.rank(query, ids, load), itemgetter(1))
            for address in sorted((paths[place], keys[place]) for place, _ in tied)
        )
        while best := dict(islice(ranking, size)):
            found = self._items.fetch(best)
            yield {found[address]: best[address] for address in best if address in found}
            size *= 8
