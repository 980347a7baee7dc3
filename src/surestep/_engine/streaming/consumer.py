"""Tracks who reads a stream, to recognise the reader's own calls on the stream's thread."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any
from weakref import ref

from surestep._scheduling import BLOCKING, Scheduler, current_scheduler

_read_here: ContextVar[tuple[ref[Consumer], ...]] = ContextVar("read_here", default=())


class Consumer:
    _scheduler: Scheduler = BLOCKING
    _caller: object = None
    """The async task, or outside an event loop the OS thread, that is handling a chunk."""
    wrapped = False
    """Whether a Runnable passes the chunks on, and so hides the reader's context."""

    def __init__(self, outer: Consumer | None = None) -> None:
        """``outer`` is the reader of the events that this stream is turned into."""
        self._outer = outer

    def takes_chunk(self) -> None:
        scheduler = self._scheduler = current_scheduler()
        self._caller = scheduler.caller()
        if not scheduler.is_async and ref(self) not in (marks := _read_here.get()):
            _read_here.set((ref(self), *(mark for mark in marks if mark())))

    def comes_back(self) -> None:
        self._caller = None

    async def read(self, events: Any) -> AsyncIterator[Any]:
        """Pass on an async generator's items, and record which task takes them."""
        async with aclosing(events):
            async for event in events:
                self.takes_chunk()
                yield event

    def is_calling(self) -> bool:
        if self._outer and self._outer.is_calling():
            return True
        scheduler = current_scheduler()
        if self._caller is None or self._caller is not scheduler.caller():
            return False
        # A server's pool may lend the reader's thread to another request, in another context.
        may_be_lent = not scheduler.is_async and self._caller is not threading.main_thread()
        return not may_be_lent or self.wrapped or ref(self) in _read_here.get()

    def is_cancelled(self) -> bool:
        return self._scheduler.is_cancelled(self._caller)
