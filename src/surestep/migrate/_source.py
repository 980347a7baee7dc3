"""Reads the tables of LangGraph's savers and stores, and finds Aegra's beside them."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from surestep._storage.stores.table import StoredItem
from surestep.checkpoint.serde.base import CipherProtocol
from surestep.errors import StorageError
from surestep.migrate._values import decode

Rows = list[tuple[Any, ...]]
_AT = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"

MAIN_TABLES = {"checkpoints": "checkpoint_ns", "store": "prefix"}
"""The table that LangGraph's saver cannot do without, its store's, and a column of each."""
AEGRA_TABLES = {
    "thread": "metadata_json",
    "assistant": "graph_id",
    "assistant_versions": "graph_id",
    "runs": "error_message",
    "crons": "next_run_date",
    "thread_ttl": "ttl_minutes",
}
"""Aegra's tables, and a column of each. Its older releases lack some of them."""
CLOSED = "_before_surestep"
"""Ends the name of such a table once it has been closed to LangGraph."""
MARKER = "closed_by_surestep"
"""A column of the view that then has the table's name."""


class Header(NamedTuple):
    """A checkpoint without its content."""

    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    metadata: dict[str, Any]


class TaskWrites(NamedTuple):
    path: str
    """Empty in the SQLite files of older releases."""
    writes: list[tuple[str, Any]]


