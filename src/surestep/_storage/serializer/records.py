"""Stores and loads instances of users' classes: enum members, and objects with a `Layout`."""

import dataclasses
from collections.abc import Callable
from enum import Enum, Flag
from functools import reduce
from operator import or_
from typing import Any

import attrs

from surestep._storage.serializer.base import Parts, logger, type_name, unloadable
from surestep._storage.serializer.classes import Finder, class_namer, layout_of
from surestep._storage.serializer.layouts import Layout
from surestep.errors import SerializationError


@attrs.frozen(eq=False)
class Recipe:
    """An object that was migrated without its class, and is built when it is first read.

    LangGraph keeps only what to give the constructor, with nested models flattened into dicts.
    So unlike other objects, it goes through its constructor and validators.
    """

    name: str
    """The class, as ``"module:Name"``."""
    content: Any
    """An enum member's value, or an object's fields."""


def enum_splitter(cls: type[Enum]) -> Callable[[Any], Parts]:
    name = class_namer(cls)

    def split(member: Any) -> Parts:
        parts: Parts = {"class": name()}
        if member._name_ in cls.__members__:
            parts["name"] = member._name_
        elif isinstance(member, Flag) and reduce(or_, member, cls(0)) == member:
            parts["names"] = [flag._name_ for flag in member]
        if type(member._value_) in (str, int) or "name" not in parts:
            parts["v"] = member._value_
        return parts

    return split


@attrs.define
class Builder:
    """Makes instances of stored parts, with the classes that ``finder`` allows."""

    finder: Finder
    _logged: set[tuple[str, str]] = attrs.Factory(set)

    def enum(self, parts: Parts) -> Any:
        cls: Any = self.finder.find(parts["class"], [parts.get("name", "")])
        if not issubclass(cls, Enum):
            raise unloadable(cls, "it is not an enum")
        if "name" in parts:
            return _member(cls, parts["name"], parts.get("v"))
        if "names" in parts:
            return reduce(or_, (_member(cls, name, None) for name in parts["names"]), cls(0))
        return cls(parts["v"])  # The enum accepts values that it does not list.

    def record(self, parts: Parts) -> Any:
        layout = _require_layout(self._class_of(parts))
        try:
            instance = layout.restore(parts)
            is_known = parts.get("fields", {}).keys() <= layout.fields.keys()
            dropped = () if is_known else layout.dropped(parts)
        except Exception as error:
            raise unloadable(layout.cls, error) from error
        for field in dropped:
            self._log_dropped(type_name(layout.cls), field)
        return instance

    def recipe(self, parts: Parts) -> Any:
        content = parts["v"]
        cls: Any = self.finder.find(parts["class"].partition("[")[0])
        if not issubclass(cls, Enum):
            _require_layout(cls)
        try:
            if issubclass(cls, Enum):
                return cls(content)
            if hasattr(cls, "model_validate"):
                return _validate(cls, content)
            return _construct(cls, content) if dataclasses.is_dataclass(cls) else cls(**content)
        except Exception as error:
            raise unloadable(cls, error) from error

    def _class_of(self, parts: Parts) -> Any:
        name = parts["class"]
        if not isinstance(name, str):
            return self.finder.resolve(name)
        try:
            return self.finder.find(name, parts.get("fields", ()))
        except SerializationError:
            if "[" not in name:
                raise
            # A generic model equals the same model without its arguments.
            return self.finder.find(name.partition("[")[0])

    def _log_dropped(self, cls: str, field: str) -> None:
        if (cls, field) not in self._logged:
            self._logged.add((cls, field))
            logger.warning(
                "%s no longer has the field %r: its stored value is dropped.", cls, field
            )


def _member(cls: type[Enum], name: str, value: Any) -> Enum:
    if name in cls.__members__:
        return cls[name]
    # A member with the same text has been renamed. The same number proves nothing, since auto()
    # hands the number of a removed member to the next member.
    for member in cls:
        if type(value) is str and member._value_ == value:
            return member
    raise unloadable(
        cls,
        f"it no longer has the member {name}. If that was renamed or replaced, keep it as an "
        f"alias in the enum: {name} = NEW_NAME",
    )


def _require_layout(cls: type) -> Layout:
    if layout := layout_of(cls):
        return layout
    raise unloadable(cls, "it is not a data class")


def _construct(cls: Any, content: Parts) -> Any:
    known = [field for field in dataclasses.fields(cls) if field.name in content]
    instance = cls(**{field.name: content[field.name] for field in known if field.init})
    for field in known:
        if not field.init:
            object.__setattr__(instance, field.name, content[field.name])
    return instance


def _validate(model: Any, content: Any) -> Any:
    try:
        return model.model_validate(content, strict=False, by_name=True)
    except ValueError:  # A field was assigned to, unchecked, before the model was stored.
        return model.model_construct(**content)
