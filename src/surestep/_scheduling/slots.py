"""A semaphore that tasks and threads can share."""

from __future__ import annotations

import os
import threading
from collections import deque

from surestep._scheduling.base import Bell, Scheduler

# One lock for all, because a waiter queues at several pools at once.
_lock = threading.Lock()


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class _Waiter:
    granted: Slots | None = None
    gone = False

    def __init__(self, bell: Bell) -> None:
        self.bell = bell


class Slots:
    def __init__(self, free: int) -> None:
        self._free = free
        self._waiters: deque[_Waiter] = deque()

    def release(self) -> None:
        with _lock:
            while self._waiters:
                waiter = self._waiters.popleft()
                if not waiter.gone:
                    waiter.granted, waiter.gone = self, True
                    break
            else:
                self._free += 1
                return
        waiter.bell.ring()

    @staticmethod
    async def acquire(scheduler: Scheduler, *pools: Slots) -> Slots:
        """Take a slot from whichever pool has one first, and return that pool."""
        with _lock:
            for pool in pools:
                if pool._free:
                    pool._free -= 1
                    return pool
            waiter = _Waiter(scheduler.bell())
            for pool in pools:
                pool._waiters.append(waiter)
        try:
            while waiter.granted is None:
                await waiter.bell.wait()
        except BaseException:
            with _lock:
                waiter.gone = True
            if waiter.granted:
                waiter.granted.release()
            raise
        return waiter.granted
