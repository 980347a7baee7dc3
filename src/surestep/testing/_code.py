"""Finds the functions, objects and words that a node's code refers to, without calling it."""

from __future__ import annotations

import gc
import inspect
import sys
import sysconfig
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from surestep._core.action import Action
from surestep._core.topology import Node
from surestep._engine.program import Program, subgraph_of
from surestep.testing._source import constants_compared_by
from surestep.types import Command

_DEPTH = 6
_TABLE_KEYS = 10
_TO_PARENT = frozenset({"PARENT", Command.PARENT, "ParentCommand"})
_LIBRARIES = ("surestep.", "langgraph.", "langchain.", "langchain_core.", "pydantic.", "typing.")
"""Modules whose code decides nothing for a node, though their objects may hold code that does."""
_INSTALLED = (sysconfig.get_path("stdlib"), "<frozen", "builtins")


def graph_in(node: Node) -> Any:
    """Return the graph that a node is or calls, if any."""
    return node.action.graph or subgraph_of(node)


def actions_within(graph: Program) -> list[Action]:
    """List the nodes, routers and error handlers of a graph and of its subgraphs."""
    topologies = {id(graph.topology): graph.topology}
    nodes = list(graph.topology.nodes.values())
    for node in nodes:
        nodes += filter(None, [node.handler])
        if (inner := graph_in(node)) and id(inner.topology) not in topologies:
            nodes += topologies.setdefault(id(inner.topology), inner.topology).nodes.values()
    return [a for node in nodes for a in (node.action, *(r.action for r in node.routers))]


def graphs_within(graph: Program) -> list[Program]:
    """List a graph and those that its code refers to, such as the graphs that its tools call."""
    graphs = [graph]
    for found in graphs:
        parts = (part for action in actions_within(found) for part in parts_of(action.source))
        graphs += {part: None for part in parts if isinstance(part, Program) and part not in graphs}
    return graphs


def _parts_within(graph: Program) -> list[Any]:
    actions = {action: None for found in graphs_within(graph) for action in actions_within(found)}
    return [*{id(part): part for it in actions for part in parts_of(it.source)}.values()]


def tools_within(graph: Program) -> list[Any]:
    """List the LangChain tools that a graph's code refers to."""
    module = sys.modules.get("langchain_core.tools")
    return [part for part in _parts_within(graph) if module and isinstance(part, module.BaseTool)]


def constants_within(graph: Program) -> Iterator[Any]:
    """Yield the constants that a user's own code compares with, and the keys of its tables."""
    for part in _parts_within(graph):
        if inspect.isfunction(part) and is_users(part):
            yield from constants_compared_by(part)
            scope = scope_of(part)
            names = sorted(name for name in names_in(part.__code__) if name[:2] != "__")
            for value in map(scope.get, names):
                if isinstance(value, dict | list | tuple | set | frozenset):
                    yield from sorted(islice(value, _TABLE_KEYS), key=repr)
                else:
                    yield value


def words_in(thing: Any) -> set[str]:
    """Return the names and strings in a node's code, and in the code that this refers to."""
    functions = (f for f in parts_of(thing) if inspect.isfunction(f) and not _is_library(f))
    return {word for function in functions for word in _words_of(function.__code__)}


def find_command_to_parent() -> str | None:
    """Name some loaded code that may return ``Command(graph=Command.PARENT)``, if there is any.

    A graph with such code could be called from any node, by way of a tool or the run's context.
    """
    for thing in gc.get_objects():
        if type(thing) is Command and thing.graph:
            return repr(thing)
        if type(thing) is FunctionType:
            code, module = thing.__code__, f"{thing.__globals__.get('__name__')}."
            words = set(_words_of(code))
            has_command = any(scope_of(thing).get(word) is Command for word in words)
            names_graph = any(type(it) is tuple and "graph" in it for it in code.co_consts)
            is_suspect = (has_command and names_graph) or not _TO_PARENT.isdisjoint(words)
            if is_suspect and not module.startswith(("surestep.", "langgraph.")):
                return module + thing.__qualname__
    return None


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(constant) for constant in code.co_consts if inspect.iscode(constant))
    return {*code.co_names, *code.co_freevars}.union(*inner)


def parts_of(thing: Any) -> list[Any]:
    """List a node's function, and the functions and objects that it refers to, a few deep."""
    seen: dict[int, Any] = {}
    level = [(thing, None)]
    for _ in range(_DEPTH):
        parts: list[Any] = []
        for part, used in level:
            if id(part) not in seen:
                seen[id(part)] = part
                parts += _parts(part, used)
        level = parts
    return list(seen.values())


def _parts(thing: Any, used: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what ``thing`` leads to, each with the attribute names by which it may be used."""
    if isinstance(thing, str | int | float | Program):
        return
    if inspect.isfunction(thing):
        code, scope = thing.__code__, scope_of(thing)
        names = code.co_freevars if _is_library(thing) else sorted(names_in(code))
        yield from ((scope[name], names) for name in names if name in scope)
        yield getattr(thing, "__wrapped__", None), None
    elif inspect.ismethod(thing):
        yield from ((thing.__func__, None), (thing.__self__, None))
    elif isinstance(thing, partial):
        yield from ((part, None) for part in (thing.func, *thing.args, *thing.keywords.values()))
    elif isinstance(thing, dict | list | tuple):
        items = thing.values() if isinstance(thing, dict) else thing
        yield from ((item, None) for item in items if not isinstance(item, str | int | float))
    elif inspect.ismodule(thing) or inspect.isclass(thing):
        members = vars(thing)
        yield from ((members[name], None) for name in used or () if name in members)
    else:
        yield from ((part, None) for part in getattr(thing, "__dict__", {}).values())
        for kind in type(thing).__mro__[:-1]:
            if not _is_library(kind):
                yield from ((m, None) for m in vars(kind).values() if inspect.isfunction(m))


def _is_library(thing: Any) -> bool:
    module = thing.__globals__.get("__name__") if inspect.isfunction(thing) else thing.__module__
    return f"{module}.".startswith(_LIBRARIES)


def is_users(thing: Any) -> bool:
    """Tell whether a function or a class is the application's own, and not an installed one."""
    if inspect.isfunction(thing):
        file = thing.__code__.co_filename
    else:
        file = getattr(sys.modules.get(thing.__module__), "__file__", None) or thing.__module__
    return not _is_library(thing) and not file.startswith(_INSTALLED) and "-packages" not in file


def _words_of(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_of(constant)
        else:
            items = constant if isinstance(constant, tuple) else (constant,)
            yield from (item for item in items if isinstance(item, str))


def scope_of(function: Any) -> ChainMap[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return ChainMap(cells, function.__globals__)
