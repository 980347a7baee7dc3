"""Writing a value: first as data that the json module writes faithfully, then as text.

The json module cannot be given the value itself. It would write a tuple as a list, an enum as a
number and the key ``1`` as ``"1"``. So every decision here goes by a value's exact type.
"""

from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from itertools import chain
from json import JSONEncoder
from math import isfinite
from typing import Any, cast

import attrs

from surestep._storage.serializer import libraries, standard
from surestep._storage.serializer.base import Form, Parts, Unstorable, type_name, unsupported
from surestep._storage.serializer.classes import class_namer, layout_of
from surestep._storage.serializer.exceptions import describe_error
from surestep._storage.serializer.layouts import Layout
from surestep._storage.serializer.records import Recipe, enum_splitter
from surestep._storage.serializer.registry import REGISTERED
from surestep.errors import SerializationError

MAX_DEPTH = 200
_USUAL_DEPTH = 24
_DECIMAL_BITS = 1024  # Python refuses to read or write a very long number in decimal.
_LONG = 16
_AS_IS = frozenset({str, bool, type(None)})
_JSON_TYPES = _AS_IS | {int, float, list, dict}

_to_json = JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":")
).encode

Encode = Callable[["Encoder", Any, int], Any]


class _TooDeep(Unstorable):
    """The nesting limit was passed. This also detects cycles, at no cost to other values."""

    def __init__(self) -> None:
        super().__init__(f"a value nested more than {MAX_DEPTH} levels deep", "Flatten it.")

    def cycle(self) -> Unstorable | None:
        """Return a more exact error if the trail passes through some container twice."""
        seen = set()
        for index, (container, _) in reversed(list(enumerate(self.trail))):
            if id(container) in seen:
                what = f"a {type_name(type(container))} that contains itself"
                error = Unstorable(what, "Refer to it by an id instead.")
                error.trail = self.trail[index + 1 :]
                return error
            seen.add(id(container))
        return None


