"""Parsing stored bytes."""

import marshal
from collections.abc import Callable
from functools import partial
from json import JSONDecoder
from typing import Any

from surestep._storage.serializer.tags import FORMAT, MESSAGE_TYPES
from surestep.errors import SerializationError

Reader = Callable[[dict[str, Any]], Any]
"""Makes a value of a tagged object, whose tag has been taken out and whose parts are read."""

_UNTAGGED = JSONDecoder()


def parse(data: tuple[str, bytes], decoder: JSONDecoder) -> Any:
    """Read one stored value, passing its JSON objects through the decoder's hook."""
    format, payload = data
    if format != FORMAT:
        raise SerializationError(f"Cannot load a value in format {format!r}. {_advice(format)}")
    try:
        text = str(payload, "utf-8", "surrogatepass")
        # Without a tag there is no need to call back into Python for every dict.
        value, end = (decoder if '{"$":' in text else _UNTAGGED).raw_decode(text)
    except SerializationError:
        raise
    except ModuleNotFoundError as error:
        raise SerializationError(f"Cannot load a stored value without {error.name}.") from error
    except Exception as error:
        raise SerializationError(f"Cannot load a stored value: {error!r}.") from error
    if end != len(text):
        raise SerializationError("Cannot load a stored value: it is followed by stray bytes.")
    return value


def mold(data: tuple[str, bytes], choose: Callable[[str], Reader]) -> Callable[[], Any] | None:
    """Parse once what is worth it: plain data, or a list of one message that holds plain data."""
    tags = data[1].count(b'{"$":')
    if tags > 1:
        return None
    match parse(data, _UNTAGGED):
        case plain if not tags:
            return partial(marshal.loads, marshal.dumps(plain))
        case [{"$": tag, **fields}] if tag in MESSAGE_TYPES:
            read = choose(tag)
            copy: Callable[[], Any] = fields.copy
            if not {dict, list}.isdisjoint(map(type, fields.values())):
                copy = partial(marshal.loads, marshal.dumps(fields))
            return lambda: [read(copy())]
    return None


def _advice(format: str) -> str:
    if "+" in format:
        return "It is encrypted: read it with an EncryptedSerializer and its key."
    if format.startswith("surestep"):
        return f"A newer surestep stored it, and this one reads {FORMAT!r}: upgrade."
    if format in ("msgpack", "json", "null", "bytes", "bytearray", "pickle"):
        return "LangGraph stored it: copy the threads over with `surestep migrate`."
    return "Read it with the serializer that stored it."


def tag_decoder(choose: Callable[[str], Reader]) -> JSONDecoder:
    """Make a decoder that gives each tagged object to the reader chosen for its tag."""
    readers: dict[str, Reader] = {}

    def read(stored: dict[str, Any]) -> Any:
        if "$" not in stored:
            return stored
        tag = stored.pop("$")
        if tag not in readers:
            readers[tag] = choose(tag)
        return readers[tag](stored)

    return JSONDecoder(object_hook=read)
