"""A saver that keeps threads in a SQLite file."""

from __future__ import annotations

import os
from typing import Any, Self

from surestep._storage.savers.sqlite import SqliteBackend
from surestep._storage.savers.tables import SqlSaver
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["SqliteSaver"]


class SqliteSaver(SqlSaver):
    """Keeps threads in a file that the processes of one machine can share.

    ``conn`` is a ``sqlite3`` connection made with ``check_same_thread=False``, an ``aiosqlite``
    connection, or a path. Sync and async graphs can use the same saver.
    """

    _backend: SqliteBackend

    def __init__(self, conn: Any, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(SqliteBackend(conn), serde)

    @classmethod
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
    ) -> Self:
        """Open a path, or ``":memory:"``. Leaving a ``with`` block closes it, but is optional."""
        return cls(conn_string, serde=serde)

    @property
    def conn(self) -> Any:
        """The connection in use."""
        return self._backend.database.connection
