"""Decides which checkpoints a thread needs in order to continue. A saver asks when it prunes.

The decision decodes no state. It uses only ids that are stored unencrypted beside each checkpoint.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from surestep._core.lineage import NO_LINEAGE, Lineage, Place, depth_of
from surestep._keys import FRONTIER

_FIELDS = "seed", "caller", "gaps"


def lookback_of(values: Mapping[str, Any]) -> str | None:
    """Return the checkpoint's lineage as the text that a saver keeps beside the checkpoint."""
    frontier = values.get(FRONTIER)
    if type(frontier) is dict and "seed" in frontier:
        return json.dumps([frontier["seed"], frontier.get("caller"), frontier.get("gaps", [])])
    return None


class Entry(NamedTuple):
    """A stored checkpoint."""

    ns: str
    id: str
    parents: Place
    lookback: str | None

    @property
    def lineage(self) -> Lineage:
        if not self.lookback:
            return NO_LINEAGE
        return Lineage.load(dict(zip(_FIELDS, json.loads(self.lookback))))


def needed(entries: Iterable[Entry]) -> list[Entry]:
    """Return the newest checkpoint of each subgraph call that is under way.

    For a namespace that outlasts its calls, also return the newest checkpoint, and each checkpoint
    that could be the newest on the current branch.
    """
    namespaces: dict[str, list[Entry]] = {}
    for entry in sorted(entries):
        namespaces.setdefault(entry.ns, []).append(entry)
    outermost = namespaces[""][-1].lineage if "" in namespaces else NO_LINEAGE
    partly_kept = {branch.after for branch in outermost.left if branch.keeps_part_of_a_step}
    kept: list[Entry] = []
    under_way: dict[str, str] = {}
    """For each namespace, its oldest step that is under way."""
    for ns in sorted(namespaces, key=depth_of):
        own = namespaces[ns]
        # After the thread has gone back to a step, it may also go back inside that step's calls.
        calls = {
            entry.id if outermost.seed else entry.lineage.caller: entry
            for entry in own
            if entry.parents
            and all(id >= under_way.get(at, id) for at, id in entry.parents.items())
        }
        kept += calls.values()
        under_way[ns] = min(entry.lineage.seed or entry.id for entry in calls.values() or own[-1:])
        if ":" not in ns or not own[-1].parents:
            present = [e for e in own if not any(branch.spans(e.id) for branch in outermost.left)]
            kept += own[-1], *present[-1:]
            kept += [entry for entry in own if entry.parents.get("") in partly_kept]
    return kept
