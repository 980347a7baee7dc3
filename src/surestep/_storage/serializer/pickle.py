"""Pickled values, for the serializers that opt in with ``pickle_fallback=True``."""

import pickle
from typing import Any

from surestep._storage.serializer.standard import from_base64, to_base64
from surestep._storage.serializer.text import unsupported, write_tagged


def write_pickled(value: Any, depth: int) -> str:
    try:
        pickled = pickle.dumps(value, protocol=5)
    except Exception as error:
        advice = "It cannot be pickled either. Keep it out of the state"
        raise unsupported(type(value), advice) from error
    return write_tagged("pickle", value, depth, {"v": to_base64(pickled)})


def read_pickled(stored: dict[str, Any]) -> Any:
    return pickle.loads(from_base64(stored["v"]))
