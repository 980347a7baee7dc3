"""A cache that lives as long as its process."""

import io
import math
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from surestep._storage.caches.builtin import BuiltinCache, Encoded, Entry, T
from surestep._storage.serializer.registry import REGISTERED
from surestep.cache.base import FullKey, Namespace, ValueT
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer

__all__ = ["InMemoryCache"]

_COPY = "in-memory copy"


class _Copier(pickle.Pickler):
    """Writes only the built-in types, which the serializer would also give back as they were.

    It is several times faster, and its bytes never leave the process.
    """

    def reducer_override(self, obj: Any) -> NoReturn:
        raise pickle.PicklingError


class InMemoryCache(BuiltinCache[ValueT]):
    """Keeps values in memory, encoded, so that changing one later does not change the cache."""

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._entries: dict[FullKey, tuple[Encoded, float]] = {}
        self._sweep_size = 0
        self._lock = threading.Lock()

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        doomed = {tuple(namespace) for namespace in namespaces or ()}
        with self._lock:
            self._keep(lambda key, _: namespaces is not None and key[0] not in doomed)

    def _encode(self, value: Any) -> Encoded:
        if type(self.serde) is JsonPlusSerializer and bytes not in REGISTERED:
            copier = _Copier(output := io.BytesIO(), 4)
            # As with the serializer, shared parts are unshared, and a cycle fails.
            copier.fast = True
            with suppress(pickle.PicklingError, ValueError, RecursionError):
                copier.dump(value)
                return _COPY, output.getvalue()
        return super()._encode(value)

    def _decode(self, encoded: Encoded) -> Any:
        return pickle.loads(encoded[1]) if encoded[0] == _COPY else super()._decode(encoded)

    async def _offload(self, method: Callable[[Any], T], argument: Any) -> T:
        return method(argument)

    def _read(self, keys: list[FullKey]) -> list[tuple[FullKey, Encoded]]:
        now, find = time.monotonic(), self._entries.get
        return [(key, entry[0]) for key in keys if (entry := find(key)) and entry[1] > now]

    def _write(self, entries: list[Entry]) -> None:
        now = time.monotonic()
        with self._lock:
            for key, encoded, ttl in entries:
                self._entries[key] = encoded, math.inf if ttl is None else now + ttl
            # Sweeping whenever the size has doubled bounds the waste at a constant cost per write.
            if len(self._entries) > self._sweep_size:
                self._keep(lambda _, expiry: expiry > now)

    def _keep(self, wanted: Callable[[FullKey, float], bool]) -> None:
        self._entries = {
            key: entry for key, entry in self._entries.items() if wanted(key, entry[1])
        }
        self._sweep_size = 2 * len(self._entries)
