"""Every statement that the SQL stores run."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any, NamedTuple, TypeVar

from surestep._sql import Database
from surestep.store._facts import Clause
from surestep.store._table import Row, past

T = TypeVar("T")
Address = tuple[str, str]
"""A namespace and a key, as the table spells them."""

_CHUNK = 256
_AT = "WHERE namespace = ? AND key = ?"
_REPLACE = "ON CONFLICT (namespace, key) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in Row._fields[3:]
)
_PLACES = f"({', '.join('?' * len(Row._fields))})"
_LIVE = " AND (expires_at IS NULL OR expires_at > ?)"


class Found(NamedTuple):
    """What a read needs of a row."""

    namespace: str
    key: str
    created_at: int
    updated_at: int
    ttl: int | None
    format: str
    value: bytes


_FOUND = f"SELECT {', '.join(Found._fields)} FROM surestep_items"


def now() -> int:
    return time.time_ns() // 1000


class Items:
    """The table of items. With ``omit_expired``, an expired row counts as absent."""

    def __init__(self, database: Database, omit_expired: bool) -> None:
        self._database = database
        self._omit_expired = omit_expired
        self.find = "instr" if database.dialect == "sqlite" else "strpos"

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

    def newest(self, path: str, narrowed: Clause, skip: int, size: int) -> Iterator[Found]:
        """Give the rows under a path, newest first. The first statement fetches ``size``."""
        where, params = self._under(path, narrowed)
        older, last = "", ()
        while True:
            rows = self._database.execute(
                f"{_FOUND} {where}{older} "
                "ORDER BY updated_at DESC, namespace DESC, key DESC LIMIT ? OFFSET ?",
                (*params, *last, size, skip),
            )
            yield from map(Found._make, rows)
            if len(rows) < size:
                return
            older = " AND (updated_at, namespace, key) < (?, ?, ?)"
            last, skip, size = (rows[-1][3], *rows[-1][:2]), 0, 8 * size

    def vectors(self, path: str, narrowed: Clause) -> list[tuple[Any, ...]]:
        """Give the namespace, key and vectors of each row under a path that has any."""
        where, params = self._under(path, narrowed)
        return self._database.execute(
            f"SELECT namespace, key, vectors FROM surestep_items {where} AND vectors IS NOT NULL",
            params,
        )

    def paths(self, path: str, ending: str, after: str, size: int) -> list[str]:
        """Give, in order, paths of namespaces under ``path`` that may end as ``ending`` does."""
        pattern = "%" + re.sub(r"[^a-zA-Z0-9.]+", "%", ending)
        where, params = self._under(path, Clause(" AND namespace LIKE ?", (pattern,), False), after)
        rows = self._database.execute(
            f"SELECT DISTINCT namespace FROM surestep_items {where} ORDER BY namespace LIMIT ?",
            (*params, size),
        )
        return [found for (found,) in rows]

    def everything(self) -> Iterator[Row]:
        sign, last = ">=", ("", "")
        while rows := self._database.execute(
            f"SELECT {', '.join(Row._fields)} FROM surestep_items "
            f"WHERE (namespace, key) {sign} (?, ?) ORDER BY namespace, key LIMIT {_CHUNK}",
            last,
        ):
            yield from map(Row._make, rows)
            sign, last = ">", rows[-1][:2]

    def write(self, changes: Mapping[Address, Row | None], *, as_given: bool = False) -> None:
        """Put and delete rows at once. Unless ``as_given``, a replaced row keeps its birth time."""
        created = "excluded.created_at" if as_given else "item.created_at"
        if self._omit_expired:
            reborn = "item.expires_at <= excluded.updated_at"
            created = f"CASE WHEN {reborn} THEN excluded.created_at ELSE {created} END"
        statements: list[tuple[str, Collection[Any]]] = []
        # All writers lock rows in the same order, so that none can deadlock with another.
        for deleting, run in groupby(sorted(changes), lambda address: changes[address] is None):
            if deleting:
                statements += [(f"DELETE FROM surestep_items {_AT}", address) for address in run]
                continue
            statements += [
                (
                    f"INSERT INTO surestep_items AS item VALUES {', '.join([_PLACES] * len(some))} "
                    f"{_REPLACE}, created_at = {created}",
                    [column for address in some for column in changes[address] or ()],
                )
                for some in _chunks(run)
            ]
        self._run(statements)

    def renew(self, addresses: Iterable[Address]) -> None:
        """Start the lives of rows again."""
        update, moment = f"UPDATE surestep_items SET expires_at = ttl + ? {_AT}", now()
        self._run([(update, (moment, *address)) for address in sorted(addresses)])

    def sweep(self) -> int:
        """Delete the expired rows, a few at a time so that no writer waits for long."""
        row, lock = ("rowid", "") if self.find == "instr" else ("ctid", " FOR UPDATE SKIP LOCKED")
        due = f"SELECT {row} FROM surestep_items WHERE expires_at <= ? LIMIT 10000{lock}"
        delete, moment = f"DELETE FROM surestep_items WHERE {row} IN ({due}) RETURNING 1", now()
        return sum(iter(lambda: len(self._database.execute(delete, (moment,))), 0))

    def _run(self, statements: list[tuple[str, Any]]) -> None:
        if len(statements) == 1:
            self._database.execute(*statements[0])
            return
        with self._database.transaction() as transaction:
            for sql, run in groupby(statements, lambda statement: statement[0]):
                transaction.execute_many(sql, [params for _, params in run])

    def _under(self, path: str, narrowed: Clause, start: str = "") -> tuple[str, tuple[Any, ...]]:
        end, bounds = (" AND namespace < ?", (past(path),)) if path else ("", ())
        return (
            f"WHERE namespace >= ?{end}{_LIVE}{narrowed.sql}",
            (max(path, start), *bounds, self._horizon(), *narrowed.params),
        )

    def _horizon(self) -> int:
        return now() if self._omit_expired else -(1 << 62)


def _chunks(things: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(things)
    return iter(lambda: list(islice(rest, _CHUNK)), [])
