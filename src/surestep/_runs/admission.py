"""Decides when a run may begin in this process.

Two things hold a run back. One is the limit on concurrent runs. The other is the search for a run
that crashes its process. A crash costs every run in the process an attempt, so runs that have lost
several attempts are split into groups, and only one group runs at a time. Each further loss halves
a run's group, and a run makes its last attempts with no other suspect beside it.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack
from hashlib import sha256

SUSPECT_AFTER, ALONE_AFTER = 2, 8
MAX_LOST_ATTEMPTS = 10
"""After this many lost attempts, the run itself is taken to be the cause."""


def _group_of(run_id: str, lost_attempts: int) -> Hashable:
    if lost_attempts >= ALONE_AFTER:
        return run_id
    return lost_attempts, sha256(run_id.encode()).digest()[0] % 2 ** (lost_attempts - 1)


class Admission:
    def __init__(self, limit: int | None) -> None:
        self._slots = asyncio.Semaphore(limit) if limit else None
        self._groups: Counter[Hashable] = Counter()  # Only the oldest group runs.
        self._changed = asyncio.Event()

    def must_wait(self, lost_attempts: int) -> bool:
        return self._slots is not None or lost_attempts >= SUSPECT_AFTER

    async def enter(self, run_id: str, lost_attempts: int, place: ExitStack) -> None:
        """Wait until the run may begin. Closing ``place`` lets the next run begin.

        Call this before the attempt is counted, since a crash must not cost waiting runs an
        attempt.
        """
        if lost_attempts >= SUSPECT_AFTER:
            group = _group_of(run_id, lost_attempts)
            self._groups[group] += 1
            place.callback(self._leave, group)
            while next(iter(self._groups)) != group:
                await self._changed.wait()
        if self._slots:
            await self._slots.acquire()
            place.callback(self._slots.release)

    def _leave(self, group: Hashable) -> None:
        self._groups -= Counter([group])
        self._changed.set()
        self._changed = asyncio.Event()
