"""A compiled graph as the engine sees it, and the graphs inside it."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from surestep._core.topology import Node, Topology
from surestep._core.view import View
from surestep._langchain.bases import Runnable, RunnableConfig
from surestep._storage.protocols.cache import BaseCache
from surestep._storage.protocols.store import BaseStore
from surestep.constants import START
from surestep.types import CachePolicy, Checkpointer, RetryPolicy, StreamMode


class Program:
    """A compiled graph. It holds no state of any run, so many runs can share it at once."""

    topology: Topology
    name: str
    state_view: View | None = None
    """Builds an instance of the state class, for streams of version 2."""
    checkpointer: Checkpointer = None
    store: BaseStore | None = None
    cache: BaseCache[Any] | None = None
    config: RunnableConfig | None = None
    context_schema: Any = None
    interrupt_before_nodes: Collection[str] = ()
    interrupt_after_nodes: Collection[str] = ()
    stream_mode: StreamMode = "updates"
    step_timeout: float | None = None
    retry_policy: Sequence[RetryPolicy] = ()
    cache_policy: CachePolicy | None = None
    debug = False


def breakpoints(topology: Topology, names: Collection[str] | None) -> Collection[str]:
    """Return the nodes that ``interrupt_before`` or ``interrupt_after`` names."""
    if names == "*":
        return [name for name in topology.nodes if name != START]
    names = [names] if isinstance(names, str) else list(names or ())
    handlers = (
        {node.handler.name for node in topology.nodes.values() if node.handler} if names else ()
    )
    for name in names:
        if name == START or (name not in topology.nodes and name not in handlers):
            raise ValueError(f"Interrupt node `{name}` not found. A breakpoint must name a node.")
    return names


def subgraph_of(node: Node) -> Program | None:
    """Return the graph that is this node, or else the first graph that the node's code names."""
    action = node.action
    if action.mentions is None:
        found = (g for g in _graphs_in(action.source, 4) if g.checkpointer is not False)
        action.mentions = (next(found, None),)
    return action.mentions[0]


def _graphs_in(thing: Any, depth: int) -> Iterator[Program]:
    if isinstance(thing, Program):
        yield thing
    elif depth:
        for part in _parts(thing):
            yield from _graphs_in(part, depth - 1)


def _parts(thing: Any) -> Iterator[Any]:
    """Yield what ``thing`` wraps or names, without running any of its code."""
    if isinstance(thing, partial):
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, Runnable):
        fields = vars(thing)
        yield from (fields.get(name) for name in ("bound", "first", "last", "func", "afunc"))
        yield from fields.get("middle", ())
    elif inspect.ismethod(thing):
        yield from _mentioned(thing.__func__, [thing.__self__])
    elif inspect.isfunction(thing):
        yield from _mentioned(thing, [])
    elif callable(thing) and inspect.isfunction(type(thing).__call__):
        yield from _mentioned(type(thing).__call__, [thing])


def _mentioned(function: Any, values: list[Any]) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    names = [name for code in codes for name in code.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not assigned yet.
            values.append(cell.cell_contents)
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    for value in values:
        attributes = getattr(value, "__dict__", {})
        # Other functions are not followed: a helper may well be shared by unrelated graphs.
        for found in (value, *(attributes[name] for name in names if name in attributes)):
            if isinstance(found, Program | Runnable):
                yield found
    yield getattr(function, "__wrapped__", None)


def without_ids(ns: str) -> str:
    """Turn ``"a:id|b:id"`` into ``"a|b"``, the namespace under ``checkpointer=True``."""
    return "|".join(part.partition(":")[0] for part in ns.split("|"))


def graph_at(graph: Program, ns: str) -> Program | None:
    """Return the subgraph that runs in a namespace, if the graph declares one there."""
    for part in ns.split("|") if ns else ():
        node = graph.topology.nodes.get(part.partition(":")[0])
        if node is None and part.replace(".", "").isdigit():  # A call's number, as 2 or 2.1.
            continue
        if node is None or (inner := subgraph_of(node)) is None:
            return None
        graph = inner
    return graph
