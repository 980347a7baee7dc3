"""Finds faults in a graph's shape, without running any of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import Literal

import attrs

from surestep._core.topology import Join
from surestep.constants import START
from surestep.graph.state import CompiledStateGraph
from surestep.testing._code import graph_in
from surestep.testing._frontiers import Frontier, explore, inevitable
from surestep.testing._shape import Compiled, Shape, Takes, show
from surestep.testing._trials import Graph, GraphSource, build
from surestep.testing._values import listing, path_text

Kind = Literal[
    "unreachable", "endless-cycle", "stuck-join", "runs-twice", "write-conflict", "no-checkpointer"
]
_MAX_SECOND_RUNS = 20
"""Each second run is told with its path, and curing the first few often cures the rest."""


@attrs.frozen
class Finding:
    """One fault that `check_graph` has found."""

    kind: Kind
    nodes: tuple[str, ...]
    message: str
    subgraph: str = ""
    """The node that it is inside, as ``"outer|inner"``."""

    def __str__(self) -> str:
        return f"{self.kind}: {_within(self.subgraph)}{self.message}"

    def __repr__(self) -> str:  # what a failed `assert not check_graph(graph)` prints
        return f"<{self}>"


class Findings(list[Finding]):
    """A list of faults, which is empty for a sound graph."""

    def __init__(self) -> None:
        self.unchecked: list[str] = []
        """What could not be checked, and what to declare so that it can."""


def check_graph(graph: GraphSource) -> Findings:
    """Look for faults in the shape of a graph and its subgraphs. No node or router is run.

    It finds nodes that nothing leads to, cycles with no way out, joins that can never fire, nodes
    that run twice because the branches before them differ in length, parallel nodes that are
    declared to write the same plain key, and breakpoints with no checkpointer.

    In a test, write ``assert not check_graph(graph)``.
    """
    findings = Findings()
    seen: set[tuple[int, bool]] = set()

    def visit(graph: Graph, place: str, saves: bool) -> None:
        saves = graph.checkpointer is not False and (saves or graph.checkpointer is not None)
        if (id(graph.topology), saves) in seen:
            return
        seen.add((id(graph.topology), saves))
        if isinstance(graph, CompiledStateGraph):
            review = _Review(graph, saves)
            findings.extend(attrs.evolve(found, subgraph=place) for found in review.findings())
            notes = review.notes
        else:
            notes = ["An entrypoint declares no edges, so there is no shape to check."]
        findings.unchecked += [_within(place) + note for note in notes]
        for name, node in graph.topology.nodes.items():
            if inner := graph_in(node):
                visit(inner, f"{place}|{name}" if place else name, saves)

    visit(build(graph), "", False)
    return findings


def _within(subgraph: str) -> str:
    return f"Inside {subgraph!r}: " if subgraph else ""


class _Review:
    def __init__(self, graph: Compiled, saves: bool) -> None:
        self.notes: list[str] = []
        self._graph, self._saves, self._shape = graph, saves, Shape(graph)
        self._nodes = graph.topology.nodes
        self._declared = _closure([START], self._shape.leads_to)

    def findings(self) -> Iterator[Finding]:
        for forks in self._shape.forks.values():
            self.notes += [
                f"The targets of {fork.label} are not declared, so the paths through it were not "
                "checked. Give it a path map, or a return type such as Literal['a', 'b']."
                for fork in forks
                if fork.options is None
            ]
        yield from self._unreachable()
        yield from self._endless_cycles()
        yield from self._stuck_joins()
        yield from islice(self._second_runs(), _MAX_SECOND_RUNS)
        yield from self._write_conflicts()
        yield from self._idle_breakpoints()

    @cached_property
    def _jump(self) -> str | None:
        """The first thing that may lead to any node at all."""
        return next(filter(None, map(self._shape.hidden_jump, self._declared)), None)

    @cached_property
    def _frontiers(self) -> list[Frontier]:
        strays = [name for name in self._nodes if name not in self._declared]
        entries = [name for name in strays if not self._shape.comes_from[name] and self._jump]
        entries += [name for fork in self._shape.rescues.values() for name in fork.targets]
        frontiers = explore(self._shape, [START, *entries])
        if not all(here.known for here in frontiers):
            self.notes.append(
                "Its routers allow too many combinations to follow them all, so joins and "
                "parallel branches were checked only in part."
            )
        return frontiers

    def _unreachable(self) -> Iterator[Finding]:
        strays = [name for name in self._nodes if name not in self._declared]
        if strays and self._jump:
            self.notes.append(
                f"No declared edge leads to {_names(strays)}, but {self._jump} may. Declare its "
                "targets: in a path map, with destinations=, or as Command[Literal[...]]."
            )
        elif strays:
            yield Finding(
                "unreachable",
                tuple(strays),
                f"No path leads from START to {_names(strays)}. Add the missing edge, or remove "
                "what is not used.",
            )

    def _endless_cycles(self) -> Iterator[Finding]:
        shape = self._shape
        trapped = self._trapped(set(self._declared))
        onward = {n: self._forced(n, trapped) for n in trapped}
        done: set[str] = set()
        for name in self._declared:
            if name not in trapped or name in done:
                continue
            walk: dict[str, None] = {}
            while name not in walk and name not in done:
                walk[name] = None
                name = onward[name][0]
            if name in done:
                done.update(walk)
                continue
            region = _closure([name], onward)
            done.update(walk, region)
            if any(map(shape.may_stop, region)):  # a conversation, say, which pauses in each turn
                continue
            cycle = list(walk)[list(walk).index(name) :]
            both = [
                n for n in cycle if shape.forks[n] and onward[n][0] in self._nodes[n].successors
            ]
            advice = "Give one of these nodes a router that can lead out."
            if both:
                advice = (
                    f"The plain edge from {both[0]!r} to {onward[both[0]][0]!r} is always taken, "
                    f"whatever {shape.forks[both[0]][0].label} chooses. Remove that edge."
                )
            path = path_text([[step] for step in (*cycle, name)])
            yield Finding(
                "endless-cycle",
                tuple(cycle),
                f"The cycle {path} has no way out, so a run that enters it ends in "
                f"GraphRecursionError. {advice}",
            )

    def _trapped(self, nodes: set[str]) -> set[str]:
        """Narrow ``nodes`` to those after which one of them is always due again."""
        todo = list(nodes)
        while todo:
            name = todo.pop()
            if name in nodes and not self._forced(name, nodes):
                nodes.remove(name)
                todo += self._shape.comes_from[name]
        return nodes

    def _forced(self, name: str, among: Collection[str]) -> list[str]:
        """List the nodes, of ``among``, of which at least one is sure to follow this one."""
        node = self._nodes[name]
        onward = [target for target in node.successors if target in among]
        onward += [j.target for j in node.joins if j.target in among and self._refills(j)]
        for fork in self._shape.forks[name]:
            ways = [[target for target in way if target in among] for way in fork.options or ()]
            if fork.takes is not Takes.SEVERAL and all(ways):
                onward += [target for way in ways for target in way]
        return onward

    @cached_property
    def _refills(self) -> Callable[[Join], bool]:
        """Tells whether edges with no router lead from a join's target to all of its sources."""
        plain = {
            name: [*node.successors, *(join.target for join in node.joins)]
            for name, node in self._nodes.items()
        }
        return cache(lambda join: join.sources <= _closure([join.target], plain).keys())

    def _stuck_joins(self) -> Iterator[Finding]:
        shape, joins = self._shape, self._graph.topology.joins
        if not joins or not all(here.known for here in self._frontiers):
            return
        ran: set[str] = set()
        stuck = dict(joins)
        for here in self._frontiers:
            ran.update(here.due)
            for name in {join.name for due in here.due for join in self._nodes[due].joins}:
                if joins[name].sources <= {*here.state.joins.get(name, ()), *here.due}:
                    stuck.pop(name, None)
        for join in stuck.values():
            sources = sorted(join.sources)
            if ran.isdisjoint(sources):  # The join lies beyond some other fault.
                continue
            before = _closure(sources, shape.comes_from)
            forks = [f for n in before for f in shape.forks[n] if len(f.targets) > 1 and n in ran]
            if any(fork.takes is Takes.SEVERAL for fork in forks):
                continue
            doubts = [fork.label for fork in forks if fork.takes is Takes.UNKNOWN]
            waits = f"{join.target!r} waits for all of {_names(sources)}"
            if doubt := next(iter(doubts), None) or self._jump:
                self.notes.append(
                    f"{waits}, which depends on what {doubt} returns: they never all run if it "
                    "takes one declared target at a time."
                )
                continue
            absent = [source for source in sources if source not in ran]
            if not absent:
                why = (
                    "no path runs them all. If any one of them is enough, give each an edge of "
                    f"its own: add_edge({sources[0]!r}, {join.target!r})."
                )
            elif absent[0] in _closure([join.target], shape.leads_to):
                why = f"{absent[0]!r} can run only after {join.target!r}."
            else:
                why = f"{absent[0]!r} never runs."
            yield Finding("stuck-join", (join.target, *sources), f"{waits}, but {why}")

    def _second_runs(self) -> Iterator[Finding]:
        sources = self._shape.comes_from
        bits = {name: 1 << n for n, name in enumerate(sources) if len(sources[name]) > 1}
        later = inevitable(self._frontiers, bits)
        for here in self._frontiers:
            for name in here.due:
                if not later.get(here, 0) & bits.get(name, 0) or not here.before:
                    continue
                way = _way_to(name, here)
                first, second = (
                    [source for source in step.due if source in sources[name]]
                    for step in (here.before, way[-2])
                )
                if not first or not second or set(first) == set(second):
                    continue  # The node repeats only because its source does.
                if self._follows_itself(name, way):
                    continue
                del bits[name]
                yield self._second_run(name, first[0], second[0], [*here.way_here(), *way[1:]])

    def _follows_itself(self, name: str, way: list[Frontier]) -> bool:
        """Tell whether a node's second run, at the end of ``way``, is a lap of a loop."""
        heirs = {name}
        for step in way[1:]:
            heirs = {target for heir in heirs for target in self._shape.leads_to[heir]}
            heirs.intersection_update(step.due)
        return name in heirs

    def _second_run(self, name: str, first: str, second: str, way: list[Frontier]) -> Finding:
        if first == START:
            cure = "Remove its edge from START, or add it with defer=True."
        elif name in self._graph.topology.deferred:
            cure = "It is deferred, but so is a node before it. Give it one edge, from the later."
        elif any(self._shape.forks[node] for step in way[:-1] for node in step.due):
            cure = "Add it with defer=True, so that it waits until nothing else is due."
        else:
            cure = f"Wait for both with add_edge({[first, second]}, {name!r}), or use defer=True."
        return Finding(
            "runs-twice",
            (name, first, second),
            f"{name!r} runs twice, after {show(first)} and again after {show(second)}, because "
            f"the branches that meet there differ in length: {_steps(way)}. {cure}",
        )

    def _write_conflicts(self) -> Iterator[Finding]:
        writes = self._shape.plain_writes
        cure = "Give the key a reducer, such as Annotated[list, operator.add]"
        for name in self._declared:
            for fork in self._shape.forks[name]:
                if fork.sends and len(fork.targets) == 1 and writes[target := fork.targets[0]]:
                    yield Finding(
                        "write-conflict",
                        (target,),
                        f"{target!r} writes {writes[target][0]!r}, which takes one value per step, "
                        f"but {fork.label} sends to it several times. {cure}.",
                    )
        reported: set[str] = set()
        for here in self._frontiers if any(writes.values()) else ():
            writers: dict[str, list[str]] = {}
            for name in here.due:
                for key in writes[name]:
                    writers.setdefault(key, []).append(name)
            for key, names in writers.items():
                if len(names) > 1 and key not in reported:
                    reported.add(key)
                    yield Finding(
                        "write-conflict",
                        tuple(names),
                        f"{_names(names)} run in the same step and each writes {key!r}, which "
                        f"takes one value per step: {_steps(here.way_here())}. {cure}, or give "
                        "each node a key of its own.",
                    )

    def _idle_breakpoints(self) -> Iterator[Finding]:
        graph = self._graph
        names = list(dict.fromkeys([*graph.interrupt_before_nodes, *graph.interrupt_after_nodes]))
        if names and not self._saves:
            yield Finding(
                "no-checkpointer",
                tuple(names),
                f"A run stops at the breakpoint on {_names(names)}, but with no checkpointer it "
                "can never be continued. Compile the graph with one.",
            )


def _closure(start: Iterable[str], edges: Mapping[str, Sequence[str]]) -> dict[str, None]:
    """Return the nodes that ``edges`` lead to from ``start``, the nearest first."""
    found = dict.fromkeys(start)
    todo = deque(found)
    while todo:
        for name in edges[todo.popleft()]:
            if name not in found:
                found[name] = None
                todo.append(name)
    return found


def _way_to(name: str, start: Frontier) -> list[Frontier]:
    """Return a shortest way from ``start`` to another step in which a node is due."""
    came: dict[Frontier, Frontier] = {}
    todo = deque([start])
    while True:
        here = todo.popleft()
        for after in here.after:
            if name in after.due:
                way = [after, here]
                while way[-1] is not start:
                    way.append(came[way[-1]])
                return way[::-1]
            if came.setdefault(after, here) is here:
                todo.append(after)


def _names(names: Iterable[str]) -> str:
    return listing([repr(name) for name in names])


def _steps(way: Sequence[Frontier]) -> str:
    return path_text([here.due for here in way])
