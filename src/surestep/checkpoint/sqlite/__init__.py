"""A saver that keeps threads in a SQLite file."""

from __future__ import annotations

import os
from typing import Any, Protocol, Self

from surestep._storage.ownership import LEASE, IfBusy
from surestep._storage.savers.sqlite import SqliteBackend
from surestep._storage.savers.tables import SqlSaver
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["SqliteSaver"]


class _Connection(Protocol):
    def executescript(self, script: str, /) -> Any: ...


class SqliteSaver(SqlSaver):
    """Keeps threads in a file that the processes of one machine can share.

    ``conn`` is a ``sqlite3`` connection made with ``check_same_thread=False``, an ``aiosqlite``
    connection, or a path. Sync and async graphs can use the same saver.

    ``if_busy`` is what a call does by default when its thread has a live owner. ``lease`` is the
    seconds without a sign of life after which an owner's thread may be taken.
    """

    _backend: SqliteBackend

    def __init__(
        self,
        conn: str | os.PathLike[str] | _Connection,
        *,
        serde: SerializerProtocol | None = None,
        lease: float = LEASE,
        if_busy: IfBusy | None = None,
    ) -> None:
        super().__init__(SqliteBackend(conn), serde, lease, if_busy)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        serde: SerializerProtocol | None = None,
        lease: float = LEASE,
        if_busy: IfBusy | None = None,
    ) -> Self:
        """Open a path, a ``file:`` URI or ``":memory:"``. A ``with`` block is optional."""
        return cls(conn_string, serde=serde, lease=lease, if_busy=if_busy)

    @property
    def conn(self) -> Any:
        """The connection in use."""
        return self._backend.database.connection
