"""Where the instances of a data class keep their state.

An instance is restored by putting its stored state into a blank object. Its constructor and
validators ran when the instance was made, and running them again could change the instance. The
class's own code runs only to make an attribute that was not stored.
"""

import dataclasses
import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, Generic
from uuid import UUID

import attrs

from surestep._storage.serializer.base import Parts, inherits
from surestep._storage.serializer.constructors import own_constructor

Default = Callable[[Any], Any]
"""Makes a field's default, given the instance as far as it has been restored."""

# A sample of each standard type that a class may extend.
_IMMUTABLE = ("", b"", 0, 0.0, (), frozenset[Any](), Decimal(), date.min, datetime.min, time.min)
_SAMPLES: dict[type, Any] = {
    **{type(sample): sample for sample in (*_IMMUTABLE, timedelta(), UUID(int=0))},
    **{cls: cls() for cls in (list, dict, set, OrderedDict, defaultdict, deque)},
}
_FILLED_BY_INIT = (list, dict, set, OrderedDict, defaultdict, deque, UUID)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_MISSING = object()
_CACHED_HASH = "_attrs_cached_hash"


class Layout:
    """Describes a class whose state is in attributes, and perhaps in a standard base class."""

    def __init__(self, cls: Any, base: Any = object) -> None:
        self.cls, self.base = cls, base
        self.fields: dict[str, Default | None] = {}
        self.required: set[str] = set()
        self.excluded: dict[str, Callable[[Any], object]] = {}
        """Fields that are not written, each with a test that tells which values to leave out."""
        self.post_init: Callable[[Any], object] | None = None
        """Makes the attributes that could not be stored."""
        self.constructor = own_constructor(cls) if base is object else None
        """Also makes those attributes. It is tried first, since it usually calls `post_init`."""
        self.aliases: dict[str, str] = {}
        """The keyword by which the constructor takes a field, where that is not its name."""
        self.caches_hash = False
        parents = [parent for parent in reversed(cls.__mro__) if parent not in base.__mro__]
        members = {name: member for parent in parents for name, member in vars(parent).items()}
        # Caches are left out, or reading a property would change the stored bytes.
        self.ignored = {"__orig_class__", _CACHED_HASH}
        self.ignored.update(n for n, m in members.items() if isinstance(m, cached_property))
        self.slots = {n for n, m in members.items() if isinstance(m, MemberDescriptorType)}
        self.computed = {n for n, m in members.items() if inspect.isdatadescriptor(m)} - self.slots

    def declare(self, name: str, default: Default | None, required: bool = True) -> None:
        self.fields[name] = default
        if default is None and required:
            self.required.add(name)

    def split(self, value: Any) -> Parts:
        """Return what is stored of an instance. The parts share their items with the instance."""
        state = dict(getattr(value, "__dict__", ()))
        for name in self.slots:
            if (item := getattr(value, name, _MISSING)) is not _MISSING:
                state[name] = item
        parts = self.sort_state(state)
        if self.base is object:
            return parts
        if not parts["fields"]:
            del parts["fields"]
        return {"v": _convert(value, self.base, self.base), **parts}

    def sort_state(self, state: Parts) -> Parts:
        """Sort a copy of an instance's state into fields and other attributes."""
        if not self.excluded and [*state] == [*self.fields]:
            return {"fields": state}
        fields = {name: state.pop(name) for name in self.fields if name in state}
        for name, is_excluded in self.excluded.items():
            if name in fields and is_excluded(fields[name]):
                del fields[name]
        parts: Parts = {"fields": fields}
        if absent := self.required - fields.keys() - self.computed:
            parts["absent"] = sorted(absent)
        if others := state.keys() - self.ignored:
            parts["attributes"] = {name: state[name] for name in sorted(others)}
        return parts

    def can_remake(self, name: str) -> bool:
        """Tell whether a restored instance can get this attribute without its being stored."""
        if self.post_init or (self.constructor and self.constructor.can_run_with(self.fields)):
            return True
        return name not in self.slots and hasattr(self.cls, name)

    def restore(self, parts: Parts) -> Any:
        """Undo `split`, though the class may have gained or lost fields since."""
        instance = self.blank(parts.get("v"))
        fields, attributes = parts.get("fields", {}), parts.get("attributes", {})
        self.fill(instance, fields, attributes)
        remake = parts.get("remake", False)
        if fields.keys() != self.fields.keys():
            for name, default in self.fields.items():
                if name in fields or name in self.computed:
                    continue
                if default is not None:
                    self.fill(instance, {name: default(instance)}, {})
                elif name in self.required and not self.may_lack(name, parts):
                    raise ValueError(f"its field {name!r} was not stored, and has no default")
                is_derived = default is None and name not in self.required
                remake = remake or is_derived or name in self.excluded
        if remake and (self.constructor or self.post_init):
            self._run_hooks(instance, fields, attributes)
        return instance

    def _run_hooks(self, instance: Any, fields: Parts, attributes: Parts) -> None:
        """Let the class remake unstored attributes, and undo its hooks' other changes."""
        # The copier imports langchain-core, which takes half a second.
        from surestep._values.copying import copy_data

        before, init = copy_data(fields), self.constructor
        if not (init and init.run(instance, fields, self.aliases)) and self.post_init:
            self.post_init(instance)
        changed = {n: item for n, item in before.items() if not equal(item, fields[n])}
        self.fill(instance, fields | changed, attributes)

    def may_lack(self, name: str, parts: Parts) -> bool:
        return name in self.excluded or name in parts.get("absent", ())

    def dropped(self, parts: Parts) -> Collection[str]:
        """Return the stored fields that `restore` has no use for."""
        return [name for name in parts.get("fields", ()) if name not in self.fields]

    def blank(self, content: Any) -> Any:
        if self.base is object:
            instance = object.__new__(self.cls)
        else:
            instance = _convert(content, self.base, self.cls)
        if self.caches_hash:
            self.fill(instance, {}, {_CACHED_HASH: None})
        return instance

    def fill(self, instance: Any, fields: Parts, attributes: Parts) -> None:
        if attributes or not fields.keys() <= self.fields.keys():
            fields = {n: item for n, item in fields.items() if n in self.fields} | attributes
        # Never use a property's setter, since the stored name would then choose which code runs.
        state = getattr(instance, "__dict__", {})
        for name, item in fields.items():
            if name in self.slots:
                object.__setattr__(instance, name, item)
            else:
                state[name] = item


