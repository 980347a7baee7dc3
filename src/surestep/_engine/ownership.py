"""A run, as the ownership rule sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from surestep._scheduling import Scheduler

if TYPE_CHECKING:
    from surestep._engine.run import Run


class Activity:
    def __init__(self, run: Run) -> None:
        self.run = run

    def is_read_by_caller(self) -> bool:
        return self.run.stream is not None and self.run.stream.is_read_by_caller()

    def is_pausing(self) -> bool:
        return self.run.stalled

    def is_cancelled(self) -> bool:
        return False

    def cancel(self, error: Exception) -> None:
        self.run.scope.cancel(error)

    async def save(self, scheduler: Scheduler) -> None:
        if self.run.journal:
            await self.run.journal.close(scheduler)
