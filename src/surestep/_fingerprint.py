"""Digests of a node's input and of its code, which together address its cached result.

Both describe a value as text that is the same in every process, and hash that. Where a doubt
remains, two descriptions differ: a needless miss costs time, but a false hit gives a wrong result.

One thing is left out on purpose: a *tally*, which a node keeps about its own calls. That is a
number that it adds to with ``+=``, or plain data that it writes to and never reads.
"""

import copyreg
import dis
import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, MappingView
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from hashlib import blake2b
from itertools import pairwise
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

Path = tuple[Any, ...]
"""A variable's name, then the attributes and keys that lead into it."""
Tallies = frozenset[Path]
"""Paths that end in `_ADDED_TO` or `_NEVER_READ`."""

_ADDED_TO, _NEVER_READ = object(), object()
_NONE: Tallies = frozenset()
_ATOMS = frozenset({float, bool, complex, type(None), type(...)})
_PLAIN = _ATOMS | {int, str, tuple, list, set, dict, deque, defaultdict, Counter}
_GROWING = frozenset({"append", "appendleft", "extend", "insert", "add", "update"})
_VARIABLES = ("DEREF", "GLOBAL", "FAST")
_MOST_OBJECTS = 50_000
# These serve a node without having a say in what it computes.
_HOUSEKEEPING = (
    *("_asyncio.", "_contextvars.", "_queue.", "_ssl.", "_thread.", "anyio.", "asyncio."),
    *("concurrent.", "itertools.count", "logging.", "queue.", "ssl.", "threading.", "trio."),
    *("surestep.cache.", "surestep.checkpoint.", "surestep.store."),
)


def default_cache_key(*args: Any, **kwargs: Any) -> str | bytes:
    """Give a key that is the same for equal arguments of the same types, in any process."""
    try:
        return _digest(_Data().describe((args, kwargs)))
    except RecursionError:
        raise _Indescribable("is nested too deeply") from None


def fingerprint(node: object) -> str:
    """Give a digest of the code that a callable or Runnable runs, and of the values it holds.

    A node that holds something indescribable, such as a database connection, gets a digest that
    is never repeated.
    """
    try:
        return _digest(_Code().describe(node))
    except (_Indescribable, RecursionError):
        return os.urandom(16).hex()


class _Indescribable(TypeError):
    def __str__(self) -> str:
        return (
            f"No cache key can be made for an input that {self.args[0]}. "
            "Give the CachePolicy a key_func that picks out what matters."
        )


