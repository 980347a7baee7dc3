"""Stored values as plain data, for reading threads without the program that wrote them."""

import json
from datetime import timedelta, timezone
from functools import partial
from math import isfinite
from typing import Any

from surestep._storage.serializer.base import MESSAGE_TYPES, Parts, Reader, SerializerProtocol
from surestep._storage.serializer.decoding import Decoder
from surestep._storage.serializer.standard import unpack_floats
from surestep.errors import SerializationError


class PlainSerializer(SerializerProtocol):
    """Reads any stored value as `loads_plain` does, and names each record's class.

    Give it to a saver to look at threads without their program. It cannot write.
    """

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        raise SerializationError("PlainSerializer only reads. Write with JsonPlusSerializer.")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _WITH_CLASSES.loads(data)

    def join_record(self, parts: Parts) -> Any:
        """Return a record's fields, with the name of its class under ``"__class__"``."""
        content = parts.get("v", parts.get("fields"))
        if not isinstance(content, dict):
            return content
        name = parts["class"]
        while isinstance(name, list):  # A generic model, with its arguments.
            name = name[0]
        return {"__class__": name.replace(":", "."), **content, **parts.get("fields", {})}


def loads_plain(data: tuple[str, bytes]) -> Any:
    """Turn what ``dumps_typed`` returned into data that `json.dumps` accepts.

    No class is looked up and nothing is imported. Objects and messages become dicts of their
    fields, containers become lists and dicts, secrets are masked, and the rest is mostly text.
    The result is for showing: types are lost.

    Raises:
        SerializationError: The bytes are damaged, encrypted or in another format.
    """
    return _WITHOUT_CLASSES.loads(data)


def _simplify(tag: str, stored: Parts) -> Any:
    value: Any = stored.get("v")
    match tag:
        case "object" | "model":
            return stored.get("fields") or stored.get("v", {})
        case "enum":
            return stored.get("v", stored.get("name"))
        case "dict":
            plain = {k if isinstance(k, str) else json.dumps(k): item for k, item in value}
            return plain if len(plain) == len(value) else value  # 1 and "1" must both show.
        case "datetime" | "time":
            return f"{value}{stored.get('zone', '')}"
        case "pandas.timestamp":
            return f"{value}Z" if stored["zone"] else value
        case "timezone" | "tzinfo":
            return timezone(timedelta(seconds=value)).tzname(None)[3:] or "+00:00"
        case "zoneinfo" | "dateutil.zone" | "pytz.zone" | "pendulum.zone":
            return f"[{value}]"
        case "pendulum.offset":
            return value[1]
        case "floats":
            return [x if isfinite(x) else str(x) for x in unpack_floats(value)]
        case "timedelta":
            return str(timedelta(*value))
        case "secret" | "secretstr" | "secretbytes" | "secretstr.v1" | "secretbytes.v1":
            return "**********"
        case "pickle":
            return "<pickled>"
        case "numpy" | "pandas.frame" | "pandas.series" | "pandas.categorical":
            return stored
    return {"type": tag, **stored} if tag in MESSAGE_TYPES else value


def _reader_with_classes(tag: str) -> Reader:
    is_record = tag in ("object", "model", "recipe")
    return PlainSerializer().join_record if is_record else partial(_simplify, tag)


_WITH_CLASSES = Decoder(_reader_with_classes)
_WITHOUT_CLASSES = Decoder(lambda tag: partial(_simplify, tag))
