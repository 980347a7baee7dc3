"""Reading stored bytes."""

from collections.abc import Callable
from json import JSONDecoder
from typing import Any

from surestep._storage.serializer.base import FORMAT, Parts, Reader
from surestep.errors import SerializationError

_UNTAGGED = JSONDecoder()


class Decoder:
    """Gives the parts of each tagged object to the reader that ``choose`` returns for its tag."""

    def __init__(self, choose: Callable[[str], Reader]) -> None:
        readers: dict[str, Reader] = {}

        def read(stored: Parts) -> Any:
            if "$" not in stored:
                return stored
            tag = stored.pop("$")
            if tag not in readers:
                readers[tag] = choose(tag)
            return readers[tag](stored)

        self._tagged = JSONDecoder(object_hook=read)

    def loads(self, data: tuple[str, bytes]) -> Any:
        format, payload = data
        if format != FORMAT:
            raise SerializationError(f"Cannot load a value in format {format!r}. {_advice(format)}")
        try:
            text = str(payload, "utf-8", "surrogatepass")
            # Without a tag there is no need to call back into Python for every dict.
            has_tags = "$" in text and '{"$":' in text  # One character is far quicker to seek.
            value, end = (self._tagged if has_tags else _UNTAGGED).raw_decode(text)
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
