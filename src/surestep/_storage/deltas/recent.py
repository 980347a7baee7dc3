"""A cache that is bounded by the size of what it holds."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the values that were put last, up to `limit` bytes. Any OS thread may use it."""

    limit = 32 * 2**20

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._size = 0

    def __reduce__(self) -> tuple[type[Any], tuple[()]]:
        return type(self), ()  # A copy of a saver starts with an empty cache.

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: K, value: V, size: int) -> None:
        if size <= self.limit:
            with self._lock:
                self._remove(key)
                self._entries[key] = value, size
                self._size += size
                while self._size > self.limit:
                    self._remove(next(iter(self._entries)))

    def remove_if(self, test: Callable[[K], bool]) -> None:
        with self._lock:
            for key in list(filter(test, self._entries)):
                self._remove(key)

    def _remove(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= entry[1]
