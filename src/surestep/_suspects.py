"""Tells the run that crashes its process from those that were only beside it.

A crash costs every run in the process an attempt. So runs that have lost several are split into
groups, of which a process runs one at a time. Each further loss halves a run's group, and it makes
its last attempts with no other suspect beside it.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from hashlib import sha256

SUSPECT_AFTER, ALONE_AFTER = 2, 8
MAX_LOST_ATTEMPTS = 10
"""After so many, the run itself is taken to be the cause."""


def _group_of(run_id: str, lost_attempts: int) -> Hashable:
    if lost_attempts >= ALONE_AFTER:
        return run_id
    return lost_attempts, sha256(run_id.encode()).digest()[0] % 2 ** (lost_attempts - 1)


class Suspects:
    """Those of one process."""

    def __init__(self) -> None:
        self._groups: Counter[Hashable] = Counter()  # The oldest has the turn.
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def turn(self, run_id: str, lost_attempts: int) -> AsyncIterator[None]:
        """Enter this before an attempt is counted, since a crash must not cost those who wait."""
        if lost_attempts < SUSPECT_AFTER:
            yield
            return
        group = _group_of(run_id, lost_attempts)
        self._groups[group] += 1
        try:
            while next(iter(self._groups)) != group:
                await self._changed.wait()
            yield
        finally:
            self._groups -= Counter([group])
            self._changed.set()
            self._changed = asyncio.Event()
