"""A store that keeps its items in a SQLite file."""

import os
from typing import Any, Self

from surestep._storage.serializer.base import SerializerProtocol
from surestep._storage.sql.sqlite import SqliteDatabase
from surestep._storage.stores.codec import Codec, Deserializer
from surestep._storage.stores.sql import SqlStore
from surestep._storage.stores.table import SCHEMA
from surestep.store.base import IndexConfig, TTLConfig

__all__ = ["SqliteIndexConfig", "SqliteStore"]

SqliteIndexConfig = IndexConfig


class SqliteStore(SqlStore):
    """Keeps items in a file that the processes of one machine, and a saver, can share.

    ``conn`` is a ``sqlite3`` connection made with ``check_same_thread=False``, an ``aiosqlite``
    connection, or a path. ``serde`` writes and reads values, and an ``EncryptedSerializer`` also
    encrypts their vectors. ``deserializer`` reads a value's JSON in place of ``serde``.
    """

    database: SqliteDatabase

    def __init__(
        self,
        conn: Any,
        *,
        deserializer: Deserializer | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(SqliteDatabase(conn, SCHEMA), Codec(serde, deserializer), index, ttl)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        serde: SerializerProtocol | None = None,
    ) -> Self:
        """Open a path, or ``":memory:"``. Leaving a ``with`` block closes it, but is optional."""
        return cls(conn_string, index=index, ttl=ttl, serde=serde)

    @property
    def conn(self) -> Any:
        """The connection in use."""
        return self.database.connection
