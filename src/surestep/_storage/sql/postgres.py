"""Statements and transactions on Postgres, over connections that may be lost at any moment.

Nothing depends on a session, so any connection will do for any transaction, and a pooler may
stand in between. Work that a lost connection cut short is tried again on another connection.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from surestep._extras import needs_extra
from surestep._storage.sql.database import (
    Database,
    Rows,
    Schema,
    Statement,
    Transaction,
    keep_trying,
)
from surestep.errors import StorageUnavailableError

with needs_extra("postgres", "Postgres storage"):
    import psycopg
    from psycopg_pool import PoolClosed

from surestep._storage.sql.link import Link, link_to
from surestep._storage.sql.sources import source_of

__all__ = ["POOL_SIZE", "PostgresDatabase"]

T = TypeVar("T")
POOL_SIZE = 10
TIMEOUT = 25.0
"""The seconds for which a call tries to reach the server, and for which it awaits an answer."""

_CREATION_LOCK = int.from_bytes(b"surestep")
_PLACE = "SELECT to_regclass(quote_ident(current_schema()) || '.surestep_formats')::oid"
_SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"
_BEGIN, _COMMIT = ("BEGIN ISOLATION LEVEL READ COMMITTED", ()), ("COMMIT", ())
# The timeout is there so that a client which freezes cannot keep its locks.
_IDENTIFY = f"""
SELECT txid_current(), {_SERVER}, extract(epoch FROM now())::text
WHERE set_config('idle_in_transaction_session_timeout', '10s', true) IS NOT NULL"""
# The errors that go away by themselves: the SQLSTATE classes for a lost connection, a deadlock and
# a shutdown, and the code for too many connections. A full disk is not among them.
_PASSING = "08", "40", "57P", "53300"
# After a crash, which resets the statistics, or a failover, a transaction id may have been reused.
_FATE = f"""
SELECT txid_status($1::bigint), {_SERVER} = $2::text
AND extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()) < $3::text::numeric"""


class _TryAgain(psycopg.OperationalError):
    """The statements had no effect, or may be repeated, and will probably succeed soon."""


class PostgresDatabase(Database):
    """Takes a connection string, or a psycopg connection or pool, sync or async.

    If the user has a transaction open on their connection, writes become part of it.
    """

    dialect = "postgres"
    # Only in the first schema of the search path: a later one may be another tenant's.
    _COLUMNS = (
        "SELECT attname::text FROM pg_attribute "
        "WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || ?::text)"
    )

    def __init__(self, source: Any, schema: Schema, pool_size: int = POOL_SIZE) -> None:
        super().__init__(schema)
        self.source = source_of(source, pool_size)
        self.follows_context = self.source.follows_context

    def __str__(self) -> str:
        return "The Postgres database"

    @property
    def connection(self) -> Any:
        """The user's connection or pool. Given a URL, a separate connection for the user."""
        with self._translating():
            return self.source.for_user()

    @property
    def async_connection(self) -> Any:
        with self._translating():
            return self.source.for_user(is_async=True)

    def _place(self) -> object:
        # Between any two calls, the user may point their connection at another tenant.
        return None if self.source.is_pool else self._read(_PLACE)[0][0]

    def _in_users_transaction(self) -> bool:
        if self.source.is_pool:
            return False
        with self._translating(), self._borrow() as link:
            return link.in_transaction()

    def _read(self, sql: str, params: Sequence[Any] = (), timeout: float | None = None) -> Rows:
        return self._batch([(sql, params)], timeout)[0]

    def _batch(self, statements: Sequence[Statement], timeout: float | None) -> list[Rows]:
        def attempt() -> list[Rows]:
            with self._borrow(timeout) as link:
                if len(statements) == 1 and not link.in_transaction():
                    # This fails only if the database's default isolation is stricter than we need.
                    with suppress(psycopg.errors.SerializationFailure):
                        return link.run(statements)
                with _atomic(link) as (begin, commit):
                    return link.run([begin, *statements, commit])[1:-1]

        with self._translating():
            return _retry(attempt, timeout)

    def _execute(self, sql: str, params: Sequence[Any]) -> Rows:
        if sql.lstrip().startswith("SELECT"):
            return self._read(sql, params)
        return self._transact(lambda tx: tx.execute(sql, params))

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        def attempt() -> T:
            with self._once() as transaction:
                return work(transaction)

        with self._translating():
            return _retry(attempt)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        # A `with` block cannot be run again, so detect a dead connection before the block starts.
        def begin() -> Transaction:
            with ExitStack() as attempt:
                (transaction := attempt.enter_context(self._once())).execute_all(())
                stack.push(attempt.pop_all())
            return transaction

        with self._translating(), ExitStack() as stack:
            yield _retry(begin)

    @contextmanager
    def _once(self) -> Iterator[Transaction]:
        """Run a transaction, and raise `_TryAgain` only if it has certainly not committed."""
        committing = None
        try:
            with self._borrow() as link, _atomic(link) as (begin, commit):
                yield (transaction := _Transaction(link, begin))
                if transaction.identity is None:
                    transaction.execute_all(())
                committing = transaction.identity
                transaction.execute_all([commit])
        except _TryAgain:
            if not (committing and self._has_committed(committing)):
                raise

    def _has_committed(self, identity: Sequence[Any]) -> bool:
        def ask() -> tuple[Any, ...]:
            with self._borrow() as link:
                [[fate]] = link.run([(_FATE, identity)])
            if fate[0] == "in progress":
                raise _TryAgain
            return fate

        with suppress(_TryAgain):
            try:
                status, same_server = _retry(ask)
            except psycopg.errors.InvalidParameterValue:  # The server never saw the transaction.
                return False
            if status == "aborted" or same_server:
                return bool(status == "committed")
        raise StorageUnavailableError(
            f"{self} went away during a commit, which may or may not have held."
        )

    @contextmanager
    def _borrow(self, timeout: float | None = None) -> Iterator[Link]:
        timeout, source, connection = timeout or TIMEOUT, self.source, None
        try:
            with source.lend(timeout) as connection:
                try:
                    yield link_to(connection, timeout)
                except psycopg.errors.InvalidSqlStatementName as error:
                    raise _TryAgain(str(error)) from error
                except psycopg.Error as error:
                    if source.is_pool:
                        # A failover can leave a connection with a server that is now a standby.
                        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                            connection.pgconn.finish()
                        if connection.closed or str(error.sqlstate).startswith(_PASSING):
                            raise _TryAgain(str(error)) from error
                    raise
        except psycopg.OperationalError as error:
            if connection is None and source.is_pool and not isinstance(error, PoolClosed):
                raise _TryAgain(f"No connection could be had: {error}") from error
            raise

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, UnicodeEncodeError) as error:
            if isinstance(error, psycopg.ProgrammingError):
                self._forget_tables()
            raise self._failure(error, may_pass=type(error) is _TryAgain) from error

    @contextmanager
    def _creating(self) -> Iterator[Transaction]:
        with self._transaction() as tx:
            tx.execute("SELECT 1 FROM pg_advisory_xact_lock(?)", (_CREATION_LOCK,))
            yield tx

    def close(self) -> None:
        self.source.close()


