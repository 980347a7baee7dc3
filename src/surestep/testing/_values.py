"""Copies of values that can be compared part by part, and printed."""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any

import attrs

from surestep._messages import is_message
from surestep._values.copying import copy_data
from surestep.constants import END, START

Path = tuple[Any, ...]
_WIDTH = 160
_ENDS = {START: "START", END: "END"}
_BRACKETS = {"list": ("[", "]"), "tuple": ("(", ")"), "set": ("{", "}"), "dict": ("{", "}")}


@attrs.frozen
class Picture:
    """A value as it was at one moment. Nothing that happens to the value can change it."""

    kind: str
    leaf: Any = None
    """A string or an integer as it is, and the repr of anything else that has no parts."""
    parts: dict[Any, Picture] | None = None
    """By index, by the repr of a mapping's key, or by ``.field``."""

    def __str__(self) -> str:
        if self.parts is None:
            return shorten(repr(self.leaf) if self.kind == "str" else str(self.leaf))
        shown = []
        for key, part in islice(self.parts.items(), _WIDTH // 3):
            if isinstance(key, int):
                shown.append(str(part))
            elif not key.startswith("."):
                shown.append(f"{key}: {part}")
            elif part.parts != {} and part.leaf != "None":
                shown.append(f"{key[1:]}={part}")
        left, right = _BRACKETS.get(self.kind) or (f"{self.kind}(", ")")
        return shorten(f"{left}{', '.join(shown)}{right}")


ABSENT = Picture("absent", "not set")


@attrs.frozen
class Difference:
    path: Path
    """Where it is. Within a string, the last item is a `range` that stands for one word."""
    before: Picture
    after: Picture

    @property
    def key(self) -> str:
        """The state key that it is in, quoted."""
        return str(self.path[0])

    @property
    def place(self) -> str:
        steps = (step for step in self.path if not isinstance(step, range))
        return "state" + "".join(s if str(s).startswith(".") else f"[{s}]" for s in steps)

    def sides(self) -> tuple[str, str]:
        """Return both values as text, cut so that the difference shows."""
        before, after = self.before, self.after
        if str(before) != str(after):
            return str(before), str(after)
        if before.kind != after.kind:
            return f"{before} ({before.kind})", f"{after} ({after.kind})"
        if before.parts is not None and after.parts is not None:
            return f"{before} ({len(before.parts)} items)", f"{after} ({len(after.parts)} items)"
        old, new = repr(before.leaf), repr(after.leaf)
        start = next((i for i, pair in enumerate(zip(old, new)) if pair[0] != pair[1]), 0)
        return shorten("..." + old[start - 20 :]), shorten("..." + new[start - 20 :])


def shorten(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(names: Collection[str], limit: int = 12, mark: str = ", ") -> str:
    """Join names, and leave out the middle of a long list."""
    shown = list(names)
    if len(shown) > limit:
        shown[limit // 2 : -limit // 2] = [f"({len(shown) - limit} more)"]
    return mark.join(shown)


def path_text(steps: Sequence[Sequence[str]], *, whole: bool = False) -> str:
    """Write steps as ``START -> a + b -> c``."""
    names = [[_ENDS.get(name, name) for name in step] for step in steps]
    if whole:
        return " -> ".join(map(" + ".join, names))
    return listing([listing(step, 6, " + ") for step in names], 20, " -> ")


def fresh_copy(value: Any) -> Any:
    """Copy a value, but share the clients and locks in it, which cannot be copied."""
    try:
        return copy.deepcopy(value)
    except Exception:
        return copy_data(value, everything=True)


def picture(value: Any, around: tuple[int, ...] = (), objects: int = 3) -> Picture:
    """``objects`` is how deep to look into plain objects, which may lead to a whole program."""
    kind = type(value).__name__
    if type(value) in (str, int):
        return Picture(kind, value)
    if id(value) in around or len(around) > 100:
        return Picture(kind, "...")
    around = (*around, id(value))
    items: Any
    if isinstance(value, Mapping):
        items = [(repr(key), item) for key, item in value.items()]
    elif isinstance(value, list | tuple | deque):
        items = enumerate(value)
    elif isinstance(value, Set):
        items = enumerate(sorted(value, key=repr))
    elif (fields := _fields(value)) is not None:
        items = [(f".{name}", getattr(value, name, None)) for name in fields]
    elif hasattr(type(value), "tolist"):  # the repr of a long array leaves items out
        return attrs.evolve(picture(value.tolist(), around), kind=kind)
    elif any("__repr__" in vars(base) for base in type(value).__mro__[:-1]):
        return Picture(kind, repr(value))
    else:
        names = getattr(value, "__dict__", ()) if objects else ()
        items, objects = [(f".{name}", getattr(value, name)) for name in names], objects - 1
    return Picture(kind, parts={key: picture(item, around, objects) for key, item in items})


def _fields(value: Any) -> list[str] | None:
    for mark in ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__"):
        if (fields := getattr(type(value), mark, None)) is not None:
            names = [getattr(field, "name", field) for field in fields]
            names += getattr(value, "__pydantic_extra__", None) or ()
            # A message is given a random id, in place, when it is first written.
            hidden = ("id", "type") if is_message(value) else ()
            return [name for name in names if name not in hidden]
    return None


def words_of(text: str) -> list[str]:
    """Split a text into its words and the gaps between them."""
    return re.split(r"(\W+)", text)


def differences(before: Picture, after: Picture, path: Path = ()) -> Iterator[Difference]:
    """Yield the smallest parts in which two pictures differ."""
    if before == after:
        return
    old, new = before.parts, after.parts
    if before.kind == after.kind == "str":
        # By word, so that a timestamp in a text does not hide the rest of it.
        words, others = words_of(before.leaf), words_of(after.leaf)
        if len(words) == len(others):
            for index, (word, other) in enumerate(zip(words, others)):
                if word != other:
                    yield Difference((*path, range(index)), before, after)
            return
    if old is None or new is None or before.kind != after.kind:
        yield Difference(path, before, after)
    elif old.keys() == new.keys() or not path:
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    else:
        yield Difference(path, before, after)
