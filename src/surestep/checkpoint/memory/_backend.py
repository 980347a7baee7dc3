"""Rows in dicts."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from surestep.checkpoint._rows import (
    Backend,
    CheckpointRow,
    Piece,
    Query,
    Removal,
    Row,
    Stored,
    WritesRow,
)
from surestep.errors import ThreadBusyError

# One for all backends, which leaves them free to be copied and pickled.
_lock = threading.Lock()


class _Namespace:
    """Rows are kept as plain tuples: unlike named ones, the garbage collector soon ignores them."""

    __slots__ = ("checkpoints", "ids", "spans", "writes")

    def __init__(self) -> None:
        self.ids: list[str] = []  # In order.
        self.checkpoints: dict[str, tuple[Any, ...]] = {}
        self.writes: list[tuple[Any, ...]] = []  # As they came.
        self.spans: dict[str, tuple[int, int]] = {}
        """For each checkpoint, the stretch of ``writes`` in which its own lie."""

    def writes_at(self, checkpoint_id: str) -> list[WritesRow]:
        """Return a checkpoint's writes: the first in slot 0, and the last in any other."""
        start, stop = self.spans.get(checkpoint_id, (0, 0))
        rows: dict[tuple[str, int], WritesRow] = {}
        for row in self.writes[start:stop]:
            if row[1] == checkpoint_id and (row[3] or row[2:4] not in rows):
                rows[row[2:4]] = WritesRow._make(row)
        return [*rows.values()]


class _Thread:
    __slots__ = ("namespaces", "pieces", "writer")

    def __init__(self, writer: int = 0) -> None:
        self.writer = writer
        self.namespaces: defaultdict[str, _Namespace] = defaultdict(_Namespace)
        self.pieces: dict[int, Piece] = {}

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if isinstance(row, Piece):
                self.pieces[row.id] = row
                continue
            namespace, id = self.namespaces[row.ns], row.checkpoint_id
            if type(row) is WritesRow:
                place, span = len(namespace.writes), namespace.spans.get(id)
                namespace.spans[id] = span[0] if span else place, place + 1
                namespace.writes.append(row[:])
            else:
                if id not in namespace.checkpoints:
                    insort(namespace.ids, id)
                namespace.checkpoints[id] = row[:]

    def rows(self) -> Iterator[Row]:
        yield from self.pieces.values()
        for namespace in self.namespaces.values():
            yield from map(CheckpointRow._make, namespace.checkpoints.values())
            for checkpoint_id in namespace.spans:
                yield from namespace.writes_at(checkpoint_id)


class MemoryBackend(Backend):
    """A hold cannot be lost here, so a write needs no check of its token."""

    blocking = False

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        self._holders: dict[str, int] = {}

    def acquire(self, thread_id: str, token: int) -> int | None:
        if self._holders.setdefault(thread_id, token) != token:
            raise ThreadBusyError(thread_id)
        thread = self._threads.get(thread_id)
        return thread.writer if thread else None

    def release(self, thread_id: str, token: int) -> None:
        del self._holders[thread_id]

    def add(self, thread_id: str, token: int, writer: int | None, rows: Sequence[Row]) -> int:
        with _lock:
            thread = self._threads.get(thread_id) or self._threads.setdefault(thread_id, _Thread())
            thread.writer = token
            thread.add(rows)
        return token

    def remove(self, thread_id: str, token: int, writer: int | None, what: Removal | None) -> None:
        with _lock:
            if what is None:
                self._threads.pop(thread_id, None)
                return
            # A new thread, since a dict does not shrink when its keys are deleted.
            old, self._threads[thread_id] = self._threads[thread_id], _Thread(token)
            self._threads[thread_id].add(row for row in old.rows() if not _is_in(row, what))

    def find(self, query: Query, limit: int) -> list[Stored]:
        matches: list[tuple[str, str, str]] = []
        with _lock:
            for thread_id in self._threads if query.thread_id is None else (query.thread_id,):
                if thread := self._threads.get(thread_id):
                    for ns in thread.namespaces if query.ns is None else (query.ns,):
                        if namespace := thread.namespaces.get(ns):
                            for found in _newest(namespace.ids, ns, thread_id, query, limit):
                                matches.append((found, ns, thread_id))
            matches.sort(reverse=True)
            page = []
            for id, ns, thread_id in matches[:limit]:
                namespace = self._threads[thread_id].namespaces[ns]
                row = CheckpointRow._make(namespace.checkpoints[id])
                page.append(Stored(thread_id, row, namespace.writes_at(id)))
            return page

    def pieces(self, thread_id: str, ids: Collection[int]) -> list[Piece]:
        with _lock:
            pieces = (self._threads.get(thread_id) or _Thread()).pieces
            return [pieces[number] for number in ids if number in pieces]

    def rows(self, thread_id: str) -> list[Row]:
        with _lock:
            return [*(self._threads.get(thread_id) or _Thread()).rows()]

    def threads_of_run(self, run_id: str) -> list[str]:
        with _lock:
            return [
                thread_id
                for thread_id, thread in self._threads.items()
                if any(type(row) is CheckpointRow and row.run_id == run_id for row in thread.rows())
            ]


def _is_in(row: Row, what: Removal) -> bool:
    return row.id in what.pieces if isinstance(row, Piece) else row[:2] in what.checkpoints


def _newest(ids: list[str], ns: str, thread_id: str, query: Query, limit: int) -> list[str]:
    """Return the last of one namespace's ids that match."""
    start, stop = 0, len(ids)
    if query.checkpoint_id is not None:
        start, stop = bisect_left(ids, query.checkpoint_id), bisect_right(ids, query.checkpoint_id)
    if query.before is not None:
        stop = min(stop, bisect_left(ids, query.before))
    if query.after_row is not None:
        stop = min(stop, bisect_left(ids, query.after_row, key=lambda id: (id, ns, thread_id)))
    return ids[max(start, stop - limit) : stop]