@attrs.frozen
class Encoder:
    pickles: bool = False
    """Whether a value that has no form is pickled."""
    is_trial: bool = False
    """Whether this encoder only finds out if an attribute can be stored."""

    def dumps(self, value: Any) -> bytes:
        try:
            return _to_json(self._encode_whole(value)).encode("utf-8", "surrogatepass")
        except RecursionError:  # The caller had used up much of the stack.
            raise SerializationError(_TooDeep().explain()) from None
        except Unstorable as error:
            raise SerializationError(error.explain()) from error.__cause__

    def split_record(self, value: Any) -> Parts | None:
        cls: Any = type(value)
        if not is_stored_by_fields(cls):
            return None
        try:
            parts = cast(_Record, _choose(cls)).split(self, value)
        except Unstorable as error:
            raise SerializationError(error.explain()) from error.__cause__
        del parts["$"]
        return parts

    def _encode_whole(self, value: Any) -> Any:
        # A cycle is followed over and over until the depth runs out, so first allow little depth.
        try:
            return self.encode(value, MAX_DEPTH - _USUAL_DEPTH)
        except _TooDeep as error:
            if cycle := error.cycle():
                raise cycle from None
        try:
            return self.encode(value, 0)
        except _TooDeep as error:
            raise error.cycle() or error from None

    def encode(self, value: Any, depth: int) -> Any:
        """Return JSON's data for a value that lies inside ``depth`` containers."""
        cls: Any = type(value)
        if cls in _AS_IS:
            return value
        if cls is int:
            is_short = value.bit_length() <= _DECIMAL_BITS
            return value if is_short else {"$": "int", "v": f"{value:#x}"}
        if cls is float:
            return value if isfinite(value) else {"$": "float", "v": str(value)}
        if cls is dict:
            return self._encode_dict(value, depth)
        if cls is list:
            if len(value) < _LONG:
                return self.encode_items(value, depth, "[{}]")
            return self._encode_long_list(value, depth)
        if cls in REGISTERED:
            return self.encode_form(REGISTERED[cls], value, depth)
        return _choose(cls)(self, value, depth)

    def _encode_dict(self, value: dict[Any, Any], depth: int) -> Any:
        if len(value) >= _LONG and _is_json(value, depth):
            return value
        for key in value:
            if type(key) is not str or key == "$":
                return self._encode_pairs(value, depth)
        return self.encode_members(value, value.copy(), depth, "[{!r:.60}]")

    def _encode_pairs(self, value: dict[Any, Any], depth: int) -> Parts:
        if depth >= MAX_DEPTH:
            raise _TooDeep
        pairs = []
        try:
            for key, item in value.items():
                pairs.append([self.encode(key, depth + 1), self.encode(item, depth + 1)])
        except Unstorable as error:
            error.trail.append((value, f"[{key!r:.60}]"))
            raise
        return {"$": "dict", "v": pairs}

    def _encode_long_list(self, value: list[Any], depth: int) -> Any:
        if _is_embedding(value) and depth < MAX_DEPTH:
            return {"$": "floats", "v": standard.pack_floats(value)}
        return value if _is_json(value, depth) else self.encode_items(value, depth, "[{}]")

    def encode_items(self, value: Any, depth: int, step: str) -> list[Any]:
        if depth >= MAX_DEPTH:
            raise _TooDeep
        items: list[Any] = []
        try:
            for item in value:
                items.append(item if type(item) is str else self.encode(item, depth + 1))
        except Unstorable as error:
            error.trail.append((value, step.format(len(items))))
            raise
        return items

    def encode_members(self, owner: Any, members: Parts, depth: int, step: str) -> Parts:
        """Encode the values of ``members`` in place. ``step`` formats their path for an error."""
        if depth >= MAX_DEPTH:
            raise _TooDeep
        try:
            for name, item in members.items():
                if type(item) not in _AS_IS:
                    members[name] = self.encode(item, depth + 1)
        except Unstorable as error:
            error.trail.append((owner, step.format(name)))
            raise
        return members

    def encode_form(self, form: Form, value: Any, depth: int) -> Parts:
        try:
            parts = {"$": form.tag, **form.split(value)}
        except Unstorable:
            if self.pickles:
                return _pickle(value)
            raise
        # The parts stand in for the value, so they lie at its own depth.
        return self.encode_members(value, parts, depth - 1, "")

    def can_store(self, value: Any) -> bool:
        """Tell whether an attribute can be stored, which it cannot if it refers to its owner."""
        try:
            if self.is_trial:
                self.encode(value, 0)
            else:
                Encoder(self.pickles, is_trial=True)._encode_whole(value)
        except (Unstorable, RecursionError) as error:
            # If nested trials each recovered from the cycle, they would take exponential time.
            if self.is_trial and type(error) is not Unstorable:
                raise
            return False
        return True


def is_stored_by_fields(cls: Any) -> bool:
    """Tell whether the instances of a class are stored as their fields and attributes."""
    return cls not in _JSON_TYPES and cls not in REGISTERED and type(_choose(cls)) is _Record


def _is_embedding(items: list[Any]) -> bool:
    """Tell whether this is many floats, whose decimal digits would be slow to write."""
    return len(items) >= _LONG and type(items[0]) is float and set(map(type, items)) == {float}


def _is_json(value: Any, depth: int) -> bool:
    """Tell whether `Encoder.encode` would change nothing in a list or dict.

    It checks a whole level of nesting at a time, with loops that run in C. For bulk data that
    takes a fraction of the time that a visit to each item does.
    """
    level = [value]
    for _ in range(depth, MAX_DEPTH):
        kinds = set(map(type, level))
        if not kinds <= _JSON_TYPES:
            return False
        ints, floats, dicts, lists = (_only(cls, level, kinds) for cls in (int, float, dict, list))
        try:
            if not isfinite(sum(ints, sum(floats, 0.0))):
                return False
        except OverflowError:
            return False
        if not (containers := dicts + lists):
            return True
        keys = list(chain.from_iterable(dicts))
        if not set(map(type, keys)) <= {str} or "$" in set(keys):
            return False
        if max(map(len, lists), default=0) >= _LONG and any(map(_is_embedding, lists)):
            return False
        # In a cycle, each level may be many times the last.
        size = sum(map(len, containers))
        if size > 32 * len(value) and len(set(map(id, containers))) < len(containers):
            return False
        level = list(chain.from_iterable([*lists, *map(dict.values, dicts)]))
    return False


