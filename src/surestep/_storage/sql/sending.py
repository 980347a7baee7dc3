"""A statement that is sent to Postgres now, and whose answer is read later.

An event loop can wait for the answer by itself. That saves the trip to a worker thread, which
takes half as long as a commit. psycopg has no such split, so this speaks to libpq through it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import DiagnosticField, ExecStatus

from surestep._storage.sql.pools import Link, is_ready

_NOT_PREPARED = b"26000"


class SentStatement:
    """Has a link until it is finished, closed or dropped."""

    socket: int | None = None
    """Where the answer will arrive, if nothing else needs waiting for."""

    def __init__(
        self, link: Link, give_back: Callable[[Link], None], name: bytes, sql: str
    ) -> None:
        self._link, self._name, self._sql = link, name, sql
        self._pgconn = link.connection.pgconn
        self._unreturned = [give_back]
        self._results: list[Any] = []

    def close(self) -> None:
        if self._unreturned:
            self._unreturned.pop()(self._link)

    __del__ = close

    def send(self, params: Sequence[Any]) -> None:
        """Send it, unless it has first to be prepared. That is left to `finish`."""
        encoding, values, binary = self._link.encoding, [], []
        for value in params:
            # Only numbers go as text: libpq would cut a string short at a NUL.
            binary.append(type(value) is not int)
            if isinstance(value, str):
                value = value.encode(encoding)
            values.append(b"%d" % value if type(value) is int else value)
        self._arguments = self._name, values, binary
        if self._name in self._link.prepared:
            self._pgconn.send_query_prepared(*self._arguments)
            self.socket = None if self._pgconn.flush() else self._pgconn.socket

    def has_landed(self) -> bool:
        """Tell whether the statement has succeeded, so that `finish` will not block."""
        try:
            landed = self.socket is not None and self._read()
        except psycopg.Error:
            return False
        return landed and self._results[0].status == ExecStatus.TUPLES_OK

    def finish(self) -> int:
        """Wait for the answer, and return its number of rows."""
        link = self._link
        try:
            result = self._wait() if self._name in link.prepared else None
            # psycopg forgets all prepared statements after a rollback.
            if result is None or result.error_field(DiagnosticField.SQLSTATE) == _NOT_PREPARED:
                link.prepared.discard(self._name)
                self._pgconn.send_prepare(self._name, self._sql.encode())
                if (result := self._wait()).status == ExecStatus.COMMAND_OK:
                    link.prepared.add(self._name)
                    self._pgconn.send_query_prepared(*self._arguments)
                    result = self._wait()
            if result.status != ExecStatus.TUPLES_OK:
                raise error_from_result(result, link.encoding)
            return int(result.ntuples)
        except (KeyboardInterrupt, SystemExit):
            with suppress(psycopg.Error):  # Or it would run on, and keep its locks.
                link.connection.cancel_safe(timeout=5)
            raise
        finally:
            self.close()

    def _read(self) -> bool:
        """Take in what has arrived, and tell whether that is the whole answer."""
        pgconn = self._pgconn
        if pgconn.is_busy():
            pgconn.consume_input()
        while not pgconn.is_busy():
            if (result := pgconn.get_result()) is None:
                return True
            self._results.append(result)
        return False

    def _wait(self) -> Any:
        pgconn = self._pgconn
        while (sending := bool(pgconn.flush())) or pgconn.is_busy():
            is_ready(pgconn.socket, patient=True, or_writable=sending)
            pgconn.consume_input()
        while not self._read():
            is_ready(pgconn.socket, patient=True)
        results, self._results = self._results, []
        if not results:
            raise psycopg.OperationalError("The connection was lost.")
        return results[0]
