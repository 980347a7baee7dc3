"""Holds tasks at their start, and lets them go in a chosen order.

A choice is made only when nothing else is *moving*, so that it is a choice among all the tasks
that could run. A task or a run counts as moving only until a deadline. A task that waits for
another task therefore delays the next choice, but cannot prevent it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from time import monotonic
from typing import Any

import attrs

from surestep._scheduling import Scheduler, Wakeup

_POLL = 0.02

Choose = Callable[[Sequence[str]], str]
"""Picks the next task from the labels of those that wait, which come in the usual order."""


def preferring(order: Sequence[str]) -> Choose:
    """Start the tasks in ``order`` as early as they can, and the rest in the usual order."""
    places = {label: place for place, label in enumerate(order)}
    return lambda labels: min(labels, key=lambda label: places.get(label, len(places)))


@attrs.frozen
class Schedule:
    choose: Choose = itemgetter(0)
    together: bool = False
    """Whether a task starts without waiting for the task before it to finish."""


class Conductor:
    def __init__(self, schedule: Schedule, patience: float) -> None:
        self.patience = patience
        """The seconds after which a running task is taken to be waiting for another."""
        self.chosen: dict[str, None] = {}
        """The tasks in the order in which they last started."""
        self.rivals: dict[str, None] = {}
        """The tasks that have waited at the same time as another."""
        self._schedule = schedule
        self._lock = threading.RLock()
        self._waiting: dict[str, tuple[Any, Wakeup]] = {}
        self._moving: dict[Hashable, float] = {}
        self._has_failed: dict[Hashable, Callable[[], bool]] = {}

    def expect(self, mover: Hashable, seconds: float | None = None) -> None:
        """Make no choice until ``mover`` comes to `rest`, or for ``seconds`` at most."""
        with self._lock:
            self._moving[mover] = monotonic() + (seconds or self.patience)

    def rest(self, mover: Hashable) -> None:
        with self._lock:
            self._moving.pop(mover, None)

    def enter(
        self, label: str, rank: Any, scheduler: Scheduler, has_failed: Callable[[], bool]
    ) -> Wakeup:
        """Add a task to those that wait. ``rank`` gives its place in the usual order.

        The engine reports a failed task only when its siblings have ended, so this is polled.
        """
        wakeup = scheduler.wakeup()
        with self._lock:
            self._has_failed[label] = has_failed
            self._waiting[label] = rank, wakeup
        return wakeup

    async def wait(self, label: str, wakeup: Wakeup) -> None:
        """Return when it is this task's turn."""
        try:
            while True:
                with self._lock:
                    left = self._advance()
                    if label not in self._waiting:
                        return
                    first = next(iter(self._waiting)) == label
                # The first waiter keeps the time. The others do so if its event loop is blocked.
                await wakeup.wait(min(left, _POLL) if first else self.patience)
        finally:
            with self._lock:
                self._waiting.pop(label, None)
            self.nudge()

    def nudge(self) -> None:
        """Have the first waiting task look again at what is moving."""
        with self._lock:
            for _, wakeup in self._waiting.values():
                return wakeup.set()

    def dismiss(self) -> None:
        """Let all tasks go, and forget what was moving."""
        with self._lock:
            self._moving.clear()
            while self._waiting:
                self._waiting.popitem()[1][1].set()

    def _advance(self) -> float:
        """Start what may start, and return the seconds until the next choice."""
        waiting = self._waiting
        while waiting:
            movers = (it for it in self._moving if not self._has_failed.get(it, bool)())
            if (left := max(map(self._moving.__getitem__, movers), default=0) - monotonic()) > 0:
                return left
            labels = sorted(waiting, key=lambda label: waiting[label][0])
            if len(labels) > 1:
                self.rivals |= dict.fromkeys(labels)
            label = self._schedule.choose(labels)
            self.chosen[label] = self.chosen.pop(label, None)
            if not self._schedule.together:
                self.expect(label)
            waiting.pop(label)[1].set()
        return 0
