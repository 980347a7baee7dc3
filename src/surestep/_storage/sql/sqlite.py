"""One SQLite connection, shared by every OS thread that needs it."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from surestep._extras import needs_extra
from surestep._storage.sql.bridge import Bridge, run_aside
from surestep._storage.sql.database import (
    Database,
    Rows,
    Schema,
    Statement,
    Transaction,
    keep_trying,
)
from surestep.errors import StorageError

_BUSY_TIMEOUT = 30.0  # Seconds to wait for another process's write.
_OLDEST = (3, 35)  # The first version with RETURNING.
_FULL_SYNC = "PRAGMA fullfsync = ON"  # On macOS, a plain fsync stops at the drive's cache.


class Link:
    """A connection, and the lock that keeps two transactions on it apart."""

    synchronous = "FULL"

    def __init__(self, connection: Any = None, path: str | None = None) -> None:
        self.lock = threading.RLock()
        self.path = path
        _links.add(self)
        if path is None:
            self.connection = connection

    @cached_property
    def connection(self) -> Any:
        path = str(self.path)
        opened = sqlite3.connect(
            path, timeout=_BUSY_TIMEOUT, check_same_thread=False, uri=path.startswith("file:")
        )
        opened.execute(f"PRAGMA synchronous = {self.synchronous}")
        opened.execute(_FULL_SYNC)
        # A short log takes little space, and is soon overwritten, which syncs faster.
        opened.execute("PRAGMA wal_autocheckpoint = 400")
        opened.execute(f"PRAGMA journal_size_limit = {2**21}")
        return opened

    @cached_property
    def async_connection(self) -> Any:
        if self.path is None:
            return self.connection
        with needs_extra("aiosqlite", "The conn of an async saver or store"):
            import aiosqlite
        # It wraps our own connection, since a second one could not reach a database in memory.
        shared = self.connection
        return run_aside(lambda: aiosqlite.connect("", factory=lambda *args, **kwargs: shared))

    def check(self) -> None:
        """Raise if the calling thread must not wait for this connection."""

    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        cursor: sqlite3.Cursor = self.connection.cursor()
        cursor.row_factory = None
        return cursor.execute(sql, params).fetchall()

    def change(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run a statement that gives no rows, and return how many it changed."""
        return int(self.connection.execute(sql, params).rowcount)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.connection.executemany(sql, rows)

    def defer(self, sql: str, params: Sequence[Any] = ()) -> None:
        self.execute(sql, params)

    def execute_all(self, statements: Sequence[Statement]) -> list[Rows]:
        return [self.execute(sql, params) for sql, params in statements]

    def execute_script(self, sql: str) -> None:
        self.connection.executescript(sql)

    def close(self) -> None:
        if self.path is not None and "connection" in vars(self):
            if wrapper := vars(self).pop("async_connection", None):
                run_aside(wrapper.close)
            vars(self).pop("connection").close()


class _FileLink(Link):
    """A connection of our own to a file, which can be closed and opened again at no loss."""


