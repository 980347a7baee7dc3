"""Decides what can be removed from a thread, without decoding any of its state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from surestep._core.retention import Entry, needed
from surestep._storage.rows import Address, CheckpointRow, Piece, Removal, Row
from surestep._storage.savers.reading import gather


def history(rows: Sequence[Row], metadata_of: Callable[[CheckpointRow], Any]) -> set[Address]:
    """Return the checkpoints that continuing the thread does not need."""

    def parents_of(row: CheckpointRow) -> Any:
        return (metadata_of(row).get("parents") or {}) if row.ns else {}

    entries = [
        Entry(row.ns, row.checkpoint_id, parents_of(row), row.lookback)
        for row in rows
        if isinstance(row, CheckpointRow)
    ]
    return {entry[:2] for entry in entries} - {entry[:2] for entry in needed(entries)}


def removal(rows: Sequence[Row], checkpoints: Collection[Address]) -> Removal | None:
    """Return the removal of these checkpoints, and of the pieces that no other row needs.

    Return ``None`` if a needed piece is missing.
    """
    pieces = {row.id: row for row in rows if isinstance(row, Piece)}
    refs = b"".join(
        row.refs
        for row in rows
        if not isinstance(row, Piece) and (row.ns, row.checkpoint_id) not in checkpoints
    )
    used = gather(refs, lambda missing: (), pieces)
    return None if used is None else Removal(checkpoints, pieces.keys() - used.keys())
