"""Choosing the writer of a type and the reader of a tag, the first time that each is met.

The modules for numpy, pydantic and messages are imported only when a value needs them.
"""

from datetime import timezone, tzinfo
from enum import Enum
from functools import partial
from typing import Any

from surestep._storage.serializer import objects as _objects
from surestep._storage.serializer import recipes as _recipes
from surestep._storage.serializer import standard as _standard
from surestep._storage.serializer.layouts import layout_of
from surestep._storage.serializer.names import Finder
from surestep._storage.serializer.reading import Reader
from surestep._storage.serializer.registry import REGISTERED, read_registered
from surestep._storage.serializer.tags import MESSAGE_TYPES
from surestep._storage.serializer.text import Writer, quote, unpack_floats
from surestep.errors import SerializationError

_CORE_READERS: dict[str, Reader] = {
    "tuple": lambda stored: tuple(stored["v"]),
    "set": lambda stored: set(stored["v"]),
    "frozenset": lambda stored: frozenset(stored["v"]),
    "dict": lambda stored: dict(stored["v"]),
    "int": lambda stored: int(stored["v"], 16),
    "float": lambda stored: float(stored["v"]),
    "floats": lambda stored: unpack_floats(stored["v"]),
    "registered": read_registered,
}
_PYDANTIC_TAGS = ("url", "secretstr", "secretbytes", "secret", "nameemail", "tzinfo")


def choose_writer(cls: Any) -> Writer | None:
    if writer := REGISTERED.get(cls) or _library_writer(cls):
        return writer
    if cls is _recipes.Recipe:
        return _recipes.write_recipe
    if issubclass(cls, BaseException):
        return lambda error, depth: quote(repr(error))
    if issubclass(cls, Enum):
        return _objects.enum_writer(cls)
    if issubclass(cls, tzinfo):
        return _standard.FORMS[timezone].write
    layout = layout_of(cls)
    return _objects.object_writer(layout) if layout else None


def _library_writer(cls: type) -> Writer | None:
    if cls in _standard.FORMS:
        return _standard.FORMS[cls].write
    module = cls.__module__
    if module == "numpy":
        from surestep._storage.serializer import numpy as _numpy

        return _numpy.FORM.write if _numpy.handles(cls) else None
    if module.startswith(("pydantic.", "pydantic_core")):
        from surestep._storage.serializer import pydantic as _pydantic

        return _pydantic.FORMS[cls].write if cls in _pydantic.FORMS else None
    if module.startswith(("langchain_core.messages.", "surestep._messages.")):
        from surestep._storage.serializer import chat as _chat

        if issubclass(cls, str):  # What ``message.text`` returns, which is meant as a string.
            return lambda text, depth: quote(text)
        return _chat.writer(cls)
    return None


def choose_reader(tag: str, finder: Finder) -> Reader:
    if tag in _CORE_READERS:
        return _CORE_READERS[tag]
    if tag == "object":
        return partial(_objects.read_object, finder)
    if tag == "recipe":
        return partial(_recipes.read_recipe, finder)
    if tag == "enum":
        return partial(_objects.read_enum, finder)
    if tag in MESSAGE_TYPES:
        from surestep._storage.serializer import chat as _chat

        return _chat.reader(tag)
    forms = list(_standard.FORMS.values())
    if tag == "numpy":
        from surestep._storage.serializer import numpy as _numpy

        forms = [_numpy.FORM]
    elif tag in _PYDANTIC_TAGS:
        from surestep._storage.serializer import pydantic as _pydantic

        forms = list(_pydantic.FORMS.values())
    for form in forms:
        if form.tag == tag:
            return lambda stored: form.join(**stored)
    raise SerializationError(
        f"Cannot load a value tagged {tag!r}. A newer surestep may have stored it: upgrade."
    )
