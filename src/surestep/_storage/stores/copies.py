"""Deep copies of a value that is copied once when it is put, and again at every read.

The first copy notes the value's *shape*: where its mutable parts lie. Later copies visit only the
mutable parts, which makes a read several times faster than `copy_data` would.
"""

from copy import deepcopy
from typing import Any

Shape = list[tuple[Any, "Shape | None"]]
"""The keys or indexes of the mutable parts, each with its own shape if it is a dict or a list."""

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


def capture(value: Any, shape: Shape) -> Any:
    """Copy a dict or a list, and fill in its shape."""
    copied = value.copy()
    for place, part in value.items() if type(value) is dict else enumerate(value):
        kind = type(part)
        if kind in _ATOMS:
            continue
        if kind is dict or kind is list:
            inner: Shape = []
            copied[place] = capture(part, inner)
            shape.append((place, inner))
        else:
            copied[place] = deepcopy(part)
            shape.append((place, None))
    return copied


def reproduce(value: Any, shape: Shape) -> Any:
    """Copy what `capture` returned."""
    copied = value.copy()
    for place, inner in shape:
        part = value[place]
        if inner is None:
            copied[place] = deepcopy(part)
        else:
            copied[place] = reproduce(part, inner) if inner else part.copy()
    return copied
