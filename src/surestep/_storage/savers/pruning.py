"""Decides what can be removed from a thread, without decoding any of its state."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from surestep._storage.savers.reading import gather
from surestep._storage.savers.rows import Address, CheckpointRow, Piece, Removal, Row
from surestep.checkpoint.serde.types import FRONTIER


def lookback_of(values: Mapping[str, Any]) -> str | None:
    """Return the engine's pointers into the past, to be stored in the clear. They are only ids."""
    frontier = values.get(FRONTIER)
    if type(frontier) is dict and "seed" in frontier:
        return json.dumps([frontier["seed"], frontier.get("caller"), frontier.get("gaps", [])])
    return None


class _Lookback(NamedTuple):
    seed: str = ""
    """The earlier checkpoint whose tasks, and so whose subgraph calls, this one carries on."""
    caller: str = ""
    """The call of a subgraph that made this checkpoint."""
    gaps: Sequence[Sequence[Any]] = ()
    """Ranges of ids on branches that time travel has left."""

    def hides(self, row: CheckpointRow) -> bool:
        return any(low < row.checkpoint_id < high for low, high, *_ in self.gaps)

    def entered(self) -> set[str]:
        """Return the checkpoints of whose step a part was kept, by going back into a subgraph."""
        return {gap[0] for gap in self.gaps if len(gap) > 2 and len(gap[2]) > 1}


def _lookback(row: CheckpointRow) -> _Lookback:
    return _Lookback(*json.loads(row.lookback)) if row.lookback else _Lookback()


def history(rows: Sequence[Row], metadata_of: Callable[[CheckpointRow], Any]) -> set[Address]:
    """Return the checkpoints that continuing the thread does not need.

    It needs the newest of each subgraph call that is under way. Of a namespace that outlasts
    its calls, it also needs the newest, and the newest on the present branch.
    """
    checkpoints = [row for row in rows if isinstance(row, CheckpointRow)]
    checkpoints.sort(key=lambda row: row.checkpoint_id)
    namespaces: dict[str, list[CheckpointRow]] = {}
    for row in checkpoints:
        namespaces.setdefault(row.ns, []).append(row)
    outermost = _lookback(namespaces[""][-1]) if "" in namespaces else _Lookback()
    needed: list[CheckpointRow] = []
    reached: dict[str, str] = {}  # For each namespace, its oldest step that is under way.
    for ns in sorted(namespaces, key=lambda ns: (ns.count("|"), ns)):  # From the outside in.
        own = namespaces[ns]
        calls: dict[str, CheckpointRow] = {}
        parents: dict[str, str] = {}
        for row in own if ns else ():
            parents = metadata_of(row).get("parents") or {}
            if parents and all(at >= reached.get(outer, at) for outer, at in parents.items()):
                # A step that has been gone back to may go back inside its calls as well.
                calls[row.checkpoint_id if outermost.seed else _lookback(row).caller] = row
        needed += calls.values()
        reached[ns] = min(_lookback(r).seed or r.checkpoint_id for r in calls.values() or own[-1:])
        if ":" not in ns or not parents:
            needed += own[-1], *[row for row in own if not outermost.hides(row)][-1:]
            if entered := outermost.entered():
                needed += [r for r in own if metadata_of(r).get("parents", {}).get("") in entered]
    return {row[:2] for row in checkpoints} - {row[:2] for row in needed}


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
