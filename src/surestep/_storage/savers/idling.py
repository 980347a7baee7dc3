"""Ends the holds of streams that nobody reads on.

Between two steps a stream's hold is *idle*: it still keeps other processes out, but only for a
while, since the reader may never come back. One thread watches the time, while there are any.

The garbage collector may close a stream at any point, so nothing here takes a shared lock.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from contextvars import Context
from weakref import WeakKeyDictionary

from surestep._scheduling import Job, Lane

_TICK = 0.05
_PATIENCE = 10.0  # Letting go may need an event loop that the waiter is holding up.

_idle: set[Idling] = set()
_watching = threading.Lock()
_collector: int | None = None
"""The thread in which the garbage collector is running."""


class Idling:
    """One spell of idleness, which ends with a call of ``let_go`` unless it is cancelled."""

    ending = False

    def __init__(
        self, backend: object, thread_id: str, let_go: Callable[[], None], seconds: float
    ) -> None:
        self.backend, self.thread_id = backend, thread_id
        self.renew(seconds)
        self._unclaimed = [let_go]  # Popping a list is atomic.
        self._lasting = threading.Lock()
        self._lasting.acquire()
        _idle.add(self)
        if _watching.acquire(blocking=False):
            _start_watching()

    def renew(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def cancel(self) -> bool:
        """Tell whether it was in time."""
        return self._finish(let_go=False)

    def end(self) -> None:
        """Return once the hold has been let go of, unless it is not safe to wait here."""
        if _collector == threading.get_ident() or sys.is_finalizing():
            self.deadline = 0  # This thread may have the very lock or connection that it takes.
        elif not self._finish(let_go=True):
            self.wait(_PATIENCE)

    def wait(self, timeout: float) -> None:
        if self._lasting.acquire(timeout=timeout):
            self._lasting.release()

    def _finish(self, *, let_go: bool) -> bool:
        try:
            call = self._unclaimed.pop()
        except IndexError:
            return False
        try:
            if let_go:
                call()
        finally:
            _idle.discard(self)
            self._lasting.release()
        return True


def settle(thread_id: str, *, patient: bool) -> bool:
    """End the idle holds on this id whose time is up, and tell whether there were any.

    If ``patient``, wait to see whether it is.
    """
    ended = False
    for idling in _idle.copy():
        if idling.thread_id == thread_id:
            if patient:
                idling.wait(max(idling.deadline - time.monotonic(), 0))
            if idling.deadline <= time.monotonic():
                idling.end()
                ended = True
    return ended


def end_all(backend: object) -> None:
    for idling in _idle.copy():
        if idling.backend is backend:
            idling.end()


def _start_watching() -> None:
    try:
        if _note_collector not in gc.callbacks:
            gc.callbacks.append(_note_collector)
        threading.Thread(target=_watch, name="surestep", daemon=True).start()
    except BaseException:
        _watching.release()
        raise


def _watch() -> None:
    # One for each database, since any of them may be slow.
    lanes: WeakKeyDictionary[object, Lane] = WeakKeyDictionary()
    while True:
        time.sleep(_TICK)
        try:
            _end_overdue(lanes)
        finally:
            _watching.release()
        if not (_idle and _watching.acquire(blocking=False)):
            return


def _end_overdue(lanes: WeakKeyDictionary[object, Lane]) -> None:
    now = time.monotonic()
    for idling in _idle.copy():
        if idling.deadline <= now and not idling.ending:
            idling.ending = True
            job = Job(Context(), idling.end, (), lambda job: None)
            lanes.setdefault(idling.backend, Lane(8)).submit(job)


def _note_collector(phase: str, info: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


def _disown_after_fork() -> None:
    global _watching
    _watching = threading.Lock()
    while _idle:
        idling = _idle.pop()
        idling._unclaimed, idling._lasting = [], threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
