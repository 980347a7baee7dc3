"""How a checkpoint relates to earlier checkpoints.

Task ids derive from a checkpoint's id, and subgraph namespaces and interrupt ids derive from task
ids. So continuing a checkpoint finds everything that its tasks stored. A copy of the checkpoint has
a new id, and so starts its tasks afresh. Old checkpoints are never changed: going back makes a
copy.

A subgraph with ``checkpointer=True`` keeps one namespace for all its calls, on all branches of the
history. So the outermost graph lists the branches that the thread has left, and the subgraph
ignores the checkpoints that it stored on those branches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from surestep._ids import task_id

Place = Mapping[str, str]
"""A checkpoint id for each namespace, from the outermost graph (``""``) inwards."""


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

        Going back into a subgraph keeps the work that the outer step did before that point, and the
        work of the step's other tasks.
        """
        if not self.spans(checkpoint_id):
            return False
        if parents.get("") != self.after:
            return True
        innermost = max(self.returned_to, key=depth_of)
        if parents.get(innermost) == self.returned_to[innermost]:
            return True  # The checkpoint was made by the step that is being run again.
        place = {**parents, ns: checkpoint_id}
        return any(place.get(level, id) > id for level, id in self.returned_to.items())


@attrs.frozen
class Lineage:
    seed: str = ""
    """In a copy that continues another checkpoint's tasks, the id of that checkpoint."""
    caller: str = ""
    """For a subgraph, the id of the call that made the checkpoint."""
    left: tuple[LeftBranch, ...] = ()
    aliases: Mapping[str, str] = attrs.Factory(dict)
    """Maps derived ids of tasks, calls and questions to the ids that they inherited."""
    named: Place = attrs.Factory(dict)
    rewound: Sequence[str] = ()
    """For a copy that goes back inside a subgraph, the checkpoints and questions to go back to."""

    def task_id(self, checkpoint_id: str, name: str, index: int | None) -> str:
        """Return the id of a task that is due at the checkpoint which has this lineage."""
        id = task_id(self.seed or checkpoint_id, name, index)
        return self.aliases.get(id, id)

    def of_child(self) -> Lineage:
        """Return the lineage of the next checkpoint, which has its own task ids."""
        return Lineage("", self.caller, self.left) if self.seed or self.aliases else self

    def of_copy(self, checkpoint_id: str) -> Lineage:
        """Return the lineage of a copy that carries on this checkpoint's tasks."""
        return attrs.evolve(self, seed=self.seed or checkpoint_id)

    def has_left(self, ns: str, checkpoint_id: str, parents: Place) -> bool:
        return any(branch.holds(ns, checkpoint_id, parents) for branch in self.left)

    def going_back(self, place: Place, now: str, innermost_seed: str) -> Lineage:
        """Return this lineage, with everything since the checkpoints in ``place`` marked as left.

        If the innermost checkpoint is itself a copy, the copy may have kept part of its step.
        Running that step again leaves the kept part as well.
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
