"""The standard library's value types: the tag of each, its parts, and how to put it together."""

import ipaddress
import pathlib
import re
from array import array
from base64 import b64decode, b64encode
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import EllipsisType, MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from surestep._storage.serializer.text import Refused, unsupported, write_tagged


class Form(NamedTuple):
    """How one type is stored. ``join`` is called with the parts that ``split`` returned."""

    tag: str
    split: Callable[[Any], dict[str, Any]]
    join: Callable[..., Any]

    def write(self, value: Any, depth: int) -> str:
        return write_tagged(self.tag, value, depth, self.split(value))


def to_base64(data: bytes | bytearray) -> str:
    return b64encode(data).decode()


from_base64 = partial(b64decode, validate=True)

_FACTORIES = {
    cls.__name__: cls
    for cls in (
        *(list, dict, set, frozenset, tuple, str, bytes, int, float, bool),
        *(Counter, OrderedDict, defaultdict, deque, Decimal, Fraction),
    )
}


def _split_defaultdict(value: defaultdict[Any, Any]) -> dict[str, Any]:
    if value.default_factory is None:
        return {"v": dict(value)}
    name = getattr(value.default_factory, "__name__", "")
    if _FACTORIES.get(name) is not value.default_factory:
        raise Refused(
            f"a defaultdict whose factory is {value.default_factory!r}",
            f"Use a plain dict, or one of these factories: {', '.join(_FACTORIES)}.",
        )
    return {"v": dict(value), "factory": name}


def _split_clock(value: datetime | time) -> dict[str, Any]:
    parts: dict[str, Any] = {"v": value.replace(tzinfo=None).isoformat()}
    if (
        type(value.tzinfo).__module__.startswith("pytz")
        and (offset := value.utcoffset()) is not None
    ):
        # pytz picks one offset when it localizes a time, and keeps to it in arithmetic.
        parts["zone"] = _join_timezone(offset.total_seconds(), value.tzname())
    elif value.tzinfo is not None:
        parts["zone"] = value.tzinfo
    if value.fold:
        parts["fold"] = 1
    return parts


def _clock(cls: type[datetime | time]) -> Form:
    def join(v: str, zone: tzinfo | None = None, fold: int = 0) -> datetime | time:
        return cls.fromisoformat(v).replace(tzinfo=zone, fold=fold)

    return Form(cls.__name__, _split_clock, join)


def _split_timezone(value: tzinfo) -> dict[str, Any]:
    offset, name = value.utcoffset(None), value.tzname(None)
    if offset is None:
        raise unsupported(type(value), "Use a zoneinfo.ZoneInfo")
    parts: dict[str, Any] = {"v": offset.total_seconds()}
    if name is not None and name != timezone(offset).tzname(None):
        parts["name"] = name
    return parts


def _join_timezone(v: float, name: str | None = None) -> timezone:
    offset = timedelta(seconds=v)
    return timezone(offset) if name is None else timezone(offset, name)


def _split_zone(value: ZoneInfo) -> dict[str, Any]:
    if value.key is None:
        raise Refused("a ZoneInfo that was read from a file", "Make it from the zone's name.")
    return {"v": value.key}


def _single(tag: str, take: Callable[[Any], Any], make: Callable[[Any], Any]) -> Form:
    return Form(tag, lambda value: {"v": take(value)}, lambda v: make(v))


def _arguments(cls: type, *names: str) -> Form:
    """The form of a type whose constructor takes these attributes."""
    return _single(
        cls.__name__.lower(), lambda value: [getattr(value, n) for n in names], lambda v: cls(*v)
    )


_AS_TEXT = (
    Decimal,
    UUID,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
    ipaddress.IPv4Interface,
    ipaddress.IPv6Interface,
)

FORMS: dict[type, Form] = {
    **{cls: _single(cls.__name__.lower(), str, cls) for cls in _AS_TEXT},
    type(pathlib.Path()): _single("path", str, pathlib.Path),
    bytes: _single("bytes", to_base64, from_base64),
    bytearray: _single("bytearray", to_base64, lambda v: bytearray(from_base64(v))),
    complex: _arguments(complex, "real", "imag"),
    Fraction: _arguments(Fraction, "numerator", "denominator"),
    range: _arguments(range, "start", "stop", "step"),
    slice: _arguments(slice, "start", "stop", "step"),
    EllipsisType: _single("ellipsis", lambda value: "...", lambda v: ...),
    re.Pattern: Form(
        "pattern",
        lambda value: {"v": value.pattern, "flags": value.flags},
        lambda v, flags: re.compile(v, flags),
    ),
    date: _single("date", date.isoformat, date.fromisoformat),
    datetime: _clock(datetime),
    time: _clock(time),
    timedelta: _arguments(timedelta, "days", "seconds", "microseconds"),
    timezone: Form("timezone", _split_timezone, _join_timezone),
    ZoneInfo: Form("zoneinfo", _split_zone, lambda v: ZoneInfo(v)),
    OrderedDict: _single("ordereddict", dict, OrderedDict),
    Counter: _single("counter", dict, Counter),
    MappingProxyType: _single("mappingproxy", dict, MappingProxyType),
    ChainMap: _single("chainmap", lambda value: value.maps, lambda v: ChainMap(*v)),
    SimpleNamespace: _single("namespace", vars, lambda v: SimpleNamespace(**v)),
    defaultdict: Form(
        "defaultdict",
        _split_defaultdict,
        lambda v, factory=None: defaultdict(factory and _FACTORIES[factory], v),
    ),
    deque: Form(
        "deque",
        lambda value: {"v": list(value), "maxlen": value.maxlen},
        lambda v, maxlen: deque(v, maxlen),
    ),
    array: Form(
        "array",
        lambda value: {"v": value.tolist(), "typecode": value.typecode},
        lambda v, typecode: array(typecode, v),
    ),
}
