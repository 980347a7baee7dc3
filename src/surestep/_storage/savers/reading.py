"""Reads checkpoints with the pieces that they need, while others may be writing or pruning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter

from surestep._storage.deltas.trees import RecentTrees, Tree, Trees
from surestep._storage.rows import Backend, Piece, Query, Stored, pack_refs, unpack_refs
from surestep.errors import StorageError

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


def trees_of(backend: Backend, stored: Stored, known: Trees) -> Trees | None:
    """Return the trees of a checkpoint, or ``None`` if it has changed since it was found."""
    thread_id, row, _ = stored
    if not (refs := unpack_refs(refs_of(stored))):
        return {}
    trees = {ref: known[ref] for ref in refs if ref in known}
    if missing := [*set(refs).difference(trees)]:
        # New trees are mostly made of those that they replace.
        spare = {p.id: p for ref in known if ref not in trees for p in known[ref].pieces}
        pieces = gather(pack_refs(missing), partial(backend.pieces, thread_id), spare)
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


def read_one(backend: Backend, query: Query, recent: RecentTrees) -> tuple[Stored, Trees] | None:
    """Return the first match of ``query`` with its trees."""
    while page := backend.find(query, 1):
        if not refs_of(page[0]):
            return page[0], {}
        place = page[0].thread_id, page[0].checkpoint.ns
        trees = trees_of(backend, page[0], recent.get(place) or {})
        if trees is not None:
            recent.put(place, trees, sum([tree.size for tree in trees.values()]))
            return page[0], trees
    return None


def complete(backend: Backend, found: Iterable[Stored]) -> Iterator[tuple[Stored, Trees]]:
    """Yield each checkpoint with its trees, unless it has been removed in the meantime."""
    known: Trees = {}  # Neighbours share most of theirs.
    for stored in found:
        if (trees := trees_of(backend, stored, known)) is not None:
            known = trees
            yield stored, trees


def walk(backend: Backend, query: Query) -> Iterator[Stored]:
    """Yield every match of ``query``, reading longer pages the further the caller goes."""
    size = 1
    while True:
        page = backend.find(query, size)
        yield from page
        if len(page) < size:
            return
        thread_id, row, _ = page[-1]
        query = query._replace(after_row=(row.checkpoint_id, row.ns, thread_id))
        size = min(size * 8, 512)
