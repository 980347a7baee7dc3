"""Every step that a graph can take, found by the engine's own `commit` with no node run."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import attrs

from surestep._core.outcome import Outcome
from surestep._core.step import State, commit
from surestep.testing._shape import Shape

_BUDGET = 30_000
"""How many tasks to commit in all. Parallel routers multiply, so there may be no end to them."""
_BRANCHING = 256


@attrs.define(eq=False)
class Frontier:
    state: State
    before: Frontier | None
    """The step before it on a shortest way here."""
    after: list[Frontier] = attrs.Factory(list)
    known: bool = False
    """Whether `after` is complete."""

    @property
    def due(self) -> Sequence[str]:
        return self.state.nodes

    def way_here(self) -> list[Frontier]:
        way = [self]
        while way[-1].before:
            way.append(way[-1].before)
        return way[::-1]


def explore(shape: Shape, entries: Iterable[str]) -> list[Frontier]:
    """List the frontiers that follow from ``entries``, the nearest first.

    Each fork takes one option at a time, and one with undeclared targets takes none.
    """
    topology, budget = shape.topology, _BUDGET
    found: dict[object, Frontier] = {}
    todo: deque[Frontier] = deque()

    def reach(state: State, before: Frontier | None) -> Frontier:
        key = tuple(state.nodes), frozenset(state.joins.items()), state.deferred
        if key not in found:
            todo.append(found.setdefault(key, Frontier(state, before)))
        return found[key]

    for entry in entries:
        first = State({})
        first.nodes = [entry]
        reach(first, None)
    # Only the frontier matters, so no reducer or channel of the user's may run either.
    bare = attrs.evolve(topology, channels={})
    while todo and budget > 0:
        here = todo.popleft()
        forks = [(n, fork.options) for n in here.due for fork in shape.forks[n] if fork.options]
        options = [choices for _, choices in forks]
        widest = max(map(len, options), default=1)
        here.known = math.prod(map(len, options)) <= max(widest, _BRANCHING)
        for choice in product(*options) if here.known else _in_step(options, widest):
            if not here.due or budget <= 0:
                here.known = not here.due
                break
            budget -= len(here.due) + len(here.state.joins)
            outcomes = {name: Outcome(topology.nodes[name], [], []) for name in here.due}
            for (name, _), targets in zip(forks, choice):
                outcomes[name].goto += targets
            state = copy.copy(here.state)
            commit(bare, state, list(outcomes.values()))
            here.after.append(reach(state, here))
    return list(found.values())


def _in_step(
    options: Sequence[Sequence[tuple[str, ...]]], count: int
) -> Iterator[Sequence[tuple[str, ...]]]:
    """Yield few combinations, among which every option is taken."""
    for index in range(count):
        yield [choices[index % len(choices)] for choices in options]


def inevitable(frontiers: Sequence[Frontier], bits: dict[str, int]) -> dict[Frontier, int]:
    """For each frontier, the nodes that run in a later step on every way to the end, as bits."""
    own = {here: sum(bits.get(name, 0) for name in here.due) for here in frontiers}
    sources: dict[Frontier, list[Frontier]] = {here: [] for here in frontiers}
    for here in frontiers:
        for after in here.after if here.known else ():
            sources[after].append(here)
    later = {here: 0 for here in frontiers if not (here.known and here.after)}
    todo = deque(later)
    while todo:
        after = todo.popleft()
        certain = own[after] | later[after]
        for here in sources[after]:
            narrowed = later.get(here, -1) & certain
            if narrowed != later.get(here):
                later[here] = narrowed
                todo.append(here)
    return later
