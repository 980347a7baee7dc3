"""The arguments of a generic pydantic model, such as ``Page[list[Author]]``, as JSON.

A class is its name, and a subscripted type is a list of its origin and arguments.
"""

from enum import EnumType
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from surestep._storage.serializer.layouts import layout_of
from surestep._storage.serializer.names import Finder, remember
from surestep._storage.serializer.standard import FORMS
from surestep._storage.serializer.text import CORE

_BUILT_IN: dict[str, Any] = {
    **{cls.__name__: cls for cls in (*CORE, *FORMS)},
    "Any": Any,
    "Literal": Literal,
    "...": ...,
}


class Indescribable(Exception):
    """A type that only running code could make again."""


def describe(hint: Any) -> Any:
    for name, known in _BUILT_IN.items():
        if known is hint:
            return name
    origin, args = get_origin(hint), get_args(hint)
    if (generic := getattr(hint, "__pydantic_generic_metadata__", None)) and generic["origin"]:
        origin, args = generic["origin"], generic["args"]
    if origin is Literal and all(type(arg) in (str, int, bool, NoneType) for arg in args):
        return ["Literal", *args]
    if origin in (Union, UnionType):
        return ["|", *map(describe, args)]
    if origin is not None and args and not hasattr(hint, "__metadata__"):
        return [describe(origin), *map(describe, args)]
    if hint is None:
        return "NoneType"
    if _is_data(hint):
        return remember(hint)
    raise Indescribable


def resolve(described: Any, finder: Finder) -> Any:
    if isinstance(described, str):
        if described in _BUILT_IN:
            return _BUILT_IN[described]
        if not _is_data(cls := finder.find(described)):
            raise ValueError(f"{described} is not a data class")
        return cls
    origin, *args = described
    if origin != "Literal":
        args = [resolve(arg, finder) for arg in args]
    return reduce(or_, args) if origin == "|" else resolve(origin, finder)[tuple(args)]


def _is_data(hint: Any) -> bool:
    return isinstance(hint, type) and (isinstance(hint, EnumType) or layout_of(hint) is not None)
