"""Parsing stored bytes."""

from collections.abc import Callable
from json import JSONDecoder
from typing import Any

from surestep.checkpoint.serde._tags import FORMAT
from surestep.errors import SerializationError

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


def _advice(format: str) -> str:
    if "+" in format:
        return "It is encrypted: read it with an EncryptedSerializer and its key."
    if format.startswith("surestep"):
        return f"A newer surestep stored it, and this one reads {FORMAT!r}: upgrade."
    if format in ("msgpack", "json", "null", "bytes", "bytearray", "pickle"):
        return "LangGraph stored it: copy the threads over with `surestep migrate`."
    return "Read it with the serializer that stored it."


def tag_decoder(choose: Callable[[str], Callable[[dict[str, Any]], Any]]) -> JSONDecoder:
    """Make a decoder that gives each tagged object to the reader chosen for its tag."""
    readers: dict[str, Callable[[dict[str, Any]], Any]] = {}

    def read(stored: dict[str, Any]) -> Any:
        if "$" not in stored:
            return stored
        tag = stored.pop("$")
        if tag not in readers:
            readers[tag] = choose(tag)
        return readers[tag](stored)

    return JSONDecoder(object_hook=read)
