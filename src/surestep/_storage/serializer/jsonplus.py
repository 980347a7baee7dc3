"""The default serializer: JSON, with tags for the types that JSON lacks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any, Literal

from surestep._storage.serializer import libraries, standard
from surestep._storage.serializer.base import (
    FORMAT,
    MESSAGE_TYPES,
    Parts,
    Reader,
    SerializerProtocol,
    type_name,
)
from surestep._storage.serializer.classes import Finder
from surestep._storage.serializer.decoding import Decoder
from surestep._storage.serializer.encoding import Encoder
from surestep._storage.serializer.records import Builder
from surestep._storage.serializer.registry import join_registered
from surestep.errors import SerializationError

AllowList = Iterable[tuple[str, ...] | type]

_ENCODERS = {pickles: Encoder(pickles) for pickles in (False, True)}


_JOIN_BY_TAG: dict[str, Callable[..., Any]] = {
    "tuple": lambda v: tuple(v),
    "set": lambda v: set(v),
    "frozenset": lambda v: frozenset(v),
    "dict": lambda v: dict(v),
    "int": lambda v: int(v, 16),
    "float": lambda v: float(v),
    "floats": lambda v: standard.unpack_floats(v),
    "registered": join_registered,
    **{form.tag: form.join for form in (*standard.FORMS.values(), *libraries.FORMS.values())},
}


class JsonPlusSerializer(SerializerProtocol):
    """Stores values so that they come back equal and of the same type.

    The same value always gives the same bytes. Loading builds only data classes whose modules
    are already imported. It calls a constructor only to make an attribute that was not stored.

    Args:
        pickle_fallback: Pickle values of types that cannot be stored, and unpickle them.
            Whoever can write to the database can then run code in this process.
        allowed_json_modules: Classes whose modules loading may import, each as a class, as
            ``("module", "Class")``, or as ``("module",)`` for all of a module's.
        allowed_msgpack_modules: The same, except that a list or None also forbids every class
            that is not listed, registered, built in or named by the graph's schemas. The default
            is True, or None if the environment variable ``LANGGRAPH_STRICT_MSGPACK`` is true.
    """

    def __init__(
        self,
        *,
        pickle_fallback: bool = False,
        allowed_json_modules: AllowList | Literal[True] | None = None,
        allowed_msgpack_modules: AllowList | Literal[True] | EllipsisType | None = ...,
    ) -> None:
        if allowed_msgpack_modules is ...:
            strict = os.environ.get("LANGGRAPH_STRICT_MSGPACK", "").lower() in ("1", "true", "yes")
            allowed_msgpack_modules = None if strict else True
        self.pickle_fallback = pickle_fallback
        allowed = frozenset((*_dotted(allowed_json_modules), *_dotted(allowed_msgpack_modules)))
        self._builder = Builder(Finder(allowed, strict=allowed_msgpack_modules is not True))
        self._decoder = Decoder(self._choose_reader)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._decoder = Decoder(self._choose_reader)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return the format's name and the bytes of ``obj``.

        Raises:
            SerializationError: Something in ``obj`` cannot be stored.
        """
        return FORMAT, _ENCODERS[bool(self.pickle_fallback)].dumps(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Undo `dumps_typed`.

        Raises:
            SerializationError: The bytes are damaged, or name a class that cannot be loaded.
        """
        return self._decoder.loads(data)

    def loads_many(self, items: Sequence[tuple[str, bytes]]) -> list[Any]:
        """Load each of ``items``, faster than `loads_typed` does one by one."""
        payloads = [payload for format, payload in items if format == FORMAT]
        overridden = type(self).loads_typed is not JsonPlusSerializer.loads_typed
        if overridden or len(payloads) != len(items):
            return [self.loads_typed(item) for item in items]
        values: list[Any] = self._decoder.loads((FORMAT, b"[%b]" % b",".join(payloads)))
        if len(values) != len(items):
            raise SerializationError("Cannot load a stored list: one of its items is damaged.")
        return values

    def split_record(self, value: Any) -> Parts | None:
        """Return what is stored of a dataclass, attrs class or model, or None for other values.

        The parts are a dict of its ``"class"``, its ``"fields"`` and at times a little more. They
        hold the record's own items, not copies, so a saver can split the large items.
        """
        return _ENCODERS[bool(self.pickle_fallback)].split_record(value)

    def join_record(self, parts: Parts) -> Any:
        """Undo `split_record`, as `loads_typed` would."""
        return self._builder.record(parts)

    def _choose_reader(self, tag: str) -> Reader:
        if join := _JOIN_BY_TAG.get(tag):
            return lambda parts: join(**parts)
        if tag in MESSAGE_TYPES:
            from surestep._storage.serializer import messages

            return messages.reader(tag)
        match tag:
            case "object" | "model":
                return self._builder.record
            case "enum":
                return self._builder.enum
            case "recipe":
                return self._builder.recipe
            case "pickle" if self.pickle_fallback:
                import pickle

                return lambda parts: pickle.loads(standard.from_base64(parts["v"]))
            case "pickle":
                raise SerializationError(
                    "Cannot load a pickled value, since unpickling can run any code. If you trust "
                    "whoever stored it, use JsonPlusSerializer(pickle_fallback=True)."
                )
        raise SerializationError(
            f"Cannot load a value tagged {tag!r}. A newer surestep may have stored it: upgrade."
        )


def _dotted(allowed: AllowList | Literal[True] | None) -> list[str]:
    if allowed is None or allowed is True:
        return []
    names = []
    for entry in allowed:
        if isinstance(entry, str):
            raise TypeError(
                f"Allow a class, or a tuple such as ('module', 'Class'), not {entry!r}."
            )
        names.append(type_name(entry) if isinstance(entry, type) else ".".join(entry))
    return names
