"""Which classes are data, and where their instances keep it.

An instance is restored by putting its stored state into a blank object. Its constructor and
validators ran when it was made, and running them again could change it.
"""

import dataclasses
import inspect
from collections.abc import Callable
from enum import Enum
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, Generic

import attrs

Default = Callable[[Any], Any]
"""Makes a field's default, given the instance as far as it has been restored."""

_VALUE_BASES = (str, bytes, int, float, tuple, frozenset)
_CONTAINER_BASES = (list, dict, set)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_MISSING = object()
_CACHED_HASH = "_attrs_cached_hash"


def inherits(cls: type, package: str, name: str) -> bool:
    """``issubclass``, without importing the base."""
    return any(b.__name__ == name and b.__module__.startswith(package) for b in cls.__mro__)


class Layout:
    """The state of a class that keeps it in attributes, and perhaps in a built-in base."""

    def __init__(self, cls: type, base: Any = object) -> None:
        self.cls, self.base = cls, base
        self.fields: dict[str, Default | None] = {}
        self.required: set[str] = set()
        self.post_init: Callable[[Any], object] | None = None
        self.caches_hash = False
        members = {name: m for parent in cls.__mro__[::-1] for name, m in vars(parent).items()}
        # Caches are left out, or reading a property would change the stored bytes.
        self.ignored = {"__orig_class__", _CACHED_HASH}
        self.ignored.update(n for n, m in members.items() if isinstance(m, cached_property))
        self.slots = {n for n, m in members.items() if isinstance(m, MemberDescriptorType)}
        self.computed = {n for n, m in members.items() if inspect.isdatadescriptor(m)} - self.slots

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the instance's fields, and its other attributes."""
        state = dict(getattr(value, "__dict__", ()))
        for name in self.slots:
            if (item := getattr(value, name, _MISSING)) is not _MISSING:
                state[name] = item
        fields = {name: state.pop(name) for name in self.fields if name in state}
        return fields, {name: state[name] for name in sorted(state.keys() - self.ignored)}

    def unset(self, value: Any) -> list[str]:
        """Return the fields that the instance's maker left to their defaults, if it knows."""
        return []

    def can_remake(self, name: str) -> bool:
        """Tell whether the class can supply an attribute that is not stored."""
        return self.post_init is not None

    def restore(self, stored: dict[str, Any]) -> Any:
        instance = self.blank(stored.get("v"))
        fields, attributes = stored.get("fields", {}), stored.get("attributes", {})
        self.fill(instance, fields, attributes)
        remake = stored.get("remake", False)
        if fields.keys() != self.fields.keys():
            for name, default in self.fields.items():
                if name in fields or name in self.computed:
                    continue
                if default is not None:
                    self.fill(instance, {name: default(instance)}, {})
                elif name in self.required:
                    raise ValueError(f"its field {name!r} was not stored, and has no default")
                else:
                    remake = True
        if remake and self.post_init is not None:
            self.post_init(instance)
            self.fill(instance, fields, attributes)
        return instance

    def blank(self, content: Any) -> Any:
        base = self.base
        if base in _VALUE_BASES:
            return base.__new__(self.cls, content)
        instance = base.__new__(self.cls)
        if base is not object:
            base.__init__(instance, content)
        if self.caches_hash:
            self._set(instance, _CACHED_HASH, None)
        return instance

    def fill(self, instance: Any, fields: dict[str, Any], attributes: dict[str, Any]) -> None:
        """Set stored state. Fields that the class has since lost are dropped."""
        for name, item in fields.items():
            if name in self.fields:
                self._set(instance, name, item)
        for name, item in attributes.items():
            self._set(instance, name, item)

    def _set(self, instance: Any, name: str, item: Any) -> None:
        # Never through a property's setter, which is code that the stored name would choose.
        if name in self.slots:
            object.__setattr__(instance, name, item)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = item

    def declare(self, name: str, default: Default | None, required: bool) -> None:
        self.fields[name] = default
        if default is None and required:
            self.required.add(name)


