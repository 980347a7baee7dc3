"""Statements and transactions on Postgres."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from surestep._extras import needs_extra
from surestep._storage.sql.database import Database, Rows, Schema, Transaction

with needs_extra("postgres", "Postgres storage"):
    import psycopg

from surestep._storage.sql.pools import BorrowedPool, Link, OwnPool, Pool
from surestep._storage.sql.sending import SentStatement

__all__ = ["POOL_SIZE", "PostgresDatabase", "SentStatement"]

POOL_SIZE = 10
_CREATION_LOCK = int.from_bytes(b"surestep")


class PostgresDatabase(Database):
    """Takes a connection string, or a psycopg connection or pool, sync or async.

    A pool lends its connections. A single connection only shows the way: we open our own like
    it, which leaves its transactions alone, and outlives a restart of the server.
    """

    dialect = "postgres"
    # Only in the first schema of the search path: a later one may be another tenant's.
    _COLUMN_EXISTS = (
        "SELECT 1 FROM pg_attribute "
        "WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || ?::text) "
        "AND attname = ?::text"
    )

    def __init__(self, source: Any, schema: Schema, pool_size: int = POOL_SIZE) -> None:
        super().__init__(schema)
        if pool_size < 1:
            raise ValueError(f"pool_size must be at least 1, not {pool_size}.")
        self._pool: Pool
        with self.translating():
            if isinstance(source, str):
                self._pool = OwnPool.from_url(source, pool_size)
            elif hasattr(source, "getconn"):
                self._pool = BorrowedPool(source)
            elif hasattr(source, "pgconn"):
                self._pool = OwnPool.like(source, pool_size)
            else:
                raise TypeError(
                    "Expected a connection string, or a psycopg 3 connection or pool, "
                    f"not {type(source).__name__}."
                )

    def __str__(self) -> str:
        return "The Postgres database"

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turn the driver's errors in a block into `StorageError`."""
        try:
            yield
        except (psycopg.Error, UnicodeEncodeError) as error:
            raise self._failure(error) from error

    def dial(self) -> Link:
        """Open a connection outside the pool, for the caller to close."""
        return self._pool.dial()

    def send(self, name: bytes, sql: str, params: Sequence[Any]) -> SentStatement | None:
        """Begin a statement of text, bytes and integers. With None, use `execute` instead."""
        if self._ready and (link := self._pool.take_spare()):
            statement = SentStatement(link, self._pool.give_back, name, sql)
            # Whatever is wrong, `execute` will meet it too, and explain it.
            with suppress(psycopg.Error, UnicodeEncodeError, TypeError):
                statement.send(params)
                return statement
            statement.close()
        return None

    def _execute(self, sql: str, params: Sequence[Any]) -> Rows:
        with self.translating():
            link = self._pool.take()
            try:
                return link.execute(sql, params)
            finally:
                self._pool.give_back(link)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self.translating():
            link = self._pool.take()
            try:
                link.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                # So that a client which freezes here cannot keep its locks.
                link.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
                yield link
                link.execute("COMMIT")
            except BaseException:
                with suppress(psycopg.Error):
                    link.execute("ROLLBACK")
                raise
            finally:
                self._pool.give_back(link)

    @contextmanager
    def _creating(self) -> Iterator[Transaction]:
        with self._transaction() as tx:
            tx.execute("SELECT 1 FROM pg_advisory_xact_lock(?)", (_CREATION_LOCK,))
            yield tx

    def close(self) -> None:
        self._pool.close()
