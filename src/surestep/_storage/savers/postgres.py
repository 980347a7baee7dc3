"""Owning and changing threads on Postgres.

A thread's row records its lease. Every action checks and locks that row in one round trip, and
leaves no transaction open. If a reply is lost, the action is repeated, and changes nothing.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from surestep._storage.numbers import unique_number
from surestep._storage.ownership import Renewal, Rival
from surestep._storage.rows import (
    KINDS,
    CheckpointRow,
    Fields,
    Grant,
    Page,
    Query,
    Removal,
    Row,
    WritesRow,
    overtaken,
)
from surestep._storage.savers.tables import (
    ON_CONFLICT,
    PAGE_ROWS,
    PIECE_ROWS,
    SCHEMA,
    TABLES,
    SqlBackend,
    listed,
    page_tables,
    read_page,
)
from surestep._storage.sql.database import Statement
from surestep._storage.sql.postgres import PostgresDatabase
from surestep.errors import StorageError, ThreadBusyError

_LOCK_NOT_AVAILABLE = "55P03"
_BLOBS = ("metadata", "refs", "data")
_BLOB = "substr($5::bytea, ({0} >> 32)::int + 1, ({0} & 4294967295)::int)"
_NUMBERS = ("id", "slot", *_BLOBS)
_NOW = "date_part('epoch', clock_timestamp())"
# A renewal or a release that is lost only makes a lease lapse, so neither waits for the disk.
_NO_FLUSH = "AND set_config('synchronous_commit', 'off', true) IS NOT NULL"
_NO_WAITING = "AND set_config('lock_timeout', '1s', true) IS NOT NULL"

_CLAIM = f"""
WITH rival AS (
    SELECT token, sign, {_NOW}, stopping FROM surestep_threads
    WHERE thread_id = $1 AND token <> $2::bigint AND {_NOW} <= sign + lease
), taken AS (
    INSERT INTO surestep_threads AS t (thread_id, token, sign, lease, stopping, asked)
    SELECT $1, $2, {_NOW}, $3::float8, $4::boolean, FALSE
    WHERE NOT EXISTS (SELECT FROM rival) {{no_waiting}}
    ON CONFLICT (thread_id) DO UPDATE SET token = excluded.token, sign = excluded.sign,
        lease = excluded.lease, stopping = excluded.stopping, asked = FALSE
    WHERE t.token IS NULL OR t.token = $2 OR t.sign + t.lease < {_NOW}
    RETURNING revision, finished
)
SELECT * FROM taken FULL JOIN rival ON TRUE"""

_RENEW = f"""
UPDATE surestep_threads t SET sign = {_NOW} - ours.age, stopping = ours.stopping
FROM (
    SELECT thread_id, (r->>2)::float8 AS age, (r->>3)::boolean AS stopping
    FROM jsonb_array_elements($1::jsonb) r
    JOIN surestep_threads held ON thread_id = r->>0 AND token = (r->>1)::bigint
    FOR NO KEY UPDATE OF held {{skip}}
) ours
WHERE t.thread_id = ours.thread_id {{no_flush}} RETURNING t.token, t.asked"""

_OURS = "WHERE thread_id = $1 AND token = $2::bigint"
_RELEASE = f"""
WITH empty AS (DELETE FROM surestep_threads {_OURS} AND revision IS NULL {{no_flush}})
UPDATE surestep_threads SET token = NULL, finished = COALESCE($3::bigint, finished)
{_OURS} AND revision IS NOT NULL {{no_flush}}"""

_ASK = f"UPDATE surestep_threads SET asked = TRUE {_OURS}"

# A client can freeze between the two messages that run a statement and commit it.
_END_STUCK_STATEMENT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity, surestep_threads t
WHERE thread_id = $1 AND backend_xid = t.xmax AND wait_event = 'ClientRead'"""

_EVICT = """
UPDATE surestep_threads SET token = NULL
WHERE thread_id = $1 AND token = COALESCE($2::bigint, token)"""


# After a lost reply, an owner that has freed its thread cannot repeat the write. This query tells
# whether the write was applied.
_WAS_ADDED = """
SELECT 1 FROM surestep_threads WHERE thread_id = $1 AND (finished = $2::bigint OR EXISTS (
    SELECT FROM surestep_checkpoints WHERE thread_id = $1 AND ns = '' AND checkpoint_id = $3::text
))"""
_IF_OURS = "EXISTS (SELECT FROM surestep_threads WHERE thread_id = ? AND token = ?::bigint)"

# An array hides the series from the planner, which would expect a thousand ids in each row and
# spend longer compiling the query than running it.
_EACH_REF = """unnest(ARRAY(
    SELECT encode(substr(refs, 8 * n - 7, 8), 'hex') FROM generate_series(1, length(refs) / 8) n
)) hex, LATERAL (SELECT ('x' || hex)::bit(64)::bigint AS id) ref
WHERE ref.id NOT IN (SELECT id FROM known)"""
_NEEDED_PIECE = """needed, LATERAL (
    SELECT refs, format, data FROM surestep_pieces
    WHERE thread_id = needed.thread_id AND id = needed.id OFFSET 0
) piece"""
_NEEDED = f"""
known AS (SELECT unnest(string_to_array(?::text, ',')::bigint[]) AS id),
needed AS (
    SELECT thread_id, ref.id FROM (
        SELECT thread_id, refs FROM page UNION ALL SELECT thread_id, refs FROM page_writes
    ) roots, {_EACH_REF}
    UNION SELECT thread_id, ref.id FROM {_NEEDED_PIECE}, {_EACH_REF}
)"""