class _Data:
    """Describes values by their type and content."""

    def __init__(self) -> None:
        self._open: dict[int, int] = {}  # The values being described, and their depths.

    def describe(self, value: Any, tallies: Tallies = _NONE) -> str:
        kind = type(value)
        if kind is str:
            return f"{len(value)}'{value}"
        if kind is int:
            return hex(value)
        if kind in _ATOMS:
            return repr(value)
        if kind is dict and not value:
            return "dict()"
        opened, identity = self._open, id(value)
        if identity in opened:
            return f"cycle{len(opened) - opened[identity]}"
        opened[identity] = len(opened)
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
        del opened[identity]
        return f"{kind.__name__}({content})"

    def _entries(self, pairs: Iterable[tuple[Any, Any]], tallies: Tallies) -> str:
        describe = self.describe
        if tallies:
            texts = [
                f"{describe(key)}:{describe(part, _within(tallies, key))}"
                for key, part in pairs
                if not _is_tally(key, part, tallies)
            ]
        else:
            texts = [f"{describe(key)}:{describe(part)}" for key, part in pairs]
        texts.sort()
        return ",".join(texts)

    def _object(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if isinstance(value, type):
            return _name(value)
        if kind is ModuleType:
            return str(value.__name__)
        if kind is FunctionType or kind is MethodType:
            return fingerprint(value)
        if kind is BuiltinFunctionType:
            return f"{value.__qualname__},{self.describe(value.__self__)}"
        return f"{self._object(kind, _NONE)},{self._state(value, tallies)}"

    def _state(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if isinstance(value, Enum):
            return self.describe((value.name, value.value))
        if _is_model(kind):
            return self._entries(self._fields(value), tallies)
        if _name(kind) == "numpy.ndarray":
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return self.describe((str(value.dtype), value.shape, content))
        if isinstance(value, MappingView):
            return self.describe(list(value))  # type: ignore[call-overload]
        if kind is Counter:
            return self._entries(value.items(), tallies)
        try:
            # Pickle's view of an object: its maker and arguments, state, members and pairs.
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self._opaque(kind)
        if isinstance(reduced, str):
            return reduced
        maker, args, state, members, pairs = (*reduced, None, None, None)[:5]
        if isinstance(value, set | frozenset):
            args = set(value)
        pairs = list(pairs or ()) if isinstance(value, OrderedDict) else dict(pairs or ())
        parts = [self.describe(part, tallies) for part in (_attributes(state, kind), pairs)]
        made = getattr(maker, "__qualname__", ""), args, list(members or ())
        return ",".join([self.describe(made), *parts])

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        held = vars(model)
        fields = {name: held.get(name) for name in type(model).__pydantic_fields__}
        extra, private = model.__pydantic_extra__ or {}, model.__pydantic_private__ or {}
        return (fields | extra | private).items()

    def _opaque(self, kind: type) -> str:
        raise _Indescribable(f"holds a {_name(kind)}")


class _Code(_Data):
    """Describes values by the code that they run, too."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[int, Tallies, bool], tuple[Any, str]] = {}
        # What is reached through a global is known by that name, so its type may stand for it.
        self._in_global = False

    def _object(self, value: Any, tallies: Tallies) -> str:
        # Shared parts are described once. Holding each keeps its id from being reused.
        key = id(value), tallies, self._in_global
        if key not in self._seen:
            if len(self._seen) > _MOST_OBJECTS:
                raise _Indescribable("is too large")
            self._seen[key] = value, _digest(self._behaviour(value, tallies))
        return self._seen[key][1]

    def _behaviour(self, value: Any, tallies: Tallies) -> str:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            names = value.co_names, value.co_varnames, value.co_freevars
            return self.describe((value.co_code, value.co_consts, value.co_exceptiontable, names))
        if kind is MethodType:
            own = _own_tallies(type(value.__self__), getattr(value.__func__, "__name__", ""))
            return self.describe(value.__func__) + self.describe(value.__self__, own)
        if kind is partial and isinstance(value.func, FunctionType):
            code = value.func.__code__
            slots = (*code.co_varnames[: code.co_argcount], *range(len(value.args)))
            bound = [*zip(slots, value.args), *value.keywords.items()]
            return self.describe(value.func) + self._entries(bound, _tallies(_uses(code)))
        if kind is staticmethod or kind is classmethod:
            return self.describe(value.__func__)
        if kind is property:
            return self.describe(value.fget)
        if isinstance(value, type):
            return self._class(value, tallies)
        if _name(kind).startswith(_HOUSEKEEPING):
            return _name(kind)
        if kind.__module__ == "functools" and hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        is_ours = kind.__module__.startswith("surestep.")
        if self._in_global and _is_installed(kind.__module__) and not (is_ours or _is_model(kind)):
            return _name(kind)  # A client or a table of data, which changes as it is used.
        return super()._object(value, tallies | _own_tallies(kind))

    def _function(self, function: FunctionType) -> str:
        code, scope = function.__code__, function.__globals__
        uses = _uses(code)
        tallies = _tallies(uses)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        held = dict(zip(parameters, reversed(function.__defaults__ or ())))
        held |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # The variable has no value yet.
                held[name] = cell.cell_contents
        parts = [_name(function), self.describe(code), self._entries(held.items(), tallies)]
        if not _is_library(scope.get("__name__", "")):
            outer, self._in_global = self._in_global, True
            parts.append(self._entries(sorted(_globals(uses, scope).items()), tallies))
            self._in_global = outer
        return ",".join(parts)

    def _class(self, kind: type, tallies: Tallies) -> str:
        tallies |= _own_tallies(kind)
        return _name(kind) + self._entries(_members(kind), tallies)

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        # LangChain's models mark their HTTP clients and callbacks as excluded.
        excluded = {
            name
            for base in type(model).__mro__
            if _is_library(base.__module__)
            for name, field in getattr(base, "__pydantic_fields__", {}).items()
            if field.exclude
        }
        if _name(type(model)).startswith("langchain_core.") and "id" not in model.model_fields_set:
            excluded.add("id")  # A message that is given no id draws a random one.
        return [pair for pair in super()._fields(model) if pair[0] not in excluded]

    def _opaque(self, kind: type) -> str:
        return "" if self._in_global else super()._opaque(kind)


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


def _is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_extra__") and hasattr(kind, "__pydantic_fields__")


def _is_installed(module: str) -> bool:
    return "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")


def _is_library(module: str) -> bool:
    """Whether a name in this module is enough to tell what code runs."""
    package = str(module).partition(".")[0]
    return package == "surestep" or package in sys.stdlib_module_names or _is_installed(module)


def _attributes(state: Any, kind: type) -> Any:
    """Give a pickled state with its slots among its attributes, and its cached ones left out."""
    match state:
        case (None | dict() as attributes, dict() as slots):
            state = (attributes or {}) | slots
    if type(state) is not dict:
        return {} if state is None else state
    return {
        name: part
        for name, part in state.items()
        if not isinstance(getattr(kind, str(name), None), cached_property)
    }


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """The methods and class attributes that a class has from the user's code."""
    for base in kind.__mro__:
        if not _is_library(base.__module__):
            for name, member in vars(base).items():
                # The __hash__ that attrs writes holds a number that differs between processes.
                is_method = isinstance(member, FunctionType) and name != "__hash__"
                if is_method or not name.startswith(("__", "_abc_")):
                    yield name, member


class _Use(NamedTuple):
    """One mention of a variable in some code. ``how`` is read, measure, write or add."""

    path: Path
    how: str
    is_global: bool


def _globals(uses: list[_Use], scope: dict[str, Any]) -> dict[str, Any]:
    """The globals that some code names, following dots into the user's own modules."""
    found = {}
    for (name, *trail), _, is_global in uses:
        if is_global and name in scope:
            value = scope[name]
            while trail and type(value) is ModuleType and not _is_library(value.__name__):
                name, value = f"{name}.{trail[0]}", vars(value).get(trail.pop(0))
            found[name] = value
    return found


def _is_tally(key: Any, value: Any, tallies: Tallies) -> bool:
    return (type(value) in (int, float) and (key, _ADDED_TO) in tallies) or (
        type(value) in _PLAIN and (key, _NEVER_READ) in tallies
    )


def _within(tallies: Tallies, step: Any) -> Tallies:
    return frozenset(path[1:] for path in tallies if path[0] == step)


def _tallies(uses: list[_Use]) -> Tallies:
    read = {use.path for use in uses if use.how == "read"}
    found = {(*use.path, _ADDED_TO) for use in uses if use.how == "add"}
    for path in {use.path for use in uses if use.how in ("add", "write")}:
        if not any(path[: len(other)] == other[: len(path)] for other in read):
            found.add((*path, _NEVER_READ))
    return frozenset(found)


def _own_tallies(kind: type, entry: str = "__call__") -> Tallies:
    """The tallies that a call keeps in its object or class. Any method may be reading them."""
    uses = []
    for name, member in _members(kind):
        if isinstance(member, property):
            member = member.fget
        if isinstance(member, FunctionType):
            owners = (*member.__code__.co_varnames[:1], kind.__name__)
            uses += [
                use._replace(path=use.path[1:])
                for use in _uses(member.__code__)
                if use.path[0] in owners
                and (use.how == "read" or name in (entry, "invoke", "ainvoke"))
            ]
    return _tallies(uses)


def _uses(code: CodeType) -> list[_Use]:
    """Find how some code, and the code nested in it, uses each variable."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "COPY")]
    # The target of an assignment starts where the variable that it goes through does.
    targets = {_start(step) for step in steps if step.opname in ("STORE_ATTR", "STORE_SUBSCR")}
    adding = {_start(step) for step in steps if step.argrepr == "+="}
    # Python 3.13 fuses two loads into one instruction, and keeps the first one's position.
    targets |= {
        _start(a)
        for a, b in pairwise(steps)
        if "_FAST_LOAD" in a.opname and b.opname == "STORE_ATTR"
    }
    found: list[tuple[_Use, int | None]] = []
    for n, step in enumerate(steps):
        stores = step.opname in ("STORE_DEREF", "STORE_GLOBAL")
        if not stores and not any(f"LOAD_{kind}" in step.opname for kind in _VARIABLES):
            continue
        *others, name = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        found += [(_Use((other,), "read", False), None) for other in others]
        path, start, how = (name, *(() if stores else _trail(steps, n + 1))), _start(step), "read"
        if (stores or start in targets) and None not in start:
            how = "add" if start in adding else "write"
        elif len(path) > 1 and path[-1] in _GROWING:
            path, how = path[:-1], "write"
        elif steps[n - 1].argval == "len":
            how = "measure"
        line = start[0] if how == "read" or stores or start in targets else None
        found.append((_Use(path, how, "GLOBAL" in step.opname), line))
    # In `seen[key] = seen.get(key, 0) + 1`, the read only serves the write.
    assigned = {(use.path, line) for use, line in found if use.how != "read" and line}
    uses = [
        use
        for use, line in found
        if use.how != "read"
        or not any((use.path[:n], line) in assigned for n in range(1, len(use.path) + 1))
    ]
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    uses += [use for inner in nested for use in _uses(inner)]
    # Rebinding a parameter changes nothing that outlasts the call.
    own = {(name,) for name in code.co_cellvars}
    return [use._replace(how="read") if use.path in own else use for use in uses]


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


def _trail(steps: list[dis.Instruction], n: int) -> Iterator[Any]:
    """The attributes and constant keys that the instructions from ``n`` on look up."""
    while steps[n].opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") or (
        steps[n].opname == "LOAD_CONST" and steps[n + 1].opname.endswith("_SUBSCR")
    ):
        yield steps[n].argval
        n += steps[n].opname == "LOAD_CONST"
        if steps[n].opname.startswith("STORE"):
            return
        n += 1
