"""Notices when the event loop is blocked, and logs the node and the code that are blocking it.

The loop notes the time on each tick. An OS thread watches that time, so the line is logged while
the blocking code is still on the stack, and also if that code never returns.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from time import monotonic
from types import FrameType

from surestep._runs.origin import origin
from surestep._scheduling import Scheduler

log = logging.getLogger("surestep.stalls")

STALL = 0.5
"""The seconds without a tick that count as a stall."""
_TICK = 0.1
_FRAMES_SHOWN = 12


@contextmanager
def watching_for_stalls(count: Callable[[float], None] = lambda seconds: None) -> Iterator[None]:
    """Watch the running event loop. ``count`` gets the length of each stall, once it is over."""
    loop, loop_thread, is_over = (
        asyncio.get_running_loop(),
        threading.get_ident(),
        threading.Event(),
    )
    ticked_at = monotonic()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal ticked_at, timer
        before, ticked_at = ticked_at, monotonic()
        if ticked_at - before > STALL:
            count(ticked_at - before)
        timer = loop.call_later(_TICK, tick)

    def watch() -> None:
        reported = None
        while not is_over.wait(_TICK):
            since = ticked_at
            is_new_stall = since != reported and monotonic() - since > STALL
            if is_new_stall and (frame := sys._current_frames().get(loop_thread)):
                reported = since
                _context_at(frame, loop).copy().run(_report, frame, monotonic() - since)

    timer = loop.call_later(_TICK, tick)
    threading.Thread(target=watch, name="surestep stalls", daemon=True).start()
    try:
        yield
    finally:
        timer.cancel()
        is_over.set()


def _context_at(frame: FrameType, loop: asyncio.AbstractEventLoop) -> Context:
    """Return the context variables of the code that another OS thread is running."""
    # A step's only node has no asyncio task of its own. The scheduler runs it in a context.
    for outer, _ in traceback.walk_stack(frame):
        is_scheduler = outer.f_globals.get("__name__") == Scheduler.__module__
        if is_scheduler and isinstance(context := outer.f_locals.get("context"), Context):
            return context
    # `Task.get_context` needs Python 3.12.
    held = gc.get_referents(asyncio.current_task(loop))
    return next((part for part in held if isinstance(part, Context)), Context())


def _report(frame: FrameType, seconds: float) -> None:
    node = origin().get("node")
    log.warning(
        "%s has blocked the event loop for %.1f seconds, so every run and request is waiting. "
        "Move blocking calls to a plain `def` node, or to asyncio.to_thread. The loop is at:\n%s",
        f"Node {node!r}" if node else "Code outside any node",
        seconds,
        "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip(),
    )
