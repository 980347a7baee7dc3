"""Runs statements on a borrowed Postgres connection, any number of them in one round trip.

This module speaks to libpq through `psycopg.pq`, below psycopg's cursors. So it treats sync and
async connections alike, and neither reads nor changes the connection's autocommit mode or row
factory.
"""

from __future__ import annotations

import re
import selectors
import weakref
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus

from surestep._storage.sql.database import Rows, Statement
from surestep.errors import StorageError

_MAX_PREPARED = 200
_IN_TRANSACTION = TransactionStatus.INTRANS, TransactionStatus.INERROR
# The default selector would open and close a file descriptor for each wait.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class Link:
    def __init__(self, connection: Any, encoding: bytes, timeout: float) -> None:
        if encoding == b"SQL_ASCII":
            raise StorageError(
                "The Postgres database has the encoding SQL_ASCII, which cannot tell text from "
                "bytes. Use one that was created with ENCODING 'UTF8'."
            )
        self.encoding, self._pgconn = encoding, connection.pgconn
        self.timeout = timeout
        """The seconds for which the server may stay silent."""
        # The user's connection may have adapters of its own, which must not change our rows.
        self._context: Any = SimpleNamespace(
            adapters=psycopg.adapters, connection=weakref.proxy(connection)
        )
        self._names: dict[tuple[str, Any], bytes | None] = {}
        """The name of each prepared statement, or None for a statement that has run only once."""
        # A pooler announces a process id that is not the server's. Behind a pooler the next
        # statement may reach another session, so no statement can be prepared.
        self._prepares = False
        if connection.prepare_threshold is not None:
            [[(process_id,)]] = self.run([("SELECT pg_backend_pid()", ())])
            self._prepares = process_id == self._pgconn.backend_pid

    def in_transaction(self) -> bool:
        return self._pgconn.transaction_status in _IN_TRANSACTION

    def run(self, statements: Sequence[Statement]) -> list[Rows]:
        """Return the rows of each statement. Without a BEGIN, they are still one transaction."""
        pgconn, adapter = self._pgconn, Transformer(self._context)
        requests = []
        for sql, params in statements:
            values = adapter.dump_sequence(params, [PyFormat.AUTO] * len(params))
            requests.append((sql, values, adapter.types, adapter.formats))
        results: list[Any] = []
        pgconn.enter_pipeline_mode()
        try:
            prepared = [self._send(*request) for request in requests]
        finally:
            # Even after Ctrl-C the replies must be read, or the connection could not be used again.
            pgconn.pipeline_sync()
            try:
                self._receive(results)
            except KeyboardInterrupt:
                pgconn.get_cancel().cancel()
                self._receive(results)
                raise
        for result in results:  # A commit that fails adds a result of its own, after the others.
            if result.status == ExecStatus.FATAL_ERROR:
                raise self._error_of(result)
        replies, rows = iter(results), []
        for entry in prepared:
            if entry:
                next(replies)
                self._names.update(entry)
            adapter.set_pgresult(result := next(replies))
            rows.append(adapter.load_rows(0, result.ntuples, tuple))
        return rows

    def _send(self, sql: str, values: Any, types: Any, formats: Any) -> dict[Any, bytes]:
        """Queue a statement. If it is being prepared too, return its entry for `_names`."""
        pgconn, key, entry = self._pgconn, (sql, types), {}
        name = self._names.get(key)
        if name is None and key in self._names:
            name = entry[key] = b"surestep_" + uuid4().hex.encode()
            pgconn.send_prepare(name, _numbered(sql), types)
        if name:
            pgconn.send_query_prepared(name, values, formats, Format.BINARY)
            return entry
        if self._prepares and values and len(self._names) < _MAX_PREPARED:
            self._names[key] = None
        pgconn.send_query_params(_numbered(sql), values, types, formats, Format.BINARY)
        return entry

    def _receive(self, results: list[Any]) -> None:
        pgconn = self._pgconn
        try:
            while pgconn.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
            while True:
                if pgconn.is_busy():
                    self._wait(selectors.EVENT_READ)
                elif (result := pgconn.get_result()) is None:
                    pgconn.socket  # noqa: B018  # This raises if the connection has been lost.
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    return pgconn.exit_pipeline_mode()  # type: ignore[no-any-return]
                else:
                    results.append(result)
        except psycopg.OperationalError:
            pgconn.finish()
            raise

    def _wait(self, events: int) -> None:
        with _Selector() as selector:
            selector.register(self._pgconn.socket, events)
            # TCP's own timeouts are not enough, since a proxy may outlive the server behind it.
            if not selector.select(self.timeout):
                raise psycopg.OperationalError(f"No answer came in {self.timeout:g} seconds.")
        self._pgconn.consume_input()

    def _error_of(self, result: Any) -> Exception:
        state = (result.error_field(DiagnosticField.SQLSTATE) or b"08006").decode()
        try:
            kind = psycopg.errors.lookup(state)
        except KeyError:
            kind = psycopg.DatabaseError
        if kind is psycopg.errors.InvalidSqlStatementName:
            # The user's pool discards prepared statements, and will probably do so again.
            self._prepares, self._names = False, {}
        # The rest of the message would quote the values of the row.
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        return kind(message.decode(errors="replace"))


_links: weakref.WeakKeyDictionary[Any, Link] = weakref.WeakKeyDictionary()


def link_to(connection: Any, timeout: float) -> Link:
    """Return the link of a connection that has just been borrowed."""
    pgconn = connection.pgconn
    encoding = pgconn.parameter_status(b"client_encoding")
    if pgconn.pipeline_status:
        raise StorageError(
            "The Postgres connection is in pipeline mode. Use it outside `pipeline()`: "
            "each step is a single statement as it is."
        )
    if (link := _links.get(connection)) is None or link.encoding != encoding:
        link = _links[connection] = Link(connection, encoding, timeout)
    link.timeout = timeout
    return link
