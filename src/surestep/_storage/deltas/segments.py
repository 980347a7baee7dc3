"""Finds the parts of a value that are stored already, without encoding them.

A *segment* is a few consecutive parts, with their snapshot and the ids of the pieces that hold
them. Segments are looked up by their first part, so they are found wherever they turn up again:
after an edit, in another key, in a subgraph, or in the checkpoint that follows a task's write.
A segment is used only if all of its snapshot matches.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from surestep._storage.deltas.recent import Recent
from surestep._storage.deltas.snapshots import Snapshot, Snapshots

T = TypeVar("T")

SEGMENT_SIZE = 60_000
"""The most bytes in a segment of several pieces.

Long segments are quicker to compare, but a whole segment is encoded again when one part changes.
The size is just under one pickle frame, so a larger snapshot is abandoned at its first frame.
"""
NO_KEY = 0
"""The key of a part that has no snapshot."""
_KEPT_PER_KEY = 4


class Segment(NamedTuple):
    key: int
    """The result of `key_of` for the segment's first part."""
    refs: Sequence[int]
    length: int
    snapshot: Snapshot | None


def key_of(first: Snapshot | None) -> int:
    """Hash a part's snapshot. Keys need not be unique, so only a long snapshot's ends count."""
    if first is None:
        return NO_KEY
    if first.size <= 4096:
        return hash(first.frames[0])
    return hash((first.size, *[frame[:2048] + frame[-2048:] for frame in first.frames]))


def runs_of(items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Gather items, each given with its size, into lists that fit in a segment."""
    run: list[T] = []
    filled = 0
    for item, size in items:
        if run and filled + size > SEGMENT_SIZE:
            yield run
            run, filled = [], 0
        run.append(item)
        filled += size
    if run:
        yield run


class KnownSegments:
    """The segments that one session has loaded or stored most recently."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._take = snapshots.take
        self._recent: Recent[int, list[Segment]] = Recent()

    def make_room(self, size: int) -> None:
        """Make room for a state of this size.

        In a smaller cache, each step would miss every segment.
        """
        self._recent.limit = max(self._recent.limit, 2 * size)

    def add(self, segment: Segment) -> None:
        if segment.snapshot:
            kept = [segment, *(self._recent.get(segment.key) or ())][:_KEPT_PER_KEY]
            self._recent.put(segment.key, kept, sum(map(_size_of, kept)))

    def find(
        self, key: int, parts: Sequence[Any], start: int, first: Snapshot | None = None
    ) -> Segment | None:
        """Return a segment that matches the parts from ``start``.

        ``first`` is the snapshot of the first of these parts, if the caller has already taken it.
        """
        for segment in self._recent.get(key) or ():
            if segment.snapshot == first or self._matches(segment, parts, start):
                return segment
        return None

    def _matches(self, segment: Segment, parts: Sequence[Any], start: int) -> bool:
        _, _, length, kept = segment
        return kept is not None and self._take(parts[start : start + length], kept.size) == kept

    def merge(self, segments: Sequence[Segment], parts: Sequence[Any]) -> None:
        """Add one long segment for each run of short ``segments``, which ``parts`` matched."""
        self.make_room(sum(map(_size_of, segments)))
        start = 0
        for run in runs_of((segment, _size_of(segment)) for segment in segments):
            length = sum([segment.length for segment in run])
            if len(run) >= 6:
                self._merge(run, parts[start : start + length])
            start += length

    def _merge(self, run: Sequence[Segment], parts: Sequence[Any]) -> None:
        whole, start = self._take(parts, SEGMENT_SIZE), 0
        # A node in another OS thread may have changed a part since it was encoded or compared. The
        # new snapshot would then stand for a piece that lacks the change.
        for segment in run:
            if not self._matches(segment, parts, start):
                return
            start += segment.length
        refs = [ref for segment in run for ref in segment.refs]
        self.add(Segment(run[0].key, refs, len(parts), whole))


def _size_of(segment: Segment) -> int:
    return segment.snapshot.size + 8 * segment.length + 300 if segment.snapshot else SEGMENT_SIZE
