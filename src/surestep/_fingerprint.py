"""Digests of a node's input and of its code, which together address its cached result.

Both describe a value as text that is the same in every process, and hash that. Where a doubt
remains, two descriptions differ: a needless miss costs time, but a false hit gives a wrong result.
"""

import copyreg
import dis
import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from hashlib import blake2b
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

Path = tuple[Any, ...]
"""A variable's name, then the attributes and keys that lead into it."""
Tallies = frozenset[Path]
"""The places within a value that the node itself changes, such as a count of its calls."""

_NONE: Tallies = frozenset()
_ATOMS = frozenset({str, float, bool, complex, type(None), type(...)})
_GROWING = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "setdefault"})
# Objects from these modules do a node's housekeeping and have no say in its result.
_HOUSEKEEPING = (
    "_abc.", "_asyncio.", "_contextvars.", "_queue.", "_ssl.", "_thread.", "anyio.", "asyncio.",
    "concurrent.", "logging.", "queue.", "ssl.", "threading.", "trio.", "weakref.",
    "surestep.cache.", "surestep.checkpoint.", "surestep.store.",
)  # fmt: skip
_MOST_OBJECTS = 50_000


def default_cache_key(*args: Any, **kwargs: Any) -> str | bytes:
    """Give a key that is the same for equal arguments of the same types, in any process."""
    try:
        return _digest(_Data().describe((args, kwargs)))
    except RecursionError:
        raise _no_key("is nested too deeply") from None


def fingerprint(node: Callable[..., Any] | object) -> str:
    """Give a digest of the code that a callable or Runnable runs, and of the values it holds.

    What the code itself changes, such as a count of its calls, is left out. A node that holds
    something indescribable, such as a database connection, gets a digest that is never repeated.
    """
    try:
        return _digest(_Code().describe(node))
    except (_Indescribable, RecursionError):
        return os.urandom(16).hex()


class _Indescribable(TypeError):
    pass


def _no_key(fault: str) -> _Indescribable:
    return _Indescribable(
        f"No cache key can be made for an input that {fault}. "
        "Give the CachePolicy a key_func that picks out what matters."
    )


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