class Source(ABC):
    _connection: Any
    _errors: type[Exception]
    dialect: str
    _BEGIN: str
    _WRITES: str
    _VALUE: str
    _EMBEDDING: str
    _HAS_COLUMN: str
    _HAS_NAME: str

    def __init__(self, cipher: CipherProtocol | None) -> None:
        self._cipher = cipher
        self.tables: dict[str, str] = {}
        """For each of those tables that the database has, the name that it has now."""

    def find_tables(self) -> None:
        self.tables = self._find(MAIN_TABLES)
        if self.dialect == "postgres" and "checkpoints" in self.tables:
            aegras = self._find(AEGRA_TABLES)
            # Their names are common, so one alone may be a table of the user's.
            self.tables |= aegras if aegras.keys() >= {"thread", "assistant", "runs"} else {}

    def _find(self, tables: dict[str, str]) -> dict[str, str]:
        found = {}
        for table, column in tables.items():
            if self.has(table, column) and not self.has(table, MARKER):
                found[table] = table
            elif self.has(table + CLOSED, column):
                found[table] = table + CLOSED
        return found

    @property
    def is_aegras(self) -> bool:
        return "thread" in self.tables

    @property
    def open_tables(self) -> list[str]:
        """The tables that LangGraph, or Aegra, can use."""
        return [table for table, name in self.tables.items() if name == table]

    @abstractmethod
    def identity(self) -> object:
        """Return a value that is equal for two connections only if they reach the same tables."""

    def rows(self, sql: str, *params: Any) -> Rows:
        with self._reporting():
            cursor = self._connection.execute(sql, params)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise StorageError(f"Cannot use LangGraph's tables: {str(error).strip()}") from error

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Let the reads in a block see one moment, even if LangGraph is still at work."""
        self.rows(self._BEGIN)
        try:
            yield
        finally:
            self.rows("ROLLBACK")

    def has(self, table: str, column: str) -> bool:
        return bool(self.rows(self._HAS_COLUMN, table, column))

    def has_name(self, name: str) -> bool:
        """Tell whether any table or view has this name."""
        return bool(self.rows(self._HAS_NAME, name))

    def fingerprint(self) -> str:
        """Return a digest that changes whenever any thread, item or row of Aegra's does."""
        digest = hashlib.sha256()
        for thread_id in self.threads():
            digest.update(ascii((thread_id, self.mark(thread_id))).encode())
        for page in self.items():  # A mere read may put off an item's expiry, so that is left out.
            digest.update(ascii([(i.namespace, i.key, i.value) for i in page]).encode())
        for table in sorted(self.tables.keys() & AEGRA_TABLES.keys()):
            # xmin is the transaction that last wrote a row, so no large value has to be read.
            query = f"SELECT count(*), sum(xmin::text::bigint) FROM {self.tables[table]}"
            digest.update(ascii(self.rows(query)).encode())
        return digest.hexdigest()

    # Threads

    @property
    def _checkpoints(self) -> str:
        return self.tables["checkpoints"]

    def threads(self) -> list[str]:
        if "checkpoints" not in self.tables:
            return []
        rows = self.rows(f"SELECT DISTINCT thread_id FROM {self._checkpoints} ORDER BY 1")
        return [id for (id,) in rows]

    def mark(self, thread_id: str) -> str:
        """Return a digest that changes whenever the thread does."""
        ids = self.rows(
            f"SELECT checkpoint_id FROM {self._checkpoints} WHERE thread_id = ?", thread_id
        )
        # Only writes with a negative index are ever replaced.
        writes = self.rows(
            f"SELECT checkpoint_id, task_id, idx, CASE WHEN idx < 0 THEN {self._VALUE} END "
            f"FROM {self._WRITES} WHERE thread_id = ?",
            thread_id,
        )
        return hashlib.sha256(repr([sorted(ids), sorted(map(repr, writes))]).encode()).hexdigest()

    def headers(self, thread_id: str) -> list[Header]:
        rows = self.rows(
            "SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, metadata "
            f"FROM {self._checkpoints} WHERE thread_id = ?",
            thread_id,
        )
        return [Header(thread_id, ns, id, up, self._json(data) or {}) for ns, id, up, data in rows]

    @abstractmethod
    def checkpoint(self, header: Header) -> dict[str, Any]: ...

    @cached_property
    def _path(self) -> str:
        return "task_path" if self.has(self._WRITES, "task_path") else "''"

    def writes(self, header: Header) -> dict[str, TaskWrites]:
        """Return a checkpoint's pending writes by task, in the order in which they are merged."""
        rows = self.rows(
            f"SELECT {self._path}, task_id, idx, channel, type, {self._VALUE} "
            f"FROM {self._WRITES} WHERE {_AT}",
            *header[:3],
        )
        tasks: dict[str, TaskWrites] = {}
        for path, task, _, key, format, data in sorted(rows):
            value = decode(format, data, self._cipher)
            tasks.setdefault(task, TaskWrites(path, [])).writes.append((key, value))
        return tasks

    # Stores

    def count_items(self) -> int:
        table = self.tables.get("store")
        return int(self.rows(f"SELECT count(*) FROM {table}")[0][0]) if table else 0

    def items(self) -> Iterator[list[StoredItem]]:
        """Yield the store's items, a page at a time."""
        if not (table := self.tables.get("store")):
            return
        life = "ttl_minutes, expires_at" if self.has(table, "ttl_minutes") else "NULL, NULL"
        sign, last = ">=", ("", "")
        while rows := self.rows(
            f"SELECT prefix, key, value, created_at, updated_at, {life} FROM {table} "
            f"WHERE (prefix, key) {sign} (?, ?) ORDER BY prefix, key LIMIT 200",
            *last,
        ):
            sign, last = ">", rows[-1][:2]
            vectors = self._vectors(*rows[0][:2], *last)
            yield [
                StoredItem(
                    namespace=tuple(prefix.split(".")),
                    key=key,
                    value=self._item_value(value),
                    created_at=self._time(created_at),
                    updated_at=self._time(updated_at),
                    ttl=ttl,
                    expires_at=expires_at and self._time(expires_at),
                    vectors=vectors[prefix, key],
                )
                for prefix, key, value, created_at, updated_at, ttl, expires_at in rows
            ]

    def _item_value(self, stored: Any) -> Any:
        try:
            return self._json(stored)
        except ValueError:
            return None

    def _vectors(self, *bounds: str) -> dict[tuple[str, str], list[Sequence[float]]]:
        found = defaultdict(list)
        if self.has("store_vectors", "embedding"):
            for prefix, key, vector in self.rows(
                f"SELECT prefix, key, {self._EMBEDDING} FROM store_vectors "
                "WHERE (prefix, key) >= (?, ?) AND (prefix, key) <= (?, ?) ORDER BY field_name",
                *bounds,
            ):
                found[prefix, key].append(self._vector(vector))
        return found

    # What the two databases hand over in different forms

    @abstractmethod
    def _json(self, stored: Any) -> Any: ...

    @abstractmethod
    def _time(self, stored: Any) -> datetime: ...

    @abstractmethod
    def _vector(self, stored: Any) -> Sequence[float]: ...