def _whole_page(query: Query, limit: int, known: Iterable[int], token: int = 0) -> Statement:
    """Return a query for checkpoints and all their pieces. With a token, only for that owner."""
    tables, params = page_tables(query, limit, _IF_OURS if token else "TRUE")
    sql = f"WITH RECURSIVE {tables}, {_NEEDED} {PAGE_ROWS} UNION ALL {PIECE_ROWS} {_NEEDED_PIECE}"
    return sql, [*params, *((query.thread_id, token) if token else ()), listed(known)]


def _fenced(changes: Sequence[str], *, releases: bool = False) -> str:
    """Return a statement that makes its changes, and returns a row, only for the thread's owner.

    The statement moves the thread from revision $3 to $4, so a very late duplicate does nothing.
    """
    named = "".join(f", change{index} AS ({sql})" for index, sql in enumerate(changes))
    lease = "token = NULL, finished = $2" if releases else f"sign = {_NOW}"
    return f"""
WITH fence AS (
    UPDATE surestep_threads SET revision = $4::bigint, {lease} {_OURS}
    AND (revision IS NOT DISTINCT FROM $3::bigint OR revision IS NOT DISTINCT FROM $4) RETURNING 1
){named} SELECT 1 FROM fence"""


def _insert(kind: type[Row], parameter: str) -> str:
    """Return an insert that takes rows as JSON, so that one prepared statement fits any number.

    The rows' bytes lie end to end in $5. The JSON has the start and the length of each blob, as the
    two halves of a number.
    """
    fields = kind._fields
    types = ", ".join(f"{f} {'bigint' if f in _NUMBERS else 'text'}" for f in fields)
    values = (_BLOB.format(f) if f in _BLOBS else f for f in fields)
    return (
        f"INSERT INTO {TABLES[kind]} SELECT $1, {', '.join(values)} "
        f"FROM fence, json_to_recordset({parameter}::json) AS r({types}) {ON_CONFLICT[kind]}"
    )


@cache
def _add(*widths: int, releases: bool) -> str:
    """Return the statement for rows of the kinds that have these numbers of fields."""
    inserts = [_insert(KINDS[width], f"${place}") for place, width in enumerate(widths, 6)]
    return _fenced(inserts, releases=releases)


def _look_up(columns: str, table: str, keys: str, match: str) -> str:
    # OFFSET 0 forces one probe of the index for each key. Otherwise the planner assumes that every
    # thread is short, and scans the thread's whole history.
    return (
        f"SELECT found.* FROM {keys} AS wanted(key), LATERAL "
        f"(SELECT {columns} FROM {table} WHERE thread_id = $1 AND {match} OFFSET 0) found"
    )


def _delete(table: str, keys: str, match: str) -> str:
    places = _look_up("ctid", table, keys, match)
    return f"DELETE FROM {table} USING fence WHERE ctid = ANY(ARRAY({places}))"


def _by_id(parameter: str) -> tuple[str, str]:
    return f"unnest(string_to_array({parameter}, ',')::bigint[])", "id = key"


_BY_ADDRESS = "json_array_elements($5::json)", "ns = key->>0 AND checkpoint_id = key->>1"
_REMOVE_ALL = _fenced(
    [f"DELETE FROM {table} USING fence WHERE thread_id = $1" for table in TABLES.values()]
)
_REMOVE = _fenced(
    [
        _delete("surestep_checkpoints", *_BY_ADDRESS),
        _delete("surestep_writes", *_BY_ADDRESS),
        _delete("surestep_pieces", *_by_id("$6")),
    ]
)
_to_json = json.JSONEncoder(check_circular=False).encode


def _by_table(rows: Sequence[Fields]) -> dict[type[Row], Collection[Fields]]:
    # One statement cannot write the same key twice, so duplicates are resolved here.
    tables: dict[type[Row], dict[Fields, Fields]] = {kind: {} for kind in TABLES}
    for row in rows:
        kind = KINDS[len(row)]
        key = row[:4] if kind is WritesRow else row[:2]
        if kind is not WritesRow or row[3] or key not in tables[kind]:
            tables[kind][key] = row
    return {kind: table.values() for kind, table in tables.items() if table}


