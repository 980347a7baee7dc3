"""Digests of a node's input and of the node itself, which together address its cached result.

The engine also knows a call, or a Command, that comes again by its digest.

Each describes a value as text that is the same in every process, and hashes that. Where a doubt
remains, two descriptions differ: a needless miss costs time, but a false hit gives a wrong result.
"""

import copyreg
import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, MappingView
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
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

_ATOMS = frozenset({float, bool, complex, type(None), type(...)})
_ABSENT = ""
_MOST_OBJECTS = 10_000
_DEEPEST, _AT_EACH_END = 12, 8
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


def digest_request(request: Any) -> str:
    """Give a digest that is the same when a request is built again, or "" if it has none."""
    return _try_digest(_Request(), request)


def digest_arguments(arguments: Any) -> str:
    """Like `digest_request`, but only for the data among a call's arguments."""
    return _try_digest(_Arguments(), arguments)


def _try_digest(describer: "_Data", value: Any) -> str:
    try:
        return _digest(describer.describe(value))
    except Exception:  # It has no description, is too deep, or another thread is changing it.
        return ""


def fingerprint(node: object) -> str:
    """Give a digest of the code that a callable or Runnable runs, and of the values it holds."""
    return NodeIdentity(node).digest()


class NodeIdentity:
    """Follows a node's code and variables from one call to the next.

    A variable that the node's first call is seen to change, such as a count of its calls or a
    client with a pool of connections, stands for the value that it had before. Otherwise such a
    node could never hit. Every other variable is read again for each call.
    """

    def __init__(self, node: object) -> None:
        self._node = node
        self.name = _name(node if isinstance(node, FunctionType | MethodType) else type(node))
        owner = node.__self__ if isinstance(node, MethodType) else node
        has_state = not isinstance(owner, FunctionType | type | ModuleType)
        self._attributes: dict[str, Any] = getattr(owner, "__dict__", {}) if has_state else {}
        self._digests: dict[str, str] = {}
        self._fixed: dict[str, str] = {}
        self._tokens: dict[int, tuple[Any, str]] = {}
        self._watching = self._watched = False

    def digest(self) -> str:
        if not self._watching:
            self._digests = self._read()
        return _digest(repr(sorted(self._digests.items())))

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Goes around a call of the node, after `digest`."""
        if self._watching or self._watched:
            yield
            return
        before, self._watching = self._digests, True
        try:
            yield
            self._watched = True
        finally:
            after = self._read()
            changed = {name for name, _ in before.items() ^ after.items()}
            self._fixed |= {name: before.get(name, _ABSENT) for name in changed}
            self._watching = False

    def _read(self) -> dict[str, str]:
        node, tokens = self._node, _Tokens(self._tokens)
        variables = _variables(node) if isinstance(node, FunctionType) else {"self": node}
        # Each attribute counts by itself too, so that one which changes does not hide the others.
        variables |= {f"self.{name}": value for name, value in self._attributes.copy().items()}
        digests = dict(self._fixed)
        for name, value in variables.items():
            if name not in digests and id(value) not in tokens.earlier:
                with suppress(RuntimeError):  # It is too large or deep, or a thread is changing it.
                    digests[name] = _digest(_Code(tokens).variable(name, value))
            if name not in digests or (id(value) in tokens.given and digests[name] != _ABSENT):
                digests[name] = tokens.give(value)
        self._tokens = tokens.given
        return {name: digest for name, digest in digests.items() if digest != _ABSENT}


class _Tokens:
    """Random text for values that have no description, such as connections.

    A value keeps its text from one reading of a node to the next. Holding the value keeps its id
    from being reused.
    """

    def __init__(self, earlier: dict[int, tuple[Any, str]]) -> None:
        self.earlier = earlier
        self.given: dict[int, tuple[Any, str]] = {}

    def give(self, value: Any) -> str:
        entry = self.earlier.get(id(value)) or (value, os.urandom(16).hex())
        return self.given.setdefault(id(value), entry)[1]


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

    def describe(self, value: Any) -> str:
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
            content = self._entries(value.items())
        elif kind is list or kind is tuple:
            content = ",".join(map(self.describe, value))
        elif kind is set or kind is frozenset:
            content = ",".join(sorted(map(self.describe, value)))
        elif kind is bytes:
            content = blake2b(value).hexdigest()
        else:
            content = self._object(value)
        del opened[identity]
        return f"{kind.__name__}({content})"

    def _entries(self, pairs: Iterable[tuple[Any, Any]]) -> str:
        texts = [f"{self.describe(key)}:{self.describe(part)}" for key, part in pairs]
        return ",".join(sorted(texts))

    def _object(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, type):
            return _name(value)
        if kind is ModuleType:
            return str(value.__name__)
        if kind is FunctionType or kind is MethodType:
            return fingerprint(value)
        if kind is BuiltinFunctionType:
            return f"{value.__qualname__},{self.describe(value.__self__)}"
        return f"{self._object(kind)},{self._state(value)}"

    def _state(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, Enum):
            return self.describe((value.name, value.value))
        if _is_model(kind):
            return self._entries(self._fields(value))
        if _name(kind) == "numpy.ndarray":
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return self.describe((str(value.dtype), value.shape, content))
        if isinstance(value, MappingView):
            return self.describe(list(value))  # type: ignore[call-overload]
        if kind is Counter:
            return self._entries(value.items())
        try:
            # Pickle's view of an object: its maker and arguments, state, members and pairs.
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self._opaque(value)
        if isinstance(reduced, str):
            return reduced
        maker, args, state, members, pairs = (*reduced, None, None, None)[:5]
        if isinstance(value, set | frozenset):
            args = set(value)
        pairs = list(pairs or ()) if isinstance(value, OrderedDict) else dict(pairs or ())
        made = getattr(maker, "__qualname__", ""), args, list(members or ())
        return self.describe((made, _attributes(state, kind), pairs))

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        held = vars(model)
        fields = {name: held.get(name) for name in type(model).__pydantic_fields__}
        extra, private = model.__pydantic_extra__ or {}, model.__pydantic_private__ or {}
        return (fields | extra | private).items()

    def _opaque(self, value: Any) -> str:
        raise _Indescribable(f"holds a {_name(type(value))}")


class _Request(_Data):
    """Leaves out the ids that messages have drawn, which differ each time that one is built."""

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        is_langchains = _name(type(model)).startswith("langchain_core.")
        drawn = "id" if is_langchains and "id" not in model.model_fields_set else None
        return [pair for pair in super()._fields(model) if pair[0] != drawn]


class _Arguments(_Data):
    """Describes a bounded part of the data. Calls that it cannot tell apart go by their order."""

    def __init__(self) -> None:
        super().__init__()
        self._budget = _MOST_OBJECTS

    def describe(self, value: Any) -> str:
        self._budget -= 1
        if self._budget < 0 or len(self._open) > _DEEPEST:
            return ""
        if type(value) in (list, tuple) and len(value) > 2 * _AT_EACH_END:
            value = {"length": len(value), "ends": value[:_AT_EACH_END] + value[-_AT_EACH_END:]}
        return super().describe(value)

    def _object(self, value: Any) -> str:
        kind: Any = type(value)
        if kind is FunctionType or kind is MethodType:
            return _name(value)
        # A library's object that has no idea of equality, such as a client, keeps changing.
        is_value = kind.__eq__ is not object.__eq__ or isinstance(value, type | Enum | partial)
        if is_value or not _is_library(kind.__module__):
            return super()._object(value)
        return _name(kind)

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        # Once a message has been stored, only its prefix shows that LangChain drew the id.
        is_drawn = str(vars(model).get("id")).startswith("lc_")
        return [pair for pair in super()._fields(model) if not (is_drawn and pair[0] == "id")]

    def _opaque(self, value: Any) -> str:
        return ""


class _Code(_Request):
    """Describes values by the code that they run, too."""

    def __init__(self, tokens: _Tokens) -> None:
        super().__init__()
        self._tokens = tokens
        self._seen: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._in_global = False

    def variable(self, name: str, value: Any) -> str:
        outer = self._in_global
        self._in_global = outer or name.startswith("global ")
        text = self.describe(value)
        self._in_global = outer
        return f"{name}={text}"

    def _object(self, value: Any) -> str:
        key = id(value), self._in_global
        if key not in self._seen:
            if len(self._seen) > _MOST_OBJECTS:
                raise RuntimeError("There is too much to describe.")
            self._seen[key] = value, _digest(self._behaviour(value))
        return self._seen[key][1]

    def _behaviour(self, value: Any) -> str:
        kind = type(value)
        if kind is FunctionType:
            return ",".join(self.variable(*pair) for pair in _variables(value).items())
        if kind is MethodType:
            return self.describe((value.__func__, value.__self__))
        if kind is staticmethod or kind is classmethod:
            return self.describe(value.__func__)
        if kind is property:
            return self.describe(value.fget)
        if isinstance(value, type):
            return _name(value) + self._entries(_members(value))
        if _name(kind).startswith(_HOUSEKEEPING):
            return _name(kind)
        if kind.__module__ == "functools" and hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        is_ours = kind.__module__.startswith("surestep.")
        if self._in_global and _is_installed(kind.__module__) and not (is_ours or _is_model(kind)):
            return _name(kind)  # A library's object, such as a client, goes by its global name.
        return super()._object(value)

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        # LangChain's models mark their HTTP clients and callbacks as excluded.
        excluded = {
            name
            for base in type(model).__mro__
            if _is_library(base.__module__)
            for name, field in getattr(base, "__pydantic_fields__", {}).items()
            if field.exclude
        }
        return [pair for pair in super()._fields(model) if pair[0] not in excluded]

    def _opaque(self, value: Any) -> str:
        return "" if self._in_global else self._tokens.give(value)


def _variables(function: FunctionType) -> dict[str, Any]:
    """A function's code, its defaults, what it closes over, and the globals that it may use."""
    code, scope = function.__code__, function.__globals__
    digest, names = _read_code(code)
    found: dict[str, Any] = {"the code": f"{_name(function)} {digest}"}
    parameters = reversed(code.co_varnames[: code.co_argcount])
    found.update(zip(parameters, reversed(function.__defaults__ or ())))
    found.update(function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    # Code lists the names of globals and of attributes together. So each name is looked for among
    # the globals, and in each of the user's own modules that is found on the way.
    scopes = [] if _is_library(scope.get("__name__", "")) else [scope]
    scopes += [vars(value) for value in found.values() if _is_users_module(value)]
    for scope in scopes:
        for name in names:
            if name in scope:
                value = found[f"global {scope.get('__name__')}.{name}"] = scope[name]
                if _is_users_module(value) and not any(vars(value) is seen for seen in scopes):
                    scopes.append(vars(value))
    return found


@lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> tuple[str, list[str]]:
    """Return a digest of some code, and the names that it and the code within it look up."""
    constants, names = [], set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, inner_names = _read_code(constant)
            names.update(inner_names)
        constants.append(constant)
    variables = code.co_names, code.co_varnames, code.co_freevars
    text = _Data().describe((code.co_code, code.co_exceptiontable, constants, variables))
    return _digest(text), sorted(names)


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


def _is_users_module(value: Any) -> bool:
    return type(value) is ModuleType and not _is_library(value.__name__)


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