class _NamedTuple(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.fields = dict.fromkeys(cls._fields)

    def split(self, value: Any) -> Parts:
        return self.sort_state(dict(zip(self.fields, value), **getattr(value, "__dict__", {})))

    def restore(self, parts: Parts) -> Any:
        fields = getattr(self.cls, "_field_defaults", {}) | parts["fields"]
        if missing := [name for name in self.fields if name not in fields]:
            raise ValueError(f"its field {missing[0]!r} was not stored, and has no default")
        instance = tuple.__new__(self.cls, [fields[name] for name in self.fields])
        self.fill(instance, {}, parts.get("attributes", {}))
        return instance


def plain_layout(cls: Any) -> Layout | None:
    """Return the layout of a dataclass, attrs class or subclass of a standard type."""
    base = _standard_base(cls)
    if base is None:
        return None
    if base is tuple and hasattr(cls, "_fields"):
        return _NamedTuple(cls)
    layout = Layout(cls, base)
    if attrs.has(cls):
        _declare_attrs(layout)
    elif dataclasses.is_dataclass(cls):
        declare_dataclass(layout)
    elif inherits(cls, "surestep.", "Item"):
        layout.fields = dict.fromkeys(sorted(layout.slots))
    elif base is object:
        return None
    return layout


def _standard_base(cls: type) -> Any:
    """Return the standard type that ``cls`` extends, unless ``cls`` has more state in C."""
    base: Any = next(
        parent
        for parent in cls.__mro__
        if parent is not Generic
        and (parent in _SAMPLES or parent.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) != _HEAP_TYPE)
    )
    if base is cls or not (base is object or base in _SAMPLES):
        return None
    try:
        object.__new__(cls) if base is object else _convert(_SAMPLES[base], base, cls)
    except TypeError:  # An extension class, or an abstract class.
        return None
    return base


def _convert(value: Any, base: Any, cls: type) -> Any:
    """Copy the content of a ``base`` into a new ``cls``, bypassing overridden methods."""
    if hasattr(base, "__getnewargs__"):
        arguments = base.__getnewargs__(value)
    elif base in (datetime, time):
        arguments = base.__reduce_ex__(value, 4)[1]
    elif base in (date, timedelta, Decimal):
        arguments = base.__reduce__(value)[1]
    elif base is UUID:
        arguments = (UUID.__str__(value),)
    elif base is deque:
        arguments = deque.__iter__(value), value.maxlen
    elif base is defaultdict:
        arguments = value.default_factory, dict.items(value)
    else:
        arguments = (base.items(value) if issubclass(base, dict) else base.__iter__(value),)
    if base not in _FILLED_BY_INIT:
        return base.__new__(cls, *arguments)
    instance = base.__new__(cls)
    base.__init__(instance, *arguments)
    return instance


def declare_dataclass(layout: Layout) -> None:
    for field in dataclasses.fields(layout.cls):
        default = None
        if field.default_factory is not dataclasses.MISSING:
            default = _calling(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            default = _constant(field.default)
        layout.declare(field.name, default, field.init)
    hook: Any = getattr(layout.cls, "__post_init__", None)
    # A hook with more arguments needs InitVars. inspect.signature() would evaluate annotations.
    if (code := getattr(inspect.unwrap(hook), "__code__", None)) and code.co_argcount == 1:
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
        layout.aliases[field.name] = field.alias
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


def equal(left: Any, right: Any) -> bool:
    try:
        return left is right or (type(left) is type(right) and bool(left == right))
    except Exception:  # Comparing arrays and the like gives no single bool.
        return False
