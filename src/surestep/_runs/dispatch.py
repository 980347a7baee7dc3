"""Decides which worker looks at a thread, and when.

A run is stored, or marked as cancelled, before a dispatcher hears of it. So a call that is lost
costs only time: each dispatcher also looks in the database for work that no worker has taken.
"""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from surestep._runs.events import Events
from surestep._runs.records import Run
from surestep._runs.worker import Worker

log = logging.getLogger("surestep.runs")


class Dispatcher(ABC):
    """Gives threads with due runs to a worker. The attributes exist only during `serving`."""

    events: Events
    worker: Worker

    @abstractmethod
    def serving(
        self, saver: Any, new_worker: Callable[..., Worker], encode: Callable[[Any], bytes]
    ) -> AbstractAsyncContextManager[None]:
        """Take up what was left undone, and work until the block ends. Call `drain` before that.

        ``new_worker`` takes the `events`, and options of `Worker`. ``encode`` writes an event.
        Raises `ValueError` if it cannot work as it is set up.
        """

    @abstractmethod
    async def wake(self, thread_id: str, first: Run | None = None) -> None:
        """Give a thread's runs their turn. ``first`` is the thread's only run, if known."""

    @abstractmethod
    async def drain(self) -> None:
        """Get ready to stop: put running runs back in the queue, and close every listener."""


async def repeat(chore: Callable[[], Awaitable[float]], wake: asyncio.Event | None = None) -> None:
    """Call ``chore`` for ever. It returns the seconds until it is next needed."""
    wake = wake or asyncio.Event()
    while True:
        wake.clear()
        try:
            pause = await chore()
        except Exception:
            log.exception("The chore %s failed, and will be tried again.", chore.__name__)
            pause = 5
        await sleep(pause, wake)


async def sleep(seconds: float, wake: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, 0.001)):
            await wake.wait()
