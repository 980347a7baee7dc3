"""Which classes are data, what each is called in storage, and how it is found again.

Finding a class runs no code that stored bytes choose: the finder looks in dictionaries, and imports
only from a fixed list and from the list that the user gave.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, reduce
from importlib import import_module
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs

from surestep._storage.serializer import standard
from surestep._storage.serializer.base import expected_types, inherits
from surestep._storage.serializer.layouts import Layout, plain_layout
from surestep.errors import SerializationError

# Our classes are stored under these names, whichever private module defines them.
_PUBLIC_MODULES = ("surestep.types", "surestep.store.base", "surestep.errors")

_TRUSTED_MODULES = frozenset(
    {*_PUBLIC_MODULES, "calendar", "decimal", "http", "re", "signal", "urllib.parse", "uuid"}
    | {"pydantic.networks", "pydantic.types", "pydantic.root_model", "pydantic_core._pydantic_core"}
    | {"pendulum.date", "pendulum.datetime", "pendulum.duration", "pendulum.time"}
    | {
        f"langchain_core.{module}"
        for module in (
            *("agents", "documents.base", "prompt_values", "runnables.utils"),
            *("prompts.chat", "prompts.image", "prompts.prompt"),
            *("messages.base", "outputs.chat_generation", "outputs.chat_result"),
            *("outputs.generation", "outputs.llm_result", "outputs.run_info"),
        )
    }
)

_BUILT_IN_HINTS: dict[str, Any] = {
    **{cls.__name__: cls for cls in (NoneType, bool, str, int, float, dict, list, tuple)},
    **{cls.__name__: cls for cls in (set, frozenset, *standard.FORMS)},
    "Any": Any,
    "Literal": Literal,
    "...": ...,
}

# For each name that cannot be imported, the classes that this process has stored under that name,
# latest first. One class of each shape is kept, so a class that every request defines does not pile
# up.
_unreachable: dict[str, list[type]] = {}

# The classes of each graph's schemas. Annotations may be unhashable, so the key is their id, and
# the entry keeps them alive.
_schema_classes: dict[int, tuple[object, dict[str, list[type]]]] = {}


@lru_cache(maxsize=1024)
def layout_of(cls: Any) -> Layout | None:
    """Return the layout of a data class, or None for any other class."""
    # A class with __del__ would run code on whatever state was stored.
    if hasattr(cls, "__del__") or issubclass(cls, Enum):
        return None
    # Chat models and tools are pydantic classes too, but hold keys and code.
    is_runnable = inherits(cls, "langchain_core.", "Runnable")
    if is_runnable and not inherits(cls, "langchain_core.", "BasePromptTemplate"):
        return None
    is_pydantic = inherits(cls, "pydantic.", "BaseModel") or inherits(
        cls, "pydantic.", "_SecretBase"
    )
    if is_pydantic or hasattr(cls, "__is_pydantic_dataclass__"):
        from surestep._storage.serializer.models import pydantic_layout

        return pydantic_layout(cls)
    return plain_layout(cls)


def _name_of(cls: type) -> str:
    module = cls.__module__
    if module.startswith("surestep."):
        homes = (m for m in _PUBLIC_MODULES if vars(import_module(m)).get(cls.__name__) is cls)
        module = next(homes, module)
    # multiprocessing runs the main script under this other name in its workers.
    return f"{'__main__' if module == '__mp_main__' else module}:{cls.__qualname__}"


def class_namer(cls: type) -> Callable[[], Any]:
    """Return a function that gives the class's stored name. Call it for each instance written."""
    if getattr(cls, "__pydantic_generic_metadata__", {}).get("origin"):
        with suppress(ValueError):
            described = _describe(cls)
            return lambda: described
    name = _name_of(cls)
    is_importable = _look_up(*name.split(":", 1)) is cls

    def remember() -> str:
        known = _unreachable.get(name, ())
        if not (known[0] is cls if known else is_importable):
            _unreachable[name] = [cls, *(other for other in known if _shape(other) != _shape(cls))]
        return name

    return remember


def _describe(hint: Any) -> Any:
    """Return a type, such as the generic model ``Page[list[Author]]``, as JSON.

    A class is its name, and a subscripted type is a list of its origin and arguments.

    Raises:
        ValueError: Only running code could make the type again.
    """
    for name, known in _BUILT_IN_HINTS.items():
        if known is (NoneType if hint is None else hint):
            return name
    origin, args = get_origin(hint), get_args(hint)
    if (generic := getattr(hint, "__pydantic_generic_metadata__", None)) and generic["origin"]:
        origin, args = generic["origin"], generic["args"]
    if origin is Literal and all(type(arg) in (str, int, bool, NoneType) for arg in args):
        return ["Literal", *args]
    if origin in (Union, UnionType):
        return ["|", *map(_describe, args)]
    if origin is not None and args and not hasattr(hint, "__metadata__"):
        return [_describe(origin), *map(_describe, args)]
    return class_namer(_require_data_class(hint))()


def _require_data_class(hint: Any) -> type:
    cls: Any = hint
    if isinstance(hint, type) and (issubclass(hint, Enum) or layout_of(cls)):
        return hint
    raise ValueError(f"{hint} is not a data class")


def _shape(cls: Any) -> set[str]:
    """Return the field or member names, which tell apart classes of the same name."""
    return set(cls.__members__ if issubclass(cls, Enum) else getattr(layout_of(cls), "fields", ()))


def _best_fit(namesakes: Sequence[type], fields: Collection[str]) -> type:
    if len(namesakes) == 1:
        return namesakes[0]
    stored = set(fields)

    def misfit(cls: type) -> tuple[int, int]:
        shape = _shape(cls)
        return len(stored - shape), 0 if issubclass(cls, Enum) else len(shape - stored)

    return min(namesakes, key=misfit)


