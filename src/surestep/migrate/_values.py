"""Decodes LangGraph's stored values, without importing or calling anything that they name."""

import datetime
import decimal
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from collections import deque
from collections.abc import Callable
from typing import Any

import attrs
import ormsgpack

from surestep._storage.serializer import messages
from surestep._storage.serializer.base import MESSAGE_TYPES
from surestep._storage.serializer.records import Recipe
from surestep.checkpoint.serde.base import CipherProtocol
from surestep.store.base import Item
from surestep.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy


class Unconvertible(Exception):
    """Says why a thread or an item is left behind."""


@attrs.frozen
class Snapshot:
    """The whole value of a `DeltaChannel`, which most checkpoints leave out."""

    value: Any


def _secret(name: str) -> Callable[[Any], Any]:
    return lambda value: getattr(__import__("pydantic"), name)(value)


# msgpack's extension codes. Up to 5, the data is [module, name, what to call that with].
_ARGUMENT, _ARGUMENTS, _KEYWORDS, _METHOD, _OLD_MODEL, _MODEL, _ARRAY, _SNAPSHOT = range(8)

_BUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    **{
        (kind.__module__.partition(".")[0], kind.__name__): kind
        for kind in (
            *(set, frozenset, deque, uuid.UUID, decimal.Decimal, zoneinfo.ZoneInfo),
            *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
            *(pathlib.PosixPath, pathlib.WindowsPath),
            *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
            *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
        )
    },
    **{("langgraph", kind.__name__): kind for kind in (Command, Interrupt, Item, TimeoutPolicy)},
    ("datetime", "datetime"): datetime.datetime.fromisoformat,
    ("langgraph", "Overwrite"): lambda value, type=None: Overwrite(value),
    ("langgraph", "Send"): lambda node, arg, timeout=None: Send(node, arg, timeout=timeout),
    ("pydantic", "SecretBytes"): _secret("SecretBytes"),
    ("pydantic", "SecretStr"): _secret("SecretStr"),
    ("re", "compile"): re.compile,
}
_MESSAGES = {kind: messages.reader(kind) for kind in MESSAGE_TYPES}


def decode(format: str, data: bytes, cipher: CipherProtocol | None) -> Any:
    format, _, ciphername = format.partition("+")
    if ciphername:
        if cipher is None:
            raise Unconvertible("It is encrypted. Set LANGGRAPH_AES_KEY to its key.")
        data = cipher.decrypt(ciphername, data)
    match format:
        case "msgpack":
            return _unpack(data)
        case "null":
            return None
        case "bytes":
            return bytes(data)
        case "bytearray":
            return bytearray(data)
    raise Unconvertible(f"It holds a value in the format {format!r}, and only msgpack is read.")


def _unpack(data: bytes) -> Any:
    failures = []  # The library would replace an error in its hook with one that says nothing.

    def hook(code: int, data: bytes) -> Any:
        try:
            return _build(code, _unpack(data))
        except Exception as error:
            failures.append(error)

    value = ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)
    if failures:
        raise failures[0]
    return value


def _build(code: int, parts: Any) -> Any:
    if code == _SNAPSHOT:
        return Snapshot(parts)
    if code == _ARRAY:
        import numpy

        dtype, shape, order, buffer = parts
        return numpy.frombuffer(buffer, dtype).reshape(shape, order=order)
    if code > _SNAPSHOT:
        raise Unconvertible(f"It holds a value of an unknown kind (msgpack extension {code}).")
    module, name, content = parts[:3]
    if build := _BUILDERS.get((module.partition(".")[0], name)):
        if code in (_ARGUMENT, _METHOD):
            return build(content)
        return build(*content) if code == _ARGUMENTS else build(**content)
    if module.startswith("langchain_core.messages.") and content.get("type") in _MESSAGES:
        return _MESSAGES[content["type"]](content)
    if code in (_ARGUMENTS, _METHOD):
        raise Unconvertible(f"It holds a {module}.{name}, which is not a data class.")
    return Recipe(f"{module}:{name}", content)
