"""One graph in two forms: compiled by surestep, and as JSON for the model."""

import operator
from typing import Annotated, Any, TypedDict

from spec.graphs import name_of
from surestep.graph import StateGraph


def extend(old, new):
    old.extend(new)
    return old


def scramble(old, new):
    """Obeys no law, so any change in the order or the grouping of writes shows."""
    return [(31 * sum(old) + 7 * sum(new) + 1) % 1009]


REDUCERS = {"add": operator.add, "extend": extend, "scramble": scramble, "plain": None}
"""Main.lean has the same reducers. Every value is a list of numbers."""


def state_class(keys):
    """``keys`` maps each name to the name of its reducer, and to its empty value: [] or None."""
    fields = {}
    for name, (reducer, empty) in keys.items():
        kind = Any if empty is None else list
        fields[name] = Annotated[kind, REDUCERS[reducer]] if REDUCERS[reducer] else kind
    return TypedDict("State", fields)


def compile_graph(graph, schema, make_node, make_router=None):
    builder = StateGraph(schema)
    for number, node in enumerate(graph.nodes, 1):
        if node.inner:
            action = compile_graph(node.inner[0], schema, make_node, make_router)
        else:
            action = make_node(graph, number)
        builder.add_node(name_of(number), action, defer=number in graph.deferred)
    for source, target in graph.edges:
        builder.add_edge(name_of(source), name_of(target))
    for sources, target in graph.joins:
        builder.add_edge([name_of(source) for source in sorted(sources)], name_of(target))
    for index, jump in enumerate(graph.jumps):
        if jump.routed:
            builder.add_conditional_edges(name_of(jump.source), make_router(jump, index))
    return builder.compile(
        interrupt_before=[*map(name_of, graph.before)], interrupt_after=[*map(name_of, graph.after)]
    )


def describe(graph, inside=()):
    """Yield a graph and each of its subgraphs for the model, with the nodes that it is inside."""
    inner = {number: node.inner[0] for number, node in enumerate(graph.nodes, 1) if node.inner}
    joins = [{"sources": sorted(sources), "target": target} for sources, target in graph.joins]
    fields = {"edges": [*graph.edges], "deferred": [*graph.deferred], "subgraphs": [*inner]}
    yield inside, {**fields, "joins": joins}
    for number, subgraph in inner.items():
        yield from describe(subgraph, (number, *inside))
