"""Decides what can be removed from a thread, without decoding any of its state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from surestep.checkpoint._reading import gather
from surestep.checkpoint._rows import Address, CheckpointRow, Piece, Removal, Row


def history(
    rows: Sequence[Row], parents_of: Callable[[CheckpointRow], Mapping[str, str]]
) -> set[Address]:
    """Return the checkpoints that continuing the thread does not need.

    That is all but the newest of each namespace, and the newest too where the namespace
    belonged to one task, and an enclosing graph has since left that task's step.
    """
    checkpoints = [row for row in rows if isinstance(row, CheckpointRow)]
    newest = {row.ns: row for row in sorted(checkpoints, key=lambda row: row.checkpoint_id)}
    for ns, row in list(newest.items()):
        if ":" in ns and any(
            outer in newest and at < newest[outer].checkpoint_id
            for outer, at in parents_of(row).items()
        ):
            del newest[ns]
    return {(row.ns, row.checkpoint_id) for row in checkpoints if newest.get(row.ns) is not row}


def removal(rows: Sequence[Row], checkpoints: Collection[Address]) -> Removal | None:
    """Add the pieces that no other row needs. Returns ``None`` if a needed one is missing."""
    pieces = {row.id: row for row in rows if isinstance(row, Piece)}
    refs = b"".join(
        row.refs
        for row in rows
        if not isinstance(row, Piece) and (row.ns, row.checkpoint_id) not in checkpoints
    )
    needed = gather(refs, lambda missing: (), pieces)
    return None if needed is None else Removal(checkpoints, pieces.keys() - needed.keys())
