"""langchain-core's drawable graph, or as much of it as Mermaid text needs."""

from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from surestep._langchain.bases import INSTALLED

if TYPE_CHECKING or INSTALLED:
    from langchain_core.runnables.graph import Edge, Graph, Node
else:

    class Node(NamedTuple):
        id: str
        name: str
        data: Any
        metadata: dict[str, Any] | None

    class Edge(NamedTuple):
        source: str
        target: str
        data: Any = None
        conditional: bool = False

    @attrs.define
    class Graph:
        nodes: dict[str, Node]
        edges: list[Edge]

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"A picture has no {name!r} without surestep[langchain].")


__all__ = ["Edge", "Graph", "Node"]
