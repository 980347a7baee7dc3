"""The default serializer: JSON, with tags for the types that JSON lacks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from functools import partial
from types import EllipsisType
from typing import Any, Literal

from surestep._storage.serializer.names import Finder
from surestep._storage.serializer.reading import Reader, mold, parse, tag_decoder
from surestep._storage.serializer.tags import FORMAT
from surestep._storage.serializer.text import Refused, last_resort, type_name, write_whole
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.errors import SerializationError

__all__ = ["JsonPlusSerializer"]

AllowList = Iterable[tuple[str, ...] | type]


class JsonPlusSerializer(SerializerProtocol):
    """Stores values so that they come back equal and of the same type.

    The same value always gives the same bytes. Loading builds only data classes whose modules
    are already imported, and does not call their constructors.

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
        self._use(Finder(allowed, strict=allowed_msgpack_modules is not True))

    def _use(self, finder: Finder) -> None:
        self._finder = finder
        self._decoder = tag_decoder(self._choose_reader)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self._finder)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return the format's name and the bytes of ``obj``.

        Raises:
            SerializationError: Something in ``obj`` cannot be stored.
        """
        try:
            text = write_whole(obj)
        except Refused as refusal:
            if self.pickle_fallback and last_resort.get() is None:
                return copy_context().run(self._dumps_with_pickle, obj)
            raise SerializationError(refusal.explain()) from refusal.__cause__
        return FORMAT, text.encode("utf-8", "surrogatepass")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Undo `dumps_typed`.

        Raises:
            SerializationError: The bytes are damaged, or name a class that cannot be loaded.
        """
        return parse(data, self._decoder)

    def loads_many(self, items: Sequence[tuple[str, bytes]]) -> list[Any]:
        """Load each of ``items``, faster than `loads_typed` does one by one."""
        payloads = [payload for format, payload in items if format == FORMAT]
        overridden = type(self).loads_typed is not JsonPlusSerializer.loads_typed
        if overridden or len(payloads) != len(items):
            return [self.loads_typed(item) for item in items]
        values: list[Any] = parse((FORMAT, b"[%b]" % b",".join(payloads)), self._decoder)
        if len(values) != len(items):
            raise SerializationError("Cannot load a stored list: one of its items is damaged.")
        return values

    def mold(self, data: tuple[str, bytes]) -> Callable[[], Any]:
        """Return a function that loads ``data`` afresh at each call, faster than `loads_typed`."""
        return mold(data, self._choose_reader) or partial(self.loads_typed, data)

    def _dumps_with_pickle(self, obj: Any) -> tuple[str, bytes]:
        from surestep._storage.serializer.pickle import write_pickled

        last_resort.set(write_pickled)
        return JsonPlusSerializer.dumps_typed(self, obj)

    def _choose_reader(self, tag: str) -> Reader:
        from surestep._storage.serializer.dispatch import choose_reader

        if tag != "pickle":
            return choose_reader(tag, self._finder)
        if not self.pickle_fallback:
            raise SerializationError(
                "Cannot load a pickled value, since unpickling can run any code. If you trust "
                "whoever stored it, use JsonPlusSerializer(pickle_fallback=True)."
            )
        from surestep._storage.serializer.pickle import read_pickled

        return read_pickled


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
