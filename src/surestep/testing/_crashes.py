"""A saver whose process dies at a chosen save."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import attrs

from surestep._storage.ownership import Owner
from surestep._storage.session import Session
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.testing._probe import Probe


@attrs.frozen
class CrashPoint:
    save: int
    """Counted from 1, over all the runs of a thread."""
    stored: bool
    """Whether that save gets through."""

    def __str__(self) -> str:
        return f"{'after' if self.stored else 'before'} save {self.save}"


class MortalSaver(InMemorySaver):
    def __init__(
        self, serde: SerializerProtocol | None, probe: Probe, fatal: CrashPoint | None
    ) -> None:
        super().__init__(serde=serde)
        self.saves: list[int] = []
        """For each save, the number of tasks that had started."""
        self._probe, self._fatal = probe, fatal

    def claim(self, thread_id: str, owner: Owner) -> Session:
        return cast(Session, _Session(cast(Session, super().claim(thread_id, owner)), self))

    def save_through(self, session: Session, packed: Sequence[Any]) -> None:
        if self._probe.crashed:
            raise self._probe.crash()
        self.saves.append(len(self._probe.started))
        fatal = self._fatal if self._fatal and self._fatal.save == len(self.saves) else None
        if fatal is None or fatal.stored:
            session.write(packed)
        if fatal:
            raise self._probe.crash()


@attrs.frozen
class _Session:
    _session: Session
    _saver: MortalSaver

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def write(self, packed: Sequence[Any]) -> None:
        self._saver.save_through(self._session, packed)
