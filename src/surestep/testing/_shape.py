"""What a graph declares: where each node may lead, and what it is sure to write."""

from __future__ import annotations

import dataclasses
import types
from collections import abc
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, Union, get_args, get_origin

import attrs
from typing_extensions import is_typeddict

from surestep._core.schema import field_names
from surestep._core.topology import Node, Router
from surestep._values.records import is_model
from surestep.channels import LastValue
from surestep.constants import END, START
from surestep.graph._specs import destinations_in, hints_of
from surestep.graph.state import CompiledStateGraph
from surestep.testing._code import actions_within, graph_in, words_in
from surestep.testing._returns import Constant, Lookup, Result, parts_in, results_of
from surestep.testing._source import Opaque
from surestep.types import Command, Send

Compiled = CompiledStateGraph[Any, Any, Any, Any]


class Takes(Enum):
    """How many of its options a fork takes at a time."""

    ONE = auto()
    SEVERAL = auto()
    UNKNOWN = auto()


@attrs.frozen
class Fork:
    """A choice of where to go after a node: by a router, or by the node's own Command."""

    label: str
    options: tuple[tuple[str, ...], ...] | None
    """The nodes that each choice makes due, which for END are none. None if undeclared."""
    takes: Takes = Takes.UNKNOWN
    sends: bool = False
    """Whether it is declared to return a list of Sends."""

    @property
    def targets(self) -> list[str]:
        return list({target: None for option in self.options or () for target in option})


