"""A saver whose process dies at a chosen save."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import attrs

from surestep._storage.ownership import Owner
from surestep._storage.session import Session
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.testing._probe import Halt, Probe


@attrs.frozen
class CrashPoint:
    save: int
    """Counted from 1, over all the runs of a thread."""
    stored: bool
    """Whether that save gets through."""

    def __str__(self) -> str:
        return f"{'after' if self.stored else 'before'} save {self.save}"


def holds_new_work(saves: Sequence[int], number: int) -> bool:
    """Tell whether a task ran since the save before. Otherwise a crash loses only input."""
    return number > 1 and saves[number - 1] > saves[number - 2]


class MortalSaver(InMemorySaver):
    def __init__(
        self,
        serde: SerializerProtocol | None,
        probe: Probe,
        crash_at: Callable[[int], CrashPoint | None],
    ) -> None:
        """``crash_at`` takes the number of each save, and says whether the process dies there."""
        super().__init__(serde=serde)
        self.saves: list[int] = []
        """For each save, the number of tasks that had started."""
        self._probe, self._crash_at = probe, crash_at

    def claim(self, thread_id: str, owner: Owner) -> Session:
        return cast(Session, _Session(cast(Session, super().claim(thread_id, owner)), self))

    def save_through(self, session: Session, packed: Sequence[Any]) -> None:
        if self._probe.crashed:
            raise Halt
        self.saves.append(len(self._probe.started))
        fatal = self._crash_at(len(self.saves))
        saved = fatal is None or fatal.stored or not holds_new_work(self.saves, fatal.save)
        if saved:
            session.write(packed)
        if fatal:
            raise self._probe.crash(saved=saved)


@attrs.frozen
class _Session:
    _session: Session
    _saver: MortalSaver

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def write(self, packed: Sequence[Any]) -> None:
        self._saver.save_through(self._session, packed)
