"""The savers' tables, and the reading of them, which is the same on SQLite and Postgres."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, ClassVar

from surestep._storage.ownership import IfBusy
from surestep._storage.rows import (
    Backend,
    CheckpointRow,
    Page,
    Piece,
    Query,
    Row,
    Stored,
    WritesRow,
)
from surestep._storage.savers.saver import Saver
from surestep._storage.serializer.base import SerializerProtocol
from surestep._storage.sql.database import Database, Rows, Schema, Statement


def _statements(name: str, blob: str, lease: str) -> list[str]:
    content = f"refs {blob} NOT NULL, format TEXT NOT NULL, data {blob} NOT NULL"
    address = f"thread_id {name} NOT NULL, ns {name} NOT NULL, checkpoint_id {name} NOT NULL"
    return [
        f"CREATE TABLE surestep_threads (thread_id {name} PRIMARY KEY, revision BIGINT{lease})",
        f"CREATE TABLE surestep_checkpoints ({address}, parent_id TEXT, run_id TEXT, "
        f"lookback TEXT, metadata_format TEXT NOT NULL, metadata {blob} NOT NULL, {content}, "
        "PRIMARY KEY (thread_id, ns, checkpoint_id))",
        "CREATE INDEX surestep_runs ON surestep_checkpoints (run_id) WHERE run_id IS NOT NULL",
        f"CREATE TABLE surestep_writes ({address}, task_id {name} NOT NULL, "
        f"slot INTEGER NOT NULL, task_path TEXT NOT NULL, {content}, "
        "PRIMARY KEY (thread_id, ns, checkpoint_id, task_id, slot))",
        f"CREATE TABLE surestep_pieces (thread_id {name} NOT NULL, id BIGINT NOT NULL, {content}, "
        "PRIMARY KEY (thread_id, id))",
    ]


_LEASE = (
    "token BIGINT",
    "sign FLOAT8",
    "lease FLOAT8",
    "stopping BOOLEAN",
    "asked BOOLEAN",
    "finished BIGINT",
)
# The new column name also makes any running process of format 1 fail before it can write.
_RENAME = "ALTER TABLE surestep_threads RENAME COLUMN writer TO revision"

SCHEMA = Schema(
    part="threads",
    version=2,
    statements={
        "sqlite": _statements("TEXT", "BLOB", ""),
        "postgres": _statements('TEXT COLLATE "C"', "BYTEA", "".join(f", {c}" for c in _LEASE)),
    },
    langgraph_table=("checkpoints", "checkpoint_ns"),
    upgrades={
        1: {
            "sqlite": [_RENAME],
            "postgres": [
                _RENAME,
                "ALTER TABLE surestep_threads DROP COLUMN owner, DROP COLUMN holder"
                + "".join(f", ADD COLUMN {column}" for column in _LEASE),
            ],
        }
    },
)

TABLES: dict[type[Row], str] = {
    Piece: "surestep_pieces",
    CheckpointRow: "surestep_checkpoints",
    WritesRow: "surestep_writes",
}


def _replace(key: str, columns: tuple[str, ...]) -> str:
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"ON CONFLICT (thread_id, ns, checkpoint_id{key}) DO UPDATE SET {changes}"


ON_CONFLICT: dict[type[Row], str] = {
    Piece: "ON CONFLICT DO NOTHING",
    CheckpointRow: _replace("", CheckpointRow._fields[2:]),
    WritesRow: _replace(", task_id, slot", WritesRow._fields[4:]) + " WHERE excluded.slot < 0",
}

# The three kinds of row in one shape, so that one statement, and so one snapshot, reads them.
_CHECKPOINTS = (
    "SELECT thread_id, CAST(NULL AS BIGINT), ns, checkpoint_id, parent_id, run_id, "
    "lookback, metadata_format, metadata, refs, format, data FROM"
)
_WRITES = (
    "SELECT thread_id, slot, ns, checkpoint_id, task_id, task_path, NULL, NULL, NULL, "
    "w.refs, w.format, w.data FROM"
)
PIECE_ROWS = (
    "SELECT thread_id, id, NULL, NULL, NULL, NULL, NULL, NULL, NULL, refs, format, data FROM"
)
_CONDITIONS = "thread_id = ?", "ns = ?", "checkpoint_id = ?", "checkpoint_id < ?"


def _narrow(wide: tuple[Any, ...]) -> Row:
    _, number, ns, checkpoint_id, task_id, task_path = wide[:6]
    if number is None:
        return CheckpointRow(*wide[2:])
    if ns is None:
        return Piece(number, *wide[9:])
    return WritesRow(ns, checkpoint_id, task_id, number, task_path, *wide[9:])


PAGE_ROWS = f"{_CHECKPOINTS} page UNION ALL {_WRITES} page_writes w"


def page_tables(query: Query, limit: int, only_if: str = "TRUE") -> tuple[str, list[Any]]:
    """Return the definitions of the tables that `PAGE_ROWS` reads, and their parameters."""
    conditions = [sql for sql, value in zip(_CONDITIONS, query) if value is not None]
    params = [value for value in query[:4] if value is not None]
    if query.after_row:
        # The first condition follows from the second, but is one that the index can serve.
        conditions.append("checkpoint_id <= ? AND (checkpoint_id, ns, thread_id) < (?, ?, ?)")
        params += query.after_row[0], *query.after_row
    return (
        f"page AS (SELECT * FROM surestep_checkpoints WHERE {' AND '.join([*conditions, only_if])} "
        f"ORDER BY checkpoint_id DESC, ns DESC, thread_id DESC LIMIT {limit}), page_writes AS "
        "(SELECT w.* FROM page JOIN surestep_writes w USING (thread_id, ns, checkpoint_id))"
    ), params


def read_page(rows: Rows) -> Page:
    checkpoints: dict[tuple[str, str, str], CheckpointRow] = {}
    writes: dict[tuple[str, str, str], list[WritesRow]] = {}
    pieces = {}
    for wide in rows:
        row = _narrow(wide)
        if isinstance(row, Piece):
            pieces[row.id] = row
        elif isinstance(row, CheckpointRow):
            checkpoints[wide[3], wide[2], wide[0]] = row
        else:
            writes.setdefault((wide[3], wide[2], wide[0]), []).append(row)
    keys = sorted(checkpoints, reverse=True)
    return Page([Stored(key[2], checkpoints[key], writes.get(key, [])) for key in keys], pieces)


class SqlBackend(Backend):
    PIECES_BY_ID: ClassVar[str]
    """Selects pieces by two parameters: a thread id, and the ids that `listed` makes."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def find(self, query: Query, limit: int) -> list[Stored]:
        tables, params = page_tables(query, limit)
        return read_page(self.database.read(f"WITH {tables} {PAGE_ROWS}", params)).found

    def pieces(self, thread_id: str, ids: Collection[int]) -> list[Piece]:
        found = self.database.read(self.PIECES_BY_ID, (thread_id, listed(ids)))
        return list(map(Piece._make, found))

    def rows(self, thread_id: str) -> list[Row]:
        found = self.database.read(
            f"{_CHECKPOINTS} surestep_checkpoints WHERE thread_id = ? UNION ALL "
            f"{_WRITES} surestep_writes w WHERE thread_id = ? UNION ALL "
            f"{PIECE_ROWS} surestep_pieces WHERE thread_id = ?",
            (thread_id,) * 3,
        )
        return list(map(_narrow, found))

    def threads_of_run(self, run_id: str) -> list[str]:
        sql = "SELECT DISTINCT thread_id FROM surestep_checkpoints WHERE run_id = ?"
        return [thread_id for (thread_id,) in self.database.read(sql, (run_id,))]

    def is_free(self, thread_id: str) -> str:
        """Return a condition that holds unless the thread in that column has a live owner."""
        return "TRUE"

    def releasing(self, thread_id: str, token: int) -> list[Statement]:
        """Return statements that free a thread in the caller's transaction, if possible."""
        return []

    def census(self) -> list[tuple[str, int, str]]:
        """Return each thread's id, number of checkpoints and newest checkpoint, newest first."""
        return self.database.read(
            "SELECT thread_id, COUNT(*), MAX(checkpoint_id) FROM surestep_checkpoints "
            "GROUP BY thread_id ORDER BY MAX(checkpoint_id) DESC",
            timeout=3600,
        )

    def close(self) -> None:
        self.database.close()


def listed(ids: Iterable[int]) -> str:
    return ",".join(map(str, ids))


class SqlSaver(Saver):
    _backend: SqlBackend

    def __init__(
        self,
        backend: SqlBackend,
        serde: SerializerProtocol | None,
        lease: float,
        if_busy: IfBusy | None,
    ) -> None:
        super().__init__(backend, serde, lease, if_busy)
        self._database = backend.database

    def setup(self) -> None:
        """Create or upgrade the tables now. Otherwise this happens at first use."""
        self._database.setup()


class AsyncSetup(SqlSaver):
    @property
    def conn(self) -> Any:
        """The connection or pool that was given or, from a string, an async connection."""
        return self._database.async_connection

    async def setup(self) -> None:  # type: ignore[override]
        """Create or upgrade the tables now. Otherwise this happens at first use."""
        await self._call(super().setup)
