"""Reads checkpoints with the pieces that they need, while others may be writing or pruning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from surestep.checkpoint._rows import Backend, Piece, Query, Stored, unpack_refs
from surestep.errors import StorageError


def refs_of(stored: Stored) -> bytes:
    return b"".join([stored.checkpoint.refs, *[row.refs for row in stored.writes]])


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


def pieces_of(
    backend: Backend, stored: Stored, known: Mapping[int, Piece]
) -> dict[int, Piece] | None:
    """Return the pieces of a checkpoint, or ``None`` if it has changed since it was found."""
    thread_id, row, _ = stored
    pieces = gather(refs_of(stored), lambda ids: backend.pieces(thread_id, ids), known)
    if pieces is None:
        again = backend.find(Query(thread_id, row.ns, row.checkpoint_id), 1)
        if again and sorted(refs_of(again[0])) == sorted(refs_of(stored)):
            raise damaged(thread_id)
    return pieces


def damaged(thread_id: str) -> StorageError:
    return StorageError(
        f"Thread {thread_id!r} is damaged: a part of its state is missing from the database. "
        "Restore it from a backup, or delete the thread."
    )


def read_one(backend: Backend, query: Query) -> tuple[Stored, dict[int, Piece]] | None:
    """Return the first match of ``query`` with its pieces."""
    recent, key = backend.recent, query[:2]
    while page := backend.find(query, 1):
        pieces = pieces_of(backend, page[0], recent.get(key) if recent else {})
        if pieces is not None:
            if recent:
                recent.put(key, pieces)
            return page[0], pieces
    return None


def complete(
    backend: Backend, found: Iterable[Stored]
) -> Iterator[tuple[Stored, dict[int, Piece]]]:
    """Yield each checkpoint with its pieces, unless it has been removed in the meantime."""
    known: dict[int, Piece] = {}  # Neighbours share most of their pieces.
    for stored in found:
        if (pieces := pieces_of(backend, stored, known)) is not None:
            known = pieces
            yield stored, pieces


def walk(backend: Backend, query: Query) -> Iterator[Stored]:
    """Yield every match of ``query``, reading longer pages the further the caller goes."""
    size = 8
    while True:
        page = backend.find(query, size)
        yield from page
        if len(page) < size:
            return
        thread_id, row, _ = page[-1]
        query = query._replace(after_row=(row.checkpoint_id, row.ns, thread_id))
        size = min(size * 4, 512)
