"""Describes the code that is making a concurrent call, to tell it from its siblings in a rerun.

Two async tasks that run ``book("ann")`` and ``book("bob")`` may make the very same call. Neither
task has an identity that outlasts the process, but the variables in their frames tell them apart.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice
from types import FrameType, MemberDescriptorType
from typing import Any, NamedTuple, cast
from uuid import UUID
from zlib import crc32

from surestep._ids import digest

_PLUMBING = {"surestep", "anyio", "trio", "langchain_core", "langsmith", *sys.stdlib_module_names}
_SCALARS = str, int, float, Enum, UUID
_MOST_FIELDS, _LONGEST_NAME, _MOST_PARTS = 20, 100, 40


class Caller(NamedTuple):
    """All fields are digests, and are empty if no code of the user's is calling."""

    parameters: str = ""
    """A digest of the calling functions, and of the plain arguments that they were given."""
    names: str = ""
    """A digest of the calling functions, and of the short strings in all their variables."""
    details: str = ""
    """A digest for each variable. Some vary between attempts, so these only break ties."""


def describe_caller(async_task: Any) -> Caller:
    """Describe the user's frames in ``async_task``: the running task, or else the OS thread."""
    parameters: list[object] = []
    names: list[object] = []
    details: list[str] = []
    for frame in _frames_of(async_task):
        code, variables = frame.f_code, frame.f_locals
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        parameters.append(code.co_qualname)
        names.append(code.co_qualname)
        for key, value in sorted(variables.items()):
            names += (found := _names_in(value))
            if data := _data_in(value):
                details.append(f"{crc32(ascii((code.co_qualname, key, data)).encode()):x}")
            if key in given:
                parameters += [repr(value)] if isinstance(value, _SCALARS) else found
    if not names:
        return Caller()
    return Caller(digest(repr(parameters)), digest(repr(names)), " ".join(details))


def _frames_of(async_task: Any) -> Iterator[FrameType]:
    coroutine = async_task.get_coro() if hasattr(async_task, "get_coro") else None
    first = getattr(coroutine or getattr(async_task, "coro", None), "cr_frame", None)
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
            yield frame
        frame = None if frame is first else frame.f_back


def _names_in(value: Any) -> list[str]:
    """Return a value's short strings, except those with digits, which may be times or new ids."""
    fields = value if type(value) is dict else None if callable(value) else _attributes(value)
    parts = [*fields.values()] if fields and len(fields) <= _MOST_FIELDS else [value]
    texts = (part for part in parts if type(part) is str and len(part) <= _LONGEST_NAME)
    return [text for text in texts if not any(map(str.isdigit, text))]


def _data_in(value: Any) -> list[object]:
    """Return the scalars that are nearest to the top of a value. Large values cost no more."""
    found: list[object] = []
    parts = [value]
    for part in parts:
        if issubclass(kind := type(part), str):
            found.append((len(part), part[:_LONGEST_NAME], part[-_LONGEST_NAME:]))
        elif issubclass(kind, _SCALARS):
            found.append(hex(part) if kind is int else part)  # A huge int has no decimal form.
        elif len(parts) < _MOST_PARTS:
            with suppress(RuntimeError):  # An OS thread is changing the value.
                parts += islice(_parts_of(part), _MOST_FIELDS)
    return found


def _parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if issubclass(kind, list | tuple):
        return cast("Iterable[Any]", value)
    if callable(value) or str(kind.__module__).partition(".")[0] in sys.stdlib_module_names:
        return ()
    slots = (slot for slot in vars(kind).values() if type(slot) is MemberDescriptorType)
    fields = _attributes(value)
    return fields.values() if fields else (getattr(value, slot.__name__, None) for slot in slots)


def _attributes(value: Any) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None
