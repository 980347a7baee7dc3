"""Waiting, tasks and OS threads behind one interface: on asyncio, on trio, or by blocking."""

import sys
import threading
from typing import Any

from surestep._scheduling.base import (
    DONE,
    Cancelled,
    CancelScope,
    Group,
    Scheduler,
    Wakeup,
    drive,
    within,
)
from surestep._scheduling.blocking import BLOCKING
from surestep._scheduling.collector import outside_collector
from surestep._scheduling.semaphore import Semaphore
from surestep._scheduling.threads import Job, ThreadPool, spawn

__all__ = [
    "BLOCKING",
    "DONE",
    "CancelScope",
    "Cancelled",
    "Group",
    "Job",
    "Scheduler",
    "Semaphore",
    "ThreadPool",
    "Wakeup",
    "current_scheduler",
    "drive",
    "outside_collector",
    "spawn",
    "within",
]

_local = threading.local()


def current_scheduler() -> Scheduler:
    """Return the scheduler of this thread's running event loop, or `BLOCKING` if it has none."""
    # Neither library is imported until the program has imported it. If another OS thread is halfway
    # through importing one, this OS thread cannot be running it.
    asyncio: Any = sys.modules.get("asyncio")
    trio: Any = sys.modules.get("trio.lowlevel")
    on_trio = trio is not None and hasattr(trio, "in_trio_task") and trio.in_trio_task()
    loop: Any = trio.current_trio_token() if on_trio else None
    if loop is None and hasattr(asyncio, "get_running_loop"):
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return BLOCKING
    if loop is None:
        return BLOCKING
    scheduler: Any = getattr(_local, "scheduler", None)
    if scheduler is None or scheduler.loop is not loop:
        if on_trio:
            from surestep._scheduling.on_trio import TrioScheduler

            scheduler = TrioScheduler(loop)
        else:
            from surestep._scheduling.on_asyncio import AsyncioScheduler

            scheduler = AsyncioScheduler(loop)
        _local.scheduler = scheduler
    return scheduler  # type: ignore[no-any-return]
