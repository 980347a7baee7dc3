"""Stored values as plain data, for reading threads without the program that wrote them."""

import json
from datetime import timedelta, timezone
from functools import partial
from math import isfinite
from typing import Any

from surestep._storage.serializer.reading import parse, tag_decoder
from surestep._storage.serializer.tags import MESSAGE_TYPES
from surestep._storage.serializer.text import unpack_floats


def loads_plain(data: tuple[str, bytes]) -> Any:
    """Turn what ``dumps_typed`` returned into data that `json.dumps` accepts.

    No class is looked up and nothing is imported. Objects and messages become dicts of their
    fields, containers become lists and dicts, secrets are masked, and the rest is mostly text.
    The result is for showing: types are lost.

    Raises:
        SerializationError: The bytes are damaged, encrypted or in another format.
    """
    return parse(data, _DECODER)


def _simplify(tag: str, stored: dict[str, Any]) -> Any:
    value: Any = stored.get("v")
    match tag:
        case "object":
            return stored.get("fields", value)
        case "enum":
            return stored.get("v", stored.get("name"))
        case "dict":
            plain = {k if isinstance(k, str) else json.dumps(k): item for k, item in value}
            return plain if len(plain) == len(value) else value  # 1 and "1" must both show.
        case "datetime" | "time":
            return value + stored.get("zone", "")
        case "timezone" | "tzinfo":
            return timezone(timedelta(seconds=value)).tzname(None)[3:] or "+00:00"
        case "zoneinfo":
            return f"[{value}]"
        case "floats":
            return [x if isfinite(x) else str(x) for x in unpack_floats(value)]
        case "timedelta":
            return str(timedelta(*value))
        case "secret" | "secretstr" | "secretbytes":
            return "**********"
        case "pickle":
            return "<pickled>"
        case "numpy":
            return stored
    return {"type": tag, **stored} if tag in MESSAGE_TYPES else value


_DECODER = tag_decoder(lambda tag: partial(_simplify, tag))