class SqliteSource(Source):
    dialect = "sqlite"
    _errors = sqlite3.Error
    _BEGIN, _WRITES, _VALUE, _EMBEDDING = "BEGIN", "writes", "value", "embedding"
    _HAS_COLUMN = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
    _HAS_NAME = "SELECT 1 FROM pragma_table_info(?)"

    def __init__(self, path: str, cipher: CipherProtocol | None, *, writable: bool) -> None:
        super().__init__(cipher)
        self._file = Path(path).resolve()
        with self._reporting():
            uri = f"{self._file.as_uri()}?mode={'rw' if writable else 'ro'}"
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None)

    def identity(self) -> object:
        status = os.stat(self._file)
        return status.st_dev, status.st_ino

    def checkpoint(self, header: Header) -> dict[str, Any]:
        [row] = self.rows(
            f"SELECT type, checkpoint FROM {self._checkpoints} WHERE {_AT}", *header[:3]
        )
        return dict(decode(row[0], row[1], self._cipher))

    def _json(self, stored: Any) -> Any:
        return stored and json.loads(stored)

    def _time(self, stored: Any) -> datetime:
        return datetime.fromisoformat(stored)

    def _vector(self, stored: Any) -> Sequence[float]:
        return array("f", stored).tolist()


class PostgresSource(Source):
    dialect = "postgres"
    _BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    _WRITES, _VALUE, _EMBEDDING = "checkpoint_writes", "blob", "embedding::real[]"
    _HAS_COLUMN = "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(?) AND attname = ?"
    _HAS_NAME = "SELECT 1 WHERE to_regclass(?) IS NOT NULL"

    def __init__(self, url: str, cipher: CipherProtocol | None) -> None:
        import psycopg

        from surestep._storage.sql.sources import parse_url

        super().__init__(cipher)
        self._errors = psycopg.Error
        with self._reporting():
            options = parse_url(url)  # Its errors do not repeat the password.
            self._connection = psycopg.connect(**options, autocommit=True, prepare_threshold=None)

    def identity(self) -> object:
        # Two URLs can differ in every part and still lead to one database, as through a pooler.
        return self.rows(
            "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), "
            "to_regclass('checkpoints')::oid, to_regclass('store')::oid"
        )

    def rows(self, sql: str, *params: Any) -> Rows:
        return super().rows(sql.replace("%", "%%").replace("?", "%s"), *params)

    def checkpoint(self, header: Header) -> dict[str, Any]:
        [(checkpoint,)] = self.rows(
            f"SELECT checkpoint FROM {self._checkpoints} WHERE {_AT}", *header[:3]
        )
        versions = checkpoint["channel_versions"]
        blobs = self.rows(
            "SELECT channel, type, blob FROM checkpoint_blobs "
            "JOIN unnest(?::text[], ?::text[]) AS wanted (channel, version) "
            "USING (channel, version) "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND type != 'empty'",
            list(versions),
            [str(version) for version in versions.values()],
            *header[:2],
        )
        values = {key: decode(format, data, self._cipher) for key, format, data in sorted(blobs)}
        return {**checkpoint, "channel_values": checkpoint.get("channel_values", {}) | values}

    def _json(self, stored: Any) -> Any:
        return stored

    _time = _vector = _json
