"""A background thread that deletes a store's expired items."""

import logging
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

_log = logging.getLogger("surestep.store")


class Sweeper:
    """Calls a store's method periodically, until it is stopped or the store is collected."""

    def __init__(self, sweep: Callable[[], int], minutes: float) -> None:
        if not minutes > 0:
            raise ValueError(f"sweep_interval_minutes must be above 0, not {minutes!r}.")
        self._stopping = stopping = threading.Event()
        self._sweep = weakref.WeakMethod(sweep, lambda _: stopping.set())
        self._seconds = minutes * 60
        self.finished: Future[None] = Future()
        self.finished.add_done_callback(lambda _: stopping.set())
        self._thread = threading.Thread(target=self._run, name="surestep-sweeper", daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive() and not self._stopping.is_set()

    def stop(self, timeout: float | None) -> bool:
        """Ask the thread to end, and tell whether it did in time."""
        self._stopping.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopping.wait(self._seconds):
            self._sweep_once()
        with suppress(InvalidStateError):  # The future was cancelled.
            self.finished.set_result(None)

    def _sweep_once(self) -> None:
        try:
            if sweep := self._sweep():
                sweep()
        except Exception:
            _log.exception("Expired items could not be deleted. The next sweep will try again.")
