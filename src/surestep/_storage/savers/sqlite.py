"""Owning and changing threads on SQLite."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any
from weakref import WeakValueDictionary

from surestep._storage.numbers import unique_number
from surestep._storage.ownership import Renewal, Rival
from surestep._storage.rows import KINDS, Fields, Grant, Removal, overtaken
from surestep._storage.savers.sqlite_leases import Leases
from surestep._storage.savers.tables import ON_CONFLICT, SCHEMA, TABLES, SqlBackend, listed
from surestep._storage.sql.sqlite import Link, SqliteDatabase
from surestep.errors import StorageError

_SOME_PIECES = (
    "surestep_pieces WHERE thread_id = ? AND id IN (SELECT value FROM json_each('[' || ? || ']'))"
)
_PATH = "SELECT file FROM pragma_database_list WHERE name = 'main'"
_REVISION = "SELECT revision FROM surestep_threads WHERE thread_id = ?"
# Unlike INSERT OR REPLACE, these leave the index alone: one page less to flush.
_REVISE = (
    "INSERT INTO surestep_threads (revision, thread_id) VALUES (?, ?) "
    "ON CONFLICT (thread_id) DO UPDATE SET revision = excluded.revision"
)
_FIRST_REVISION = f"{_REVISE} WHERE revision IS ?"
_NEXT_REVISION = "UPDATE surestep_threads SET revision = ? WHERE thread_id = ? AND revision = ?"
_INSERT = {
    width: f"INSERT INTO {TABLES[kind]} VALUES (?{', ?' * width}) {ON_CONFLICT[kind]}"
    for width, kind in KINDS.items()
}

# The leases of each database that has no file, by the id of its connection.
_leases_in_memory: WeakValueDictionary[int, Leases] = WeakValueDictionary()


class SqliteBackend(SqlBackend):
    PIECES_BY_ID = f"SELECT id, refs, format, data FROM {_SOME_PIECES}"
    database: SqliteDatabase
    _opened_leases: Leases | None = None

    def __init__(self, source: Any) -> None:
        super().__init__(SqliteDatabase(source, SCHEMA))

    @property
    def _leases(self) -> Leases:
        if self._opened_leases is None:
            [(path,)] = self.database.execute(_PATH)
            if os.path.isfile(path):  # A database in memory may have a name too.
                self._opened_leases = Leases(os.path.realpath(path))
            else:
                key = id(self.database.connection)
                self._opened_leases = _leases_in_memory.setdefault(key, Leases(""))
        return self._opened_leases

    @property
    def address(self) -> Hashable:
        return self._leases.address

    def claim(self, thread_id: str, token: int, lease: float, stopping: bool) -> Grant | Rival:
        try:
            taken = self._leases.take(thread_id, token, lease, stopping)
            if isinstance(taken, Rival):
                return taken
            displaces, finished = taken
            if displaces:  # A new revision keeps the old owner from writing any more.
                self.database.execute(_REVISE, (unique_number(), thread_id))
            [(revision,)] = self.database.execute(_REVISION, (thread_id,)) or [(None,)]
        except BaseException as error:
            if self._opened_leases:
                self.release(thread_id, token, stopped=True)
            if isinstance(error, OSError):
                raise StorageError(f"Cannot lock thread {thread_id!r}: {error}") from error
            raise
        return Grant(revision, finished)

    def renew(self, renewals: Sequence[Renewal], *, insist: bool) -> dict[int, bool]:
        return self._leases.renew(renewals)

    def ask_to_stop(self, thread_id: str, token: int) -> None:
        self._leases.ask_to_stop(thread_id, token)

    def release(self, thread_id: str, token: int, stopped: bool) -> None:
        self._leases.release(thread_id, token, stopped)

    def add(self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]) -> int:
        with self.database.transaction() as tx:
            revision = _fence(tx, thread_id, revision)
            for width, alike in groupby(rows, len):
                tx.execute_many(_INSERT[width], [(thread_id, *row) for row in alike])
        return revision

    def remove(
        self, thread_id: str, token: int, revision: int | None, what: Removal | None
    ) -> int | None:
        with self.database.transaction() as tx:
            revision = _fence(tx, thread_id, revision)
            if what is None:
                for table in (*TABLES.values(), "surestep_threads"):
                    tx.execute(f"DELETE FROM {table} WHERE thread_id = ?", (thread_id,))
            else:
                for table in ("surestep_checkpoints", "surestep_writes"):
                    tx.execute_many(
                        f"DELETE FROM {table} WHERE thread_id = ? AND ns = ? AND checkpoint_id = ?",
                        [(thread_id, *address) for address in what.checkpoints],
                    )
                tx.execute(f"DELETE FROM {_SOME_PIECES}", (thread_id, listed(what.pieces)))
        self.database.shrink()
        return None if what is None else revision

    def close(self) -> None:
        super().close()
        if self._opened_leases:
            self._opened_leases.close()


def _fence(tx: Link, thread_id: str, revision: int | None) -> int:
    """Give the thread a new revision. Raise if the revision has changed since this owner saw it."""
    new, sql = unique_number(), _FIRST_REVISION if revision is None else _NEXT_REVISION
    if not tx.change(sql, (new, thread_id, revision)):
        raise overtaken(thread_id)
    return new
