"""Reads from a function's source all that the function can return.

The engine enforces neither return annotations nor ``destinations=``, so a proof about a graph's
paths cannot rest on them. The answer here is complete or there is none: it may list a result that
never happens, but an expression that is not understood makes the whole function `Opaque`.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain, combinations, islice, product
from typing import Any, TypeVar

import attrs

from surestep.testing._code import scope_of
from surestep.testing._source import (
    Definition,
    Opaque,
    count_bindings,
    definitions,
    parameter_at,
    rebound_near,
    underlying,
)
from surestep.types import Command, Send

T = TypeVar("T")

_MAX_RESULTS = 1024
_DATA_TYPES = (dict, str, bool, int)


class Value(Enum):
    DATA = auto()
    """A dict, a string or a number, whose content is unknown."""
    STATE = auto()
    """The function's input."""


@attrs.frozen
class Constant:
    value: Any


@attrs.frozen
class Lookup:
    """``state[key]``."""

    key: str


@attrs.frozen
class Target:
    """A node that a Send or a Command names."""

    node: str
    is_sent: bool
    in_command: bool


Part = Value | Constant | Lookup | Target
Result = Part | tuple[Part, ...]
"""A tuple stands for a list, or for the targets of a Command."""


def results_of(function: Any) -> list[Result]:
    """List all that a node or a router can return. Raises `Opaque`."""
    function, place = underlying(function)
    return _results(function, place, ())


def parts_in(result: Result) -> tuple[Part, ...]:
    return result if isinstance(result, tuple) else (result,)


def subsets(items: Iterable[T]) -> list[tuple[T, ...]]:
    """List every choice among ``items``. Raises `Opaque` if there are too many."""
    unique = list(dict.fromkeys(items))
    return limited(chain(*(combinations(unique, size) for size in range(len(unique) + 1))))


def limited(options: Iterable[T]) -> list[T]:
    found = list(islice(options, _MAX_RESULTS + 1))
    if len(found) > _MAX_RESULTS:
        raise Opaque(f"it has more than {_MAX_RESULTS} combinations of targets")
    return list(dict.fromkeys(found))


def _results(function: Any, place: int | None, around: tuple[Any, ...]) -> list[Result]:
    code = function.__code__
    if function in around:
        raise Opaque(f"{code.co_name}() calls itself")
    readers = [_Reader(function, it, place, (*around, function)) for it in definitions(code)]
    return limited(result for reader in readers for result in reader.results())


