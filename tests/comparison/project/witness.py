"""Writes down what the server gives to graphs, factories and handlers, one JSON line a call."""

import dataclasses
import json
import os
from collections.abc import Mapping

from langgraph.config import get_config, get_store
from pydantic import BaseModel

_LOG = os.open(os.environ["WITNESS_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(who, **given):
    os.write(_LOG, json.dumps({"who": who, **plain(given)}).encode() + b"\n")


def plain(value):
    """Return JSON data that also shows the type of any value that JSON lacks."""
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "identity"):
        return {"identity": value.identity, "permissions": list(getattr(value, "permissions", ()))}
    if isinstance(value, Mapping):
        # The engines' own keys are compared by the engine's tests.
        return {str(k): plain(v) for k, v in value.items() if not str(k).startswith("__pregel")}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    kind = type(value).__name__
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return {kind: plain(dict(vars(value)) if hasattr(value, "__dict__") else _fields(value))}
    return f"{kind}({value})" if kind in ("UUID", "datetime", "bytes") else "an object"


def _fields(value):
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def surroundings():
    """Tell what the functions that take no arguments find."""

    def finds(function):
        try:
            return function() is not None
        except Exception:
            return False

    return {"get_store": finds(get_store), "get_config": finds(get_config)}
