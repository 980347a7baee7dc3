"""How a checkpoint is tied to the past.

Task ids derive from a checkpoint's id, and subgraph namespaces and interrupt ids derive from task
ids. So continuing a checkpoint finds all that its tasks left behind, and a copy of it, which has
a new id, starts them afresh. History is never written to: to go back is to copy.

A subgraph that remembers keeps one namespace for all its calls, on all branches. So the outermost
graph lists the branches that it has left, and the subgraph passes over what it stored on those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from surestep._ids import task_id

Place = Mapping[str, str]
"""A checkpoint's id for each namespace, from the outermost graph's, ``""``, inwards."""


def depth_of(ns: str) -> int:
    return ns.count("|") + 1 if ns else 0


class LeftBranch(NamedTuple):
    """The checkpoints that were made between two moments, and abandoned by going back."""

    after: str
    """The outermost checkpoint that the thread went back to."""
    until: str
    returned_to: Place

    def spans(self, checkpoint_id: str) -> bool:
        return self.after < checkpoint_id < self.until

    @property
    def keeps_part_of_a_step(self) -> bool:
        return len(self.returned_to) > 1

    def holds(self, ns: str, checkpoint_id: str, parents: Place) -> bool:
        """Tell whether a subgraph's checkpoint is on this branch.

        Going back into a subgraph keeps what its step had done before that point, or beside it.
        """
        if not self.spans(checkpoint_id):
            return False
        if parents.get("") != self.after:
            return True
        innermost = max(self.returned_to, key=depth_of)
        if parents.get(innermost) == self.returned_to[innermost]:
            return True  # It was made by the very step that is being run again.
        place = {**parents, ns: checkpoint_id}
        return any(place.get(level, id) > id for level, id in self.returned_to.items())


@attrs.frozen
class Lineage:
    seed: str = ""
    """The checkpoint whose task ids this one keeps, if it is a copy that continues them."""
    caller: str = ""
    """For a subgraph: the call that it is serving."""
    left: tuple[LeftBranch, ...] = ()
    aliases: Mapping[str, str] = attrs.Factory(dict)
    """The ids that its tasks, calls and questions go by, where they were not derived here."""
    named: Place = attrs.Factory(dict)
    rewound: Sequence[str] = ()
    """For a copy that goes back inside its tasks: to which checkpoints, and to which questions."""

    def task_id(self, checkpoint_id: str, name: str, index: int | None) -> str:
        """Return the id of a task that is due at the checkpoint which has this lineage."""
        id = task_id(self.seed or checkpoint_id, name, index)
        return self.aliases.get(id, id)

    def of_child(self) -> Lineage:
        """Return the lineage of a checkpoint after this one, with tasks of its own."""
        return Lineage("", self.caller, self.left) if self.seed or self.aliases else self

    def of_copy(self, checkpoint_id: str) -> Lineage:
        """Return the lineage of a copy that carries on this checkpoint's tasks."""
        return attrs.evolve(self, seed=self.seed or checkpoint_id)

    def has_left(self, ns: str, checkpoint_id: str, parents: Place) -> bool:
        return any(branch.holds(ns, checkpoint_id, parents) for branch in self.left)

    def going_back(self, place: Place, now: str, innermost_seed: str) -> Lineage:
        """Return this lineage of the outermost checkpoint in ``place``, less all since then.

        If the innermost checkpoint is itself a copy, it may have kept a part of its step when it
        was made. Running that step again leaves that part as well.
        """
        if self.left and self.left[-1].after == place[""]:
            return self
        innermost = max(place, key=depth_of)

        def without_kept_part(branch: LeftBranch) -> LeftBranch:
            if not innermost_seed or branch.returned_to.get(innermost, "") < innermost_seed:
                return branch
            levels = branch.returned_to.items()
            outer = {ns: id for ns, id in levels if depth_of(ns) <= depth_of(innermost)}
            return branch._replace(returned_to=outer)

        left = (*map(without_kept_part, self.left), LeftBranch(place[""], now, place))
        return attrs.evolve(self, left=left)

    def dump(self) -> dict[str, Any]:
        if not (self.seed or self.caller or self.left):
            return {}
        gaps = [list(branch) for branch in self.left]
        fields: dict[str, Any] = {"seed": self.seed, "caller": self.caller, "gaps": gaps}
        if self.seed and self.aliases:
            fields["inherited"] = dict(self.aliases)
        if self.named or self.rewound:
            fields["back"] = [dict(self.named), list(self.rewound)]
        return fields

    @classmethod
    def load(cls, fields: Mapping[str, Any]) -> Lineage:
        if fields.keys().isdisjoint(("seed", "caller", "inherited")):
            return NO_LINEAGE
        left = tuple(_load_branch(*gap) for gap in fields.get("gaps", ()))
        seed, caller = fields.get("seed", ""), fields.get("caller") or ""
        return cls(seed, caller, left, fields.get("inherited", {}), *fields.get("back", ()))


NO_LINEAGE = Lineage()


def _load_branch(after: str, until: str, returned_to: Place | None = None) -> LeftBranch:
    return LeftBranch(after, until, returned_to or {"": after})