class _NamedTuple(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.fields = dict.fromkeys(cls._fields)
        self.defaults = getattr(cls, "_field_defaults", {})

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return dict(zip(self.fields, value)), getattr(value, "__dict__", {})

    def restore(self, stored: dict[str, Any]) -> Any:
        fields = self.defaults | stored["fields"]
        if missing := [name for name in self.fields if name not in fields]:
            raise ValueError(f"its field {missing[0]!r} was not stored, and has no default")
        instance: Any = tuple.__new__(self.cls, [fields[name] for name in self.fields])
        self.fill(instance, {}, stored.get("attributes", {}))
        return instance


@lru_cache(maxsize=1024)
def layout_of(cls: Any) -> Layout | None:
    """Return the layout of a data class, or None for any other class."""
    if hasattr(cls, "__del__"):  # It would run unasked, on whatever state was stored.
        return None
    # Chat models and tools are pydantic classes too, but hold keys and code.
    if inherits(cls, "langchain_core.", "Runnable") and not inherits(
        cls, "langchain_core.", "BasePromptTemplate"
    ):
        return None
    base = _native_base(cls)
    if base is None or issubclass(cls, Enum):
        return None
    if inherits(cls, "pydantic.", "BaseModel"):
        from surestep._storage.serializer.pydantic import model_layout

        return model_layout(cls)
    if base is tuple and hasattr(cls, "_fields"):
        return _NamedTuple(cls)
    layout = Layout(cls, base)
    if attrs.has(cls):
        _declare_attrs(layout)
    elif dataclasses.is_dataclass(cls):
        _declare_dataclass(layout, cls)
    elif inherits(cls, "surestep.store.", "Item"):
        layout.fields = dict.fromkeys(sorted(layout.slots))
    elif base is object:
        return None
    return layout


def _native_base(cls: type) -> Any:
    """Return the built-in type that ``cls`` extends, if there is no state in C besides its."""
    base: Any = next(
        parent
        for parent in cls.__mro__
        if parent is not Generic
        and (parent.__flags__ & _IMMUTABLE_TYPE or not parent.__flags__ & _HEAP_TYPE)
    )
    if base is cls or base not in (object, *_VALUE_BASES, *_CONTAINER_BASES):
        return None
    try:
        base.__new__(cls)
    except TypeError:  # An extension class, or an abstract one.
        return None
    return base


def _declare_dataclass(layout: Layout, cls: Any) -> None:
    for field in dataclasses.fields(cls):
        default = None
        if field.default_factory is not dataclasses.MISSING:
            default = _calling(field.default_factory)
        elif type(field.default).__name__ == "FieldInfo":  # In a pydantic dataclass.
            from surestep._storage.serializer.pydantic import default_of

            default = default_of(field.default)
        elif field.default is not dataclasses.MISSING:
            default = _constant(field.default)
        layout.declare(field.name, default, field.init)
    hook = getattr(cls, "__post_init__", None)
    if hook is not None and len(inspect.signature(hook).parameters) == 1:  # No InitVar.
        layout.post_init = hook


def _declare_attrs(layout: Layout) -> None:
    for field in attrs.fields(layout.cls):
        factory = getattr(field.default, "factory", None)
        if field.default is attrs.NOTHING:
            default = None
        elif factory is None:
            default = _constant(field.default)
        else:
            default = factory if field.default.takes_self else _calling(factory)
        if default is not None and field.converter is not None:
            default = _converting(default, field)
        layout.declare(field.name, default, field.init)
    # attrs turns cached properties into slots as well.
    layout.slots &= {*layout.fields, _CACHED_HASH}
    hash_code = getattr(layout.cls.__hash__, "__code__", None)
    layout.caches_hash = hash_code is not None and _CACHED_HASH in hash_code.co_names
    layout.post_init = getattr(layout.cls, "__attrs_post_init__", None)


def _constant(value: Any) -> Default:
    return lambda instance: value


def _calling(factory: Callable[[], Any]) -> Default:
    return lambda instance: factory()


def _converting(default: Default, field: Any) -> Default:
    return lambda instance: attrs.setters.convert(instance, field, default(instance))
