"""Instances of users' classes: enums, and the data classes that have a layout."""

from contextlib import suppress
from enum import Enum, Flag
from typing import Any

from surestep._storage.serializer import generics as _generics
from surestep._storage.serializer.layouts import Layout, layout_of
from surestep._storage.serializer.names import Finder, remember
from surestep._storage.serializer.text import (
    Refused,
    TooDeep,
    Writer,
    quote,
    type_name,
    write,
    write_attributes,
    write_tagged,
)
from surestep.errors import SerializationError


def enum_writer(cls: type[Enum]) -> Writer:
    name = remember(cls)

    def write_member(member: Enum, depth: int) -> str:
        parts: dict[str, Any] = {"class": name}
        if member._name_ in cls.__members__:
            parts["name"] = member._name_
        if type(member._value_) in (str, int) or "name" not in parts:
            parts["v"] = member._value_
        return write_tagged("enum", member, depth, parts)

    return write_member


def read_enum(finder: Finder, stored: dict[str, Any]) -> Enum:
    cls = finder.find(stored["class"], [stored.get("name", "")])
    if not issubclass(cls, Enum):
        raise SerializationError(f"Cannot load a stored {type_name(cls)}: it is not an enum.")
    if stored.get("name") in cls.__members__:
        return cls[stored["name"]]
    if "name" not in stored or issubclass(cls, Flag):  # Flags combined, or an open enum.
        return cls(stored["v"])
    for member in cls:  # It may have been renamed.
        if "v" in stored and member._value_ == stored["v"]:
            return member
    raise SerializationError(
        f"Cannot load a stored {type_name(cls)}: it no longer has the member {stored['name']}."
    )


def object_writer(layout: Layout) -> Writer:
    cls, base = layout.cls, layout.base
    described = remember(cls)
    if getattr(cls, "__pydantic_generic_metadata__", {}).get("origin"):
        with suppress(_generics.Indescribable):
            described = _generics.describe(cls)
    head = f'{{"$":"object","class":{write(described, 0)}'

    def write_object(value: Any, depth: int) -> str:
        fields, attributes = layout.split(value)
        text = head
        if base is not object:
            text += f',"v":{write(_content(base, value), depth)}'
        if fields or base is object:
            text += f',"fields":{{{write_attributes(value, fields.items(), depth)}}}'
        if unset := layout.unset(value):
            text += f',"unset":[{",".join(map(quote, unset))}]'
        if attributes:
            text += _write_others(layout, value, attributes, depth)
        return text + "}"

    return write_object


def _content(base: Any, value: Any) -> Any:
    """Copy what the built-in base holds, past any method that the subclass overrides."""
    if base is dict:
        return dict(dict.items(value))
    if hasattr(base, "__getnewargs__"):
        return base.__getnewargs__(value)[0]
    return base(base.__iter__(value))


def _write_others(layout: Layout, value: Any, attributes: dict[str, Any], depth: int) -> str:
    """Write the attributes that are not fields. A lock or client is left for its class to make."""
    texts = []
    for name, item in attributes.items():
        try:
            texts.append(write_attributes(value, [(name, item)], depth))
        except Refused as refusal:
            if isinstance(refusal, TooDeep) or not layout.can_remake(name):
                raise
    remake = ',"remake":true' if len(texts) < len(attributes) else ""
    return f',"attributes":{{{",".join(texts)}}}{remake}'


def read_object(finder: Finder, stored: dict[str, Any]) -> Any:
    cls = _class_of(finder, stored)
    layout = layout_of(cls)
    if layout is None:
        raise SerializationError(f"Cannot load a stored {type_name(cls)}: it is not a data class.")
    try:
        return layout.restore(stored)
    except Exception as error:
        raise SerializationError(f"Cannot load a stored {type_name(cls)}: {error}.") from error


def _class_of(finder: Finder, stored: dict[str, Any]) -> Any:
    name = stored["class"]
    if not isinstance(name, str):
        return _generics.resolve(name, finder)
    try:
        return finder.find(name, stored.get("fields", ()))
    except SerializationError:
        if "[" not in name:
            raise
        # A generic model equals the same model without its arguments.
        return finder.find(name.partition("[")[0])