def _only(cls: type, items: list[Any], kinds: set[type]) -> list[Any]:
    if cls not in kinds:
        return []
    return items if len(kinds) == 1 else [item for item in items if type(item) is cls]


@lru_cache(maxsize=1024)
def _choose(cls: Any) -> Encode:
    """Return the function that encodes the instances of a class that JSON lacks."""
    if cls is tuple:
        return lambda self, value, depth: {
            "$": "tuple",
            "v": self.encode_items(value, depth, "[{}]"),
        }
    if cls in (set, frozenset):
        return _encode_set
    if cls.__module__.startswith(("langchain_core.messages.", "surestep._messages.")):
        from surestep._storage.serializer import messages

        if issubclass(cls, str):  # What ``message.text`` returns, which is meant as a string.
            return lambda self, text, depth: str.__str__(text)
        if split := messages.splitter(cls):
            return lambda self, value, depth: self.encode_members(value, split(value), depth, ".{}")
    if issubclass(cls, BaseException):
        return lambda self, error, depth: describe_error(error)
    form = _own_form(cls)
    if form is None and (layout := layout_of(cls)):
        return _Record(layout)
    # Any other subclass of a standard value, such as a class written in C, is stored as that value.
    form = form or next((standard.FORMS[b] for b in cls.__mro__ if b in standard.FORMS), None)
    if form is None:
        return _encode_unsupported
    return lambda self, value, depth: self.encode_form(form, value, depth)


def _own_form(cls: type) -> Form | None:
    """Return a class's form. For enums and recipes, a `Builder` does the work of ``join``."""
    if cls is Recipe:
        return Form("recipe", lambda recipe: {"class": recipe.name, "v": recipe.content}, dict)
    if issubclass(cls, Enum):
        return Form("enum", enum_splitter(cls), dict)
    return standard.FORMS.get(cls) or libraries.form_of(cls)


def _encode_set(encoder: Encoder, value: Any, depth: int) -> Parts:
    # A set's own order differs from one process to the next.
    items = sorted(encoder.encode_items(value, depth, "{{...}}"), key=_to_json)
    return {"$": type(value).__name__, "v": items}


def _encode_unsupported(encoder: Encoder, value: Any, depth: int) -> Parts:
    if encoder.pickles:
        return _pickle(value)
    raise unsupported(type(value))


def _pickle(value: Any) -> Parts:
    import pickle

    try:
        return {"$": "pickle", "v": standard.to_base64(pickle.dumps(value, protocol=5))}
    except Exception as error:
        advice = "It cannot be pickled either. Keep it out of the state"
        raise unsupported(type(value), advice) from error


class _Record:
    """Encodes the instances of a class that has a layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._name = layout, class_namer(layout.cls)

    def split(self, encoder: Encoder, value: Any) -> Parts:
        """Return the parts, without any lock or client that the class can make again."""
        parts = {"$": "object", "class": self._name(), **self._layout.split(value)}
        if "attributes" in parts:
            for name, item in list(parts["attributes"].items()):
                if self._layout.can_remake(name) and not encoder.can_store(item):
                    del parts["attributes"][name]
                    parts["remake"] = True
        return parts

    def __call__(self, encoder: Encoder, value: Any, depth: int) -> Parts:
        parts = self.split(encoder, value)
        for name in ("fields", "attributes"):
            if name in parts:
                if "$" in parts[name]:
                    raise Unstorable("an attribute named '$'", "Rename it, or keep it in a dict.")
                encoder.encode_members(value, parts[name], depth, ".{}")
        if "v" in parts:
            parts["v"] = encoder.encode(parts["v"], depth)
        if "dumped" in parts:  # A release that cannot validate the dump must refuse it.
            parts["$"] = "model"
        return parts
