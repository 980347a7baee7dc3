"""A cache in a SQLite file."""

import json
import os
import time
from collections.abc import Iterator, Sequence

from surestep._storage.caches.builtin import BuiltinCache, Encoded, Entry
from surestep._storage.sql import Connected, Schema
from surestep._storage.sql.sqlite import SqliteDatabase
from surestep.cache.base import FullKey, Namespace, ValueT
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["SqliteCache"]

_SCHEMA = Schema(
    part="cached results",
    version=1,
    statements={
        "sqlite": [
            "CREATE TABLE surestep_cache (namespace TEXT NOT NULL, key TEXT NOT NULL, "
            "expires_at REAL, format TEXT NOT NULL, value BLOB NOT NULL, "
            "PRIMARY KEY (namespace, key))",
            "CREATE INDEX surestep_cache_by_expiry ON surestep_cache (expires_at) "
            "WHERE expires_at IS NOT NULL",
        ]
    },
)


class SqliteCache(BuiltinCache[ValueT], Connected):
    """Keeps values in a file that the processes of one machine can share."""

    def __init__(
        self, *, path: str | os.PathLike[str], serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._database = SqliteDatabase(path, _SCHEMA)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._database.transaction() as transaction:
            if namespaces is None:
                transaction.execute("DELETE FROM surestep_cache")
            else:
                transaction.execute_many(
                    "DELETE FROM surestep_cache WHERE namespace = ?",
                    [(json.dumps(namespace),) for namespace in namespaces],
                )

    def close(self) -> None:
        """Close the file. A later call opens it again."""
        self._database.close()

    def _read(self, keys: list[FullKey]) -> Iterator[tuple[FullKey, Encoded]]:
        for key in keys:
            for encoded in self._database.execute(
                "SELECT format, value FROM surestep_cache WHERE namespace = ? AND key = ? "
                "AND (expires_at IS NULL OR expires_at > ?)",
                (*map(json.dumps, key), time.time()),
            ):
                yield key, encoded

    def _write(self, entries: list[Entry]) -> None:
        now = time.time()
        rows = [
            (*map(json.dumps, key), None if ttl is None else now + ttl, *encoded)
            for key, encoded, ttl in entries
        ]
        with self._database.transaction() as transaction:
            transaction.execute_many("REPLACE INTO surestep_cache VALUES (?, ?, ?, ?, ?)", rows)
            transaction.execute("DELETE FROM surestep_cache WHERE expires_at <= ?", (now,))