@attrs.frozen
class Finder:
    """Finds classes by their stored names, within what one serializer allows."""

    allowed: frozenset[str] = frozenset()
    """Dotted names of classes and modules, which may be imported."""
    strict: bool = False
    """Whether a class must be allowed, or be part of the graph's schemas."""

    def find(self, name: str, fields: Collection[str] = ()) -> type:
        module, _, qualname = name.partition(":")
        expected = {} if module in _TRUSTED_MODULES else _expected_classes()
        if name in expected:
            return _best_fit(expected[name], fields)
        if self.strict and not self._allows(module, qualname):
            raise SerializationError(
                f"Cannot load a stored {module}.{qualname}, which this serializer does not "
                f"allow. Add {(module, qualname)!r} to its allowed_msgpack_modules."
            )
        if module not in sys.modules and self._allows(module, qualname):
            import_module(module)
        found = _look_up(module, qualname)
        namesakes = _unreachable.get(name, [])
        if isinstance(found, type):
            namesakes = [*namesakes, found]
        if namesakes:
            return _best_fit(namesakes, fields)
        # A script's classes move when it is imported rather than run, as a web server does.
        classes = [cls for known in expected.values() for cls in known]
        moved = [cls for cls in classes if qualname in (cls.__qualname__, cls.__name__)]
        if len(moved) == 1:
            return moved[0]
        raise SerializationError(
            f"Cannot load a stored {module}.{qualname}: {_why_missing(module, qualname)}"
        )

    def resolve(self, described: Any) -> Any:
        """Undo `_describe`."""
        if isinstance(described, str):
            return _BUILT_IN_HINTS.get(described) or _require_data_class(self.find(described))
        origin, *args = described
        if origin != "Literal":
            args = [self.resolve(arg) for arg in args]
        return reduce(or_, args) if origin == "|" else self.resolve(origin)[tuple(args)]

    def _allows(self, module: str, qualname: str) -> bool:
        names = module, f"{module}.{qualname}", f"{module}.{qualname.rpartition('.')[2]}"
        return module in _TRUSTED_MODULES or not self.allowed.isdisjoint(names)


def _why_missing(module: str, qualname: str) -> str:
    if "<locals>" in qualname:
        return (
            "it was defined inside a function. Name it in the graph's state schema, or move it "
            "to the top level of its module."
        )
    if module not in sys.modules:
        return (
            f"its module is not imported, and loading imports nothing unasked. Import {module} "
            "first, at the top of the file that builds the graph and not only inside a node, or "
            "give the saver "
            f"serde=JsonPlusSerializer(allowed_json_modules=[{(module, qualname)!r}])."
        )
    return (
        f"{module} has no such class. If it has moved or been renamed, leave the old name behind "
        "as an alias of the new class."
    )


def _look_up(module: str, qualname: str) -> object:
    """Follow a name without ``getattr``, which could run a module's lazy imports."""
    scope = getattr(sys.modules.get(module), "__dict__", {})
    while "." in qualname:
        outer, _, qualname = qualname.partition(".")
        scope = vars(scope[outer]) if isinstance(scope.get(outer), type) else {}
    return scope.get(qualname)


def _expected_classes() -> dict[str, list[type]]:
    roots = expected_types.get()
    if (entry := _schema_classes.get(id(roots))) is None:
        if len(_schema_classes) >= 128:
            _schema_classes.clear()
        entry = _schema_classes[id(roots)] = roots, _index(roots)
    return entry[1]


def _index(roots: tuple[Any, ...]) -> dict[str, list[type]]:
    """Return every class that the annotations lead to, by name."""
    classes: dict[str, list[type]] = {}
    seen: dict[int, object] = {}
    queue = list(roots)
    for hint in queue:
        if id(hint) not in seen:
            seen[id(hint)] = hint
            if isinstance(hint, type) and get_origin(hint) is None:
                classes.setdefault(_name_of(hint), []).append(hint)
            # An alias or a bound is evaluated when it is read, and may use an undefined name.
            with suppress(NameError):
                queue += _mentioned_by(hint)
    return classes


def _mentioned_by(hint: Any) -> Iterator[Any]:
    if (origin := get_origin(hint)) is not None:
        yield origin
        yield from get_args(hint)
    elif isinstance(hint, TypeVar):
        yield from (hint.__bound__, *hint.__constraints__)
    elif isinstance(hint, type):
        yield from _mentioned_by_class(hint)
    elif type(hint).__name__ in ("NewType", "TypeAliasType"):
        yield getattr(hint, "__supertype__", None) or hint.__value__
    else:
        yield type(hint)  # Literal[Colour.RED] leads to Colour.


def _mentioned_by_class(cls: type) -> Iterator[Any]:
    if generic := getattr(cls, "__pydantic_generic_metadata__", None):
        yield from (generic["origin"], *generic["args"])
    # pydantic has resolved its fields where the class was defined, with the local names there.
    yield from (field.annotation for field in getattr(cls, "__pydantic_fields__", {}).values())
    for base in cls.__mro__:
        for name, annotation in _annotations(base).items():
            # Each annotation is resolved alone, so that a bad name does not hide the others.
            holder = type("_", (), {"__annotations__": {name: annotation}})
            scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
            hint = annotation
            with suppress(Exception):
                hint = get_type_hints(holder, scope, {cls.__name__: cls})[name]
            yield hint
    # A field of an abstract type holds instances of its local subclasses.
    if "<locals>" in cls.__qualname__:
        yield from type.__subclasses__(cls)


def _annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        # ``__annotations__`` would raise for a name that only type checkers import.
        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    # Reading ``__annotations__`` would add that attribute to a class that has none.
    return inspect.get_annotations(cls)
