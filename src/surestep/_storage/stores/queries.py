"""Every statement that the SQL stores run."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, TypeVar

from surestep._storage.serializer.base import FORMAT
from surestep._storage.sql import Database
from surestep._storage.sql.database import Transaction
from surestep._storage.stores.table import Row, past

T = TypeVar("T")
Address = tuple[str, str]
"""A namespace and a key, as the table spells them."""
Statement = tuple[str, Sequence[Any]]

CHUNK = 256
_LARGEST_PAGE = 8192
_TICK = 16_000  # The microseconds for which the clock of Windows stands still.
_last_moment = 0
_AT = "WHERE namespace = ? AND key = ?"
_LIVE = " AND (expires_at IS NULL OR expires_at > ?)"
_NEWEST_FIRST = "ORDER BY updated_at DESC, namespace DESC, key DESC"
_REPLACE = "ON CONFLICT (namespace, key) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in Row._fields[3:]
)
_TAG = b'{"$":'  # Begins each value that JSON has no type for.


class Clause(NamedTuple):
    """More tests for a ``WHERE``, each beginning with ``AND``."""

    sql: str = ""
    params: tuple[Any, ...] = ()


class Found(NamedTuple):
    """What a read needs of a row."""

    namespace: str
    key: str
    created_at: int
    updated_at: int
    ttl: int | None
    format: str
    value: bytes

    def is_plain(self) -> bool:
        """Tell whether it has only JSON's types, so that any program can read it."""
        return self.format == FORMAT and _TAG not in self.value


_FOUND = f"SELECT {', '.join(Found._fields)} FROM surestep_items"


def _as_values(rows: list[Row]) -> Statement:
    places = f"({','.join('?' * len(Row._fields))})"
    return f"VALUES {','.join([places] * len(rows))}", list(chain.from_iterable(rows))


def _as_json(rows: list[Row]) -> Statement:
    """Pass many rows as one parameter, since psycopg is slow to pass thousands."""
    if len(rows) == 1:
        return _as_values(rows)
    text = json.dumps([row._asdict() for row in rows], default=lambda blob: f"\\x{blob.hex()}")
    return "SELECT * FROM json_populate_recordset(NULL::surestep_items, ?::json)", [text]


class _Dialect(NamedTuple):
    contains: str
    row_id: str
    is_among: str
    unless_locked: str
    source: Callable[[list[Row]], Statement]


_DIALECTS = {
    "sqlite": _Dialect("instr(value, ?) > 0", "rowid", "rowid IN ({})", "", _as_values),
    "postgres": _Dialect(
        "position(? IN value) > 0",
        "ctid",
        "ctid = ANY(ARRAY({}))",
        "FOR UPDATE SKIP LOCKED",
        _as_json,
    ),
}


def now() -> int:
    """Return the time in microseconds. It orders writes, so it moves between clock ticks too."""
    global _last_moment
    clock = time.time_ns() // 1000
    _last_moment = moment = _last_moment + 1 if 0 <= _last_moment - clock < _TICK else clock
    return moment


