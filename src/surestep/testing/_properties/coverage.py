"""Which of a graph's nodes, declared edges and tools no story has reached."""

from __future__ import annotations

from collections.abc import Sequence

from surestep.constants import END
from surestep.graph.state import CompiledStateGraph
from surestep.testing._code import graph_in
from surestep.testing._probe import Place
from surestep.testing._shape import Shape
from surestep.testing._trials import Graph
from surestep.testing._values import path_text


class Coverage:
    def __init__(self, graph: Graph) -> None:
        self.named_tools: set[str] = set()
        """The tools that a property asked about."""
        self.offered_tools: set[str] = set()
        self.asked_tools: set[str] = set()
        """The tools that a model was offered, and those that it asked for."""
        self.called_tools: set[str] = set()
        self._nodes: dict[Place, None] = {}
        self._edges: dict[tuple[Place, str], None] = {}
        self._plain_targets: dict[Place, list[str]] = {}
        self._add(graph, (), ())

    def _add(self, graph: Graph, outer: Place, around: tuple[Graph, ...]) -> None:
        if graph in around or not isinstance(graph, CompiledStateGraph):
            return
        leads_to = Shape(graph).leads_to
        for name, node in graph.topology.nodes.items():
            place, spec = (*outer, name), graph.builder.nodes.get(name)
            self._nodes |= {place: None} if spec else {}
            routed = [end for router in node.routers for end in (router.ends or {}).values()]
            may_end = END in (*routed, *(spec.ends if spec else ()))
            self._edges |= {(place, target): None for target in leads_to[name] + [END] * may_end}
            self._plain_targets[place] = [*node.successors, *(join.target for join in node.joins)]
            if inner := graph_in(node):
                self._add(inner, place, (*around, graph))

    def started(self, node: Place) -> None:
        self._nodes.pop(node, None)

    def finished(self, node: Place, chosen: Sequence[str], *, failed: bool) -> None:
        plain = () if failed else self._plain_targets.get(node, ())
        for target in (*plain, *(chosen or [END])):
            self._edges.pop((node, target), None)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes that never started, but not those inside them."""
        return tuple("/".join(place) for place in self._nodes if self._is_entered(place[:-1]))

    @property
    def edges(self) -> tuple[str, ...]:
        """The edges that were never taken, from nodes that did start."""
        return tuple(
            "".join(f"{name}/" for name in place[:-1]) + path_text([[place[-1]], [target]])
            for place, target in self._edges
            if self._is_entered(place)
        )

    @property
    def uncalled_tools(self) -> tuple[str, ...]:
        unasked = self.offered_tools - self.asked_tools
        return tuple(sorted((self.named_tools | unasked) - self.called_tools))

    @property
    def bypassed_tools(self) -> tuple[str, ...]:
        return tuple(sorted((self.offered_tools & self.asked_tools) - self.called_tools))

    def _is_entered(self, place: Place) -> bool:
        return all(place[:size] not in self._nodes for size in range(1, len(place) + 1))
