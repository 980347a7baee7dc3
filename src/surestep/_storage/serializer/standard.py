"""The standard library's value types: the tag of each, its parts, and how to put it together."""

import ipaddress
import pathlib
import re
import struct
from array import array
from binascii import a2b_base64, b2a_base64
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import EllipsisType, MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from surestep._storage.serializer.base import Form, Parts, Unstorable, one_part, unsupported
from surestep._storage.serializer.registry import REGISTERED


def to_base64(data: bytes | bytearray) -> str:
    return b2a_base64(data, newline=False).decode()


from_base64 = partial(a2b_base64, strict_mode=True)


def pack_floats(values: list[float]) -> str:
    return to_base64(struct.pack(f"<{len(values)}d", *values))


def unpack_floats(text: str) -> list[float]:
    packed = from_base64(text)
    return list(struct.unpack(f"<{len(packed) // 8}d", packed))


_FACTORIES = {
    cls.__name__: cls
    for cls in (
        *(list, dict, set, frozenset, tuple, str, bytes, int, float, bool),
        *(Counter, OrderedDict, defaultdict, deque, Decimal, Fraction),
    )
}


def _split_defaultdict(value: defaultdict[Any, Any]) -> Parts:
    if value.default_factory is None:
        return {"v": dict(value)}
    name = getattr(value.default_factory, "__name__", "")
    if _FACTORIES.get(name) is not value.default_factory:
        raise Unstorable(
            f"a defaultdict whose factory is {value.default_factory!r}",
            f"Use a plain dict, or one of these factories: {', '.join(_FACTORIES)}.",
        )
    return {"v": dict(value), "factory": name}


def zone_key(zone: Any) -> str | None:
    """Return the name, such as "Europe/Paris", of a zone of zoneinfo's or dateutil's."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    if type(zone).__module__.startswith("dateutil."):
        _, found, key = getattr(zone, "_filename", "").rpartition("/zoneinfo/")
        return key if found else getattr(zone, "key", None)
    return None


def storable_zone(moment: datetime | time) -> tzinfo | None:
    """Return the zone of ``moment``, or just its offset if the zone's rules cannot be stored."""
    zone = moment.tzinfo
    if zone is None or zone_key(zone) or type(zone) in REGISTERED:
        return zone
    if (offset := moment.utcoffset()) is None:
        return None
    if zone.utcoffset(None) == offset and not isinstance(zone, ZoneInfo):
        return zone
    return _join_timezone(offset.total_seconds(), moment.tzname())


def _clock(cls: Any) -> Form:
    def split(value: datetime | time) -> Parts:
        parts: Parts = {"v": cls.isoformat(cls.replace(value, tzinfo=None))}
        if (zone := storable_zone(value)) is not None:
            parts["zone"] = zone
        if value.fold:
            parts["fold"] = 1
        return parts

    def join(v: str, zone: tzinfo | None = None, fold: int = 0) -> Any:
        return cls.fromisoformat(v).replace(tzinfo=zone, fold=fold)

    return Form(cls.__name__, split, join)


def _split_timezone(value: tzinfo) -> Parts:
    offset, name = value.utcoffset(None), value.tzname(None)
    if offset is None:
        raise unsupported(type(value), "Use a zoneinfo.ZoneInfo")
    parts: Parts = {"v": offset.total_seconds()}
    if name is not None and name != timezone(offset).tzname(None):
        parts["name"] = name
    return parts


def _join_timezone(v: float, name: str | None = None) -> timezone:
    offset = timedelta(seconds=v)
    return timezone(offset) if name is None else timezone(offset, name)


def _split_zone(value: ZoneInfo) -> Parts:
    if value.key is None:
        raise Unstorable("a ZoneInfo that was read from a file", "Make it from the zone's name.")
    return {"v": value.key}


def _arguments(cls: type, *names: str) -> Form:
    """The form of a type whose constructor takes these attributes."""
    return one_part(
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
    **{cls: one_part(cls.__name__.lower(), str, cls) for cls in _AS_TEXT},
    type(pathlib.Path()): one_part("path", str, pathlib.Path),
    **dict.fromkeys(
        (bytes, memoryview), one_part("bytes", lambda value: to_base64(bytes(value)), from_base64)
    ),
    bytearray: one_part("bytearray", to_base64, lambda v: bytearray(from_base64(v))),
    complex: _arguments(complex, "real", "imag"),
    Fraction: _arguments(Fraction, "numerator", "denominator"),
    range: _arguments(range, "start", "stop", "step"),
    slice: _arguments(slice, "start", "stop", "step"),
    EllipsisType: one_part("ellipsis", lambda value: "...", lambda v: ...),
    re.Pattern: Form(
        "pattern",
        lambda value: {"v": value.pattern, "flags": value.flags},
        lambda v, flags: re.compile(v, flags),
    ),
    date: one_part("date", date.isoformat, date.fromisoformat),
    datetime: _clock(datetime),
    time: _clock(time),
    timedelta: _arguments(timedelta, "days", "seconds", "microseconds"),
    **dict.fromkeys((timezone, tzinfo), Form("timezone", _split_timezone, _join_timezone)),
    ZoneInfo: Form("zoneinfo", _split_zone, lambda v: ZoneInfo(v)),
    OrderedDict: one_part("ordereddict", dict, OrderedDict),
    Counter: one_part("counter", dict, Counter),
    MappingProxyType: one_part("mappingproxy", dict, MappingProxyType),
    ChainMap: one_part("chainmap", lambda value: value.maps, lambda v: ChainMap(*v)),
    SimpleNamespace: one_part("namespace", vars, lambda v: SimpleNamespace(**v)),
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
