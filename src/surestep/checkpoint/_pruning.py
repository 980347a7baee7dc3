"""Decides what can be removed from a thread, without decoding any of its state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from surestep.checkpoint._reading import gather
from surestep.checkpoint._rows import Address, CheckpointRow, Piece, Removal, Row

_EDITS = ("update", "fork")  # Such a checkpoint may still be in the step of its parent.


def history(rows: Sequence[Row], metadata_of: Callable[[CheckpointRow], Any]) -> set[Address]:
    """Return the checkpoints that continuing the thread does not need.

    It needs the newest of each namespace, but none of a subgraph call that has ended, and none
    that subgraphs made on a branch that time travel has left. A thread that has just been edited
    or forked may yet lead into its subgraphs' past, and keeps all that is as young as its step.
    """
    checkpoints = [row for row in rows if isinstance(row, CheckpointRow)]
    checkpoints.sort(key=lambda row: row.checkpoint_id)
    newest = {row.ns: row for row in checkpoints}
    needed = list(newest.values())
    if "" in newest and len(newest) > 1:
        line, left = _line_of_descent([row for row in checkpoints if not row.ns], metadata_of)
        step = next((row for row in line if metadata_of(row).get("source") not in _EDITS), line[-1])
        needed = []
        if step is not newest[""]:
            needed = [row for row in checkpoints if row.checkpoint_id >= step.checkpoint_id]
        reached = {
            ns: row.checkpoint_id
            for ns, row in {**newest, "": step}.items()
            if metadata_of(row).get("source") not in _EDITS
        }
        current = {}
        for row in checkpoints:
            parents = metadata_of(row).get("parents") or {}
            ended = ":" in row.ns and any(at < reached.get(ns, at) for ns, at in parents.items())
            if not (ended or any(start <= parents.get("", "") <= end for start, end in left)):
                current[row.ns] = row
        needed += current.values()
    return {row[:2] for row in checkpoints} - {row[:2] for row in needed}


def _line_of_descent(
    outermost: Sequence[CheckpointRow], metadata_of: Callable[[CheckpointRow], Any]
) -> tuple[list[CheckpointRow], list[tuple[str, str]]]:
    """Return the newest checkpoint with its ancestors, and the ranges of ids that they skip."""
    line, left = [outermost[-1]], []
    passed = None
    for row in reversed(outermost[:-1]):
        if row.checkpoint_id != line[-1].parent_id:
            passed = passed or row.checkpoint_id
            continue
        if passed or metadata_of(line[-1]).get("source") == "fork":
            left.append((row.checkpoint_id, passed or row.checkpoint_id))
        line.append(row)
        passed = None
    return line, left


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
