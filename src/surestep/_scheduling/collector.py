"""Keeps clean-up out of the garbage collector.

The collector finalizes a forgotten generator at any point in any OS thread. That thread may hold a
lock, or may be running the very node that closing the stream would wait for.
"""

import _thread
import gc
import sys
from collections.abc import Callable

_collecting: int | None = None
"""The thread in which the collector is running."""


def _note(phase: str, info: object) -> None:
    global _collecting
    _collecting = _thread.get_ident() if phase == "start" else None


gc.callbacks.append(_note)


def outside_collector(work: Callable[[], None]) -> None:
    """Call ``work`` now if that is safe, and otherwise in a new thread."""
    if sys.is_finalizing():
        return
    if _collecting == _thread.get_ident():
        _thread.start_new_thread(work, ())  # Unlike `threading`, this takes no lock.
    else:
        work()
