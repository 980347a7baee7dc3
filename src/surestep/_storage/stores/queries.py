"""The statements that the SQL stores run. `PostgresItems` replaces some, to save round trips."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import Any, TypeVar

from surestep._storage.protocols.operations import ListNamespacesOp
from surestep._storage.serializer.base import FORMAT
from surestep._storage.sql import Database
from surestep._storage.sql.database import Rows, Statement, Transaction
from surestep._storage.stores.builtin import Namespace, listed, literal_prefix, page
from surestep._storage.stores.narrowing import SQLITE, Clause
from surestep._storage.stores.table import TAG, Address, Found, Row, from_path, past, to_path

T = TypeVar("T")

FOUND = ", ".join(Found._fields)
NEWEST_FIRST = "ORDER BY updated_at DESC, namespace DESC, key DESC"
LIVE = " AND (expires_at IS NULL OR expires_at > ?)"

_CHUNK = 256
_LARGEST_PAGE = 8192
_TICK = 16_000  # The microseconds for which the clock of Windows stands still.
_last_moment = 0
_AT = "WHERE namespace = ? AND key = ?"
_REPLACE = "ON CONFLICT (namespace, key) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in Row._fields[3:]
)
# In a stored address, only the letter u can follow a backslash.
_SEPARATOR = "\\,"


def now() -> int:
    """Return the time in microseconds, increasing even within a tick, since it orders writes."""
    global _last_moment
    clock = time.time_ns() // 1000
    _last_moment = moment = _last_moment + 1 if 0 <= _last_moment - clock < _TICK else clock
    return moment


class Items:
    """The table of items. With ``omit_expired``, an expired row counts as absent.

    A read that is told to ``renew`` may restart the time to live of the rows that it returns.
    """

    syntax = SQLITE
    _ROW_ID = "rowid"
    _IS_AMONG = "rowid IN ({})"
    _UNLESS_LOCKED = ""
    _JOINED = "group_concat"

    def __init__(self, database: Database, omit_expired: bool) -> None:
        self.database = database
        self._omit_expired = omit_expired

    def setup(self) -> None:
        self.database.setup()

    def fetch(self, addresses: Collection[Address], *, renew: bool = False) -> dict[Address, Found]:
        return {
            row[:2]: Found._make(row)
            for select in self._selects_at(FOUND, addresses)
            for row in self._found(select, renew=renew)
        }

    def newest(
        self, path: str, narrowed: Clause, size: int, *, renew: bool = False
    ) -> Iterator[list[Found]]:
        """Yield the rows under a path, newest first, in pages that grow from ``size``."""
        rest = narrowed
        while True:
            size = min(size, _LARGEST_PAGE)
            chosen, params = self._page(path, rest, 0, size)
            select = f"SELECT {FOUND} FROM surestep_items WHERE {chosen} {NEWEST_FIRST}"
            rows = self._found((select, params), renew=renew)
            yield list(map(Found._make, rows))
            if len(rows) < size:
                return
            rest = Clause(
                f"{narrowed.sql} AND (updated_at, namespace, key) < (?, ?, ?)",
                (*narrowed.params, rows[-1][3], *rows[-1][:2]),
            )
            size, renew = 8 * size, False  # The caller may use only a part of a later page.

    def newest_after(self, path: str, skip: int, size: int) -> list[Found] | None:
        """Return a page of the rows under a path, or None unless all before it are plain JSON."""
        skipped, before = self._page(path, Clause(), 0, skip)
        chosen, params = self._page(path, Clause(), skip, size)
        rows = self._query(
            f"SELECT {FOUND}, tagged FROM (SELECT EXISTS (SELECT 1 FROM surestep_items WHERE "
            f"{skipped} AND (format <> ? OR {self.syntax.contains()})) AS tagged) AS skipped "
            f"LEFT JOIN (SELECT {FOUND} FROM surestep_items WHERE {chosen}) AS page ON true "
            f"{NEWEST_FIRST}",
            (*before, FORMAT, TAG, *params),
        )
        return (
            None if rows[0][-1] else [Found._make(row[:-1]) for row in rows if row[1] is not None]
        )

    def _page(self, path: str, narrowed: Clause, skip: int, size: int) -> Statement:
        """Return the SQL condition that picks a page of the rows under a path, newest first."""
        # The index has the namespace's own rows in order. Only those below it need sorting.
        below, bounds = self.under(path, narrowed, path + "\x01")
        row = f"SELECT {self._ROW_ID} AS id, updated_at, namespace, key"
        best = f"{NEWEST_FIRST} LIMIT {skip + size:d}"
        chosen = self._IS_AMONG.format(
            f"SELECT id FROM (SELECT * FROM ({row} FROM surestep_items "
            f"WHERE namespace = ?{LIVE}{narrowed.sql} {best}) AS own UNION ALL "
            f"SELECT * FROM ({row} FROM surestep_items {below} {best}) AS below) AS candidates "
            f"{NEWEST_FIRST} LIMIT {size:d} OFFSET {skip:d}"
        )
        return chosen, (path, self.horizon(), *narrowed.params, *bounds)

    def embedded(self, path: str, narrowed: Clause) -> list[list[str]]:
        """Give three columns of the rows under a path that have vectors: id, namespace and key."""
        where, params = self.under(path, narrowed)
        # A long text for each column is read many times faster than a row for each item.
        columns = ["CAST(vectors_id AS TEXT)", "namespace", "key"]
        [texts] = self._query(
            f"SELECT {', '.join(f'{self._JOINED}({column}, ?)' for column in columns)} "
            f"FROM surestep_items {where} AND vectors_id IS NOT NULL",
            (*[_SEPARATOR] * len(columns), *params),
        )
        return [[] if text is None else text.split(_SEPARATOR) for text in texts]

    def vectors(self, addresses: Collection[Address]) -> Iterator[tuple[Address, str, bytes]]:
        """Yield the address, the id and the ``vectors`` column of each row that has vectors."""
        for select in self._selects_at("namespace, key, vectors_id, vectors", addresses):
            for namespace, key, id, vectors in self._query(*select):
                if vectors:
                    yield (namespace, key), str(id), vectors

    def namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        start, stop = page(op)
        suffixes = [labels for kind, labels in op.match_conditions or () if kind == "suffix"]
        narrowed = Clause()
        # The pattern also lets some other namespaces through, which `listed` filters out.
        if suffixes:
            pattern = "%" + re.sub(r"[^a-zA-Z0-9.]+", "%", to_path(suffixes[0]))
            narrowed = Clause(" AND namespace LIKE ?", (pattern,))
        names: dict[Namespace, None] = {}
        after, size = "", max(stop, 1)
        while len(names) < stop:
            where, params = self.under(to_path(literal_prefix(op)), narrowed, after)
            select = f"SELECT DISTINCT namespace FROM surestep_items {where} ORDER BY 1 LIMIT ?"
            paths = [path for (path,) in self._query(select, (*params, size))]
            names |= dict.fromkeys(listed(op, map(from_path, paths)))
            if len(paths) < size or () in names:
                break
            # Deeper namespaces under the last name would only repeat that name.
            cut = from_path(paths[-1])[: op.max_depth]
            done = op.max_depth is not None and len(cut) == op.max_depth and cut in names
            after, size = past(to_path(cut)) if done else paths[-1] + "\x01", 2 * size
        return list(names)[start:stop]

    def everything(self) -> Iterator[Row]:
        sign, last = ">=", ("", "")
        while rows := self._query(
            f"SELECT {', '.join(Row._fields)} FROM surestep_items "
            f"WHERE (namespace, key) {sign} (?, ?) ORDER BY namespace, key LIMIT {_CHUNK}",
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
                statements += self._deletes(list(run))
                continue
            for source, params in self._sources(filter(None, map(changes.get, run))):
                insert = f"INSERT INTO surestep_items AS item {source} {_REPLACE}"
                statements.append((f"{insert}, created_at = {created}", params))
        if statements:
            self._commit(statements, filter(None, changes.values()))

    def rewrite(self, change: Callable[[Row], Row]) -> int:
        """Re-encode each row, unless it is written meanwhile. Return the number of rows."""
        update = (
            "UPDATE surestep_items SET format = ?, value = ?, vectors_id = ?, vectors = ? "
            f"{_AT} AND value = ? AND coalesce(vectors_id, 0) = ?"
        )
        count = 0
        for rows in chunks(self.everything()):
            self._for_each(
                update,
                [(*change(row)[-4:], *row[:2], row.value, row.vectors_id or 0) for row in rows],
            )
            count += len(rows)
        return count

    def renew(self, addresses: Collection[Address]) -> None:
        """Restart the time to live of these rows."""
        update, moment = f"UPDATE surestep_items SET expires_at = ttl + ? {_AT}", now()
        self._for_each(update, [(moment, *address) for address in addresses])

    def sweep(self) -> int:
        """Delete the expired rows, some at a time so that no writer waits for long."""
        due = self._IS_AMONG.format(
            f"SELECT {self._ROW_ID} FROM surestep_items WHERE expires_at <= ? "
            f"LIMIT 10000 {self._UNLESS_LOCKED}"
        )
        delete, moment = f"DELETE FROM surestep_items WHERE {due} RETURNING 1", now()
        return sum(iter(lambda: len(self.database.execute(delete, (moment,))), 0))

    def under(self, path: str, narrowed: Clause, start: str = "") -> Statement:
        """Return the ``WHERE`` for the live rows under a path, from the path ``start`` on."""
        test, bounds = in_range(path, start)
        return f"WHERE {test}{LIVE}{narrowed.sql}", (*bounds, self.horizon(), *narrowed.params)

    def horizon(self) -> int:
        """Return the parameter of `LIVE`."""
        return now() if self._omit_expired else -(1 << 62)

    def _query(self, sql: str, params: Sequence[Any]) -> Rows:
        return self.database.execute(sql, params)

    def _found(self, select: Statement, *, renew: bool) -> Rows:
        """Run a query for the columns of `Found`."""
        return self._query(*select)

    def _selects_at(self, columns: str, addresses: Collection[Address]) -> Iterator[Statement]:
        keys = defaultdict(list)
        for namespace, key in addresses:
            keys[namespace].append(key)
        for namespace in keys:
            for some in chunks(keys[namespace]):
                yield (
                    f"SELECT {columns} FROM surestep_items "
                    f"WHERE namespace = ? AND key IN ({','.join('?' * len(some))}){LIVE}",
                    (namespace, *some, self.horizon()),
                )

    def _sources(self, rows: Iterable[Row]) -> Iterator[Statement]:
        """Yield the part of an ``INSERT`` that yields rows, for some of them at a time."""
        places = f"({','.join('?' * len(Row._fields))})"
        for some in chunks(rows):
            yield f"VALUES {','.join([places] * len(some))}", list(chain.from_iterable(some))

    def _deletes(self, addresses: list[Address]) -> list[Statement]:
        return [(f"DELETE FROM surestep_items {_AT}", address) for address in addresses]

    def _commit(self, statements: list[Statement], rows: Iterable[Row]) -> None:
        """Run, as one transaction, the statements that write ``rows``."""

        def run_all(transaction: Transaction) -> None:
            for statement in statements:
                transaction.execute(*statement)

        self.database.transact(run_all)

    def _for_each(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        self.database.transact(lambda transaction: transaction.execute_many(sql, rows))


def in_range(path: str, start: str = "") -> Statement:
    """Return the test that a row is under a path, and not before the path ``start``."""
    if not path:
        return "namespace >= ?", (start,)
    return "namespace >= ? AND namespace < ?", (max(path, start), past(path))


def chunks(things: Iterable[T], size: int = _CHUNK) -> Iterator[list[T]]:
    rest = iter(things)
    while some := list(islice(rest, size)):
        yield some
