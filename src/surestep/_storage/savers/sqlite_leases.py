"""Records who owns the threads of a SQLite database, in a second database beside the first.

Leases matter only while their processes live, so they need not wait for the disk. In a separate
database, they are also safe from the user's own connection and transactions.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from weakref import finalize

from surestep._storage.ownership import Renewal, Rival
from surestep._storage.savers import locks
from surestep._storage.sql import Schema
from surestep._storage.sql.sqlite import SqliteDatabase
from surestep.errors import StorageError

_SCHEMA = Schema(
    part="leases",
    version=1,
    statements={
        "sqlite": [
            "CREATE TABLE surestep_leases (thread INTEGER PRIMARY KEY, token INTEGER, "
            "process INTEGER, sign REAL, lease REAL, stopping INTEGER, asked INTEGER, "
            "finished INTEGER)"
        ]
    },
)
_FIND = "SELECT token, process, sign, lease, stopping, finished FROM surestep_leases WHERE thread=?"
_TAKE = "REPLACE INTO surestep_leases VALUES (?, ?, ?, ?, ?, ?, FALSE, ?)"
_OURS = "WHERE thread = ? AND token = ?"
_RENEW = f"UPDATE surestep_leases SET sign = ?, stopping = ? {_OURS} RETURNING token, asked"
_RELEASE = (
    f"UPDATE surestep_leases SET token = NULL, sign = ?, finished = IFNULL(?, finished) {_OURS}"
)
_ASK = f"UPDATE surestep_leases SET asked = TRUE {_OURS}"
_SWEEP = "DELETE FROM surestep_leases WHERE token IS NULL AND sign < ? - 60"


def _key(thread_id: str) -> int:
    return int.from_bytes(sha256(ascii(thread_id).encode()).digest()[:8], signed=True)


class Leases:
    def __init__(self, path: str) -> None:
        """``path`` is the file of the threads' database, or empty if that database has no file."""
        self.address = path or id(self)
        self._path = path
        beside = locks.create_beside(path, "-leases") if path else ":memory:"
        self._database = SqliteDatabase(beside, _SCHEMA, durable=False)
        finalize(self, self._database.close).atexit = False  # A saver need not be closed.

    def take(
        self, thread_id: str, token: int, lease: float, stopping: bool
    ) -> tuple[bool, int | None] | Rival:
        """Take the lease, or return the rival that holds it.

        On success, return whether a live process was displaced, and the last finished owner's
        token.
        """
        process = locks.lock(self._path, token) if self._path else os.getpid()
        key = _key(thread_id)
        with self._database.transaction() as tx:
            [found] = tx.execute(_FIND, (key,)) or [(None,) * 6]
            rival, its_process, sign, its_lease, is_stopping, finished = found
            is_alive, now = rival is not None and self._is_alive(its_process), time.time()
            if is_alive and now <= sign + its_lease:
                locks.unlock(self._path, token)
                return Rival(rival, sign, now, bool(is_stopping))
            tx.execute(_TAKE, (key, token, process, now, lease, stopping, finished))
            if token % 251 == 0:  # Sweep now and then. Only waiting calls read a released row.
                tx.execute(_SWEEP, (now,))
        return is_alive, finished

    def _is_alive(self, process: int) -> bool:
        return locks.is_locked(self._path, process) if self._path else process == os.getpid()

    def renew(self, renewals: Sequence[Renewal]) -> dict[int, bool]:
        now = time.time()
        asked: dict[int, bool] = {}
        with self._database.transaction() as tx:
            for thread_id, token, age, stopping in renewals:
                asked.update(tx.execute(_RENEW, (now - age, stopping, _key(thread_id), token)))
        return asked

    def ask_to_stop(self, thread_id: str, token: int) -> None:
        self._database.execute(_ASK, (_key(thread_id), token))

    def release(self, thread_id: str, token: int, stopped: bool) -> None:
        with suppress(StorageError):
            finished = None if stopped else token
            self._database.execute(_RELEASE, (time.time(), finished, _key(thread_id), token))
        locks.unlock(self._path, token)

    def close(self) -> None:
        if self._path:
            self._database.close()
