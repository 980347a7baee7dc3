"""Lets attempts hear of a cancellation long before their next heartbeat would bring it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Generic, TypeVar

from surestep.errors import StorageError

T = TypeVar("T")

_PERIOD = 0.2


class Watch(Generic[T]):
    """Asks the database about all of a worker's runs in one statement, while it has any."""

    def __init__(self, look_up: Callable[[list[str]], Awaitable[Mapping[str, T]]]) -> None:
        self._look_up = look_up
        self._watched: dict[Callable[[T], None], str] = {}
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def over(self, key: str, on_found: Callable[[T], None]) -> Iterator[None]:
        self._watched[on_found] = key
        self._task = self._task or asyncio.create_task(self._poll(), context=Context())
        try:
            yield
        finally:
            del self._watched[on_found]
            if not self._watched:
                self._task.cancel()
                self._task = None

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            with suppress(StorageError):
                found = await self._look_up([*self._watched.values()])
                for on_found, key in [*self._watched.items()]:
                    if key in found:
                        on_found(found[key])
