"""What has been copied, so that another run neither repeats a copy nor undoes later work."""

import hashlib
from collections.abc import Mapping
from typing import Literal, NamedTuple

from surestep._storage.sql import Database
from surestep._storage.sql.database import Statement
from surestep.migrate._values import Unconvertible

_CREATE = (
    "CREATE TABLE IF NOT EXISTS surestep_migrated "
    "(name TEXT PRIMARY KEY, source TEXT NOT NULL, target TEXT NOT NULL)"
)
_RECORD = (
    "INSERT INTO surestep_migrated VALUES (?, ?, ?) "
    "ON CONFLICT (name) DO UPDATE SET source = excluded.source, target = excluded.target"
)
_ENCRYPTED = "+encrypted"
"""Ends the stored mark of the source, if the copy was encrypted."""

Verdict = Literal["copy", "leave", "compare"]


class Marks(NamedTuple):
    """For each side, a text that changes whenever that side does. Empty if it has nothing."""

    source: str
    target: str


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class Ledger:
    def __init__(self, database: Database, *, encrypts: bool) -> None:
        self._database, self._encrypts = database, encrypts
        database.execute(_CREATE)

    def verdict(self, name: str, now: Marks) -> Verdict:
        """Say what to do with a thread or an item.

        It is to be compared if the target has it without an entry here: that is somebody else's,
        unless an earlier run stopped between making a copy and recording it.
        """
        then = self._entry(name)
        if then and not then.source:  # Its copy was being replaced.
            return "copy" if now.target in ("", then.target) else "compare"
        if then and then.source == now.source:
            return "copy" if then.target == now.target and self.needs_encrypting(name) else "leave"
        if then and then.target != now.target:
            raise Unconvertible(
                "It has changed on both sides since it was copied. The target's version is kept."
            )
        return "copy" if then or not now.target else "compare"

    def is_untouched(self, name: str, target: str) -> bool:
        """Tell whether what has that mark in the target is a copy, just as it was made."""
        then = self._entry(name)
        return then is not None and then.target == target

    def has(self, name: str) -> bool:
        return self._entry(name) is not None

    def needs_encrypting(self, name: str) -> bool:
        """Tell whether a copy was made without a key, as in a rehearsal, and there is one now."""
        stored = self._stored(name) if self._encrypts else None
        return stored is not None and not stored.source.endswith(_ENCRYPTED)

    def _entry(self, name: str) -> Marks | None:
        stored = self._stored(name)
        return stored and Marks(stored.source.removesuffix(_ENCRYPTED), stored.target)

    def _stored(self, name: str) -> Marks | None:
        rows = self._database.execute(
            "SELECT source, target FROM surestep_migrated WHERE name = ?", (name,)
        )
        return Marks(*rows[0]) if rows else None

    def recording(self, name: str, marks: Marks) -> Statement:
        return _RECORD, (name, marks.source + _ENCRYPTED * self._encrypts, marks.target)

    def record(self, entries: Mapping[str, Marks]) -> None:
        with self._database.transaction() as tx:
            for name, marks in entries.items():
                tx.defer(*self.recording(name, marks))
