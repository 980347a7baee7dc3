"""The table of items on Postgres, where each statement costs a round trip."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from surestep._storage.protocols.operations import ListNamespacesOp, is_wildcard
from surestep._storage.sql.database import Rows, Statement
from surestep._storage.sql.postgres import PostgresDatabase
from surestep._storage.stores.builtin import Namespace, listed, literal_prefix, page
from surestep._storage.stores.narrowing import POSTGRES, Clause
from surestep._storage.stores.postgres.receipts import Receipts
from surestep._storage.stores.queries import FOUND, LIVE, NEWEST_FIRST, Items, now
from surestep._storage.stores.table import Address, Row, from_path, to_path, to_text

_ONE_ROW = f"VALUES ({','.join('?' * len(Row._fields))})"
# Many rows go as one parameter, since psycopg is slow to pass thousands.
_MANY_ROWS = "SELECT * FROM json_populate_recordset(NULL::surestep_items, ?::text::json)"
_HEAVIEST_TRIP = 2 << 20  # More work might keep the server silent until the call times out.


class PostgresItems(Items):
    database: PostgresDatabase
    syntax = POSTGRES
    _ROW_ID = "ctid"
    _IS_AMONG = "ctid = ANY(ARRAY({}))"
    _UNLESS_LOCKED = "FOR UPDATE SKIP LOCKED"
    _JOINED = "string_agg"

    def __init__(self, database: PostgresDatabase, omit_expired: bool) -> None:
        super().__init__(database, omit_expired)
        self._receipts = Receipts(database)

    def setup(self) -> None:
        super().setup()
        self._receipts.setup()

    def namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        """Step through the index from each name to the next, in one recursive query."""
        if op.max_depth is not None and op.max_depth < 1:
            return super().namespaces(op)
        start, stop = page(op)
        path, narrowed = to_path(literal_prefix(op)), _meeting(op)
        where, params = self.under(path, narrowed)
        select = f"SELECT namespace FROM surestep_items {where}"
        following = "path || chr(1)"
        if op.max_depth:  # Deeper namespaces under a name would only repeat that name.
            depth = min(op.max_depth, 1 << 20)
            following = (
                f"CASE split_part(path, '.', {depth:d}) WHEN '' THEN {following} ELSE "
                f"array_to_string((string_to_array(path, '.'))[1:{depth:d}], '.') || '/' END"
            )
        rows = self._query(
            f"WITH RECURSIVE found (path) AS (({select} ORDER BY 1 LIMIT 1) UNION ALL "
            f"SELECT ({select} AND namespace >= {following} ORDER BY 1 LIMIT 1) "
            "FROM found WHERE path IS NOT NULL) "
            "SELECT path FROM found WHERE path IS NOT NULL LIMIT ? OFFSET ?",
            (*params, *params, stop - start, start),
        )
        return list(listed(op, [from_path(path) for (path,) in rows]))

    def renew(self, addresses: Collection[Address]) -> None:
        where, params = _at(addresses)
        self._query(_renewal(where), (now(), *params))

    def _query(self, sql: str, params: Sequence[Any]) -> Rows:
        return self.database.execute_idempotent(sql, params)

    def _found(self, select: Statement, *, renew: bool) -> Rows:
        if not renew:
            return self._query(*select)
        renewal = _renewal("(namespace, key) IN (SELECT namespace, key FROM found)")
        return self._query(
            f"WITH found AS ({select[0]}), renewed AS ({renewal}) "
            f"SELECT {FOUND.replace('ttl', 'NULL::bigint')} FROM found {NEWEST_FIRST}",
            (*select[1], now()),
        )

    def _selects_at(self, columns: str, addresses: Collection[Address]) -> Iterator[Statement]:
        where, params = _at(addresses)
        yield f"SELECT {columns} FROM surestep_items WHERE {where}{LIVE}", (*params, self.horizon())

    def _sources(self, rows: Iterable[Row]) -> Iterator[Statement]:
        some: list[Row] = []
        weight = 0
        for row in rows:
            if weight > _HEAVIEST_TRIP:
                yield _source(some)
                some, weight = [], 0
            some.append(row)
            weight += _weight(row)
        yield _source(some)

    def _deletes(self, addresses: list[Address]) -> list[Statement]:
        where, params = _at(addresses)
        if len(addresses) > 1:
            where = _locked_in_order(where)
        return [(f"DELETE FROM surestep_items WHERE {where}", params)]

    def _commit(self, statements: list[Statement], rows: Iterable[Row]) -> None:
        if sum(map(_weight, rows)) > _HEAVIEST_TRIP or not self._receipts.write(statements):
            super()._commit(statements, rows)


def _weight(row: Row) -> int:
    """Estimate the work of writing a row, in bytes. A vector counts more, as it may be indexed."""
    return 100 + len(row.value) + 4 * len(row.vectors or b"")


def _at(addresses: Collection[Address]) -> Statement:
    if len(addresses) == 1:
        return "namespace = ? AND key = ?", next(iter(addresses))
    return (
        "(namespace, key) IN (SELECT * FROM unnest(?::text[], ?::text[]))",
        list(map(list, zip(*addresses))),
    )


def _locked_in_order(where: str) -> str:
    return (
        "(namespace, key) IN (SELECT namespace, key FROM surestep_items "
        f"WHERE {where} ORDER BY namespace, key FOR UPDATE)"
    )


def _renewal(where: str) -> str:
    """Return an ``UPDATE`` that never shortens a time to live, and so is safe to repeat."""
    return (
        "UPDATE surestep_items SET expires_at = greatest(expires_at, ttl + ?) "
        f"WHERE {_locked_in_order(f'{where} AND ttl IS NOT NULL')}"
    )


def _source(rows: list[Row]) -> Statement:
    if len(rows) == 1:
        return _ONE_ROW, rows[0]
    text = json.dumps([row._asdict() for row in rows], default=lambda blob: f"\\x{blob.hex()}")
    return _MANY_ROWS, [text]


def _meeting(op: ListNamespacesOp) -> Clause:
    """Return the tests that a path meets a listing's conditions."""
    sql, params = "", []
    for kind, labels in op.match_conditions or ():
        to_path(labels)  # Refuses a label with a period, which would be taken for two.
        for place, label in enumerate(labels if kind == "prefix" else reversed(labels), 1):
            # Reversed, a path begins with its last period.
            part = (
                f"split_part(namespace, '.', {place})"
                if kind == "prefix"
                else f"reverse(split_part(reverse(namespace), '.', {place + 1}))"
            )
            sql += f" AND {part} <> ?" if is_wildcard(label) else f" AND {part} = ?"
            params.append("" if is_wildcard(label) else str(to_text(label)))
    return Clause(sql, tuple(params))