class _Reader:
    """Works out the expressions of one function."""

    def __init__(
        self, function: Any, definition: Definition, place: int | None, around: tuple[Any, ...]
    ) -> None:
        self._function, self._definition, self._around = function, definition, around
        self._own = list(_own_nodes(definition))
        self._resolving: list[str] = []
        self._state = parameter_at(definition, place)

    def results(self) -> Iterator[Result]:
        if isinstance(self._definition, ast.Lambda):
            yield from self._values(self._definition.body)
            return
        for node in self._own:
            if isinstance(node, ast.Return):
                yield from self._values(node.value) if node.value else [Constant(None)]
        if _may_run_off_the_end(self._definition.body):
            yield Constant(None)

    def _values(self, node: ast.expr) -> Sequence[Result]:
        match node:
            case ast.Constant(value):
                return [Constant(value)]
            case ast.Dict() | ast.DictComp() | ast.JoinedStr():
                return [Value.DATA]
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return [Constant(True), Constant(False)]
            case ast.IfExp(_, body, orelse):
                return [*self._values(body), *self._values(orelse)]
            case ast.BoolOp(_, options):
                return [value for option in options for value in self._values(option)]
            case ast.Await(awaited):
                return self._values(awaited)
            case ast.List(items) | ast.Tuple(items):
                return _joined(*map(self._values, items))
            case ast.ListComp(item):
                return self._any_number_of([item])
            case ast.Call():
                return self._call(node)
            case ast.Subscript(ast.Name(self._state), ast.Constant(str(key))):
                return [Lookup(key)]
            case ast.Name(self._state):
                return [Value.STATE]
            case ast.Name(name) if count_bindings(self._definition, name):
                return self._local(node)
        if isinstance(found := self._outer(node), str | int | Enum | None):
            return [Constant(found)]
        raise self._opaque(node)

    def _any_number_of(self, items: Iterable[ast.expr]) -> Sequence[Result]:
        return subsets(p for item in items for value in self._values(item) for p in parts_in(value))

    def _call(self, call: ast.Call) -> Sequence[Result]:
        callee, keywords = self._outer(call.func), {it.arg: it.value for it in call.keywords}
        if any(callee is kind for kind in _DATA_TYPES):
            return [Value.DATA]
        if callee is Send and (name := call.args[0] if call.args else keywords.get("node")):
            return [self._target(value, name, in_command=False) for value in self._values(name)]
        if callee is Command and not call.args and keywords.keys() <= {"update", "goto"}:
            goto = keywords.get("goto", ast.Tuple([]))
            gotos = [() if it == Constant(None) else parts_in(it) for it in self._values(goto)]
            return [tuple(self._target(p, goto, in_command=True) for p in it) for it in gotos]
        if inspect.isfunction(callee):
            try:
                return _results(callee, None, self._around)
            except Opaque:
                pass  # The call is what the user can change.
        raise self._opaque(call)

    def _target(self, value: Result, node: ast.expr, *, in_command: bool) -> Target:
        match value:
            case Constant(str(name)):
                return Target(str.__str__(name), not in_command, in_command)
            case Target(name, True) if in_command:
                return Target(name, True, True)
        raise self._opaque(node)

    def _local(self, variable: ast.Name) -> Sequence[Result]:
        """Take a variable to hold any of the values that are assigned or appended to it."""
        name, assigned, appended, returns = variable.id, [], [], 0
        for node in self._own:
            match node:
                case ast.Assign([ast.Name(variable.id)], value):
                    assigned.append(value)
                case ast.AnnAssign(ast.Name(variable.id), _, ast.expr() as value):
                    assigned.append(value)
                case ast.Call(ast.Attribute(ast.Name(variable.id), "append"), [item]):
                    appended.append(item)
                case ast.Return(ast.Name(variable.id) as returned):
                    returns += returned is not variable
        if name in self._resolving or len(assigned) != count_bindings(self._definition, name):
            raise self._opaque(variable)
        self._resolving.append(name)
        values = [value for node in assigned for value in self._values(node)]
        extras = self._any_number_of(appended)
        self._resolving.pop()
        if all(value is Value.DATA or isinstance(value, Constant) for value in values):
            return values
        # Any other use could change a list, or hand it to code that does.
        uses = sum(getattr(node, "id", None) == name for node in ast.walk(self._definition))
        if uses > len(assigned) + len(appended) + returns + 1:
            raise self._opaque(variable)
        return _joined(values, extras) if appended else values

    def _outer(self, node: ast.expr) -> Any:
        """Return what a name from outside the function stands for, or a part of a module."""
        match node:
            case ast.Name(name) if not count_bindings(self._definition, name):
                scope = ChainMap(scope_of(self._function), vars(builtins))
                if name in scope and name not in rebound_near(self._function.__code__):
                    return scope[name]
            case ast.Attribute(owner, name):
                found = self._outer(owner)
                is_fixed = inspect.ismodule(found) or isinstance(found, Enum | type(Enum))
                if is_fixed and hasattr(found, name):
                    return getattr(found, name)
        raise self._opaque(node)

    def _opaque(self, node: ast.expr) -> Opaque:
        place = f"{self._function.__code__.co_filename}:{node.lineno}"
        return Opaque(f"`{ast.unparse(node)[:60]}` at {place} could be anything")


def _joined(*choices: Sequence[Result]) -> Sequence[Result]:
    """List the lists that have one value from each of ``choices``."""
    return limited(tuple(chain(*map(parts_in, values))) for values in product(*choices))


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """Walk a function's code, but not the functions and classes that it defines."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, Definition | ast.ClassDef):
            yield node
            yield from _own_nodes(node)


def _may_run_off_the_end(statements: Sequence[ast.stmt]) -> bool:
    match statements[-1] if statements else None:
        case ast.Return() | ast.Raise():
            return False
        case ast.If(_, body, orelse):
            return _may_run_off_the_end(body) or _may_run_off_the_end(orelse)
        case ast.Try(body, handlers, orelse):
            blocks = [orelse or body, *(handler.body for handler in handlers)]
            return any(map(_may_run_off_the_end, blocks))
        case ast.Match(_, [*_, ast.match_case(ast.MatchAs(None), None)] as cases):
            return any(_may_run_off_the_end(case.body) for case in cases)
    return True