class _Transaction:
    """Holds statements back until their rows are needed, to save round trips."""

    identity: Sequence[Any] | None = None
    """Identifies the transaction, in case the reply to its commit is lost."""

    def __init__(self, link: Link, begin: Statement) -> None:
        self._link, self._held = link, [begin, (_IDENTIFY if begin is _BEGIN else "SELECT", ())]

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        return self.execute_all([(sql, params)])[0]

    def defer(self, sql: str, params: Sequence[Any] = ()) -> None:
        self._held.append((sql, params))

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._held += [(sql, params) for params in rows]

    def execute_all(self, statements: Sequence[Statement]) -> list[Rows]:
        held, self._held = self._held, []
        replies = self._link.run([*held, *statements])
        if self.identity is None:
            self.identity = replies[1][0]
        return replies[len(held) :]


@contextmanager
def _atomic(link: Link) -> Iterator[tuple[Statement, Statement]]:
    """Yield the statements that begin and end a transaction or savepoint. Roll back on an error."""
    begin, commit, undo = _BEGIN, _COMMIT, ["ROLLBACK"]
    if link.in_transaction():
        begin, commit = ("SAVEPOINT surestep", ()), ("RELEASE surestep", ())
        undo = ["ROLLBACK TO surestep", "RELEASE surestep"]
    try:
        yield begin, commit
    except BaseException:
        with suppress(psycopg.Error):
            if link.in_transaction():
                link.run([(sql, ()) for sql in undo])
        raise


def _retry(attempt: Callable[[], T], timeout: float | None = None) -> T:
    # The first pauses are short, since a pool may hold several dead connections.
    deadline, pause = time.monotonic() + (timeout or TIMEOUT), 0.002
    while True:
        try:
            return attempt()
        except _TryAgain:
            if time.monotonic() + pause > deadline and (timeout or not keep_trying.get()()):
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
