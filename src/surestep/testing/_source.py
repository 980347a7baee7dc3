"""Finds the source of a user's function, and answers simple questions from it."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from types import CodeType
from typing import Any

import attrs

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_RUN_NO_GRAPH = {"Command", "Send", "interrupt", "len", "state.get"}
_EDITS = {
    "add",
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "remove",
    "setdefault",
    "sort",
    "update",
}


class Opaque(Exception):
    """Says which part of a function's source does not show what is returned."""


def underlying(function: Any) -> tuple[Any, int]:
    """Return the plain function behind a callable, and which parameter takes the state."""
    if inspect.isfunction(function):
        return function, 0
    method = function.__func__ if inspect.ismethod(function) else type(function).__call__
    if not inspect.isfunction(method):
        raise Opaque("it is not a Python function")
    return method, 1


def definitions(code: CodeType) -> list[Definition]:
    """Find a function in its file. A line may hold several lambdas, and then all are taken."""
    found = _file_of(code).definitions.get((code.co_name, code.co_firstlineno))
    if not found or code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        raise Opaque("it is a generator" if found else "its source cannot be found")
    return found


@attrs.frozen
class _File:
    definitions: dict[tuple[str, int], list[Definition]]
    """By name and first line."""
    rebound: set[str]
    """The names in ``global`` and ``nonlocal`` statements, whose values may change."""


def _file_of(code: CodeType) -> _File:
    return _parse("".join(linecache.getlines(code.co_filename)))


@lru_cache(64)
def _parse(source: str) -> _File:
    file = _File({}, set())
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # A notebook's cell need not be plain Python.
        return file
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            file.rebound.update(node.names)
        elif isinstance(node, Definition):
            line = [*getattr(node, "decorator_list", ()), node][0].lineno
            file.definitions.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    return file


def rebound_near(code: CodeType) -> set[str]:
    return _file_of(code).rebound


def count_bindings(definition: Definition, name: str) -> int:
    """Count the places in a function that give a name a value, in nested functions too."""
    count = 0
    for node in ast.walk(definition):
        if isinstance(node, ast.Name):
            count += node.id == name and not isinstance(node.ctx, ast.Load)
        elif node is not definition and not isinstance(node, ast.keyword):
            count += any(
                getattr(node, it, None) == name for it in ("arg", "name", "asname", "rest")
            )
    return count


def parameter_at(definition: Definition, place: int | None) -> str | None:
    """Return the name of a parameter, unless the function gives that name another value."""
    names = [argument.arg for argument in definition.args.posonlyargs + definition.args.args]
    name = names[place] if place is not None and place < len(names) else None
    return name if name and count_bindings(definition, name) == 1 else None


def _syntax_of(function: Any) -> Iterator[ast.AST]:
    """Walk a function's source. A function that has none yields nothing."""
    try:
        return chain(*map(ast.walk, definitions(underlying(function)[0].__code__)))
    except Opaque:
        return iter(())


def makes_calls(function: Any) -> bool:
    """Tell whether a function calls any code that might run a graph."""
    calls = (ast.unparse(it.func) for it in _syntax_of(function) if isinstance(it, ast.Call))
    return not _RUN_NO_GRAPH.issuperset(calls)


def edits_objects(function: Any) -> bool:
    """Tell whether a function has a statement of a kind that changes an object in place."""
    for node in _syntax_of(function):
        match node:
            case ast.Attribute(_, name) if name in _EDITS:
                return True
            case (
                ast.AugAssign()
                | ast.Attribute(ctx=ast.Store())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                return True
    return False


def constants_compared_by(function: Any) -> Iterator[Any]:
    """Yield the constants that a function compares something with."""
    for node in _syntax_of(function):
        match node:
            case ast.Compare(first, _, operands):
                operands = [first, *operands]
            case ast.Call(ast.Attribute(_, "startswith" | "endswith"), operands):
                pass
            case ast.MatchValue(first):
                operands = [first]
            case _:
                continue
        items = chain(*(getattr(operand, "elts", [operand]) for operand in operands))
        yield from (item.value for item in items if isinstance(item, ast.Constant))


def keys_needed_by(function: Any) -> Iterator[str]:
    """Yield the keys that a node is sure to read as ``state[key]``, before it can branch."""
    try:
        function, place = underlying(function)
        [definition] = definitions(function.__code__)
    except (Opaque, ValueError):
        return
    state = parameter_at(definition, place)
    for statement in definition.body if isinstance(definition.body, list) else [definition.body]:
        is_simple = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.expr)
        if not (is_simple or isinstance(statement, ast.Return | ast.If)):
            return
        first = statement.test if isinstance(statement, ast.If) else statement
        keys = []
        for node in _always_evaluated(first):
            match node:
                case ast.Subscript(ast.Name(name), ast.Constant(str(key)), ast.Load()) if (
                    name == state
                ):
                    keys.append(key)
        # Any other use of the state could add the key.
        if sum(getattr(node, "id", "") == state for node in ast.walk(first)) > len(keys):
            is_simple = False
        yield from keys
        if not is_simple:
            return


def _always_evaluated(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.IfExp(first) | ast.BoolOp(_, [first, *_]) | ast.Compare(first, [_, _, *_]):
            children = [first]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            children = [node.generators[0].iter]
        case ast.Lambda():
            children = []
    for child in children:
        yield from _always_evaluated(child)
