"""Reads checkpoints with the pieces that they need, while others may be writing or pruning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from surestep._storage.deltas.trees import RecentTrees, Tree, Trees
from surestep._storage.rows import Backend, Page, Piece, Query, Stored, pack_refs, unpack_refs
from surestep.errors import StorageError

_LARGEST_PAGE, LARGEST_WHOLE_PAGE = 512, 64
_REFS = attrgetter("refs")


def refs_of(stored: Stored) -> bytes:
    return stored.checkpoint.refs + b"".join(map(_REFS, stored.writes))


def gather(
    refs: bytes, fetch: Callable[[Collection[int]], Iterable[Piece]], known: Mapping[int, Piece]
) -> dict[int, Piece] | None:
    """Return every piece that ``refs`` lead to, or ``None`` if one does not exist."""
    found: dict[int, Piece] = {}
    while refs:
        wanted = set(unpack_refs(refs)).difference(found)
        level = [known[ref] for ref in wanted if ref in known]
        if missing := wanted.difference(known):
            level += fetch(missing)
        if len(level) < len(wanted):
            return None
        found.update([(piece.id, piece) for piece in level])
        refs = b"".join([piece.refs for piece in level])
    return found


def piece_ids(trees: Trees) -> Iterator[int]:
    return (piece.id for tree in trees.values() for piece in tree.pieces)


def trees_of(
    backend: Backend, stored: Stored, known: Trees, fetched: Mapping[int, Piece]
) -> Trees | None:
    """Return the trees of a checkpoint, or ``None`` if the checkpoint has changed meanwhile."""
    thread_id, row, _ = stored
    if not (refs := unpack_refs(refs_of(stored))):
        return {}
    trees = {ref: known[ref] for ref in refs if ref in known}
    if missing := [*set(refs).difference(trees)]:

        def fetch(ids: Collection[int]) -> list[Piece]:
            # A new tree is mostly made of the pieces of the tree that it replaces.
            if not spare:
                spare.update({piece.id: piece for tree in known.values() for piece in tree.pieces})
            absent = [id for id in ids if id not in spare]
            found = backend.pieces(thread_id, absent) if absent else []
            return found + [spare[id] for id in ids if id in spare]

        spare: dict[int, Piece] = {}
        pieces = gather(pack_refs(missing), fetch, fetched)
        if pieces is None:
            again = backend.find(Query(thread_id, row.ns, row.checkpoint_id), 1)
            if again and sorted(refs_of(again[0])) == sorted(refs_of(stored)):
                raise damaged(thread_id)
            return None
        trees.update({ref: Tree(ref, pieces) for ref in missing})
    return trees


def damaged(thread_id: str) -> StorageError:
    return StorageError(
        f"Thread {thread_id!r} is damaged: a part of its state is missing from the database. "
        "Restore it from a backup, or delete the thread."
    )


def read_one(
    backend: Backend, query: Query, recent: RecentTrees, page: Page | None = None
) -> tuple[Stored, Trees] | None:
    """Return the first match of ``query`` with its trees. ``page`` is the match, if fetched."""
    place = str(query.thread_id), query.ns or ""
    known = recent.get(place) or {}
    while (page := page or backend.find_whole(query, 1, piece_ids(known))).found:
        [stored] = page.found
        if not refs_of(stored):
            return stored, {}
        if (trees := trees_of(backend, stored, known, page.pieces)) is not None:
            recent.put(place, trees, sum([tree.size for tree in trees.values()]))
            return stored, trees
        page = None
    return None


def read_all(
    backend: Backend,
    query: Query,
    recent: RecentTrees,
    size: int = 1,
    matches: Callable[[Stored], bool] | None = None,
) -> Iterator[tuple[Stored, Trees]]:
    """Yield each match of ``query`` with its trees, unless it has been removed in the meantime."""
    known = recent.get((str(query.thread_id), query.ns or "")) or {}

    def read(query: Query, size: int) -> Page:
        if matches:  # Most checkpoints will be passed over, so their pieces are not wanted.
            return Page(backend.find(query, size), {})
        return backend.find_whole(query, size, piece_ids(known))

    for page in _pages(read, query, size, _LARGEST_PAGE if matches else LARGEST_WHOLE_PAGE):
        for stored in filter(matches, page.found):
            # Neighbouring checkpoints share most of their trees.
            if (trees := trees_of(backend, stored, known, page.pieces)) is not None:
                known = trees or known
                yield stored, trees


def walk(backend: Backend, query: Query) -> Iterator[Stored]:
    """Yield each match of ``query``, without its pieces."""
    for page in _pages(lambda *args: Page(backend.find(*args), {}), query, 1, _LARGEST_PAGE):
        yield from page.found


def _pages(
    read: Callable[[Query, int], Page], query: Query, size: int, largest: int
) -> Iterator[Page]:
    """Yield pages of growing size, since a caller that reads on is likely to read much."""
    while True:
        yield (page := read(query, size))
        if len(page.found) < size:
            return
        thread_id, row, _ = page.found[-1]
        query = query._replace(after_row=(row.checkpoint_id, row.ns, thread_id))
        size = min(size * 8, largest)