class PostgresBackend(SqlBackend):
    PIECES_BY_ID = _look_up("id, refs, format, data", "surestep_pieces", *_by_id("$2"))
    database: PostgresDatabase

    def __init__(self, source: Any, pool_size: int) -> None:
        super().__init__(PostgresDatabase(source, SCHEMA, pool_size))
        self._source = source
        # On a single connection, a setting would outlast our part of the user's transaction, and a
        # timeout would lose the connection for good.
        is_pool = self.database.source.is_pool
        self._no_flush = _NO_FLUSH if is_pool else ""
        self._claim = _CLAIM.format(no_waiting=_NO_WAITING if is_pool else "")
        self._release = _RELEASE.format(no_flush=self._no_flush)
        self._briefly = 5.0 if is_pool else None

    @property
    def address(self) -> object:
        return self._source

    def claim(self, thread_id: str, token: int, lease: float, stopping: bool) -> Grant | Rival:
        return self._take([(self._claim, (thread_id, token, lease, stopping))])

    def claim_and_read(
        self, thread_id: str, token: int, lease: float, stopping: bool, known: Iterable[int]
    ) -> Grant | Rival:
        head = _whole_page(Query(thread_id, ""), 1, known, token)
        return self._take([(self._claim, (thread_id, token, lease, stopping)), head])

    def _take(self, statements: Sequence[Statement]) -> Grant | Rival:
        try:
            # There is no row if somebody else took the thread during the statement.
            while not (replies := self.database.batch(statements))[0]:
                pass
        except StorageError as error:
            if getattr(error.__cause__, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            # The owner is inside its user's open transaction, and so cannot be displaced.
            return Rival(0, math.inf, 0, stopping=False)
        [(revision, finished, *rival)], *head = replies
        if rival[0] is not None:
            return Rival(*rival)
        return Grant(revision, finished, read_page(head[0]) if head else None)

    def find_whole(self, query: Query, limit: int, known: Iterable[int]) -> Page:
        if query.thread_id is None:  # Two threads may have pieces with the same id.
            return super().find_whole(query, limit, known)
        return read_page(self.database.read(*_whole_page(query, limit, known)))

    def renew(self, renewals: Sequence[Renewal], *, insist: bool) -> dict[int, bool]:
        # One locked row must not hold up a heartbeat. The write that locks a row renews that lease
        # anyway.
        skip, timeout = ("", None) if insist else ("SKIP LOCKED", self._briefly)
        sql = _RENEW.format(skip=skip, no_flush=self._no_flush)
        return dict(self.database.execute_idempotent(sql, (_to_json(renewals),), timeout))

    def ask_to_stop(self, thread_id: str, token: int) -> None:
        self.database.execute_idempotent(_ASK, (thread_id, token))

    def release(self, thread_id: str, token: int, stopped: bool) -> None:
        params = thread_id, token, None if stopped else token
        with suppress(StorageError):
            self.database.execute_idempotent(self._release, params, self._briefly)

    def releasing(self, thread_id: str, token: int) -> list[Statement]:
        return [(_RELEASE.format(no_flush=""), (thread_id, token, None))]

    def is_free(self, thread_id: str) -> str:
        return (
            f"NOT EXISTS (SELECT FROM surestep_threads t WHERE t.thread_id = {thread_id} "
            f"AND token IS NOT NULL AND {_NOW} <= sign + lease)"
        )

    def evict(self, thread_id: str, token: int | None = None) -> None:
        """Free a thread from the owner with this token, or without a token from any owner."""
        self.database.execute(_END_STUCK_STATEMENT, (thread_id,))
        self.database.execute(_EVICT, (thread_id, token))

    def add(self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]) -> int:
        return self._add(thread_id, token, revision, rows, releases=False)

    def add_and_release(
        self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]
    ) -> int:
        try:
            return self._add(thread_id, token, revision, rows, releases=True)
        except ThreadBusyError:
            ids = [row[1] for row in rows if KINDS[len(row)] is CheckpointRow]
            if not self.database.read(_WAS_ADDED, (thread_id, token, ids[-1] if ids else None)):
                raise
            return unique_number()

    def _add(
        self,
        thread_id: str,
        token: int,
        revision: int | None,
        rows: Sequence[Fields],
        *,
        releases: bool,
    ) -> int:
        new, tables = unique_number(), _by_table(rows)
        blobs = bytearray()

        def place(data: bytes) -> int:
            start = len(blobs)
            blobs.extend(data)
            return start << 32 | len(data)

        encode = json.JSONEncoder(check_circular=False, default=place).encode
        texts = [encode([dict(zip(k._fields, row)) for row in tables[k]]) for k in tables]
        sql = _add(*(len(kind._fields) for kind in tables), releases=releases)
        self._change(sql, thread_id, token, revision, new, blobs, *texts)
        return new

    def remove(
        self, thread_id: str, token: int, revision: int | None, what: Removal | None
    ) -> int | None:
        if what is None:
            self._change(_REMOVE_ALL, thread_id, token, revision, None)
            return None
        new, doomed = unique_number(), (_to_json([*what.checkpoints]), listed(what.pieces))
        self._change(_REMOVE, thread_id, token, revision, new, *doomed)
        return new

    def _change(self, sql: str, thread_id: str, *params: Any) -> None:
        if not self.database.execute_idempotent(sql, (thread_id, *params)):
            raise overtaken(thread_id)
