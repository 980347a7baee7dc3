"""Copies of values, for code that may change them in place."""

import copy
from collections import deque
from typing import Any

from surestep._messages import is_message


def copy_data(value: Any, seen: dict[int, Any]) -> Any:
    """Copy containers and records. Unlike `deepcopy`, share messages, clients and locks."""
    if id(value) in seen:
        return seen[id(value)]
    kind = type(value)
    if isinstance(value, list | dict | set | deque):
        twin: Any = copy.copy(value)
        seen[id(value)] = twin
        if not isinstance(value, set):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                twin[key] = copy_data(item, seen)
        return twin
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__")
    fields = next((getattr(kind, mark) for mark in marks if hasattr(kind, mark)), None)
    if fields is None or is_message(value):
        return value
    twin = seen[id(value)] = copy.copy(value)
    for field in fields:
        name = getattr(field, "name", field)
        if hasattr(value, name):
            object.__setattr__(twin, name, copy_data(getattr(value, name), seen))
    return twin
