"""Cuts a list of small parts into batches, at boundaries that depend only on the content.

Two lists that share a stretch of parts are therefore cut the same way in that stretch, wherever the
stretch lies in each list.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any
from zlib import crc32

from surestep._storage.deltas.sizing import SMALL
from surestep._storage.deltas.snapshots import Snapshot, Snapshots, is_stock_message

_BULK = 8 * SMALL  # The mean size of a batch, where many small parts come at once.
_NOT_SMALL = bytes(SMALL)


def content_of(part: Any, taken: Snapshot | None) -> bytes:
    """Return the bytes that decide where to cut. A part with `SMALL` bytes gets its own piece."""
    # Messages are added, removed and replaced one at a time, so even a short message gets its own
    # piece.
    if taken is None or taken.size >= 2 * SMALL or is_stock_message(type(part)):
        return _NOT_SMALL
    # An object takes more room when stored than its snapshot does, so about eight make a batch.
    return marshal.dumps(part, 2) if taken.is_builtin else taken.frames[0].ljust(SMALL - 1)


def batch_ends(parts: Sequence[Any], start: int, snapshots: Snapshots) -> Iterator[int]:
    """Yield where each batch ends, from ``start`` on. A large part is a batch by itself.

    If the last few parts of a value are of built-in types, they join no batch, and form the value's
    tail.
    """
    pending: list[bytes] = []
    filled = 0
    for content in chain.from_iterable(_contents(parts, start, snapshots)):
        size = len(content)
        if size >= SMALL and pending:
            yield (start := start + len(pending))
            pending, filled = [], 0
        pending.append(content)
        filled += size
        if size >= SMALL or filled >= 4 * _BULK or crc32(content) % _BULK < size:
            yield (start := start + len(pending))
            pending, filled = [], 0
    # Large batches are quicker to store, but the tail is stored at every step and must be short.
    filled = 0
    for stop, content in enumerate(pending, start + 1):
        if (filled := filled + len(content)) >= 4 * SMALL or crc32(content) % SMALL < len(content):
            yield (start := stop)
            filled = 0
    tail = snapshots.take(parts[start:])
    if not (tail and tail.is_builtin):
        yield len(parts)


def _contents(parts: Sequence[Any], start: int, snapshots: Snapshots) -> Iterator[Iterator[bytes]]:
    """Yield the contents in ever longer chunks, since the caller may want only the first few."""
    count = 1
    while chunk := parts[start : start + count]:
        whole = snapshots.take(chunk, SMALL * count) if count >= 8 else None
        if whole and whole.is_builtin:
            yield map(marshal.dumps, chunk, repeat(2))
        else:
            yield (content_of(part, snapshots.take([part], 2 * SMALL)) for part in chunk)
        start, count = start + count, min(count * 4, 256)
