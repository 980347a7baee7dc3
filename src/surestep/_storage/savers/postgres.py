"""Holding and changing threads on Postgres.

A thread's row names its *owner*, the presence of a process, and its *holder*, the token of one
hold within that process. A thread whose owner is dead is free. Every action is one statement,
which checks that row and locks it: one round trip, and no transaction left open between two.
"""

from __future__ import annotations

import json
import threading
from binascii import b2a_base64
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, count, islice
from typing import Any, cast

from surestep._storage.savers.presence import Presence, is_dead
from surestep._storage.savers.rows import (
    KINDS,
    CheckpointRow,
    Fields,
    Piece,
    Removal,
    Row,
    WritesRow,
    overtaken,
    unique_number,
)
from surestep._storage.savers.tables import ON_CONFLICT, SCHEMA, TABLES, SqlBackend, listed
from surestep._storage.sql.postgres import PostgresDatabase, SentStatement
from surestep.errors import StorageError, ThreadBusyError

# A crash of the server ends every hold, so taking or ending one need not wait for the disk.
_NO_FLUSH = "set_config('synchronous_commit', 'off', true) IS NOT NULL"
_LOCK_NOT_AVAILABLE = "55P03"
_TYPES = {"id": "bigint", "slot": "bigint", "metadata": "bytea", "refs": "bytea", "data": "bytea"}
_FEW = 6
"""Up to so many rows, as in most steps, get a statement of their own, which is a fifth faster."""

_ACQUIRE = f"""
INSERT INTO surestep_threads AS t (thread_id, owner, holder)
SELECT $1::text, $2::bigint, $3::bigint
WHERE {_NO_FLUSH} AND set_config('lock_timeout', '2s', true) IS NOT NULL
ON CONFLICT (thread_id) DO UPDATE SET owner = excluded.owner, holder = excluded.holder
WHERE t.owner IS NULL OR {is_dead("t.owner")}
RETURNING writer, {is_dead("owner")}"""

_RELEASE = f"""
UPDATE surestep_threads SET owner = NULL, holder = NULL
WHERE thread_id = $1 AND holder = $2::bigint AND {_NO_FLUSH} RETURNING writer"""

_FORGET = "DELETE FROM surestep_threads WHERE thread_id = $1 AND owner IS NULL AND writer IS NULL"

# A client can freeze between the two messages that run a statement and commit it.
_END_STUCK_STATEMENT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity, surestep_threads t
WHERE thread_id = $1 AND backend_xid = t.xmax AND wait_event = 'ClientRead'"""

_EVICT = """
UPDATE surestep_threads SET owner = NULL, holder = NULL, writer = $2::bigint WHERE thread_id = $1"""


def _fenced(new_writer: str, changes: Sequence[str]) -> str:
    """Return a statement that gives a row, and makes its changes, only for the holder."""
    return f"""
