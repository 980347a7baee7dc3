"""Holding and changing threads on SQLite."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from surestep._storage.savers import locks as _locks
from surestep._storage.savers.rows import KINDS, Fields, Removal, overtaken, unique_number
from surestep._storage.savers.tables import ON_CONFLICT, SCHEMA, TABLES, SqlBackend, listed
from surestep._storage.sql.sqlite import Link, SqliteDatabase
from surestep.errors import StorageError, ThreadBusyError

_SOME_PIECES = (
    "surestep_pieces WHERE thread_id = ? AND id IN (SELECT value FROM json_each('[' || ? || ']'))"
)
# Unlike INSERT OR REPLACE, these leave the index alone: one page less to flush.
_FIRST_WRITER = (
    "INSERT INTO surestep_threads (writer, thread_id) VALUES (?, ?) "
    "ON CONFLICT (thread_id) DO UPDATE SET writer = excluded.writer WHERE writer IS ?"
)
_NEXT_WRITER = "UPDATE surestep_threads SET writer = ? WHERE thread_id = ? AND writer = ?"
_INSERT = {
    width: f"INSERT INTO {TABLES[kind]} VALUES (?{', ?' * width}) {ON_CONFLICT[kind]}"
    for width, kind in KINDS.items()
}


class SqliteBackend(SqlBackend):
    PIECES_BY_ID = f"SELECT id, refs, format, data FROM {_SOME_PIECES}"
    database: SqliteDatabase

    def __init__(self, source: Any) -> None:
        super().__init__(SqliteDatabase(source, SCHEMA))

    @cached_property
    def _place(self) -> _locks.Place:
        sql = "SELECT file FROM pragma_database_list WHERE name = 'main'"
        [(path,)] = self.database.execute(sql)
        return os.path.realpath(path) if path else id(self.database.connection)

    def acquire(self, thread_id: str, token: int) -> int | None:
        try:
            if not _locks.lock(self._place, thread_id, token):
                raise ThreadBusyError(thread_id)
        except OSError as error:
            raise StorageError(f"Cannot lock thread {thread_id!r}: {error}") from error
        try:
            sql = "SELECT writer FROM surestep_threads WHERE thread_id = ?"
            found = self.database.execute(sql, (thread_id,))
        except BaseException:
            self.release(thread_id, token)
            raise
        return found[0][0] if found else None

    def release(self, thread_id: str, token: int) -> None:
        _locks.unlock(self._place, thread_id, token)

    def add(self, thread_id: str, token: int, writer: int | None, rows: Sequence[Fields]) -> int:
        with self.database.transaction() as tx:
            # New for each write, so that a rival who read an earlier one fails the fence, and
            # so that the hold notices if the caller's transaction is rolled back.
            token = unique_number()
            _fence(tx, thread_id, token, writer)
            for width, alike in groupby(rows, len):
                tx.execute_many(_INSERT[width], [(thread_id, *row) for row in alike])
        return token

    def remove(self, thread_id: str, token: int, writer: int | None, what: Removal | None) -> None:
        with self.database.transaction() as tx:
            _fence(tx, thread_id, token, writer)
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


def _fence(tx: Link, thread_id: str, token: int, writer: int | None) -> None:
    """Keep two holders apart even where the lock has not, as when its file was deleted."""
    if not tx.change(_FIRST_WRITER if writer is None else _NEXT_WRITER, (token, thread_id, writer)):
        raise overtaken(thread_id)
