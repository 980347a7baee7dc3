"""A statement that is sent to Postgres now, and whose answer is read later.

An event loop can wait for the answer by itself. That saves the trip to a worker thread, which
takes half as long as a commit. psycopg has no such split, so this speaks to libpq through it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus

from surestep._sql.pools import Link, is_ready

_NOT_PREPARED = b"26000"


class Flight:
    """Has a link from when it is made until `finish`, which must be called."""

    def __init__(
        self, link: Link, done: Callable[[Link], None], name: bytes, sql: str, params: Sequence[Any]
    ) -> None:
        self._link, self._done, self._name, self._sql = link, done, name, sql
        self._pgconn, self._params = link.connection.pgconn, params
        self._results: list[Any] = []
        self._sent = False
        self.socket: int | None = None
        """Where the answer will arrive, if nothing else needs waiting for."""
        if name in link.prepared:
            with suppress(psycopg.Error, UnicodeEncodeError):  # `finish` meets it again.
                self._send()
                self.socket = None if self._pgconn.flush() else self._pgconn.socket

    def _send(self) -> None:
        encoding, values, binary = self._link.encoding, [], []
        for value in self._params:
            if isinstance(value, str):  # In binary, or libpq would cut it short at a NUL.
                value = value.encode(encoding)
            binary.append(type(value) is bytes)
            values.append(b"%d" % value if type(value) is int else value)
        self._pgconn.send_query_prepared(self._name, values, binary)
        self._sent = True

    def has_landed(self) -> bool:
        """Tell whether the statement has succeeded, so that `finish` will not block."""
        try:
            landed = self.socket is not None and self._read()
        except psycopg.Error:
            return False
        return landed and self._results[0].status == ExecStatus.TUPLES_OK

    def finish(self) -> int:
        """Wait for the answer, and return its number of rows."""
        try:
            result = self._wait() if self._sent else None
            # psycopg forgets all prepared statements after a rollback.
            if result is None or result.error_field(DiagnosticField.SQLSTATE) == _NOT_PREPARED:
                self._pgconn.send_prepare(self._name, self._sql.encode())
                if (result := self._wait()).status == ExecStatus.COMMAND_OK:
                    self._link.prepared.add(self._name)
                    self._send()
                    result = self._wait()
            if result.status != ExecStatus.TUPLES_OK:
                raise psycopg.OperationalError(result.get_error_message(self._link.encoding))
            return int(result.ntuples)
        finally:
            self._done(self._link)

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
