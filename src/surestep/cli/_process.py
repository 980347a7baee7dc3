"""Runs the event loop of a server or a worker, and sees that the process exits in time."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from surestep.cli._logs import notices

AFTER_GRACE = 4.0
"""The seconds, after the grace, in which to put runs back in the queue and close the database."""
_TO_UNWIND = 0.5


class Process:
    is_stopping = False
    is_interrupted = False
    """Whether Ctrl-C stopped it, and not a deploy."""
    _has_finished = False

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """Unlike `asyncio.run`, do not wait for a task whose sync node cannot be stopped."""
        new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
        with suppress(ImportError):  # Windows has no uvloop.
            from uvloop import new_event_loop as new_loop
        loop = new_loop()
        try:
            loop.run_until_complete(main)
            self._has_finished = True
        finally:
            if left_over := asyncio.all_tasks(loop):
                for task in left_over:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(left_over, timeout=_TO_UNWIND))
            if not asyncio.all_tasks(loop):
                loop.close()

    def stop_on_signals(self, grace: float) -> None:
        """From now on a signal sets `is_stopping`, and starts the time in which to exit."""
        # This OS thread ends the process even if the event loop is blocked, or if Python is
        # waiting for an OS thread that a node has started.
        deadline = threading.Timer(grace + AFTER_GRACE, self._exit_now)
        deadline.daemon = True

        def stop(number: int, frame: Any) -> None:
            if not self.is_stopping:
                self.is_stopping, self.is_interrupted = True, number == signal.SIGINT
                deadline.start()
            elif number == signal.SIGINT:
                os._exit(130)

        # An event loop's own add_signal_handler does not exist on Windows.
        for name in ("SIGTERM", "SIGINT", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), stop)

    async def until_stopping(self) -> None:
        while not self.is_stopping:
            await asyncio.sleep(0.05)

    def _exit_now(self) -> None:
        if not self._has_finished:
            notices.error(
                "The grace is over, and the process has not been able to stop, so it exits now. "
                "Its runs will go on once their threads' leases have lapsed."
            )
        os._exit(0 if self._has_finished else 1)
