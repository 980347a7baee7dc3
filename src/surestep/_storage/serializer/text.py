"""Writing values as JSON text.

A writer takes a value and its depth, and returns its text. It is chosen by the value's exact
type, which the json module cannot do: that would write a tuple as a list and an enum as a
number. What JSON lacks is written as an object whose first key is ``"$"``.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from json.encoder import encode_basestring
from math import isfinite
from struct import pack, unpack
from typing import Any

MAX_DEPTH = 200
_USUAL_DEPTH = 24
_DECIMAL_BITS = 1024  # Python refuses to read or write a very long number in decimal.
_LONG = 16

Writer = Callable[[Any, int], str]

quote = encode_basestring

last_resort: ContextVar[Writer | None] = ContextVar("last_resort", default=None)
"""Writes the types that have no writer, for a serializer that was told to pickle them."""


class Refused(Exception):
    """A value cannot be written. Each container that it passes adds itself to the trail."""

    def __init__(self, what: str, advice: str) -> None:
        self.what, self.advice = what, advice
        self.trail: list[tuple[object, str]] = []

    def explain(self) -> str:
        steps = [step for _, step in reversed(self.trail) if step]
        path = "".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-6:]])
        return f"Cannot store {self.what}{f', found at value{path}' if path else ''}. {self.advice}"


class TooDeep(Refused):
    """The nesting limit was passed. Cycles end here too, so other values pay nothing for them."""

    def __init__(self) -> None:
        super().__init__(f"a value nested more than {MAX_DEPTH} levels deep", "Flatten it.")

    def cycle(self) -> Refused | None:
        """Return a more exact refusal if the trail passes through some container twice."""
        seen = set()
        for index in range(len(self.trail) - 1, -1, -1):
            container = self.trail[index][0]
            if id(container) in seen:
                what = f"a {type_name(type(container))} that contains itself"
                refusal = Refused(what, "Refer to it by an id instead.")
                refusal.trail = self.trail[index + 1 :]
                return refusal
            seen.add(id(container))
        return None


def type_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def unsupported(cls: type, advice: str = "") -> Refused:
    return Refused(
        f"a value of type {type_name(cls)}",
        f"{advice or 'Keep it out of the state'}, or say how to store it with "
        "surestep.checkpoint.serde.register_type().",
    )


class _Writers(dict[type, Writer]):
    """The writer of each type met so far."""

    def __missing__(self, cls: type) -> Writer:
        from surestep._storage.serializer.dispatch import choose_writer

        if writer := choose_writer(cls):
            self[cls] = writer
        elif not (writer := last_resort.get()):
            raise unsupported(cls)
        return writer


WRITERS = _Writers()


def write(value: Any, depth: int) -> str:
    return WRITERS[type(value)](value, depth)


def write_whole(value: Any) -> str:
    """Write a value that is part of no other."""
    # A cycle is written over and over until the depth runs out, so first allow only a little.
    for depth in (MAX_DEPTH - _USUAL_DEPTH, 0):
        try:
            return WRITERS[type(value)](value, depth)
        except TooDeep as error:
            refusal = error.cycle() or error
        except RecursionError:  # The caller had used up much of the stack.
            refusal = TooDeep()
        if type(refusal) is Refused:
            break
    raise refusal


def write_tagged(tag: str, value: Any, depth: int, parts: dict[str, Any]) -> str:
    """Write ``value`` as its ``parts``."""
    text = f'{{"$":"{tag}"'
    try:
        for name, part in parts.items():
            text += f',"{name}":{WRITERS[type(part)](part, depth)}'
    except Refused as refusal:
        refusal.trail.append((value, ""))
        raise
    return text + "}"


def write_attributes(owner: Any, attributes: Iterable[tuple[str, Any]], depth: int) -> str:
    """Write the members of a JSON object, without its braces."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    depth += 1
    texts = []
    try:
        for name, item in attributes:
            if name == "$":
                raise Refused("an attribute named '$'", "Rename it, or keep it in a dict.")
            cls = type(item)
            texts.append(
                f"{quote(name)}:{quote(item) if cls is str else WRITERS[cls](item, depth)}"
            )
    except Refused as refusal:
        refusal.trail.append((owner, f".{name}"))
        raise
    return ",".join(texts)


