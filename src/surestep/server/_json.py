"""JSON as the clients expect it."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import attrs
import meteorjson
import pydantic_core
from pydantic import BaseModel

from surestep._storage.deltas.sharing import Neighbours
from surestep.server._errors import Refusal, describe
from surestep.server._users import User
from surestep.types import Interrupt, Send

MAX_DEPTH = 200
"""How deep a body may nest. It is the limit of pydantic's parser."""

_LONGEST_INTEGER = 14_000
"""In bits. Python refuses to write, or to read, a number of more than 4,300 digits."""
_OPTIONS = (
    meteorjson.OPT_NON_STR_KEYS
    | meteorjson.OPT_SERIALIZE_NUMPY
    | meteorjson.OPT_PASSTHROUGH_DATACLASS
)


def loads(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(body, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Refusal(422, f"The body is nested more than {MAX_DEPTH} deep.") from None
        raise Refusal(422, f"The body is not valid JSON: {error}.") from None


def dumps(value: Any, simplify: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return meteorjson.dumps(value, simplify or _simplify, _OPTIONS)
    except TypeError:
        # The encoder refuses integers past 64 bits, lone surrogates and keys such as tuples.
        return meteorjson.dumps(_walk(value))


class StateWriter:
    """Writes the states of a history. An object that neighbouring states share is written once."""

    def __init__(self) -> None:
        self._written: Neighbours[tuple[meteorjson.Fragment, Any]] = Neighbours()

    def dumps(self, state: Any) -> bytes:
        self._written.next_state()
        return dumps(state, self._simplify)

    def _simplify(self, value: Any) -> meteorjson.Fragment:
        return self._written.get(id(value), self._write, value)[0]

    def _write(self, value: Any) -> tuple[meteorjson.Fragment, Any]:
        """The value is kept beside its JSON, so that no other object is given its id."""
        return meteorjson.Fragment(dumps(value)), value


def text(value: Any) -> str:
    return dumps(value).decode()


def plain(value: Any) -> Any:
    """Return the value as a client would get it."""
    return json.loads(dumps(value))


def _simplify(value: Any) -> Any:
    """Take one step from a value that JSON lacks towards one that it has."""
    if isinstance(value, User):  # An event may show a config, and the user may hold tokens.
        return {"identity": value.identity}
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    if isinstance(value, Interrupt):
        schema = {"response_schema": value.response_schema} if value.response_schema else {}
        return {"value": value.value, "id": value.id, **schema}
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Set | deque | tuple):
        return list(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, BaseException):
        return describe(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, tzinfo):
        return str(value)
    if isinstance(value, Decimal):
        return _number(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    # The repr of an unknown object, such as a client, might show its credentials.
    return pydantic_core.to_jsonable_python(value, fallback=lambda unknown: None)


def _number(value: Decimal) -> Any:
    """Write every digit. Only what is too large for a float, which clients refuse, becomes text."""
    if not value.is_finite():
        return None
    if math.isinf(value):
        return str(value)
    return int(value) if value == int(value) else meteorjson.Fragment(str(value))


def _walk(value: Any, depth: int = 0) -> Any:
    """Make plain data of any value. A part that cannot be written must not fail a whole reply."""
    if depth > MAX_DEPTH:  # It contains itself, or is deeper than clients could send it back.
        return None
    if isinstance(value, int) and value.bit_length() >= 64:
        digits = str(Decimal(value))
        return digits if value.bit_length() > _LONGEST_INTEGER else meteorjson.Fragment(digits)
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, float):
        return float(value)
    if value is None or isinstance(value, int | meteorjson.Fragment):
        return value
    if isinstance(value, dict):
        return {_key(key): _walk(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_walk(item, depth + 1) for item in value]
    try:
        simpler = _simplify(value)
    except Exception:
        return None
    return _walk(simpler, depth + 1)


def _key(key: Any) -> str:
    return str(Decimal(key)) if type(key) is int else str(_walk(str(key)))