class _AsyncLink(Link):
    """A link over an aiosqlite connection."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._bridge = Bridge("An aiosqlite connection")
        self._started = False

    def check(self) -> None:
        self._bridge.check()

    async def _start(self) -> None:
        try:
            self.connection.in_transaction  # noqa: B018
        except ValueError:  # The user passed the connection without awaiting it.
            await self.connection

    async def _fetch(self, sql: str, params: Sequence[Any]) -> Rows:
        if not self._started:
            await self._start()
            self._started = True
        async with self.connection.cursor() as cursor:
            cursor.row_factory = None
            await cursor.execute(sql, params)
            return list(await cursor.fetchall())

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        return self._bridge.call(self._fetch, sql, params)

    def change(self, sql: str, params: Sequence[Any] = ()) -> int:
        return int(self._bridge.call(self.connection.execute, sql, params).rowcount)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._bridge.call(self.connection.executemany, sql, rows)

    def execute_script(self, sql: str) -> None:
        self._bridge.call(self.connection.executescript, sql)


# The links to users' connections, by connection id, since a saver and a store may share one.
_given: WeakValueDictionary[int, Link] = WeakValueDictionary()
_links: WeakSet[Link] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    # Calls in other threads end first, since a child could never finish them. An async link's
    # call may be waiting for the very thread that forks, and is of no use to the child anyway.
    _forking.links = sorted((link for link in list(_links) if type(link) is not _AsyncLink), key=id)
    for link in _forking.links:
        link.lock.acquire()
        if type(link) is _FileLink:  # SQLite's locks go wrong in a child that inherits the file.
            link.close()


def _after_fork() -> None:
    while _forking.links:
        _forking.links.pop().lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def _link_to(source: Any) -> Link:
    if isinstance(source, (str, os.PathLike)):
        path = os.fspath(source)
        if re.fullmatch(r"|:memory:|file:(:memory:.*|.*[?&](mode=memory|vfs=memdb).*)", path):
            return Link(path=path)
        if not path.startswith("file:"):
            if "://" in path:  # The rest of the URL may hold a password.
                raise ValueError(
                    "Give the plain path of a SQLite file, or a file: URI, and not a "
                    f"{path.partition('://')[0]}:// URL."
                )
            path = os.path.abspath(os.path.expanduser(path))
        return _FileLink(path=path)
    if not hasattr(source, "executemany") or hasattr(source, "pgconn"):
        raise TypeError(
            f"Expected a path, or a sqlite3 or aiosqlite connection, not {type(source).__name__}."
        )
    if getattr(source, "autocommit", None) is False:
        raise StorageError(
            "A connection with autocommit=False is always in a transaction, so nothing would be "
            "saved. Leave that option out, or use from_conn_string()."
        )
    kind = _AsyncLink if hasattr(source, "__await__") else Link
    return _given.get(id(source)) or _given.setdefault(id(source), kind(source))


class SqliteDatabase(Database):
    """Takes a path, a ``sqlite3`` connection or an ``aiosqlite`` one.

    If the user has a transaction open on their connection, writes become part of it.
    """

    dialect = "sqlite"
    _COLUMNS = "SELECT name FROM pragma_table_info(?)"
    transaction: Callable[[], AbstractContextManager[Link]]

    def __init__(self, source: Any, schema: Schema, *, durable: bool = True) -> None:
        """Without ``durable``, a power cut may undo the last commits, but damages nothing."""
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StorageError(
                f"surestep needs SQLite {_OLDEST[0]}.{_OLDEST[1]} or later, and this Python has "
                f"{sqlite3.sqlite_version}. Use a newer build of Python, or Postgres."
            )
        super().__init__(schema)
        self._link = _link_to(source)
        if not durable:
            self._link.synchronous = "NORMAL"

    def __str__(self) -> str:
        return f"The SQLite database {self._link.path or ''}".rstrip()

    @property
    def connection(self) -> Any:
        with self._using() as link:
            return link.connection

    @property
    def async_connection(self) -> Any:
        with self._link.lock:
            return self._link.async_connection

    def _prepare(self, needed: int) -> int:
        with self._using() as link:
            link.execute(_FULL_SYNC)
            return super()._prepare(needed)

    def _in_users_transaction(self) -> bool:
        return self._link.in_transaction()

    @contextmanager
    def _using(self) -> Iterator[Link]:
        link = self._link
        link.check()
        try:
            with link.lock:
                yield link
        except (sqlite3.Error, UnicodeEncodeError, OverflowError) as error:
            self._forget_tables()
            failure = self._failure(error, may_pass=_is_busy(error))
            if "same thread" in str(error):
                failure = StorageError(f"{failure} Connect with check_same_thread=False.")
            raise failure from error

    def _execute(self, sql: str, params: Sequence[Any]) -> Rows:
        # On its own, a write would make sqlite3 begin a transaction and leave it open.
        reads = sql.lstrip().startswith(("SELECT", "WITH"))
        with self._using() if reads else self._transaction() as link:
            return link.execute(sql, params)

    @contextmanager
    def _transaction(self) -> Iterator[Link]:
        with self._using() as link:
            nested = link.in_transaction()
            try:
                link.change("SAVEPOINT surestep") if nested else _begin(link)
                yield link
                link.change("RELEASE surestep" if nested else "COMMIT")
            except BaseException:
                if link.in_transaction():  # After some errors SQLite has rolled back already.
                    link.change("ROLLBACK TO surestep" if nested else "ROLLBACK")
                    if nested:
                        link.change("RELEASE surestep")
                raise

    @contextmanager
    def _creating(self) -> Iterator[Transaction]:
        with self._using() as link:
            if not link.in_transaction():
                _choose_modes(link)
            with self._transaction() as tx:
                yield tx

    def shrink(self) -> None:
        """Give the file's unused pages back to the file system, if that can be done now."""
        with suppress(StorageError), self._using() as link:
            if not link.in_transaction():
                # As a script, since `execute` would stop after the first page.
                link.execute_script("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._link.path is not None:
            with self._using() as link:
                link.close()
                self._forget_tables()


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _begin(link: Link) -> None:
    while True:
        try:
            link.change("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if not (_is_busy(error) and keep_trying.get()()):
                raise
            time.sleep(0.01)


def _choose_modes(link: Link) -> None:
    deadline = time.monotonic() + link.execute("PRAGMA busy_timeout")[0][0] / 1000
    while True:
        try:
            if not link.execute("PRAGMA page_count")[0][0]:
                link.execute("PRAGMA auto_vacuum = INCREMENTAL")
            link.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            # When two processes switch to WAL at once, SQLite refuses one without waiting.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
