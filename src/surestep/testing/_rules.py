"""Has TLC check a rule about two nodes on every path of a graph. See ``spec/Paths.tla``."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, combinations, pairwise, product
from typing import Any

import attrs

from surestep.constants import START
from surestep.testing._shape import Compiled, Fork, Shape, Takes
from surestep.testing._tlc import read_state, run_tlc, to_tla
from surestep.testing._values import path_text

RULES = {
    "always-before": ("AlwaysBefore", "{b} can start when {a} has not finished"),
    "always-after": ("AlwaysAfter", "a run can end after {a} with no {b} to follow it"),
    "never-both": ("NeverBoth", "{a} and {b} can both run"),
}
"""Each rule's invariant, and what its violation means."""

_MAX_SUBSETS = 6
_HANDLER = -1
_CONFIG = """
INIT Init NEXT Next INVARIANT {invariant}
CONSTANTS Graph <- TheGraph Outcomes <- TheOutcomes A = {a} B = {b}
"""


@attrs.frozen
class Ruling:
    states: int
    violation: str | None


class Model:
    """A graph in TLA+. Nodes are numbers there, so no name can be taken for code."""

    def __init__(self, graph: Compiled) -> None:
        self._shape = Shape(graph)
        self._names = [START, *sorted(graph.topology.nodes.keys() - {START})]
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self.unchecked: list[str] = []
        self._module = "\n".join(self._lines())

    def check(self, rule: str, a: str, b: str, timeout: float) -> Ruling:
        invariant, meaning = RULES[rule]
        config = _CONFIG.format(invariant=invariant, a=self._numbers[a], b=self._numbers[b])
        verdict = run_tlc("Model", config, extra={"Model": self._module}, timeout=timeout)
        if verdict.violation is None:
            return Ruling(verdict.states, None)
        steps = [self._due(read_state(state)["f"]) for state in verdict.counterexample]
        path = path_text([step or ["END"] for step in steps], whole=True)
        doubts = dict.fromkeys(self._doubts(steps))
        lines = [f"{meaning.format(a=repr(a), b=repr(b))}:", f"    {path}", *doubts]
        return Ruling(verdict.states, "\n".join(lines))

    def _due(self, frontier: dict[str, Any]) -> list[str]:
        sends = frontier["sends"]
        sent = [send["node"] for send in (sends.values() if isinstance(sends, dict) else sends)]
        return [self._names[number] for number in sorted({*frontier["nodes"], *sent})]

    def _doubts(self, steps: list[list[str]]) -> Iterator[str]:
        """Say where a path rests on what the graph has not declared, or on a failure."""
        shape = self._shape
        for step, following in pairwise(steps):
            for name in step:
                node = shape.topology.nodes[name]
                if jump := shape.hidden_jump(name):
                    yield f"  The targets of {jump} are not declared, so it may go anywhere."
                if node.handler and not set(node.successors) <= set(following):
                    yield f"  On this path {name!r} fails, and its error handler takes over."
                for fork in shape.forks[name]:
                    if fork.takes is Takes.UNKNOWN and len({*fork.targets} & {*following}) > 1:
                        yield (
                            f"  This supposes that {fork.label} may choose several nodes at once. "
                            "A router that cannot can say so with its return type: -> str."
                        )

    def _lines(self) -> Iterator[str]:
        topology, numbers = self._shape.topology, self._numbers
        nodes = topology.nodes.values()
        edges = {(numbers[n.name], numbers[target]) for n in nodes for target in n.successors}
        joins = [
            {"sources": {numbers[name] for name in join.sources}, "target": numbers[join.target]}
            for join in topology.joins.values()
        ]
        deferred = {numbers[name] for name in topology.deferred}
        outcomes = [f"Range({to_tla(list(self._outcomes(name)))})" for name in self._names]
        yield "---- MODULE Model ----\nEXTENDS Paths"
        yield f"TheGraph == [edges |-> {to_tla(edges)}, deferred |-> {to_tla(deferred)},"
        yield f"             joins |-> Range({to_tla(joins)})]"
        yield "TheOutcomes == <<{}>>".format(",\n    ".join(outcomes))
        yield "====\n"

    def _outcomes(self, name: str) -> Iterator[dict[str, Any]]:
        shape, numbers = self._shape, self._numbers
        choices = [self._options(fork) for fork in shape.forks[name] if fork.options]
        if shape.hidden_jump(name):
            choices.append([(), *((other,) for other in self._names[1:])])
        endings = [(numbers[name], set(chain(*choice))) for choice in product(*choices)]
        if rescue := shape.rescues.get(name):
            anywhere = choices[-1] if rescue.options is None else self._options(rescue)
            endings += [(_HANDLER, set(targets)) for targets in anywhere]
        for node, targets in endings:
            yield {"node": node, "goto": {numbers[target] for target in targets}, "sends": ()}
            # A Send differs only in that it does not wait, even for a deferred node.
            if targets & shape.topology.deferred and shape.may_send(name):
                sends = [{"node": numbers[target], "arg": 0} for target in sorted(targets)]
                yield {"node": node, "goto": set(), "sends": sends}

    def _options(self, fork: Fork) -> list[tuple[str, ...]]:
        options, targets = list(fork.options or ()), fork.targets
        if fork.takes is Takes.ONE:
            return options
        sizes = list(range(2, len(targets) + 1))
        if len(targets) > _MAX_SUBSETS:
            sizes = [2, len(targets)]
            self.unchecked.append(
                f"Of the many targets of {fork.label}, TLC tried one, two or all at a time."
            )
        options += [some for size in sizes for some in combinations(targets, size)]
        return [*options, ()] if fork.takes is Takes.SEVERAL else options
