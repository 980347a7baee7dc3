"""Describes the code that is making a concurrent call, to tell it from its siblings in a rerun.

Two async tasks that run ``book("ann")`` and ``book("bob")`` may make the very same call. Neither
task has an identity that outlasts the process, but the variables in their frames tell them apart.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from enum import Enum
from types import FrameType
from typing import Any, NamedTuple
from uuid import UUID

from surestep._ids import digest

_PLUMBING = {"surestep", "anyio", "trio", "langchain_core", "langsmith", *sys.stdlib_module_names}
_SCALARS = str, int, float, Enum, UUID
_MOST_FIELDS, _LONGEST_NAME = 20, 100


class Caller(NamedTuple):
    """Both fields are digests, and are empty if no code of the user's is calling."""

    parameters: str = ""
    """A digest of the calling functions, and of the plain arguments that they were given."""
    names: str = ""
    """A digest of the calling functions, and of the short strings in all their variables."""


def describe_caller(async_task: Any) -> Caller:
    """Describe the user's frames in ``async_task``: the running task, or else the OS thread."""
    parameters: list[object] = []
    names: list[object] = []
    for frame in _frames_of(async_task):
        code, variables = frame.f_code, frame.f_locals
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        parameters.append(code.co_qualname)
        names.append(code.co_qualname)
        for key, value in sorted(variables.items()):
            names += (found := _names_in(value))
            if key in given:
                parameters += [repr(value)] if isinstance(value, _SCALARS) else found
    return Caller(digest(repr(parameters)), digest(repr(names))) if names else Caller()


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


def _attributes(value: Any) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None
