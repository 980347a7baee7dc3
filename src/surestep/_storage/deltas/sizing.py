"""Tells how large a value is, and whether it is *plain*: made only of JSON's types and tuples.

marshal copies plain data faithfully and fast. marshal must not be shown anything else: it turns an
array into bytes, and may never finish with a cycle.
"""

from __future__ import annotations

from typing import Any

from surestep.types import Command, Overwrite

SMALL = 512
"""A value that weighs less than this is plain, and is stored in place."""
LARGE = 8192
"""From this size up, a string or a part of a value is split further."""
SCALARS = frozenset({int, float, bool, type(None)})
CONTAINERS = frozenset({list, dict, tuple})
WRAPPERS = frozenset({Overwrite, Command})  # These often carry a whole list.
_OPAQUE = 2048  # The weight of anything that is not plain.


def unwrap(wrapper: Any) -> list[Any]:
    if type(wrapper) is Overwrite:
        return [wrapper.value]
    return [wrapper.graph, wrapper.update, wrapper.resume, wrapper.goto]


def is_small(value: Any) -> bool:
    """Tell whether a value is stored in place."""
    # Most steps store a dict or two that hold a list of one name, and weighing them would be
    # the slowest part of the step. `weigh` would reach the same sum.
    if type(value) is dict and len(value) == 1:
        [(key, names)] = value.items()
        if type(key) is str and type(names) is list and len(names) == 1 and type(names[0]) is str:
            return 18 + len(key) + len(names[0]) < SMALL
    return weigh(value) < SMALL


def weigh(value: Any, limit: int = SMALL) -> int:
    """Estimate a value's size in bytes, giving up at ``limit``."""
    weight = 0
    todo = [value]
    for item in todo:
        kind = type(item)
        if kind is str:
            weight += len(item)
        elif kind is dict:
            if (weight := weight + 12 * len(item)) >= limit:
                return limit
            todo += item
            todo += item.values()
        elif kind is list or kind is tuple:
            if (weight := weight + 6 * len(item)) >= limit:
                return limit
            todo += item
        elif kind not in SCALARS:
            if (weight := weight + _OPAQUE) >= limit:
                return limit
            if kind in WRAPPERS:
                todo += unwrap(item)
    return weight
