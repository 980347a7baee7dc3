"""Proves that a call of a sync router cannot block.

A router may call a model, so in an async run a sync router belongs in a worker thread. But the trip
there costs ten times what a step does, and most routers only compare a value or two.

The proof has two halves. The bytecode must hold nothing but jumps, operators, and *paths* with
constant steps, such as ``state["messages"][-1].tool_calls``. Then, before each call, each path
must lead through plain containers and fields to a plain value. So no property, ``__getitem__`` or
``__eq__`` of the user's can run. Whatever is not understood runs in a worker thread.
"""

from __future__ import annotations

import dis
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, Literal

import attrs

from surestep._messages import is_message

VETTED_MODULES = {"surestep.prebuilt.tool_node"}
"""Modules whose routers are known only to look at a dict's messages."""

_ATOMS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
_SIZED: frozenset[type] = _ATOMS | {list, tuple, dict, set}
_IGNORED = {"RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "PRECALL", "PUSH_NULL"}
_INERT = ("COPY", "SWAP", "POP_TOP", "JUMP_FORWARD", "JUMP_IF", "RETURN_VALUE", "RETURN_CONST")
_OPERATORS = ("COMPARE_OP", "IS_OP", "CONTAINS_OP", "BINARY_", "BUILD_LIST", "LIST_EXTEND")
_TESTS = ("POP_JUMP_IF", "POP_JUMP_FORWARD_IF", "TO_BOOL", "UNARY_NOT")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")

_UNKNOWN = object()


@attrs.frozen
class _Path:
    root: str
    """A Python expression for the variable at which the path starts."""
    steps: tuple[tuple[bool, str | int], ...] = ()
    """For each step, whether the step reads an attribute, and the attribute's name or the key."""
    ends_in: Literal["ATOMS", "SIZED", "UNSET"] | None = "ATOMS"
    """The types that the path's value may have.

    None if the value is only assigned to a variable.
    """

    def then(self, is_attribute: bool, key: Any) -> _Path:
        if type(key) not in (str, int):
            return _Path("UNKNOWN")
        return attrs.evolve(self, steps=(*self.steps, (is_attribute, key)))

    def condition(self) -> str:
        """Return an expression that is true if following the path runs no code of the user's."""
        value = self.root
        for is_attribute, key in self.steps:
            if is_attribute:
                value = f"field({value}, {key!r})"
            else:
                value = f"(v.get({key!r}) if type(v := {value}) is dict else item(v, {key!r}))"
        return f"type({value}) in {self.ends_in}" if self.ends_in else f"{value} is not UNKNOWN"


def harmless_check(function: Any) -> Callable[[Any], bool]:
    """Return a test of whether ``function``, given a state, is sure not to block."""
    if type(function) is not FunctionType:
        return lambda state: False
    if function.__globals__.get("__name__") in VETTED_MODULES:
        return _has_plain_messages
    test: Callable[..., bool] | None = None

    def check(state: Any) -> bool:
        nonlocal test
        test = test or _test_for(function.__code__)  # Only an async run needs the test.
        return test(function.__globals__, function.__closure__, state)

    return check


def _has_plain_messages(state: Any) -> bool:
    messages = state.get("messages") if type(state) is dict else None
    if type(messages) is not list or not messages:
        return False
    kind: Any = type(messages[-1])
    return is_message(messages[-1]) and _is_field(kind, "tool_calls")


@lru_cache(1024)
def _test_for(code: CodeType) -> Callable[..., bool]:
    """Compile the test of a function's paths into one expression, since every step runs it."""
    if (paths := _paths_in(code)) is None:
        return lambda *_: False
    terms = [path.condition() for path in paths]
    names: dict[str, Any] = {"ATOMS": _ATOMS, "SIZED": _SIZED, "UNSET": {type(None)}}
    names |= {"UNKNOWN": _UNKNOWN, "cell": _cell, "field": _field, "item": _item}
    return eval(f"lambda names, cells, state: {' and '.join(terms) or True}", names)  # type: ignore[no-any-return]


def _cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNKNOWN


def _item(sequence: Any, index: Any) -> Any:
    fits = type(sequence) in (list, tuple) and type(index) is int
    return sequence[index] if fits and -len(sequence) <= index < len(sequence) else _UNKNOWN


def _field(value: Any, name: str) -> Any:
    kind: Any = type(value)
    return value.__dict__.get(name, _UNKNOWN) if _is_field(kind, name) else _UNKNOWN


@lru_cache(256)
def _is_field(kind: type, name: str) -> bool:
    """Tell whether reading an attribute is just a look in the instance's ``__dict__``."""
    if not kind.__dictoffset__:
        return False
    overridden = any("__getattribute__" in vars(base) for base in kind.__mro__[:-1])
    found = [type(vars(base)[name]) for base in kind.__mro__ if name in vars(base)]
    stores = [type(vars(base)["__dict__"]) for base in kind.__mro__ if "__dict__" in vars(base)]
    overridden |= not {GetSetDescriptorType, MemberDescriptorType}.issuperset(stores)
    return not overridden and not any(hasattr(other, "__get__") for other in found)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield a function's instructions, under the same names in each version of Python."""
    for op in dis.get_instructions(code):
        if on_locals := re.findall("LOAD_FAST(?!_AND_CLEAR)|STORE_FAST", op.opname):
            # Since 3.13, one instruction may load or store two local variables.
            variables = op.argval if len(on_locals) == 2 else [op.argval]
            for name, variable in zip(on_locals, variables):
                yield op._replace(opname=name, argval=variable)
        elif op.opname == "BINARY_OP" and op.argrepr == "[]":  # A subscript, since 3.14.
            yield op._replace(opname="BINARY_SUBSCR")
        elif op.opname not in _IGNORED:
            yield op


def _paths_in(code: CodeType) -> list[_Path] | None:
    """List the paths in a function of one argument, or return None if it does anything else."""
    ops = list(_instructions(code))
    stores = Counter(op.argval for op in ops if op.opname == "STORE_FAST")
    if (
        code.co_argcount != 1
        or code.co_varnames[0] in stores
        or max(stores.values(), default=1) > 1
    ):
        return None
    named, paths = {code.co_varnames[0]: _Path("state")}, []
    while ops:
        op = ops.pop(0)
        if measured := op.opname == "LOAD_GLOBAL" and op.argval == "len":
            # Check that no global shadows the builtin.
            paths.append(_Path("names.get('len')", ends_in="UNSET"))
            op = ops.pop(0)
        if (path := _root(op, code, named)) is None:
            plain = op.opname.startswith((*_INERT, *_OPERATORS, *_TESTS, *_CONSTANTS))
            if measured or not plain:
                return None
            continue
        path = _follow(path, ops)
        if measured and not _take(ops, "CALL"):
            return None
        if measured or ops[0].opname.startswith(_TESTS):
            path = attrs.evolve(path, ends_in="SIZED")
        elif store := _take(ops, "STORE_FAST"):
            named[store[0].argval], path = path, attrs.evolve(path, ends_in=None)
        paths.append(path)
    return paths


def _root(op: dis.Instruction, code: CodeType, named: dict[str, _Path]) -> _Path | None:
    if op.opname == "LOAD_FAST":
        return named.get(op.argval)
    if op.opname == "LOAD_DEREF" and op.argval in code.co_freevars:
        return _Path(f"cell(cells[{code.co_freevars.index(op.argval)}])")
    return _Path(f"names.get({op.argval!r}, UNKNOWN)") if op.opname == "LOAD_GLOBAL" else None


def _follow(path: _Path, ops: list[dis.Instruction]) -> _Path:
    """Take the instructions that extend a path off the front of ``ops``."""
    while True:
        if ops[0].argval == "get" and ops[0].opname in ("LOAD_METHOD", "LOAD_ATTR"):
            call = _take(ops, ops[0].opname, _CONSTANTS, "CALL")
            if not (call := call or _take(ops, ops[0].opname, _CONSTANTS, _CONSTANTS, "CALL")):
                return path
            path = path.then(False, call[1].argval)
        elif taken := _take(ops, "LOAD_ATTR"):
            path = path.then(True, taken[0].argval)
        elif taken := _take(ops, _CONSTANTS, "BINARY_SUBSCR"):
            path = path.then(False, taken[0].argval)
        else:
            return path


def _take(ops: list[dis.Instruction], *names: str | tuple[str, ...]) -> list[dis.Instruction]:
    """If the first instructions have these names, remove and return them."""
    taken = ops[: len(names)]
    wanted = [(name,) if isinstance(name, str) else name for name in names]
    if len(taken) < len(names) or not all(op.opname in among for op, among in zip(taken, wanted)):
        return []
    del ops[: len(names)]
    return taken
