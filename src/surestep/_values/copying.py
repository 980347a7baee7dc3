"""Copies of values, for code that may change them in place."""

from collections import deque
from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

from surestep._messages import is_message
from surestep._values.records import record_fields

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


def copy_data(value: Any, *, everything: bool = False) -> Any:
    """Copy containers and records, and share messages and other objects, such as clients.

    With ``everything``, share only what `deepcopy` refuses, such as a lock.
    """
    return value if type(value) in _ATOMS else _copy(value, {}, everything)


def _copy(value: Any, seen: dict[int, Any], everything: bool) -> Any:
    if id(value) in seen:
        return seen[id(value)]
    kind = type(value)
    if kind is dict or kind is list:
        copied = value.copy()
    elif kind is tuple:
        return tuple([v if type(v) in _ATOMS else _copy(v, seen, everything) for v in value])
    else:
        if everything:
            with suppress(Exception):
                return seen.setdefault(id(value), deepcopy(value))
        if not isinstance(value, dict | list | deque):
            return _copy_object(value, seen, everything)
        copied = copy(value)
    seen[id(value)] = copied
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(item) not in _ATOMS:
            copied[key] = _copy(item, seen, everything)
    return copied


def _copy_object(value: Any, seen: dict[int, Any], everything: bool) -> Any:
    fields = () if isinstance(value, set) else record_fields(type(value))
    if fields is None or is_message(value):
        return value
    copied = seen[id(value)] = copy(value)
    for name in fields:
        if type(item := getattr(value, name, None)) not in _ATOMS:
            object.__setattr__(copied, name, _copy(item, seen, everything))
    return copied
