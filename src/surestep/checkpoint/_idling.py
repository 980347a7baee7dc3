"""Ends the holds of streams that nobody reads on.

Between two steps a stream's hold is *idle*: it still keeps other processes out, but only for a
while, since the reader may never come back. One thread ends the holds whose time is up. It lives
only while there are any.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from queue import Empty, SimpleQueue
from time import monotonic

_TICK = 0.05
_PATIENCE = 2.0


class Idling:
    """One spell of idleness. It is over once it has been cancelled, or ``end`` has returned."""

    def __init__(
        self, backend: object, thread_id: str, end: Callable[[], None], seconds: float
    ) -> None:
        self.backend, self.thread_id = backend, thread_id
        self.deadline = monotonic() + seconds
        self._unclaimed = [end]  # Popping a list is atomic.
        self._lasting = threading.Lock()
        self._lasting.acquire()
        _watch.add(self)

    def finish(self, *, cancel: bool) -> bool:
        """Tell whether this call was the first, and so settled what becomes of the hold."""
        try:
            end = self._unclaimed.pop()
        except IndexError:
            return False
        try:
            if not cancel:
                end()
        finally:
            _watch.remove(self)
            self._lasting.release()
        return True

    def wait(self, timeout: float = -1) -> None:
        if self._lasting.acquire(timeout=timeout):
            self._lasting.release()

    def outlast(self) -> None:
        """Wait until it is over, unless the database is slow to end the hold."""
        self.wait(max(self.deadline - monotonic(), 0) + _PATIENCE)

    def hurry(self) -> None:
        """Have the hold ended now, by the watch.

        The garbage collector may close a stream in a thread that has the very lock or connection
        that this takes. So the caller takes none, and waits only for so long.
        """
        self.deadline = 0
        _watch.alarms.put(None)
        if not sys.is_finalizing():
            self.outlast()


class _Watch:
    def __init__(self) -> None:
        self.by_thread: dict[str, Sequence[Idling]] = {}
        self.alarms: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def add(self, idling: Idling) -> None:
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="surestep", daemon=True).start()
                self._running = True
            self.by_thread[idling.thread_id] = *self.by_thread.get(idling.thread_id, ()), idling

    def remove(self, idling: Idling) -> None:
        with self._lock:
            if rest := [i for i in self.by_thread.get(idling.thread_id, ()) if i is not idling]:
                self.by_thread[idling.thread_id] = rest
            else:
                self.by_thread.pop(idling.thread_id, None)

    def all(self) -> list[Idling]:
        return [*chain(*self.by_thread.copy().values())]

    def _run(self) -> None:
        while True:
            with suppress(Empty):
                self.alarms.get(timeout=_TICK)
            for idling in self.all():
                if idling.deadline <= monotonic():
                    with suppress(Exception):  # Or no other hold would ever be ended.
                        idling.finish(cancel=False)
            with self._lock:
                if not self.by_thread:
                    self._running = False
                    return


def idle_on(thread_id: str) -> Sequence[Idling]:
    """Return this process's idle holds on threads with this id, in any database."""
    return _watch.by_thread.get(thread_id, ())


def end_idle_holds(backend: object) -> None:
    for idling in _watch.all():
        if idling.backend is backend:
            idling.hurry()


def _reset() -> None:
    global _watch
    _watch = _Watch()


_watch = _Watch()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
