"""How a thread got from one checkpoint to the next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from surestep._inspection.changes import Change, changes
from surestep._inspection.sources import Source
from surestep._inspection.steps import Step, Task, time_of
from surestep.constants import END


@attrs.frozen
class Transition:
    """A checkpoint, and how the thread got to it from its parent."""

    step: Step
    parent: Step | None

    @property
    def follows_parent(self) -> bool:
        """Whether the parent's tasks made it. With "exit" durability, steps lie in between."""
        here, there = self.step.metadata, self.parent.metadata if self.parent else {}
        is_next = "step" in there and here.get("step") == there["step"] + 1
        return here.get("source") == "loop" and is_next

    @property
    def ran(self) -> list[Task]:
        return self.parent.tasks if self.parent and self.follows_parent else []

    @property
    def names(self) -> list[str]:
        """The nodes that ran. None did for new input, a copy or an edit."""
        if self.step.metadata.get("source") != "loop":
            return []
        return [task.name for task in self.ran if task.name] or self.step.writers

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The edges that its tasks are known to have taken.

        Plain edges are not stored. One is known only if no other node could have led to its target.
        """
        if not (self.parent and self.ran):
            return []
        names, frontier = dict.fromkeys(self.names), self.step.frontier
        edges = [(task.name, target) for task in self.ran if task.name for target in task.goto]
        for join in frontier.get("joins", ()):
            _, sources, target = join.split(":")
            edges += [(name, target) for name in names if f"+{name}+" in f"+{sources}+"]
        due = [*frontier.get("nodes", ()), *frontier.get("deferred", ())]
        if not (due or frontier.get("sends")):
            edges += [(name, END) for name in names if name not in dict(edges)]
        elif len(names) == 1:
            explained = {*frontier.get("joined", ()), *self.parent.frontier.get("deferred", ())}
            edges += [(self.names[0], target) for target in due if target not in explained]
        return list(dict.fromkeys(edges))

    @property
    def seconds(self) -> float | None:
        """The time that its tasks took, unless it is known to include a pause."""
        if not (self.parent and self.ran) or any(t.questions or t.error for t in self.ran):
            return None
        if self.step.metadata.get("run_id") != self.parent.metadata.get("run_id"):
            return None
        began, ended = time_of(self.parent.id), time_of(self.step.id)
        return (ended - began).total_seconds() if began and ended else None

    def changes(self) -> Iterator[Change]:
        before = self.parent.values if self.parent else {}
        if before is not None and self.step.values is not None:
            yield from changes(before, self.step.values)


def transitions(source: Source, ns: str, steps: Iterable[Step]) -> Iterator[Transition]:
    """Give each step its parent, which is nearly always the one that is read next."""
    steps = iter(steps)
    step = next(steps, None)
    while step:
        parent = older = next(steps, None)
        if not older or older.id != step.parent_id:
            parent = source.step(ns, step.parent_id) if step.parent_id else None
        yield Transition(step, parent)
        step = older
