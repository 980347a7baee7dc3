"""What can be learnt of a function without calling it.

Annotations are often missing, and a check that took their absence for a fact would raise false
alarms. Bytecode that is not understood gives the answer "unknown", which only silences a check.
"""

from __future__ import annotations

import dis
import inspect
import sys
import sysconfig
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import attrs

from surestep._core.action import Action
from surestep._core.topology import Node
from surestep._engine.program import Program, subgraph_of

_DEPTH = 6
_QUIET = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
_LIBRARIES = ("surestep.", "langgraph.", "langchain.", "langchain_core.", "pydantic.", "typing.")
"""Modules whose code decides nothing for a node, though their objects may hold code that does."""
_INSTALLED = (sysconfig.get_path("stdlib"), "<frozen", "builtins")


@attrs.frozen
class Lookup:
    """``return state[key]``."""

    key: str


def results_of(function: Any) -> list[Any] | None:
    """List all that a function can return, if each is a constant, a list of such, or a `Lookup`."""
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return None
    code = list(dis.get_instructions(function))
    jumps: dict[int, list[int]] = {}
    for index, op in enumerate(code):
        if op.opcode in dis.hasjrel:
            jumps.setdefault(op.argval, []).append(index)
    names = _scope(function)

    def constant(op: dis.Instruction) -> Any:
        if op.opname in ("LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT"):
            return op.argval
        if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and isinstance(names.get(op.argval), str):
            return names[op.argval]
        raise LookupError

    def operands(index: int, count: int) -> list[dis.Instruction]:
        """Return the instructions before one, if no jump leads into them."""
        if any(op.offset in jumps for op in code[index - count + 1 : index + 1]):
            raise LookupError
        return code[index - count : index]

    def made_before(index: int) -> Iterator[Any]:
        """Yield what may be on top of the stack when an instruction is reached."""
        for source in jumps.get(code[index].offset, ()):
            if code[source].opname != "JUMP_FORWARD":
                raise LookupError
            yield from made_before(source)
        op = code[index - 1]
        if op.opname in _QUIET:
            yield from made_before(index - 1)
        elif op.opname in ("BUILD_LIST", "BUILD_TUPLE"):
            yield tuple(map(constant, operands(index - 1, op.argval)))
        elif op.opname == "LIST_EXTEND":
            empty, items = operands(index - 1, 2)
            if (empty.opname, empty.argval) != ("BUILD_LIST", 0):
                raise LookupError
            yield constant(items)
        elif op.opname == "BINARY_SUBSCR" or op.argrepr == "[]":
            state, key = operands(index - 1, 2)
            if state.argval != next(iter(inspect.signature(function).parameters), None):
                raise LookupError
            yield Lookup(constant(key))
        elif op.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_NOT"):
            yield from (True, False)
        else:
            yield constant(op)

    results = []
    try:
        for index, op in enumerate(code):
            if op.opname == "RETURN_CONST":
                results.append(op.argval)
            elif op.opname == "RETURN_VALUE":
                results += made_before(index)
    except LookupError:
        return None
    # Python ends a chain of ifs with `return None`, which no router can mean.
    return [result for result in results if result is not None]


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


def words_in(thing: Any) -> set[str]:
    """Return the names and strings in a node's code, and in the code that this refers to."""
    functions = (f for f in parts_of(thing) if inspect.isfunction(f) and not _is_library(f))
    return {word for function in functions for word in _words_of(function.__code__)}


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
        code, scope = thing.__code__, _scope(thing)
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


def _scope(function: Any) -> ChainMap[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return ChainMap(cells, function.__globals__)
