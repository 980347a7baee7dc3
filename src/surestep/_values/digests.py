"""Digests of values and of nodes, which are the same in every process.

The cache stores a result under the digests of the node and of its input. The engine also uses
digests to recognise a call, or a Command, that is made a second time.

A value is described as text, and the text is hashed. When in doubt, two descriptions differ: a
needless miss costs time, but a false hit gives a wrong result.
"""

import copyreg
import dis
import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, MappingView
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from itertools import islice
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from surestep._values.records import is_model

_ATOMS = frozenset({float, bool, complex, type(None), type(...)})
_MOST_OBJECTS = 10_000
_MOST_SETTINGS = 100
"""A dict with more entries is a table of data, whose strings are not watched."""
_DEEPEST, _AT_EACH_END = 12, 8
# Objects of these modules, such as locks and loggers, do not affect what a node computes.
_HOUSEKEEPING = (
    *("_asyncio.", "_contextvars.", "_queue.", "_ssl.", "_thread.", "anyio.", "asyncio."),
    *("concurrent.", "itertools.count", "logging.", "queue.", "ssl.", "threading.", "trio."),
    *("surestep._values.", "surestep.cache.", "surestep.checkpoint.", "surestep.store."),
)


def default_cache_key(*args: Any, **kwargs: Any) -> str | bytes:
    """Return a key that is the same for equal arguments of the same types, in any process."""
    try:
        return _digest(_Data().describe((args, kwargs)))
    except RecursionError:
        raise _Indescribable("is nested too deeply") from None


def digest_request(request: Any) -> str:
    """Return a digest that is the same when a request is built again, or "" if it has none."""
    return _try_digest(_Request(), request)


def digest_arguments(arguments: Any) -> str:
    """Like `digest_request`, but only for the data among a call's arguments.

    Release 0.2.0 stored a digest of only a part of large arguments. So that its notes are still
    recognised, that digest comes first, and a dot and the digest of the whole follow it.
    """
    abridged = _AbridgedArguments()
    digest = _try_digest(abridged, arguments)
    return digest if abridged.is_whole else f"{digest}.{_try_digest(_AllArguments(), arguments)}"


def _try_digest(describer: "_Data", value: Any) -> str:
    try:
        return _digest(describer.describe(value))
    except Exception:  # The value is indescribable or too deep, or an OS thread is changing it.
        return ""


class NodeIdentity:
    """The digest of the code that a callable or Runnable runs, and of the values that it can reach.

    The node is read once, so that a hit costs the same beside a large table. It is read again only
    when one of its *settings* is replaced: a variable that it uses without assigning it, or a
    string that a variable holds as an entry or attribute.
    """

    def __init__(self, node: object) -> None:
        self._node = node
        self.name = _name(node if isinstance(node, FunctionType | MethodType) else type(node))
        self._reading: tuple[str, list[_Setting]] | None = None

    def digest(self) -> str:
        reading = self._reading
        if reading is None or any(setting.is_replaced() for setting in reading[1]):
            code = _Code()
            reading = self._reading = _digest(code.variable("node", self._node)), code.settings
        return reading[0]


class _Setting(NamedTuple):
    read: Callable[[], Any]
    value: Any

    def is_replaced(self) -> bool:
        now, then = self.read(), self.value
        return now is not then and not (type(now) is type(then) is str and now == then)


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
            return NodeIdentity(value).digest()
        if kind is BuiltinFunctionType:
            return f"{value.__qualname__},{self.describe(value.__self__)}"
        return f"{self._object(kind)},{self._state(value)}"

    def _state(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, Enum):
            return self.describe((value.name, value.value))
        if is_model(kind):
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
    """Leaves out the random ids of messages, which differ each time that a request is built."""

    def _fields(self, model: Any) -> Iterable[tuple[str, Any]]:
        is_langchains = _name(type(model)).startswith("langchain_core.")
        drawn = "id" if is_langchains and "id" not in model.model_fields_set else None
        return [pair for pair in super()._fields(model) if pair[0] != drawn]


class _Arguments(_Data):
    """Describes only data, and names functions and clients, which may change between attempts."""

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


class _AbridgedArguments(_Arguments):
    """Describes a bounded part of the data, which for most calls is all of it."""

    is_whole = True
    _budget = _MOST_OBJECTS

    def describe(self, value: Any) -> str:
        self._budget -= 1
        if self._budget < 0 or len(self._open) > _DEEPEST:
            self.is_whole = False
            return ""
        kind = type(value)
        if kind is str:  # Most values are strings, so this saves a call.
            return f"{len(value)}'{value}"
        if (kind is list or kind is tuple) and len(value) > 2 * _AT_EACH_END:
            self.is_whole = False
            value = {"length": len(value), "ends": value[:_AT_EACH_END] + value[-_AT_EACH_END:]}
        return _Data.describe(self, value)


