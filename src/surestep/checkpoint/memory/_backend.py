"""Rows in dicts."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Sequence

from surestep.checkpoint._rows import (
    Address,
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


class _Thread:
    __slots__ = ("checkpoints", "ids", "pieces", "writer", "writes")

    def __init__(self) -> None:
        self.writer = 0
        self.ids: dict[str, list[str]] = {}  # Each namespace's checkpoints, in order.
        self.checkpoints: dict[Address, CheckpointRow] = {}
        self.writes: dict[Address, dict[tuple[str, int], WritesRow]] = {}
        self.pieces: dict[int, Piece] = {}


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
            for row in rows:
                if type(row) is CheckpointRow:
                    address = row[:2]
                    if address not in thread.checkpoints:
                        ids = thread.ids.setdefault(address[0], [])
                        if ids and address[1] < ids[-1]:
                            insort(ids, address[1])
                        else:
                            ids.append(address[1])
                    thread.checkpoints[address] = row
                elif type(row) is WritesRow:
                    writes = thread.writes.setdefault(row[:2], {})
                    if writes.setdefault(row[2:4], row) is not row and row.slot:
                        writes[row[2:4]] = row
                elif type(row) is Piece:
                    thread.pieces[row.id] = row
        return token

    def remove(self, thread_id: str, token: int, writer: int | None, what: Removal | None) -> None:
        with _lock:
            if what is None:
                self._threads.pop(thread_id, None)
                return
            # New dicts, since a dict does not shrink when its keys are deleted.
            thread, gone = self._threads[thread_id], what.checkpoints
            thread.writer = token
            thread.checkpoints = {k: v for k, v in thread.checkpoints.items() if k not in gone}
            thread.writes = {k: v for k, v in thread.writes.items() if k not in gone}
            thread.pieces = {k: v for k, v in thread.pieces.items() if k not in what.pieces}
            thread.ids = {}
            for ns, checkpoint_id in sorted(thread.checkpoints):
                thread.ids.setdefault(ns, []).append(checkpoint_id)

    def find(self, query: Query, limit: int) -> list[Stored]:
        matches: list[tuple[str, str, str]] = []
        with _lock:
            for thread_id in self._threads if query.thread_id is None else (query.thread_id,):
                if thread := self._threads.get(thread_id):
                    for ns in thread.ids if query.ns is None else (query.ns,):
                        for found in _newest(thread.ids.get(ns, []), ns, thread_id, query, limit):
                            matches.append((found, ns, thread_id))
            matches.sort(reverse=True)
            page = []
            for checkpoint_id, ns, thread_id in matches[:limit]:
                thread, address = self._threads[thread_id], (ns, checkpoint_id)
                writes = [*thread.writes.get(address, {}).values()]
                page.append(Stored(thread_id, thread.checkpoints[address], writes))
            return page

    def pieces(self, thread_id: str, ids: Collection[int]) -> list[Piece]:
        with _lock:
            pieces = (self._threads.get(thread_id) or _Thread()).pieces
            return [pieces[number] for number in ids if number in pieces]

    def rows(self, thread_id: str) -> list[Row]:
        with _lock:
            thread = self._threads.get(thread_id) or _Thread()
            writes = [row for rows in thread.writes.values() for row in rows.values()]
            return [*thread.pieces.values(), *thread.checkpoints.values(), *writes]

    def threads_of_run(self, run_id: str) -> list[str]:
        with _lock:
            return [
                thread_id
                for thread_id, thread in self._threads.items()
                if any(row.run_id == run_id for row in thread.checkpoints.values())
            ]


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
