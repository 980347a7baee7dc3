"""Calls into an asyncio loop from other threads, at less cost than `call_soon_threadsafe`.

That empties its socket after the callback. By then a resumed task has handed its next job to a
thread, and the two pass the GIL back and forth. An inbox is emptied first, in one system call.
"""

from __future__ import annotations

import asyncio
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

Post = Callable[[Callable[[], None]], object]

# Each lives as long as its loop reads from it.
_inboxes: weakref.WeakValueDictionary[int, _Inbox] = weakref.WeakValueDictionary()


class _Inbox:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[Callable[[], None]] = deque()
        self._signal = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._signal).atexit = False
        Context().run(loop.add_reader, self._signal, self._deliver)  # or it would keep this run

    def post(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        os.eventfd_write(self._signal, 1)

    def _deliver(self) -> None:
        with suppress(BlockingIOError):  # a nested run of the loop has been here
            os.eventfd_read(self._signal)
        # Not made here, since a task may run the loop anew, which could then not deliver.
        for _ in range(len(self._calls)):
            self._loop.call_soon(self._calls.popleft())


def poster(loop: asyncio.AbstractEventLoop) -> Post:
    """Return the quickest way for other threads to call into the running loop."""
    try:
        return (_inboxes.get(id(loop)) or _inboxes.setdefault(id(loop), _Inbox(loop))).post
    except (AttributeError, NotImplementedError, OSError):  # only Linux has eventfd
        return loop.call_soon_threadsafe