class _AllArguments(_Arguments):
    """Describes each container and object once, however many references lead to it."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any) -> str:
        if type(value) in (str, int) or type(value) in _ATOMS or id(value) in self._open:
            return super().describe(value)
        if id(value) not in self._seen:  # Holding the value keeps its id from being reused.
            self._seen[id(value)] = value, _digest(super().describe(value))
        return self._seen[id(value)][1]


class _Code(_Request):
    """Describes values by the code that they run as well, and lists the settings that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.settings: list[_Setting] = []
        self._seen: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._in_global = False

    def variable(self, name: str, value: Any) -> str:
        outer, depth = self._in_global, len(self._open)
        self._in_global = outer or name.startswith("global ")
        try:
            self._watch_strings(value)
            return f"{name}={self.describe(value)}"
        except RuntimeError:  # The value is too large or deep, or an OS thread is changing it.
            while len(self._open) > depth:
                self._open.popitem()
            return _unique()
        finally:
            self._in_global = outer

    def _describe_variables(self, function: FunctionType) -> Iterator[str]:
        """Describe a function's variables, and list those that the function does not assign.

        A variable that the function assigns, such as a count of its calls, is no setting.
        """
        assigned = _read_code(function.__code__).assigned
        for name, read in _variables(function).items():
            value = read()
            if name.rpartition(".")[2] not in assigned:
                self.settings.append(_Setting(read, value))
            yield self.variable(name, value)

    def _watch_strings(self, value: Any) -> None:
        """List the strings among the entries or attributes of a value, which may be prompts.

        Numbers and lists there are left out, since nodes keep counts and logs in them.
        """
        owner = value.__self__ if type(value) is MethodType else value
        if isinstance(owner, dict):
            read, keys = partial(dict.get, owner), list(islice(owner, _MOST_SETTINGS + 1))
        else:
            read, keys = partial(_read_attribute, owner), _attribute_names(owner)
        for key in keys if len(keys) <= _MOST_SETTINGS else ():
            if type(item := read(key)) is str:
                self.settings.append(_Setting(partial(read, key), item))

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
            return ",".join(
                [_name(value), _read_code(value.__code__).digest, *self._describe_variables(value)]
            )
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
        if self._in_global and _is_installed(kind.__module__) and not (is_ours or is_model(kind)):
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
        return "" if self._in_global else _unique()


def _variables(function: FunctionType) -> dict[str, Callable[[], Any]]:
    """Return a reader for each default, closure variable and global that a function may use."""
    code, scope = function.__code__, function.__globals__
    found: dict[str, Callable[[], Any]] = {
        "the defaults": lambda: function.__defaults__,
        "the keyword defaults": lambda: function.__kwdefaults__,
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        found[name] = partial(_read_cell, cell)
    # Code lists the names of globals and of attributes together. So each name is looked for among
    # the globals, and in each of the user's own modules that is found on the way.
    scopes = [] if _is_library(scope.get("__name__", "")) else [scope]
    scopes += [vars(read()) for read in found.values() if _is_users_module(read())]
    for scope in scopes:
        for name in _read_code(code).names:
            if name in scope:
                found[f"global {scope.get('__name__')}.{name}"] = partial(scope.get, name)
                value = scope[name]
                if _is_users_module(value) and not any(vars(value) is seen for seen in scopes):
                    scopes.append(vars(value))
    return found


def _attribute_names(owner: Any) -> list[str]:
    """List an object's attributes, with its slots and the strings that its class supplies."""
    members = _members(owner if isinstance(owner, type) else type(owner))
    inherited = [name for name, member in members if type(member) in (str, MemberDescriptorType)]
    return [*(_read_attribute(owner, "__dict__") or ()), *inherited]


def _read_attribute(owner: Any, name: str) -> Any:
    with suppress(Exception):  # A proxy object may raise anything.
        return getattr(owner, name)


def _read_cell(cell: CellType) -> Any:
    with suppress(ValueError):  # The variable has no value yet.
        return cell.cell_contents


class _CodeFacts(NamedTuple):
    digest: str
    names: list[str]
    """The globals and attributes that the code, or a function nested in it, looks up."""
    assigned: set[str]
    """The globals, closure variables and attributes that it assigns."""


@lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> _CodeFacts:
    constants, names = [], set(code.co_names)
    stores = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
    assigned = {step.argval for step in dis.get_instructions(code) if step.opname in stores}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, inner_names, inner_assigned = _read_code(constant)
            names.update(inner_names)
            assigned.update(inner_assigned)
        constants.append(constant)
    variables = code.co_names, code.co_varnames, code.co_freevars
    text = _Data().describe((code.co_code, code.co_exceptiontable, constants, variables))
    return _CodeFacts(_digest(text), sorted(names), assigned)


def _unique() -> str:
    """Stand in for a value that has no description, so that no other node shares the digest."""
    return os.urandom(16).hex()


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


def _is_installed(module: str) -> bool:
    return "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")


def _is_library(module: str) -> bool:
    """Whether a name in this module is enough to tell what code runs."""
    package = str(module).partition(".")[0]
    return package == "surestep" or package in sys.stdlib_module_names or _is_installed(module)


def _is_users_module(value: Any) -> bool:
    return type(value) is ModuleType and not _is_library(value.__name__)


def _attributes(state: Any, kind: type) -> Any:
    """Return a pickled state with its slots among its attributes, and its cached ones left out."""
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
