"""Tells how large a value is, and whether it is *plain*: of JSON's types and tuples, exactly.

marshal copies plain data faithfully and fast. It must not be shown anything else: it turns an
array into bytes, and may never finish with a cycle.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from hashlib import sha256
from types import SimpleNamespace
from typing import Any

from surestep.types import Command, Overwrite

SMALL = 512
"""Plain data that weighs less than this is stored in place. Also the mean size of a batch."""
SCALARS = frozenset({int, float, bool, type(None)})
CONTAINERS = frozenset({list, dict, tuple})
WRAPPERS = frozenset({Overwrite, Command})  # They often carry a whole list.
_OPAQUE = 2048  # The weight of anything that is not plain.


def unwrap(wrapper: Any) -> list[Any]:
    if type(wrapper) is Overwrite:
        return [wrapper.value]
    return [wrapper.graph, wrapper.update, wrapper.resume, wrapper.goto]


def weigh(value: Any, limit: int = SMALL) -> int:
    """Estimate a value's size in bytes, giving up at ``limit``."""
    weight = 0
    todo = [value]
    for item in todo:
        kind = type(item)
        if kind is str:
            weight += len(item) + 4
        elif kind in CONTAINERS:
            weight += 8
            if weight + 4 * (len(item) + len(todo)) >= 2 * limit:
                return limit
            todo += item
            if kind is dict:
                todo += item.values()
        elif kind in SCALARS:
            weight += 8
        else:
            weight += _OPAQUE
            if weight >= limit:
                return limit
            if kind in WRAPPERS:
                todo += unwrap(item)
    return weight


class _Inspector(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        raise ValueError  # Under protocol 4, this is asked about all but builtin data.


def digest_if_plain(parts: Sequence[Any]) -> bytes | None:
    """Return a digest of parts that are plain, or bytes or sets, and small on average.

    pickle walks them ten times faster than `weigh` does. What it writes is not kept.
    """
    hasher, room = sha256(), SMALL * len(parts)

    def write(frame: bytes) -> None:
        nonlocal room
        if (room := room - len(frame)) < 0:
            raise ValueError
        hasher.update(frame)

    inspector = _Inspector(SimpleNamespace(write=write), 4)
    inspector.fast = True  # No shared references, so that equal values give equal bytes.
    try:
        inspector.dump(parts)
    except (ValueError, OverflowError, RecursionError, pickle.PicklingError):
        return None
    return hasher.digest()
