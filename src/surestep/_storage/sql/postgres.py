"""Statements and transactions on Postgres, over connections that may be lost at any moment.

Nothing depends on a session, so any connection will do for any transaction, and a pooler may
stand in between. What a lost connection cut short is tried again on another.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from surestep._extras import needs_extra
from surestep._storage.sql.database import Database, Rows, Schema, Transaction
from surestep.errors import StorageError

with needs_extra("postgres", "Postgres storage"):
    import psycopg
    from psycopg_pool import PoolClosed

from surestep._storage.sql.link import Link, link_to
from surestep._storage.sql.sources import source_of

__all__ = ["POOL_SIZE", "PostgresDatabase"]

T = TypeVar("T")
POOL_SIZE = 10
PATIENCE = 25.0
"""The seconds for which a call tries to reach the server, and for which it awaits an answer."""

_CREATION_LOCK = int.from_bytes(b"surestep")
_PLACE = "SELECT to_regclass(quote_ident(current_schema()) || '.surestep_formats')::oid"
_SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"
# The timeout is there so that a client which freezes cannot keep its locks.
_BEGIN = f"""
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
SELECT txid_current(), {_SERVER}, extract(epoch FROM now())::text"""
# After a crash, which resets the statistics, or a failover, an id may have been given out again.
_FATE = f"""
SELECT txid_status($1::bigint), {_SERVER} = $2::text
AND extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()) < $3::text::numeric"""


class _TryAgain(psycopg.OperationalError):
    """The server was out of reach, and may not be for long."""


class PostgresDatabase(Database):
    """Takes a connection string, or a psycopg connection or pool, sync or async.

    If the user has a transaction open on their connection, writes become part of it.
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
        self.source = source_of(source, pool_size)
        self.follows_context = self.source.follows_context

    def __str__(self) -> str:
        return "The Postgres database"

    @property
    def connection(self) -> Any:
        """The user's connection or pool or, from a URL, a connection for the user alone."""
        with self._translating():
            return self.source.for_user()

    def execute_idempotent(
        self, sql: str, params: Sequence[Any] = (), patience: float | None = None
    ) -> Rows:
        """Run a statement that does no harm if it runs twice. That takes one round trip."""
        self._require(self._schema.version)
        return self._read(sql, params, patience)

    def _place(self) -> object:
        # Between any two calls, the user may point their connection at another tenant.
        return None if self.source.is_pool else self._read(_PLACE)[0][0]

    def _in_users_transaction(self) -> bool:
        if self.source.is_pool:
            return False
        with self._translating(), self._borrow() as link:
            return link.in_transaction()

    def _read(self, sql: str, params: Sequence[Any] = (), patience: float | None = None) -> Rows:
        def attempt() -> Rows:
            with self._borrow(patience) as link:
                if not link.in_transaction():
                    # This fails only where the default isolation is stricter than we need.
                    with suppress(psycopg.errors.SerializationFailure):
                        return link.execute(sql, params)
                with _atomic(link):
                    return link.execute(sql, params)

        with self._translating():
            return _retry(attempt, patience)

    def _execute(self, sql: str, params: Sequence[Any]) -> Rows:
        if sql.lstrip().startswith("SELECT"):
            return self._read(sql, params)
        return self._transact(lambda tx: tx.execute(sql, params))

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        def attempt() -> T:
            with self._once() as link:
                return work(link)

        with self._translating():
            return _retry(attempt)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self._translating(), ExitStack() as stack:
            yield _retry(lambda: stack.enter_context(self._once()))

    @contextmanager
    def _once(self) -> Iterator[Link]:
        """Run a transaction, and raise `_TryAgain` only if it has certainly not committed."""
        committing = None
        try:
            with self._borrow() as link, _atomic(link) as identity:
                yield link
                committing = identity
        except _TryAgain:
            if not (committing and self._has_committed(committing)):
                raise

    def _has_committed(self, identity: Sequence[Any]) -> bool:
        def ask() -> tuple[Any, ...]:
            with self._borrow() as link:
                [fate] = link.execute(_FATE, identity)
            if fate[0] == "in progress":
                raise _TryAgain
            return fate

        with suppress(_TryAgain):
            try:
                status, same_server = _retry(ask)
            except psycopg.errors.InvalidParameterValue:  # The server has never heard of it.
                return False
            if status == "aborted" or same_server:
                return bool(status == "committed")
        raise StorageError(f"{self} went away during a commit, which may or may not have held.")

    @contextmanager
    def _borrow(self, patience: float | None = None) -> Iterator[Link]:
        patience, source, connection = patience or PATIENCE, self.source, None
        try:
            with source.lend(patience) as connection:
                try:
                    yield link_to(connection, patience)
                except psycopg.Error as error:
                    if source.is_pool:
                        # A failover can leave a connection with a server that is now a standby.
                        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                            connection.pgconn.finish()
                        if connection.closed:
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
            raise self._failure(error) from error

    @contextmanager
    def _creating(self) -> Iterator[Transaction]:
        with self._transaction() as tx:
            tx.execute("SELECT 1 FROM pg_advisory_xact_lock(?)", (_CREATION_LOCK,))
            yield tx

    def close(self) -> None:
        self.source.close()


@contextmanager
def _atomic(link: Link) -> Iterator[Sequence[Any] | None]:
    """Run a block as a transaction, and give what identifies it, or as a part of the user's."""
    if link.in_transaction():
        link.execute_script("SAVEPOINT surestep")
        begin, commit, undo = None, "RELEASE surestep", "ROLLBACK TO surestep; RELEASE surestep"
    else:
        begin, commit, undo = _BEGIN, "COMMIT", "ROLLBACK"
    try:
        yield link.execute_script(begin)[0] if begin else None
        link.execute_script(commit)
    except BaseException:
        with suppress(psycopg.Error):
            link.execute_script(undo)
        raise


def _retry(attempt: Callable[[], T], patience: float | None = None) -> T:
    # The first pauses are short, since a pool may hold several connections that have ended.
    deadline, pause = time.monotonic() + (patience or PATIENCE), 0.002
    while True:
        try:
            return attempt()
        except _TryAgain:
            if time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