WITH fence AS (
    UPDATE surestep_threads SET writer = {new_writer}
    WHERE thread_id = $1 AND holder = $2::bigint AND writer IS NOT DISTINCT FROM $3::bigint
    AND NOT {is_dead("owner")} RETURNING 1
), {", ".join(f"change{index} AS ({sql})" for index, sql in enumerate(changes))}
SELECT 1 FROM fence"""


def _insert(kind: type[Row], values: str, source: str) -> str:
    return (
        f"INSERT INTO {TABLES[kind]} SELECT $1, {values} FROM fence, {source} {ON_CONFLICT[kind]}"
    )


def _insert_json(kind: type[Row], parameter: str) -> str:
    """Rows travel as JSON, so that one prepared statement takes any number of them."""
    fields = kind._fields
    types = ", ".join(f"{f} {'bigint' if _TYPES.get(f) == 'bigint' else 'text'}" for f in fields)
    values = (f"decode({f}, 'base64')" if _TYPES.get(f) == "bytea" else f for f in fields)
    return _insert(kind, ", ".join(values), f"json_to_recordset({parameter}::json) AS r({types})")


@cache
def _add_few(*counts: int) -> tuple[bytes, str]:
    """Name and write the statement for so many rows of each kind, with a parameter to a field."""
    numbers, inserts = count(4), []
    for kind, rows in zip(TABLES, counts):
        row = ", ".join(f"${{}}::{_TYPES.get(field, 'text')}" for field in kind._fields)
        values = ", ".join([f"({row})"] * rows).format(*islice(numbers, rows * len(kind._fields)))
        inserts += [_insert(kind, "r.*", f"(VALUES {values}) AS r")] if rows else []
    return b"surestep_add_%d_%d_%d" % counts, _fenced("$2", inserts)


def _look_up(columns: str, table: str, keys: str, match: str) -> str:
    # OFFSET 0 forces one probe of the index for each key. Left to itself, the planner takes
    # every thread for a short one, and scans all of its history.
    return (
        f"SELECT found.* FROM {keys} AS wanted(key), LATERAL "
        f"(SELECT {columns} FROM {table} WHERE thread_id = $1 AND {match} OFFSET 0) found"
    )


def _delete(table: str, keys: str, match: str) -> str:
    places = _look_up("ctid", table, keys, match)
    return f"DELETE FROM {table} USING fence WHERE ctid = ANY(ARRAY({places}))"


def _by_id(parameter: str) -> tuple[str, str]:
    return f"unnest(string_to_array({parameter}, ',')::bigint[])", "id = key"


_BY_ADDRESS = "json_array_elements($4::json)", "ns = key->>0 AND checkpoint_id = key->>1"
_ADD = _fenced("$2", [_insert_json(kind, f"${place}") for place, kind in enumerate(TABLES, 4)])
_REMOVE_ALL = _fenced(
    "NULL", [f"DELETE FROM {table} USING fence WHERE thread_id = $1" for table in TABLES.values()]
)
_REMOVE = _fenced(
    "$2",
    [
        _delete("surestep_checkpoints", *_BY_ADDRESS),
        _delete("surestep_writes", *_BY_ADDRESS),
        _delete("surestep_pieces", *_by_id("$5")),
    ],
)
_to_json = json.JSONEncoder(
    check_circular=False, default=lambda data: b2a_base64(data, newline=False).decode()
).encode


def _by_table(rows: Sequence[Fields]) -> list[Collection[Fields]]:
    # One statement cannot meet the same key twice, so those conflicts are settled here.
    tables: dict[type[Row], dict[Fields, Fields]] = {Piece: {}, CheckpointRow: {}, WritesRow: {}}
    for row in rows:
        kind = KINDS[len(row)]
        key = row[:4] if kind is WritesRow else row[:2]
        if kind is not WritesRow or row[3] or key not in tables[kind]:
            tables[kind][key] = row
    return [*map(dict.values, tables.values())]


class PostgresBackend(SqlBackend):
    PIECES_BY_ID = _look_up("id, refs, format, data", "surestep_pieces", *_by_id("$2"))
    database: PostgresDatabase
    remote = True

    def __init__(self, source: Any, pool_size: int) -> None:
        super().__init__(PostgresDatabase(source, SCHEMA, pool_size))
        self._presence = Presence(self.database)

    def acquire(self, thread_id: str, token: int) -> int | None:
        owner = None
        for _ in range(3):
            owner = self._presence.key(dead=owner)
            try:
                found = self.database.execute(_ACQUIRE, (thread_id, owner, token))
            except BaseException as error:
                if getattr(error.__cause__, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                    raise ThreadBusyError(thread_id) from None
                self._release_later(thread_id, token)  # It may have worked all the same.
                raise
            if not found:
                raise ThreadBusyError(thread_id)
            [(writer, owner_is_dead)] = found
            if not owner_is_dead:
                return cast("int | None", writer)
        raise StorageError(
            f"Cannot hold thread {thread_id!r}: Postgres does not keep this saver's session. "
            "Connect to the server directly, or through a pooler in session mode."
        )

    def release(self, thread_id: str, token: int) -> None:
        # A user's pool may have been closed by now, or its event loop have stopped.
        for execute in (self.database.execute, self._presence.execute):
            with suppress(StorageError):
                if execute(_RELEASE, (thread_id, token)) == [(None,)]:
                    execute(_FORGET, (thread_id,))
                return
        self._release_later(thread_id, token)

    def _release_later(self, thread_id: str, token: int) -> None:
        if self._presence.may_be_alive():  # Otherwise the thread is free already.
            timer = threading.Timer(1, self.release, (thread_id, token))
            timer.daemon = True
            timer.start()

    def evict(self, thread_id: str) -> None:
        self.database.execute(_END_STUCK_STATEMENT, (thread_id,))
        self.database.execute(_EVICT, (thread_id, unique_number()))

    def send(
        self, thread_id: str, token: int, writer: int | None, rows: Sequence[Fields]
    ) -> SentStatement | None:
        if not 0 < len(rows) <= _FEW:
            return None
        tables = _by_table(rows)
        params = thread_id, token, writer, *chain(*chain(*tables))
        return self.database.send(*_add_few(*map(len, tables)), params)

    def land(self, thread_id: str, token: int, flight: SentStatement) -> int:
        with self.database.translating():
            if not flight.finish():
                raise overtaken(thread_id)
        return token

    def add(self, thread_id: str, token: int, writer: int | None, rows: Sequence[Fields]) -> int:
        # Even where it is waited for at once, this is quicker than a cursor.
        if flight := self.send(thread_id, token, writer, rows):
            return self.land(thread_id, token, flight)
        tables = [
            _to_json([dict(zip(kind._fields, row)) for row in table])
            for kind, table in zip(TABLES, _by_table(rows))
        ]
        self._change(_ADD, thread_id, token, writer, *tables)
        return token

    def remove(self, thread_id: str, token: int, writer: int | None, what: Removal | None) -> None:
        if what is None:
            self._change(_REMOVE_ALL, thread_id, token, writer)
        else:
            checkpoints = _to_json([*what.checkpoints])
            self._change(_REMOVE, thread_id, token, writer, checkpoints, listed(what.pieces))

    def _change(self, sql: str, thread_id: str, *params: Any) -> None:
        if not self.database.execute(sql, (thread_id, *params)):
            raise overtaken(thread_id)

    def close(self) -> None:
        self._presence.close()
        super().close()
