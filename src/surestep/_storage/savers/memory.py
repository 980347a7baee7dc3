"""The memory saver's backend, which keeps rows in sorted lists."""

from __future__ import annotations

import os
import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from operator import itemgetter

from surestep._ids import task_id
from surestep._storage.rows import (
    KINDS,
    Backend,
    CheckpointRow,
    Fields,
    Grant,
    Piece,
    Query,
    Removal,
    Row,
    Stored,
    WritesRow,
)

# Readers sort the rows, so they need a lock. It is global, so that backends can be pickled.
_lock = threading.Lock()
_CHECKPOINT_ID = itemgetter(1)
_EMPTY, _IN_USE = Grant(None, None), Grant(1, None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class _Thread:
    """One thread's rows, as plain tuples, which the garbage collector soon stops tracking."""

    __slots__ = ("namespaces", "pieces", "unsorted")

    def __init__(self, rows: Sequence[Fields] = ()) -> None:
        self.unsorted = list(rows)
        """The rows that have come since the thread was last read."""
        self.namespaces: dict[str, list[Fields]] = {}
        """Each namespace's checkpoints and writes, by checkpoint id and then by arrival."""
        self.pieces: dict[int, Piece] = {}

    def sorted(self) -> _Thread:
        namespaces, rows = self.namespaces, self.unsorted.copy()
        for row in rows:
            if type(row) is Piece:
                self.pieces[row.id] = row
            elif (shelf := namespaces.get(row[0])) is None:
                namespaces[row[0]] = [row]
            elif row[1] >= shelf[-1][1]:
                shelf.append(row)
            else:
                insort(shelf, row, key=_CHECKPOINT_ID)
        del self.unsorted[: len(rows)]
        return self

    def rows(self) -> Iterator[Row]:
        yield from self.sorted().pieces.values()
        for shelf in self.namespaces.values():
            for checkpoint, writes in reversed([*_backwards(shelf, 0, len(shelf))]):
                yield from [checkpoint] if checkpoint else ()
                yield from writes


def _backwards(
    shelf: list[Fields], start: int, stop: int
) -> Iterator[tuple[CheckpointRow | None, list[WritesRow]]]:
    """Yield each checkpoint with its writes, newest first.

    Of several rows with one key, the first counts in a task's slot 0, and otherwise the last.
    """
    while start < stop:
        id, checkpoint = shelf[stop - 1][1], None
        writes: dict[Fields, WritesRow] = {}
        while start < stop and (row := shelf[stop - 1])[1] == id:
            stop -= 1
            if KINDS[len(row)] is CheckpointRow:
                checkpoint = checkpoint or CheckpointRow._make(row)
                continue
            task, slot = row[2] if type(row[2]) is str else task_id(*row[2]), row[3]
            if not slot or (task, slot) not in writes:
                writes[task, slot] = WritesRow._make((row[0], id, task, *row[3:]))
        yield checkpoint, [*writes.values()]


def _matches(shelf: list[Fields], ns: str, thread_id: str, query: Query) -> Iterator[Stored]:
    start, stop = 0, len(shelf)
    if query.checkpoint_id is not None:
        start = bisect_left(shelf, query.checkpoint_id, key=_CHECKPOINT_ID)
        stop = bisect_right(shelf, query.checkpoint_id, start, key=_CHECKPOINT_ID)
    if query.before is not None:
        stop = bisect_left(shelf, query.before, 0, stop, key=_CHECKPOINT_ID)
    if query.after_row is not None:
        stop = bisect_left(shelf, query.after_row, 0, stop, key=lambda row: (row[1], ns, thread_id))
    for checkpoint, writes in _backwards(shelf, start, stop):
        if checkpoint:
            yield Stored(thread_id, checkpoint, writes)


class MemoryBackend(Backend):
    """The ownership rule keeps runs apart within a process, so a claim always succeeds."""

    blocking = False

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}

    def claim(self, thread_id: str, token: int, lease: float, stopping: bool) -> Grant:
        return _IN_USE if thread_id in self._threads else _EMPTY

    def add(self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]) -> int:
        # Each change here is atomic, so no reader sees half of it.
        if revision is None:
            self._threads[thread_id] = _Thread(rows)
        else:
            self._threads[thread_id].unsorted += rows
        return 1

    def remove(
        self, thread_id: str, token: int, revision: int | None, what: Removal | None
    ) -> int | None:
        if what is None:
            self._threads.pop(thread_id, None)
            return None
        # The thread is built anew, since a dict does not shrink when its keys are deleted.
        self._threads[thread_id] = _Thread([r for r in self.rows(thread_id) if not _is_in(r, what)])
        return 1

    def find(self, query: Query, limit: int) -> list[Stored]:
        found: list[Stored] = []
        with _lock:
            for thread_id in [*self._threads] if query.thread_id is None else (query.thread_id,):
                if thread := self._threads.get(thread_id):
                    namespaces = thread.sorted().namespaces
                    for ns in namespaces if query.ns is None else (query.ns,):
                        if shelf := namespaces.get(ns):
                            found += islice(_matches(shelf, ns, thread_id, query), limit)
        if query.thread_id is None or query.ns is None:
            found.sort(key=lambda s: (s.checkpoint.checkpoint_id, s.checkpoint.ns, s.thread_id))
            return found[: -limit - 1 : -1]
        return found

    def pieces(self, thread_id: str, ids: Collection[int]) -> list[Piece]:
        with _lock:
            pieces = (self._threads.get(thread_id) or _Thread()).sorted().pieces
            return [pieces[number] for number in ids if number in pieces]

    def rows(self, thread_id: str) -> list[Row]:
        with _lock:
            return [*(self._threads.get(thread_id) or _Thread()).rows()]

    def threads_of_run(self, run_id: str) -> list[str]:
        with _lock:
            return [
                thread_id
                for thread_id, thread in self._threads.copy().items()
                if any(type(row) is CheckpointRow and row.run_id == run_id for row in thread.rows())
            ]


def _is_in(row: Row, what: Removal) -> bool:
    return row.id in what.pieces if isinstance(row, Piece) else row[:2] in what.checkpoints
