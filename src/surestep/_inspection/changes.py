"""What differs between two states, down to the smallest part that can be named."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

_SHORT_TEXT = 200
_CONTEXT = 40
"""The characters that are shown on each side of a change to a long text."""
_MATCHED_ITEMS = 2000
"""Finding what two lists have in common may take the square of their length."""


class Change(NamedTuple):
    kind: Literal["added", "removed", "changed"]
    place: str
    """Such as ``order.lines[2].price``."""
    before: Any = None
    after: Any = None
    items: int | None = None
    """If items were added to a list, or removed: how many. The value is then a list of them."""


def changes(before: Any, after: Any, place: str = "") -> Iterator[Change]:
    if before is after:
        return
    if type(before) is not type(after):
        yield Change("changed", place, before, after)
    elif isinstance(before, dict):
        yield from _in_dict(before, after, place)
    elif isinstance(before, list):
        yield from _in_list(before, after, place)
    elif before != after:
        is_long = isinstance(before, str) and min(len(before), len(after)) > _SHORT_TEXT
        yield Change("changed", place, *(_narrowed(before, after) if is_long else (before, after)))


def _in_dict(before: dict[str, Any], after: dict[str, Any], place: str) -> Iterator[Change]:
    for key in after | before:
        here = f"{place}.{key}" if place else key
        if key not in after:
            yield Change("removed", here, before=before[key])
        elif key in before:
            yield from changes(before[key], after[key], here)
        elif isinstance(after[key], list) and after[key]:
            yield Change("added", here, after=after[key], items=len(after[key]))
        else:
            yield Change("added", here, after=after[key])


def _in_list(before: list[Any], after: list[Any], place: str) -> Iterator[Change]:
    start = _common_start(before, after)
    before, after = before[start:], after[start:]
    end = _common_start(before[::-1], after[::-1])
    before, after = before[: len(before) - end], after[: len(after) - end]
    for old, new, index in _unlike_stretches(before, after):
        if len(old) == len(new):
            for position, pair in enumerate(zip(old, new), start + index):
                yield from changes(*pair, f"{place}[{position}]")
            continue
        if old:
            yield Change("removed", place, before=old, items=len(old))
        if new:
            yield Change("added", place, after=new, items=len(new))


def _common_start(before: Sequence[Any], after: Sequence[Any]) -> int:
    for index, (old, new) in enumerate(zip(before, after)):
        if old is not new and any(changes(old, new)):
            return index
    return min(len(before), len(after))


def _unlike_stretches(
    before: list[Any], after: list[Any]
) -> Iterator[tuple[list[Any], list[Any], int]]:
    """Yield each old stretch, the new one in its place, and the index of the new one."""
    if not (before and after) or max(len(before), len(after)) > _MATCHED_ITEMS:
        yield before, after, 0
        return
    matcher = SequenceMatcher(None, [*map(json.dumps, before)], [*map(json.dumps, after)])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            yield before[old_start:old_end], after[new_start:new_end], new_start


def _narrowed(before: str, after: str) -> tuple[str, str]:
    """Leave out most of the start and the end that two texts share."""
    start = _shared_length(before, after)
    end = _shared_length(before[start:][::-1], after[start:][::-1])
    start, end = max(start - _CONTEXT, 0), max(end - _CONTEXT, 0)

    def middle(text: str) -> str:
        return ("…" if start else "") + text[start : len(text) - end] + ("…" if end else "")

    return middle(before), middle(after)


def _shared_length(one: str, other: str) -> int:
    """Return the length of their common start, comparing long stretches before short ones."""
    length, limit = 0, min(len(one), len(other))
    for size in (65536, 256, 1):
        while length + size <= limit and other.startswith(one[length : length + size], length):
            length += size
    return length