def _write_dict(value: dict[Any, Any], depth: int) -> str:
    if depth >= MAX_DEPTH:
        raise TooDeep
    if not value:
        return "{}"
    depth += 1
    for key in value:
        if type(key) is not str or key == "$":
            return _write_pairs(value, depth)
    texts = []
    try:
        for key, item in value.items():
            cls = type(item)
            texts.append(f"{quote(key)}:{quote(item) if cls is str else WRITERS[cls](item, depth)}")
    except Refused as refusal:
        refusal.trail.append((value, f"[{key!r:.60}]"))
        raise
    return f"{{{','.join(texts)}}}"


def _write_pairs(value: dict[Any, Any], depth: int) -> str:
    texts = []
    try:
        for key, item in value.items():
            texts.append(f"[{WRITERS[type(key)](key, depth)},{WRITERS[type(item)](item, depth)}]")
    except Refused as refusal:
        refusal.trail.append((value, f"[{key!r:.60}]"))
        raise
    return f'{{"$":"dict","v":[{",".join(texts)}]}}'


def _sequence_writer(before: str, after: str, *, sort: bool = False) -> Writer:
    def write_sequence(value: Iterable[Any], depth: int) -> str:
        if depth >= MAX_DEPTH:
            raise TooDeep
        depth += 1
        texts: list[str] = []
        try:
            for item in value:
                cls = type(item)
                texts.append(quote(item) if cls is str else WRITERS[cls](item, depth))
        except Refused as refusal:
            refusal.trail.append((value, "{...}" if sort else f"[{len(texts)}]"))
            raise
        if sort:  # A set's own order differs from one process to the next.
            texts.sort()
        return f"{before}{','.join(texts)}{after}"

    return write_sequence


_write_items = _sequence_writer("[", "]")


def _write_list(value: list[Any], depth: int) -> str:
    if not value and depth < MAX_DEPTH:
        return "[]"
    # A long list of one scalar type needs no Python loop.
    if len(value) >= _LONG and depth < MAX_DEPTH and type(value[0]) in (str, int, float):
        kinds = set(map(type, value))
        if kinds == {str}:
            return f"[{','.join(map(quote, value))}]"
        if kinds == {int} and max(map(int.bit_length, value)) <= _DECIMAL_BITS:
            return repr(value).replace(" ", "")
        if kinds == {float}:  # An embedding: its decimal digits would be slow and long.
            packed = b2a_base64(pack(f"<{len(value)}d", *value), newline=False)
            return f'{{"$":"floats","v":"{packed.decode()}"}}'
    return _write_items(value, depth)


def unpack_floats(text: str) -> list[float]:
    packed = a2b_base64(text, strict_mode=True)
    return list(unpack(f"<{len(packed) // 8}d", packed))


def _write_int(value: int, depth: int) -> str:
    return f"{value}" if value.bit_length() <= _DECIMAL_BITS else f'{{"$":"int","v":"{value:#x}"}}'


def _write_float(value: float, depth: int) -> str:
    return f"{value!r}" if isfinite(value) else f'{{"$":"float","v":"{value}"}}'


CORE: dict[type, Writer] = {
    type(None): lambda value, depth: "null",
    bool: lambda value, depth: "true" if value else "false",
    str: lambda value, depth: quote(value),
    int: _write_int,
    float: _write_float,
    dict: _write_dict,
    list: _write_list,
    tuple: _sequence_writer('{"$":"tuple","v":[', "]}"),
    set: _sequence_writer('{"$":"set","v":[', "]}", sort=True),
    frozenset: _sequence_writer('{"$":"frozenset","v":[', "]}", sort=True),
}
WRITERS.update(CORE)
