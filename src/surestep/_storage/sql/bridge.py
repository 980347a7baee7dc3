"""Lets a worker thread use a connection that belongs to an asyncio loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from surestep.errors import StorageError

T = TypeVar("T")
_WAY_OUT = "or use from_conn_string(), which serves sync and async callers alike"


def run_aside(function: Callable[[], Awaitable[T]]) -> T:
    """Await a call on a loop of its own, for a property or a ``close`` that cannot be async."""

    async def call() -> T:
        return await function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, call()).result()


class Bridge:
    """Runs coroutines on the asyncio loop that was running when the bridge was made."""

    def __init__(self, what: str) -> None:
        self._what = what
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise StorageError(
                f"{what} belongs to an asyncio loop. Pass it from inside that loop, {_WAY_OUT}."
            ) from None
        self._thread = threading.current_thread()

    def check(self) -> None:
        """Raise if waiting for the loop would never end."""
        if not self._loop.is_running():
            raise StorageError(
                f"{self._what} belongs to an asyncio loop that has stopped. Open another, "
                f"{_WAY_OUT}."
            )
        if threading.current_thread() is self._thread:
            raise StorageError(
                f"{self._what} cannot serve a sync call from its own event loop. Use the async "
                f"form, such as ainvoke or aget_state, {_WAY_OUT}."
            )

    def call(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        async def on_loop() -> T:
            return await function(*args)

        self.check()
        future = asyncio.run_coroutine_threadsafe(on_loop(), self._loop)
        while not wait([future], timeout=1).done:
            self.check()
        return future.result()