class Shape:
    def __init__(self, graph: Compiled) -> None:
        self.graph, self.topology = graph, graph.topology
        self.forks = {name: list(self._forks(node)) for name, node in graph.topology.nodes.items()}
        self._words: dict[int, set[str]] = {}
        handlers = {name: node.handler for name, node in graph.topology.nodes.items()}
        self.rescues = {name: self._rescue(name, node) for name, node in handlers.items() if node}
        """Where each node's error handler, which has none of the node's edges, may go."""

    def _forks(self, node: Node) -> Iterator[Fork]:
        for router in node.routers:
            yield self._router(node, router)
        spec = self.graph.builder.nodes.get(node.name)
        if spec and spec.ends:
            options = [_nodes([end]) for end in spec.ends]
            if get_origin(_returns(node)) is not Command:  # it may also return a plain update
                options.append(())
            yield Fork(f"the Command of {node.name!r}", tuple(dict.fromkeys(options)))

    def _rescue(self, name: str, handler: Node) -> Fork:
        label, ends = f"the error handler of {name!r}", destinations_in(_returns(handler))
        if not ends and self.mentions(handler.action.source, "goto", "Send"):
            return Fork(label, None)
        known = [end for end in ends if end in self.topology.nodes]
        return Fork(label, ((), *((end,) for end in known)))

    def _router(self, node: Node, router: Router) -> Fork:
        name, ends = router.action.name, router.ends
        label = "the router" if name.startswith("condition") else f"router {name!r}"
        label += f" after {show(node.name)}"
        if ends is None:
            return Fork(label, None)
        options = [_nodes([end]) for end in ends.values()]
        returns = hints_of(router.action.source)[1]
        takes = _takes(returns)
        try:
            results = results_of(router.action.func or router.action.afunc)
        except Opaque:
            results = []
        # A chain of ifs can end in `return None`, which no router means.
        results = [result for result in results if result != Constant(None)]
        if results and all(map(self._is_definite, results)):
            takes = Takes.ONE
            if any(isinstance(result, tuple) for result in results):
                keys = [[getattr(part, "value", part) for part in parts_in(r)] for r in results]
                if all(key in ends for choice in keys for key in choice):
                    options = [_nodes([ends[key] for key in choice]) for choice in keys]
                else:
                    takes = Takes.SEVERAL
        sends = takes is Takes.SEVERAL and get_args(returns)[:1] == (Send,)
        return Fork(label, tuple(dict.fromkeys(options)), takes, sends)

    def _is_definite(self, result: Result) -> bool:
        """Tell whether a router's result is made of constants, or is a key that holds one name."""
        if not isinstance(result, Lookup):
            return all(isinstance(part, Constant) for part in parts_in(result))
        channel = self.topology.channels.get(result.key)
        return channel is not None and _takes(channel.typ) is Takes.ONE

    @cached_property
    def leads_to(self) -> dict[str, list[str]]:
        """The nodes that each is declared to lead to, by any kind of edge."""
        return {
            name: [
                *node.successors,
                *(join.target for join in node.joins),
                *(target for fork in self.forks[name] for target in fork.targets),
                *(self.rescues[name].targets if node.handler else ()),
            ]
            for name, node in self.topology.nodes.items()
        }

    @cached_property
    def comes_from(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {name: [] for name in self.leads_to}
        for name, targets in self.leads_to.items():
            for target in dict.fromkeys(targets):
                sources[target].append(name)
        return sources

    def mentions(self, thing: Any, *words: str) -> bool:
        if id(thing) not in self._words:
            self._words[id(thing)] = words_in(thing)
        return not self._words[id(thing)].isdisjoint(words)

    def hidden_jump(self, name: str) -> str | None:
        """Name what may lead from a node to others that it does not declare."""
        node, forks = self.topology.nodes[name], self.forks[name]
        for fork in forks:
            if fork.options is None:
                return fork.label
        for fork, router in zip(forks, node.routers):  # a Send need not be in the path map
            if fork.takes is not Takes.ONE and self.mentions(router.action.source, "Send"):
                words = self._words[id(router.action.source)]
                if any(word in self.forks and word not in fork.targets for word in words):
                    return fork.label
        if node.handler and self.rescues[name].options is None:
            return self.rescues[name].label
        if name == START or len(forks) > len(node.routers):
            return None
        jumps = self.mentions(node.action.source, "goto", "Send") or self.inside(name, "PARENT")
        return f"the Command of {name!r}" if jumps else None

    def inside(self, name: str, *words: str) -> bool:
        """Tell whether the code of a node's subgraphs mentions any of ``words``."""
        graph = graph_in(self.topology.nodes[name])
        actions = actions_within(graph) if graph else ()
        return any(self.mentions(action.source, *words) for action in actions)

    def may_stop(self, name: str) -> bool:
        """Tell whether a run may pause at a node, or leave by another way than its edges."""
        node, graph = self.topology.nodes[name], self.graph
        return (
            node.handler is not None
            or name in graph.interrupt_before_nodes
            or name in graph.interrupt_after_nodes
            or self.mentions(node.action.source, "interrupt", "PARENT", "request_drain")
            or self.inside(name, "interrupt")
        )

    @cached_property
    def plain_writes(self) -> dict[str, list[str]]:
        """For each node, the keys that it is declared to write and that refuse a second write."""
        channels = self.topology.channels.items()
        plain = {key for key, kind in channels if isinstance(kind, LastValue) and kind.guard}
        nodes = self.topology.nodes.items()
        return {name: sorted(plain.intersection(self._writes(node))) for name, node in nodes}

    def _writes(self, node: Node) -> Collection[str]:
        if (
            inner := node.action.graph
        ):  # A subgraph must write the output keys that it is not given.
            given, output = inner.topology.input, inner.topology.output
            return output.keys - given.keys if given else ()
        returns = _returns(node)
        if is_typeddict(returns):
            keys = list(returns.__required_keys__)
        elif isinstance(returns, type) and is_model(returns):
            keys = [k for k, field in returns.__pydantic_fields__.items() if field.is_required()]  # type: ignore[attr-defined]
        else:
            keys = list(field_names(returns)) if dataclasses.is_dataclass(returns) else []  # type: ignore[arg-type]
        # `-> State` is the custom for a node that returns some of its keys.
        loose = is_typeddict(returns) and returns in self.graph.builder.read_schemas
        return () if loose and len(returns.__annotations__) > 1 else keys


def show(name: str) -> str:
    return "START" if name == START else repr(name)


def _returns(node: Node) -> Any:
    return None if node.name == START or node.action.graph else hints_of(node.action.source)[1]


def _nodes(ends: list[str]) -> tuple[str, ...]:
    return tuple(sorted({str.__str__(end) for end in ends} - {END}))


def _takes(hint: Any) -> Takes:
    options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    kinds = [get_origin(option) or option for option in options if option is not type(None)]
    if any(kind in (list, tuple, abc.Sequence) for kind in kinds):
        return Takes.SEVERAL
    single = (
        k is Literal or (isinstance(k, type) and issubclass(k, str | int | Enum)) for k in kinds
    )
    return Takes.ONE if all(single) else Takes.UNKNOWN
