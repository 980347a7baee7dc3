"""A short way to write the graphs that the checks are tested on."""

import operator
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from surestep.graph import END, START, StateGraph


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    items: list
    kind: str
    a: Any
    b: Any
    out: Any


def wire(edges, schema=State, /, **nodes):
    """Return a builder for edges such as ``"START>a,b a+b>c"``. Unnamed nodes do nothing."""
    builder = StateGraph(schema)
    ends = {"START": START, "END": END}
    chains = [chain.split(">") for chain in edges.split()]
    named = (n for chain in chains for part in chain for n in part.replace("+", ",").split(","))
    for name in dict.fromkeys([*named, *nodes]):
        if name not in ends:
            node = nodes.get(name, nothing)
            node, options = node if isinstance(node, tuple) else (node, {})
            builder.add_node(name, node, **options)
    for chain in chains:
        for sources, targets in pairwise(chain):
            for source in sources.split(","):
                for target in targets.split(","):
                    start = source.split("+") if "+" in source else ends.get(source, source)
                    builder.add_edge(start, ends.get(target, target))
    return builder


def nothing(state):
    return None