class _Data:
    """Describes values by their type and content."""

    def __init__(self) -> None:
        self._open: dict[int, int] = {}  # The values being described, and their depths.

    def describe(self, value: Any, tallies: Tallies = _NONE) -> str:
        kind = type(value)
        if tallies and () in tallies:
            return "tally"
        if kind is str:
            return f"{len(value)}'{value}"
        if kind is int:
            return hex(value)
        if kind in _ATOMS:
            return repr(value)
        if id(value) in self._open:
            return f"cycle{len(self._open) - self._open[id(value)]}"
        self._open[id(value)] = len(self._open)
        if kind is dict or kind is MappingProxyType:
            content = self._entries(value.items(), tallies)
        elif kind is list or kind is tuple:
            if tallies:
                content = self._entries(enumerate(value), tallies)
            else:
                content = ",".join(map(self.describe, value))
        elif kind is set or kind is frozenset:
            content = ",".join(sorted(map(self.describe, value)))
        elif kind is bytes:
            content = blake2b(value).hexdigest()
        else:
            content = self._object(value, tallies)
        del self._open[id(value)]
        return f"{kind.__name__}({content})"

    def _entries(self, pairs: Iterable[tuple[Any, Any]], tallies: Tallies) -> str:
        describe = self.describe
        if tallies:
            kept = [(key, part) for key, part in pairs if (key,) not in tallies]
            texts = [f"{describe(k)}:{describe(part, _within(tallies, k))}" for k, part in kept]
        else:
            texts = [f"{describe(key)}:{describe(part)}" for key, part in pairs]
        return ",".join(sorted(texts))

    def _object(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if isinstance(value, type):
            return _name(value)
        if kind is ModuleType:
            return str(value.__name__)
        if kind is FunctionType or kind is MethodType:
            return _Code().describe(value)
        if kind is BuiltinFunctionType:
            return f"{value.__qualname__},{self.describe(value.__self__)}"
        return f"{self.describe(kind)},{self._state(value, tallies)}"

    def _state(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if isinstance(value, Enum):
            return self.describe((value.name, value.value))
        if hasattr(kind, "__pydantic_fields__") and hasattr(value, "__pydantic_extra__"):
            return self._entries(self._model_fields(value), tallies)
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return self.describe((str(value.dtype), value.shape, content))
        if isinstance(value, set | frozenset):
            return self.describe((set(value), getattr(value, "__dict__", None)))
        try:
            # Pickle's own view of an object: how to build it, its state, its members, its pairs.
            reduced = copyreg.dispatch_table.get(kind, _reduce)(value)
        except Exception:
            if not hasattr(value, "__dict__") or not kind.__flags__ & _HEAP_TYPE or not vars(value):
                raise _no_key(f"holds a {_name(kind)}") from None
            reduced = (None, (), vars(value))
        if isinstance(reduced, str):
            return reduced
        build, args, state, members, pairs = (*reduced, None, None, None)[:5]
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):
            if state[0] is None or isinstance(state[0], dict):
                state = {**(state[0] or {}), **state[1]}
        if isinstance(state, dict):
            state = {
                name: part
                for name, part in state.items()
                if not isinstance(getattr(kind, str(name), None), cached_property)
            }
        if pairs is not None:
            pairs = list(pairs) if isinstance(value, OrderedDict) else dict(pairs)
        parts = [
            self.describe(part, tallies) for part in (state or None, pairs, list(members or ()))
        ]
        maker = getattr(build, "__qualname__", "")
        if isinstance(value, Counter):
            return self.describe(dict(value), tallies)
        return ",".join([maker, self.describe(args), *parts])

    def _model_fields(self, model: Any) -> Iterator[tuple[str, Any]]:
        for name in type(model).__pydantic_fields__:
            yield name, vars(model).get(name)
        yield from (model.__pydantic_extra__ or {}).items()
        yield from (model.__pydantic_private__ or {}).items()


def _reduce(value: Any) -> Any:
    return value.__reduce_ex__(4)


_HEAP_TYPE = 1 << 9


class _Code(_Data):
    """Describes values by the code that they run, too."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[int, Tallies], tuple[Any, str]] = {}
        self._in_globals = False

    def _object(self, value: Any, tallies: Tallies) -> str:
        # Shared parts are described once. Holding each keeps its id from being reused.
        key = id(value), tallies
        if key not in self._seen:
            if len(self._seen) > _MOST_OBJECTS:
                raise _Indescribable
            self._seen[key] = value, _digest(self._behaviour(value, tallies))
        return self._seen[key][1]

    def _behaviour(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            return self.describe(
                (value.co_code, value.co_consts, value.co_names, value.co_varnames)
                + (value.co_freevars, value.co_exceptiontable)
            )
        if kind is MethodType:
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if kind is staticmethod or kind is classmethod:
            return self.describe(value.__func__)
        if kind is property:
            return self.describe(value.fget)
        if isinstance(value, type):
            return self._class(value, tallies)
        if _name(kind).startswith(_HOUSEKEEPING):
            return _name(kind)
        if kind.__module__ in ("typing", "types") and hasattr(value, "__origin__"):
            return _name(kind) + self.describe((value.__origin__, getattr(value, "__args__", ())))
        if "__wrapped__" in getattr(value, "__dict__", ()) and _is_library(kind.__module__):
            return _name(kind) + self.describe(value.__wrapped__)
        return super()._object(value, tallies | _own_tallies(kind))

    def _function(self, function: FunctionType) -> str:
        code = function.__code__
        tallies = frozenset(_tallies(code))
        held = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # The variable has no value yet.
                held[name] = cell.cell_contents
        parts = [
            _name(function),
            self.describe((code, function.__defaults__, function.__kwdefaults__)),
            self._entries(held.items(), tallies),
        ]
        if not _is_library(function.__globals__.get("__name__", "")):
            for name in sorted(_global_names(code) & function.__globals__.keys()):
                parts.append(self._global(function.__globals__[name], _within(tallies, name)))
        return ",".join(parts)

    def _global(self, value: Any, tallies: Tallies) -> str:
        """A global is already known by its name, so one that defies description does no harm."""
        depth = len(self._open)
        try:
            return self.describe(value, tallies)
        except _Indescribable:
            while len(self._open) > depth:
                self._open.popitem()
            return _name(type(value))

    def _class(self, kind: type, tallies: Tallies) -> str:
        parts = [_name(kind)]
        for base in kind.__mro__:
            if not _is_library(base.__module__):
                members = [
                    (name, member)
                    for name, member in vars(base).items()
                    if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
                ]
                parts.append(self._entries(members, tallies | _own_tallies(kind)))
        return ",".join(parts)

    def _model_fields(self, model: Any) -> Iterator[tuple[str, Any]]:
        # LangChain's models mark their HTTP clients and callbacks as excluded.
        declared = type(model).__pydantic_fields__ if _is_library(type(model).__module__) else {}
        for name, part in super()._model_fields(model):
            if name not in declared or not declared[name].exclude:
                yield name, part


def _is_library(module: str) -> bool:
    """Whether a module was installed, so that a name in it is enough to tell what code runs."""
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return package == "surestep" or package in sys.stdlib_module_names or "-packages" in file


def _within(tallies: Tallies, step: Any) -> Tallies:
    return frozenset(path[1:] for path in tallies if path and path[0] == step)


def _own_tallies(kind: type) -> Tallies:
    """The attributes that the methods of a class keep adding to."""
    found: set[Path] = set()
    for base in kind.__mro__:
        if not _is_library(base.__module__):
            for name, member in vars(base).items():
                if isinstance(member, FunctionType) and "init" not in name:
                    code = member.__code__
                    if code.co_argcount:
                        found |= _within(frozenset(_tallies(code)), code.co_varnames[0])
    return frozenset(found - {()})


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _global_names(code: CodeType) -> set[str]:
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}


def _tallies(code: CodeType) -> Iterator[Path]:
    for inner in _nested(code):
        steps = [s for s in dis.get_instructions(inner) if s.opname != "EXTENDED_ARG"]
        for n, step in enumerate(steps):
            if step.opname in ("STORE_DEREF", "STORE_GLOBAL"):
                yield (step.argval,)
            elif step.opname.startswith(("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_FAST")):
                path = (step.argval,)
                for m in range(n + 1, len(steps) - 1):
                    this, after = steps[m], steps[m + 1]
                    if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                        if this.argval in _GROWING:
                            yield path
                        path += (this.argval,)
                        continue
                    if this.opname == "COPY" and after.opname == "LOAD_ATTR":
                        yield (*path, after.argval)
                    elif this.opname == "LOAD_CONST" and after.opname == "COPY":
                        yield (*path, this.argval)
                    break
