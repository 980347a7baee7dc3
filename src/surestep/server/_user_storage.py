"""Turns a user into JSON and back, for a run that starts later or in another process.

Whatever the default serializer can store comes back equal. An instance of a plain class of the
project's comes back as a copy with the same attributes, so its methods work. No module is imported
for that, and no constructor is called. Any other part, such as a connection or a function, comes
back as a stand-in that raises when it is used, so that no decision rests on a missing value.
"""

from __future__ import annotations

import site
import sys
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from surestep._runs.records import Json
from surestep._storage.serializer.base import FORMAT
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from surestep.server._errors import log

_MAX_PARTS = 10_000
"""A user may lead to a whole application, which must not be stored with each run."""
_MAX_DEPTH = 30
_ADVICE = (
    "It is lost to a run that is queued, fired by a cron or recovered. Have authenticate return "
    "data, or objects of classes that are defined at the top of a module of the project."
)
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)

_serde = JsonPlusSerializer()
_own_packages: set[str] = set()


class _Lost:
    """Stands in for a part of a user that could not be stored, or could not be loaded."""

    def __init__(self, place: str) -> None:
        self._place = place

    def fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise SerializationError(f"{self._place} cannot be stored. {_ADVICE}")

    __call__ = __getitem__ = __iter__ = __len__ = __str__ = __eq__ = fail

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.fail()


def usable(value: Any) -> Any:
    """Return the value, or raise if it was lost."""
    return value.fail() if isinstance(value, _Lost) else value


def trust_package_of(authenticate: Any) -> None:
    """The project may be installed among the libraries."""
    _own_packages.add(str(getattr(authenticate, "__module__", "")).partition(".")[0])


def _class_named(name: str) -> Any:
    """Look only in dictionaries, since ``getattr`` could run a module's lazy imports."""
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _is_own(cls: Any) -> bool:
    """Whoever can write to the database names the class, and a library's could run any code."""
    if not isinstance(cls, type) or hasattr(cls, "__del__"):
        return False
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    is_local = file is not None and not file.startswith(_LIBRARY_FOLDERS)
    return is_local or cls.__module__.partition(".")[0] in _own_packages


@lru_cache(maxsize=256)
def _warn_of_loss(place: str, kind: str) -> None:
    log.warning("%s, a %s, cannot be stored. %s", place, kind, _ADVICE)


class _Freezer:
    """A text, a boolean and None stand for themselves. Anything else is ``[kind, *content]``."""

    def __init__(self) -> None:
        self._parts = 0
        self._outer: list[int] = []

    def freeze(self, value: Any, place: str) -> Any:
        if value is None or type(value) in (str, bool):
            return value
        self._parts += 1
        is_endless = id(value) in self._outer or len(self._outer) > _MAX_DEPTH
        self._outer.append(id(value))
        frozen = None if is_endless or self._parts > _MAX_PARTS else self._content(value, place)
        self._outer.pop()
        if frozen is None and not isinstance(value, _Lost):
            _warn_of_loss(place, type(value).__qualname__)
        return frozen or ["lost"]

    def _content(self, value: Any, place: str) -> list[Any] | None:
        cls = type(value)
        if cls in (list, tuple):
            return [cls.__name__, *(self.freeze(item, f"{place}[]") for item in value)]
        if cls is dict:
            return ["dict", *(self._pair(key, item, place) for key, item in value.items())]
        name = f"{cls.__module__}:{cls.__qualname__}"
        # A class that `authenticate` defines for each request holds one user's values.
        if _class_named(name) is not cls or cls is _Lost:
            return None
        with suppress(SerializationError):
            return ["value", _serde.dumps_typed(value)[1].decode()]
        if not _is_own(cls):
            return None
        state = object.__getstate__(value)  # It is a pair if the class has slots.
        parts = state if isinstance(state, tuple) else [state]
        return ["object", name, *(self.freeze(part or {}, place) for part in parts)]

    def _pair(self, key: Any, item: Any, place: str) -> list[Any]:
        return [self.freeze(key, place), self.freeze(item, f"{place}.{key}")]


def freeze(fields: Json, source: Any, methods: Collection[str]) -> Json:
    """``fields`` has the user's data, and ``source`` is the object that has its ``methods``."""
    freezer = _Freezer()
    frozen = {"fields": freezer.freeze(fields, "user"), "source": freezer.freeze(source, "user")}
    return frozen | {"methods": list(methods)}


def thaw(stored: Json) -> tuple[Json, Any]:
    """Return the fields and the source. If the source is lost, each method is a lost field."""
    fields, source = _thawed(stored["fields"], "user"), _thawed(stored["source"], "user")
    if not isinstance(source, _Lost):
        return fields, source
    return {name: _Lost(f"user.{name}") for name in stored["methods"]} | fields, None


def _thawed(frozen: Any, place: str) -> Any:
    match frozen:
        case ["list" | "tuple" as kind, *items]:
            thawed = [_thawed(item, f"{place}[]") for item in items]
            return thawed if kind == "list" else tuple(thawed)
        case ["dict", *pairs]:
            with suppress(TypeError):  # A key was lost.
                return {_thawed(key, place): _thawed(item, f"{place}.{key}") for key, item in pairs}
        case ["value", text]:
            with suppress(SerializationError):  # Its class may have changed since.
                return _serde.loads_typed((FORMAT, text.encode()))
        case ["object", name, attributes, *slots] if _is_own(cls := _class_named(name)):
            with suppress(TypeError, AttributeError):  # It has a built-in base, or lost a slot.
                rebuilt = object.__new__(cls)
                getattr(rebuilt, "__dict__", {}).update(_thawed(attributes, place))
                for key, item in _thawed(slots[0], place).items() if slots else ():
                    object.__setattr__(rebuilt, key, item)
                return rebuilt
        case None | str() | bool():
            return frozen
    return _Lost(place)
