"""A semaphore that tasks and threads can share."""

from __future__ import annotations

import os
import threading
from collections import deque

from surestep._scheduling.base import Scheduler, Wakeup

# All semaphores share one lock, because a waiter queues at several of them at once.
_lock = threading.Lock()


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class _Waiter:
    granted: Semaphore | None = None
    gone = False

    def __init__(self, wakeup: Wakeup) -> None:
        self.wakeup = wakeup


class Semaphore:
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
        waiter.wakeup.set()

    @staticmethod
    async def acquire(scheduler: Scheduler, *semaphores: Semaphore) -> Semaphore:
        """Take a slot from the first semaphore that has one free, and return that semaphore."""
        with _lock:
            for semaphore in semaphores:
                if semaphore._free:
                    semaphore._free -= 1
                    return semaphore
            waiter = _Waiter(scheduler.wakeup())
            for semaphore in semaphores:
                semaphore._waiters.append(waiter)
        try:
            while waiter.granted is None:
                await waiter.wakeup.wait()
        except BaseException:
            with _lock:
                waiter.gone = True
            if waiter.granted:
                waiter.granted.release()
            raise
        return waiter.granted
