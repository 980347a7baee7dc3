"""Works out a graph's boxes and arrows from what it declares. No node or router is run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Protocol

from surestep._core.topology import Node as GraphNode
from surestep._core.topology import Topology
from surestep._langchain.bases import Runnable
from surestep._langchain.runnables import RunnableCallable
from surestep.constants import END, START
from surestep.drawing._bases import Edge, Node
from surestep.drawing._picture import Picture


class Drawn(Protocol):
    """What a picture is made from: the parts of a compiled graph that show its shape."""

    topology: Topology
    interrupt_before_nodes: Collection[str]
    interrupt_after_nodes: Collection[str]

    @property
    def nodes(self) -> Mapping[str, GraphNode]: ...

    def get_subgraphs(self) -> Iterator[tuple[str, Drawn]]: ...


def picture_of(graph: Drawn, *, xray: int | bool = False) -> Picture:
    """Return a drawable ``graph``. ``xray`` opens all subgraphs, or that many levels of them."""
    return _picture(graph, xray, ())


def _picture(graph: Drawn, xray: int | bool, around: tuple[Topology, ...]) -> Picture:
    nodes = {name: _box(graph, node) for name, node in graph.nodes.items()}
    for name in (START, END):
        nodes.setdefault(name, Node(name, name, None, None))
    picture = Picture(nodes, _arrows(graph))
    around = (*around, graph.topology)
    for name, subgraph in graph.get_subgraphs() if xray > 0 else ():
        # A graph that calls itself stays a box inside its own picture.
        if subgraph.topology not in around:
            _open(picture, name, _picture(subgraph, xray is True or xray - 1, around))
    return picture


def _box(graph: Drawn, node: GraphNode) -> Node:
    name, action = node.name, node.action
    notes = dict(node.metadata or {})
    if name in graph.topology.deferred:
        notes["defer"] = True
    stops = {"before": graph.interrupt_before_nodes, "after": graph.interrupt_after_nodes}
    if pauses := [when for when, names in stops.items() if names != "*" and name in names]:
        notes["__interrupt"] = ",".join(pauses)
    added = action.source
    if (tools := getattr(added, "tools_by_name", None)) and isinstance(tools, Mapping):
        notes["__tools"] = list(tools)
    if not isinstance(added, Runnable):
        added = RunnableCallable(action.func, action.afunc, name=name)
    return Node(name, name, added, notes or None)


def _arrows(graph: Drawn) -> list[Edge]:
    if graph.topology.entry != START:
        return [Edge(START, graph.topology.entry), Edge(graph.topology.entry, END, None, True)]
    nodes = graph.topology.nodes
    edges = list(_declared(graph))
    # A router without a path map may go anywhere. Arrows to every node would hide the shape, so the
    # router gets only the arrows that the picture lacks: to the end, and to nodes that nothing else
    # leads to.
    stranded = nodes.keys() - {START} - {edge.target for edge in edges}
    for name, node in nodes.items():
        if any(router.ends is None for router in node.routers):
            edges += [Edge(name, target, None, True) for target in {*stranded, END} - {name}]
    sources = {edge.source for edge in edges}
    edges += [Edge(name, END) for name in graph.nodes if name not in sources]
    for name, node in nodes.items():
        if node.handler:
            edges.append(Edge(name, node.handler.name, "error", True))
    if all(edge.target != END for edge in edges):
        # LangChain can draw a graph as part of a chain only if it has a last node.
        choosers = [edge.source for edge in edges if edge.conditional and edge.source != START]
        edges.append(Edge((choosers or list(nodes))[-1], END, None, True))
    return _merged(edges)


def _declared(graph: Drawn) -> Iterator[Edge]:
    builder = graph.builder  # type: ignore[attr-defined]
    finishing = {source for source, target in builder.edges if target == END}
    finishing.update(*(sources for sources, target in builder.waiting_edges if target == END))
    for name, node in graph.topology.nodes.items():
        for target in (*node.successors, *(join.target for join in node.joins)):
            yield Edge(name, target)
        if name in finishing:
            yield Edge(name, END)
        for router in node.routers:
            for label, target in (router.ends or {}).items():
                yield Edge(name, target, None if label == target else str(label), True)
        ends = builder.nodes[name].ends if name != START else ()
        for target in ends:
            yield Edge(name, target, ends[target] if isinstance(ends, Mapping) else None, True)


def _merged(edges: Iterable[Edge]) -> list[Edge]:
    """Keep one arrow for each pair of nodes, with all of its labels."""
    pairs: dict[tuple[str, str], list[Edge]] = defaultdict(list)
    for edge in edges:
        pairs[edge.source, edge.target].append(edge)
    merged = []
    for (source, target), same in sorted(pairs.items()):
        label = ", ".join(dict.fromkeys(str(edge.data) for edge in same if edge.data))
        merged.append(Edge(source, target, label or None, all(e.conditional for e in same)))
    return sorted(merged, key=lambda edge: edge.target == END and not edge.conditional)


def _open(picture: Picture, name: str, inner: Picture) -> None:
    """Put ``inner`` in the place of the node ``name``."""
    first, last = START, END
    # The inner start and end are left out where one node can stand for them.
    starts = [edge for edge in inner.edges if edge.source == START]
    if len(starts) == 1 and [e for e in inner.edges if e.target == starts[0].target] == starts:
        first = starts[0].target
    ends = [edge for edge in inner.edges if edge.target == END]
    if len(ends) == 1 and [e for e in inner.edges if e.source == ends[0].source] == ends:
        last = ends[0].source
    if first == END or last == START:
        return
    hidden = {START, END} - {first, last}
    del picture.nodes[name]
    for key, node in inner.nodes.items():
        if key not in hidden:
            picture.nodes[f"{name}:{key}"] = node._replace(id=f"{name}:{key}")
    picture.edges = [
        edge._replace(
            source=f"{name}:{last}" if edge.source == name else edge.source,
            target=f"{name}:{first}" if edge.target == name else edge.target,
        )
        for edge in picture.edges
    ] + [
        edge._replace(source=f"{name}:{edge.source}", target=f"{name}:{edge.target}")
        for edge in inner.edges
        if hidden.isdisjoint((edge.source, edge.target))
    ]
