"""The logic that the built-in caches share. Each adds only a place to keep bytes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from surestep._scheduling import current_scheduler
from surestep._storage.protocols.cache import BaseCache, FullKey, Namespace, ValueT
from surestep.errors import SerializationError

T = TypeVar("T")
Encoded = tuple[str, bytes]


class Entry(NamedTuple):
    """A value on its way into a cache."""

    key: FullKey
    encoded: Encoded
    ttl: float | None


class BuiltinCache(BaseCache[ValueT]):
    """A cache whose async methods call the sync methods, which are all a subclass overrides."""

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        found = {}
        for key, encoded in self._read([(tuple(namespace), key) for namespace, key in keys]):
            # An entry may outlive the class of its value. The node then runs again.
            with suppress(SerializationError):
                found[key] = self._decode(encoded)
        return found

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        self._write([Entry(key, self._encode(value), ttl) for key, (value, ttl) in pairs.items()])

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return await self._offload(self.get, keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        await self._offload(self.set, pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._offload(self.clear, namespaces)

    def _encode(self, value: Any) -> Encoded:
        return self.serde.dumps_typed(value)

    def _decode(self, encoded: Encoded) -> Any:
        return self.serde.loads_typed(encoded)

    async def _offload(self, method: Callable[[Any], T], argument: Any) -> T:
        """Run a sync method without blocking the event loop."""
        return await current_scheduler().query(method, argument)

    @abstractmethod
    def _read(self, keys: list[FullKey]) -> Iterable[tuple[FullKey, Encoded]]:
        """Return the entries that are present and have not expired."""

    @abstractmethod
    def _write(self, entries: list[Entry]) -> None:
        """Add or replace entries."""
