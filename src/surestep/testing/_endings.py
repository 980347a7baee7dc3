"""Lists the ways in which each node of a graph can end, for a proof about the graph's paths.

The list comes from the source of the node and its routers. Where the source does not show what is
returned, the node is *opaque*. Its endings are then the declared ones, which prove nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, product
from typing import NamedTuple

from surestep._core.action import Action
from surestep._core.schema import ROOT
from surestep._core.topology import Node, Router
from surestep.constants import END, START
from surestep.graph.state import CompiledStateGraph
from surestep.testing._code import find_command_to_parent
from surestep.testing._returns import (
    Constant,
    Lookup,
    Part,
    Result,
    Target,
    Value,
    limited,
    parts_in,
    results_of,
    subsets,
)
from surestep.testing._shape import Fork, Shape, Takes, show
from surestep.testing._source import Opaque, makes_calls

Choice = frozenset[tuple[str, bool]]
"""The nodes that a task leads to, each with whether it does so by a Send."""
_NOWHERE: Choice = frozenset()


class Ending(NamedTuple):
    choice: Choice
    is_handled: bool = False
    """Whether the node failed, and its error handler made the choice."""


class Endings:
    def __init__(self, shape: Shape) -> None:
        self._shape, self._nodes = shape, shape.topology.nodes
        self._command_to_parent = find_command_to_parent()
        self._returns_input: list[str] = []
        self.opaque: dict[str, str] = {}
        """For each opaque node, the reason."""
        self.of = {name: self._endings(node) for name, node in self._nodes.items()}
        choices = (ending.choice for ending in chain(*self.of.values()))
        self.sent = {name for name, is_sent in chain(*choices) if is_sent}
        """The nodes that a step may run several times, each time with an input of its own."""
        for name in sorted(self.sent):
            try:
                if name in self._returns_input:
                    raise Opaque("it returns what a Send gave it")
                self.of[name] = limited(map(_together, subsets(self.of[name])[1:]))
            except Opaque as error:
                self.opaque[name] = f"node {show(name)}, since {error}"

    def _endings(self, node: Node) -> list[Ending]:
        name, forks = node.name, self._shape.forks[node.name]
        declared = forks[len(node.routers) :] or [Fork(f"node {show(name)}", ((),), Takes.ONE)]
        choices = [self._choices(node, node.action, None, declared[0])]
        choices += [self._choices(node, r.action, r, f) for r, f in zip(node.routers, forks)]
        if name in self.opaque and self._shape.hidden_jump(name):
            choices.append(self._anywhere())
        endings = [Ending(_NOWHERE.union(*choice)) for choice in product(*choices)]
        if node.handler:
            rescues = self._choices(node, node.handler.action, None, self._shape.rescues[name])
            endings += [Ending(choice, is_handled=True) for choice in rescues]
        return list(dict.fromkeys(endings))

    def _choices(
        self, node: Node, action: Action, router: Router | None, fork: Fork
    ) -> list[Choice]:
        try:
            results = self._results(node, action)
            read = (self._routed(router, r) if router else self._jumps(node, r) for r in results)
            # A target that is no node fails the run, and no rule is about a run that fails.
            choices = [c for c in limited(chain(*read)) if all(n in self._nodes for n, _ in c)]
            if choices or not router:
                return choices
            raise Opaque("it returns none of its targets")
        except Opaque as error:
            self.opaque.setdefault(node.name, f"{fork.label}, since {error}")
        if fork.options is None:
            return self._anywhere()
        options = fork.options
        if fork.takes is Takes.SEVERAL:
            with suppress(Opaque):
                options = tuple(subsets(fork.targets))
        return [frozenset((name, fork.sends) for name in option) for option in options]

    def _results(self, node: Node, action: Action) -> Sequence[Result]:
        if node.name == START and action is node.action:
            return [Value.DATA]
        inner, functions = action.graph, [*filter(None, (action.func, action.afunc))]
        has_keys = isinstance(inner, CompiledStateGraph) and ROOT not in inner.topology.keys
        results = [Value.DATA] if has_keys else [r for f in functions for r in results_of(f)]
        if self._command_to_parent and (inner or any(map(makes_calls, functions))):
            raise Opaque(f"it may call a graph, and {self._command_to_parent} has Command.PARENT")
        return results

    def _jumps(self, node: Node, result: Result) -> Iterator[Choice]:
        """Yield where a node's own result leads."""
        parts = parts_in(result)
        _refuse_lookups(parts)
        if Value.STATE in parts:
            if ROOT in self._shape.topology.keys:
                raise Opaque("it returns the state, which could be anything")
            self._returns_input.append(node.name)
        targets = [part for part in parts if isinstance(part, Target)]
        yield _choice(targets)
        # In a list that has no Command, a Send is only a value.
        yield _choice([target for target in targets if target.in_command])

    def _routed(self, router: Router, result: Result) -> Iterator[Choice]:
        """Yield where a router's result leads."""
        parts, ends = parts_in(result), router.ends
        _refuse_lookups(parts)
        options: list[list[Target]] = []
        for part in parts:
            match part:
                case Target():
                    options.append([part])
                    continue
                case Constant(key) if ends is None:
                    names = [key] if isinstance(key, str) else []
                case Constant(key):
                    names = [ends[key]] if ends and key in ends else []
                case Value.DATA:
                    names = [*ends.values()] if ends else [*self._nodes.keys() - {START}, END]
                    if isinstance(result, tuple):  # A comprehension may make many.
                        raise Opaque("it returns a list of names that are worked out as it runs")
                case _:
                    raise Opaque("it returns the state, which could be anything")
            options.append([Target(str.__str__(name), False, False) for name in sorted(names)])
        return map(_choice, product(*options))

    def _anywhere(self) -> list[Choice]:
        return [_NOWHERE, *(frozenset({(name, False)}) for name in self._nodes if name != START)]


def _refuse_lookups(parts: Sequence[Part]) -> None:
    for part in parts:
        if isinstance(part, Lookup):
            raise Opaque(f"`state[{part.key!r}]` could be anything, even a Send")


def _choice(targets: Sequence[Target]) -> Choice:
    return frozenset((target.node, target.is_sent) for target in targets if target.node != END)


def _together(endings: Sequence[Ending]) -> Ending:
    """Return the one ending that has the effect of several tasks of a node."""
    choice = _NOWHERE.union(*(ending.choice for ending in endings))
    return Ending(choice, all(ending.is_handled for ending in endings))
