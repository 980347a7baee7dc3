"""Has TLC check a rule about two nodes on every path of a graph. See ``spec/Paths.tla``."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import attrs

from surestep.constants import START
from surestep.testing._endings import Ending, Endings
from surestep.testing._shape import Compiled, Shape, show
from surestep.testing._tlc import Verdict, read_state, run_tlc, to_tla
from surestep.testing._values import path_text


class Rule(NamedTuple):
    invariant: str
    no_doubt: str
    """The invariant which says that no opaque node can break the rule."""
    violation: str


RULES = {
    "always-before": Rule(
        "AlwaysBefore", "NoDoubtBeforeA", "{b} can start when {a} has not finished"
    ),
    "always-after": Rule(
        "AlwaysAfter", "NoDoubt", "a run can end after {a} with no {b} to follow it"
    ),
    "never-both": Rule("NeverBoth", "NoDoubt", "{a} and {b} can both run"),
}

_HANDLER = -1
_CONFIG = """
INIT Init NEXT Next INVARIANTS {invariants}
CONSTANTS Graph <- TheGraph Outcomes <- TheOutcomes Opaque <- TheOpaque A = {a} B = {b}
"""
_HOW_TO_PROVE = (
    "  Annotations and destinations= are not enforced, and a Send needs no path map. For a proof, "
    "return dicts, str(name), and Commands or Sends whose targets are written out."
)


@attrs.frozen
class Ruling:
    holds: bool
    text: str
    """What to say after the name of the rule."""


class Model:
    """A graph in TLA+. Nodes are numbers there, so no name can be taken for code."""

    def __init__(self, graph: Compiled) -> None:
        self._shape = Shape(graph)
        self._endings = Endings(self._shape)
        self._names = [START, *sorted(graph.topology.nodes.keys() - {START})]
        self.numbers = {name: number for number, name in enumerate(self._names)}

    def constants(self) -> dict[str, str]:
        """Return the constants of ``Paths`` that describe the graph, as TLA+ expressions."""
        topology, numbers = self._shape.topology, self.numbers
        nodes = topology.nodes.values()
        edges = {(numbers[n.name], numbers[target]) for n in nodes for target in n.successors}
        joins = [
            {"sources": {numbers[name] for name in join.sources}, "target": numbers[join.target]}
            for join in topology.joins.values()
        ]
        deferred = {numbers[name] for name in topology.deferred}
        outcomes = [[self._outcome(n, it) for it in self._endings.of[n]] for n in self._names]
        return {
            "Graph": f"[edges |-> {to_tla(edges)}, deferred |-> {to_tla(deferred)}, "
            f"joins |-> Range({to_tla(joins)})]",
            "Outcomes": "<<{}>>".format(",\n  ".join(f"Range({to_tla(it)})" for it in outcomes)),
            "Opaque": to_tla({numbers[name] for name in self._endings.opaque}),
        }

    def _outcome(self, name: str, ending: Ending) -> dict[str, Any]:
        targets = sorted((self.numbers[target], is_sent) for target, is_sent in ending.choice)
        return {
            "node": _HANDLER if ending.is_handled else self.numbers[name],
            "goto": {target for target, is_sent in targets if not is_sent},
            "sends": [{"node": target, "arg": 0} for target, is_sent in targets if is_sent],
        }

    def check(self, name: str, a: str, b: str, timeout: float) -> Ruling:
        rule = RULES[name]
        lines = [f"The{constant} == {text}" for constant, text in self.constants().items()]
        module = "\n".join(["---- MODULE Model ----", "EXTENDS Paths", *lines, "====\n"])

        def run(*invariants: str) -> Verdict:
            numbers = {"a": self.numbers[a], "b": self.numbers[b]}
            config = _CONFIG.format(invariants=" ".join(invariants), **numbers)
            return run_tlc("Model", config, extra={"Model": module}, timeout=timeout)

        verdict = run(rule.invariant, rule.no_doubt)
        if verdict.violation is None:
            return Ruling(True, f"holds on every path ({verdict.states} states).")
        if rule.no_doubt in verdict.violation:
            number = min(read_state(verdict.counterexample[-1])["doubted"])
            # A path that breaks the rule says more than a doubt does.
            if (verdict := run(rule.invariant)).violation is None:
                reason = self._endings.opaque[self._names[number]]
                return Ruling(
                    False,
                    "is not proved: it holds on the declared paths, but a run may leave them at "
                    f"{reason}.\n{_HOW_TO_PROVE}",
                )
        steps = [self._due(read_state(state)["f"]) for state in verdict.counterexample]
        path = path_text([step or ["END"] for step in steps], whole=True)
        violation = rule.violation.format(a=repr(a), b=repr(b))
        notes = dict.fromkeys(self._notes(steps))
        return Ruling(False, "\n".join([f"is broken: {violation}:", f"    {path}", *notes]))

    def _due(self, frontier: dict[str, Any]) -> list[str]:
        sends = frontier["sends"]
        sent = [send["node"] for send in (sends.values() if isinstance(sends, dict) else sends)]
        return [self._names[number] for number in sorted({*frontier["nodes"], *sent})]

    def _notes(self, steps: list[list[str]]) -> Iterator[str]:
        """Say what a path supposes, beyond the choices of routers."""
        shape = self._shape
        for step, following in pairwise(steps):
            if following == [START]:
                yield "  The second START is new input, on a thread with a waiting join or node."
                continue
            for name in step:
                node = shape.topology.nodes[name]
                if name in self._endings.opaque and (jump := shape.hidden_jump(name)):
                    yield f"  The targets of {jump} are not declared, so it may go anywhere."
                if node.handler and not set(node.successors) <= set(following):
                    yield f"  On this path {name!r} fails, and its error handler takes over."
                if name in self._endings.sent and shape.forks[name] and following[1:]:
                    yield f"  Several Sends to {show(name)} may each take another route."
