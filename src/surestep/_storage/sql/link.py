"""A Postgres connection, for as long as we have the use of it."""

from __future__ import annotations

import re
import time
from collections.abc import Generator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

from surestep._storage.sql.database import Rows
from surestep.errors import StorageError


class _Handle(psycopg.Connection[tuple[Any, ...]]):
    """A second psycopg object for the session of a connection, whether that is sync or async.

    Through it we work in autocommit mode, with plain rows, and change none of the lender's
    settings. Switching them and back would not do: a heartbeat can come at any moment, and
    a statement of the user's that met it would be committed early.
    """

    def __init__(self, lender: Any, patience: float) -> None:
        pgconn = lender.pgconn
        handlers = pgconn.notice_handler, pgconn.notify_handler
        super().__init__(pgconn)
        pgconn.notice_handler, pgconn.notify_handler = handlers
        self._autocommit = True
        self.patience = patience
        """The seconds for which the server may stay silent."""
        # A pooler makes up the process id that it announces. Behind one, the next statement
        # may reach another session, so none can be prepared.
        self.prepare_threshold = None
        served_by = self.execute("SELECT pg_backend_pid()").fetchone()
        if served_by == (pgconn.backend_pid,):
            self._prepared = lender._prepared  # Prepared statements belong to the session.

    def __del__(self, _: object = None) -> None:
        """Leave it to the lender to warn of a connection that was not closed."""

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._unless_silent(gen), *args, **kwargs)

    def _unless_silent(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # TCP's own timeouts are not enough, since a proxy may outlive the server behind it.
        # psycopg resumes us whenever the socket is ready, and also several times a second.
        ready, heard = None, time.monotonic()
        while True:
            try:
                ready = yield exchange.send(ready)
            except StopIteration as end:
                return end.value
            if ready:
                heard = time.monotonic()
            elif time.monotonic() - heard > self.patience:
                self.pgconn.finish()
                raise psycopg.OperationalError(f"No answer came in {self.patience:g} seconds.")


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class Link:
    """It keeps one cursor, which adapts a statement faster if that was also its last."""

    def __init__(self, connection: Any, patience: float, encoding: bytes) -> None:
        if encoding == b"SQL_ASCII":
            raise StorageError(
                "The Postgres database has the encoding SQL_ASCII, which cannot tell text from "
                "bytes. Use one that was created with ENCODING 'UTF8'."
            )
        self.encoding, self.handle = encoding, _Handle(connection, patience)
        self._pgconn, self._cursor = connection.pgconn, psycopg.RawCursor(self.handle)

    def in_transaction(self) -> bool:
        return self._pgconn.transaction_status in (
            TransactionStatus.INTRANS,
            TransactionStatus.INERROR,
        )

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        self._cursor.execute(_numbered(sql), params, binary=True)
        return self._take_rows()

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._cursor.executemany(_numbered(sql), rows)
        self._cursor._reset()

    def execute_script(self, sql: str) -> Rows:
        """Run statements in one round trip, and return the rows of the last."""
        cursor = self._cursor.execute(sql.encode(), prepare=False)
        while cursor.nextset():
            pass
        return self._take_rows()

    def _take_rows(self) -> Rows:
        cursor = self._cursor
        rows = cursor.fetchall() if cursor.rownumber is not None else []
        # An idle connection must not keep a large result, or large parameters, in memory.
        if cursor.pgresult:
            cursor.pgresult.clear()
        cursor._reset()
        return rows


_links: WeakKeyDictionary[Any, Link] = WeakKeyDictionary()


def link_to(connection: Any, patience: float) -> Link:
    """Return the link of a connection that has just been borrowed."""
    pgconn = connection.pgconn
    encoding = pgconn.parameter_status(b"client_encoding")
    if pgconn.pipeline_status:
        raise StorageError(
            "The Postgres connection is in pipeline mode. Use it outside `pipeline()`: "
            "each step is a single statement as it is."
        )
    if (link := _links.get(connection)) is None or link.encoding != encoding:
        link = _links[connection] = Link(connection, patience, encoding)
    link.handle.patience = patience
    return link