class Items:
    """The table of items. With ``omit_expired``, an expired row counts as absent."""

    def __init__(self, database: Database, omit_expired: bool) -> None:
        self._database = database
        self._dialect = _DIALECTS[database.dialect]
        self._omit_expired = omit_expired

    def containing(self, texts: Sequence[bytes]) -> Clause:
        """Rule out the rows whose value is plain JSON and lacks one of ``texts``.

        A value with a tag always passes, since an enum or a Decimal may equal what it does not
        spell.
        """
        if not texts:
            return Clause()
        contains = self._dialect.contains
        has_all = " AND ".join([contains] * len(texts))
        return Clause(f" AND ({has_all} OR {contains})", (*texts, _TAG))

    def fetch(self, addresses: Iterable[Address]) -> dict[Address, Found]:
        keys = defaultdict(list)
        for namespace, key in addresses:
            keys[namespace].append(key)
        return {
            row[:2]: Found._make(row)
            for namespace in keys
            for some in _chunks(keys[namespace])
            for row in self._database.execute(
                f"{_FOUND} WHERE namespace = ? AND key IN ({','.join('?' * len(some))}){_LIVE}",
                (namespace, *some, self._horizon()),
            )
        }

    def newest(self, path: str, narrowed: Clause, skip: int, size: int) -> Iterator[list[Found]]:
        """Give the rows under a path, newest first, in pages that grow from ``size``."""
        rest = narrowed
        while True:
            size = min(size, _LARGEST_PAGE)
            chosen, params = self._page(path, rest, skip, size)
            rows = self._database.execute(f"{_FOUND} WHERE {chosen} {_NEWEST_FIRST}", params)
            yield list(map(Found._make, rows))
            if len(rows) < size:
                return
            rest = Clause(
                f"{narrowed.sql} AND (updated_at, namespace, key) < (?, ?, ?)",
                (*narrowed.params, rows[-1][3], *rows[-1][:2]),
            )
            skip, size = 0, 8 * size

    def are_plain(self, path: str, count: int) -> bool:
        """Tell whether `is_plain` holds for the ``count`` newest rows under a path."""
        chosen, params = self._page(path, Clause(), 0, count)
        return not self._database.execute(
            f"SELECT 1 FROM surestep_items WHERE {chosen} "
            f"AND (format <> ? OR {self._dialect.contains}) LIMIT 1",
            (*params, FORMAT, _TAG),
        )

    def _page(self, path: str, narrowed: Clause, skip: int, size: int) -> Statement:
        """Give the test that picks a stretch of the rows under a path, newest first."""
        # The index has the namespace's own rows in order. Only those below it need sorting.
        below, bounds = self._under(path, narrowed, path + "\x01")
        row = f"SELECT {self._dialect.row_id} AS id, updated_at, namespace, key"
        best = f"{_NEWEST_FIRST} LIMIT {skip + size:d}"
        chosen = self._dialect.is_among.format(
            f"SELECT id FROM (SELECT * FROM ({row} FROM surestep_items "
            f"WHERE namespace = ?{_LIVE}{narrowed.sql} {best}) AS own UNION ALL "
            f"SELECT * FROM ({row} FROM surestep_items {below} {best}) AS below) AS candidates "
            f"{_NEWEST_FIRST} LIMIT {size:d} OFFSET {skip:d}"
        )
        return chosen, (path, self._horizon(), *narrowed.params, *bounds)

    def embedded(
        self, path: str, narrowed: Clause, columns: str, ids: Sequence[int] = ()
    ) -> list[tuple[Any, ...]]:
        """Give columns of the rows under a path that have vectors, or have those of ``ids``."""
        where, params = self._under(path, narrowed)
        which = f"IN ({','.join('?' * len(ids))})" if ids else "IS NOT NULL"
        return self._database.execute(
            f"SELECT {columns} FROM surestep_items {where} AND vectors_id {which} "
            "ORDER BY namespace, updated_at, key",
            (*params, *ids),
        )

    def paths(self, path: str, ending: str, after: str, size: int) -> list[str]:
        """Give, in order, paths of namespaces under ``path`` that may end as ``ending`` does."""
        pattern = "%" + re.sub(r"[^a-zA-Z0-9.]+", "%", ending)
        ends = Clause(" AND namespace LIKE ?", (pattern,)) if ending else Clause()
        where, params = self._under(path, ends, after)
        rows = self._database.execute(
            f"SELECT DISTINCT namespace FROM surestep_items {where} ORDER BY namespace LIMIT ?",
            (*params, size),
        )
        return [found for (found,) in rows]

    def everything(self) -> Iterator[Row]:
        sign, last = ">=", ("", "")
        while rows := self._database.execute(
            f"SELECT {', '.join(Row._fields)} FROM surestep_items "
            f"WHERE (namespace, key) {sign} (?, ?) ORDER BY namespace, key LIMIT {CHUNK}",
            last,
        ):
            yield from map(Row._make, rows)
            sign, last = ">", rows[-1][:2]

    def write(self, changes: Mapping[Address, Row | None], *, as_given: bool = False) -> None:
        """Put and delete rows at once. Unless ``as_given``, a replaced row keeps its created_at."""
        created = "excluded.created_at" if as_given else "item.created_at"
        if self._omit_expired:
            expired = "item.expires_at <= excluded.updated_at"
            created = f"CASE WHEN {expired} THEN excluded.created_at ELSE {created} END"
        statements: list[Statement] = []
        # All writers lock rows in the same order, so that none can deadlock with another.
        for deleting, run in groupby(sorted(changes), lambda address: changes[address] is None):
            if deleting:
                statements += [(f"DELETE FROM surestep_items {_AT}", address) for address in run]
                continue
            for some in _chunks(filter(None, map(changes.get, run))):
                source, params = self._dialect.source(some)
                insert = f"INSERT INTO surestep_items AS item {source} {_REPLACE}"
                statements.append((f"{insert}, created_at = {created}", params))
        self._run(statements)

    def renew(self, addresses: Iterable[Address]) -> None:
        """Start the time to live of rows again."""
        update, moment = f"UPDATE surestep_items SET expires_at = ttl + ? {_AT}", now()
        self._run([(update, (moment, *address)) for address in sorted(addresses)])

    def sweep(self) -> int:
        """Delete the expired rows, some at a time so that no writer waits for long."""
        due = self._dialect.is_among.format(
            f"SELECT {self._dialect.row_id} FROM surestep_items WHERE expires_at <= ? "
            f"LIMIT 10000 {self._dialect.unless_locked}"
        )
        delete, moment = f"DELETE FROM surestep_items WHERE {due} RETURNING 1", now()
        return sum(iter(lambda: len(self._database.execute(delete, (moment,))), 0))

    def _run(self, statements: list[Statement]) -> None:
        def run_all(transaction: Transaction) -> None:
            for sql, run in groupby(statements, lambda statement: statement[0]):
                transaction.execute_many(sql, [params for _, params in run])

        if len(statements) == 1:
            self._database.execute(*statements[0])
        else:
            self._database.transact(run_all)

    def _under(self, path: str, narrowed: Clause, start: str = "") -> Statement:
        end, bounds = (" AND namespace < ?", (past(path),)) if path else ("", ())
        return (
            f"WHERE namespace >= ?{end}{_LIVE}{narrowed.sql}",
            (max(path, start), *bounds, self._horizon(), *narrowed.params),
        )

    def _horizon(self) -> int:
        return now() if self._omit_expired else -(1 << 62)


def _chunks(things: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(things)
    while some := list(islice(rest, CHUNK)):
        yield some
