"""Where Postgres connections come from: a URL, or the user's pool or connection."""

from __future__ import annotations

import _thread
import asyncio
import atexit
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet, finalize

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from surestep._storage.sql.bridge import Bridge, run_aside
from surestep.errors import StorageError, StorageUnavailableError

# Keepalives stop a firewall or a load balancer from forgetting an idle connection.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 5}


class Source(ABC):
    is_pool = True
    """Whether a lost connection can be replaced, and no transaction outlasts a `lend` block."""
    follows_context = False
    """Whether the caller's context variables may decide which tables a connection reaches."""

    @abstractmethod
    def lend(self, timeout: float) -> AbstractContextManager[Any]:
        """Yield a connection that no other code will use during the block."""

    @abstractmethod
    def for_user(self, *, is_async: bool = False) -> Any:
        """Return the value of the ``conn`` attribute of a saver or a store."""

    def close(self) -> None:  # noqa: B027
        """Close the connections that are not the user's."""


def source_of(given: Any, pool_size: int) -> Source:
    if pool_size < 1:
        raise ValueError(f"pool_size must be at least 1, not {pool_size}.")
    if isinstance(given, str):
        return _OwnPool(parse_url(given), pool_size)
    if hasattr(given, "getconn"):
        return _GivenPool(given)
    if hasattr(given, "pgconn"):
        return _GivenConnection(given)
    raise TypeError(
        "Expected a connection string, or a psycopg 3 connection or pool, "
        f"not {type(given).__name__}."
    )


def parse_url(url: str) -> dict[str, Any]:
    """Return the parameters in a connection string, which may name a driver as SQLAlchemy's do."""
    url = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", url)
    # If a password holds an unescaped @ or /, libpq takes the rest for the host, and shows it in
    # errors.
    if not re.match(r"\w+://([^/@]*@|[^?]*/)[^?]*@", url):
        try:
            return conninfo_to_dict(url)
        except psycopg.Error:
            pass  # The error's message quotes the string, with the password.
    raise StorageError(
        "The Postgres connection string is malformed, or has an option that libpq does not know. "
        "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % in the "
        "password percent-encoded."
    )


class _GivenPool(Source):
    """Borrows through ``connection()``, which is where a subclass chooses the caller's tenant."""

    follows_context = True

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._bridge = Bridge("An async pool") if hasattr(pool, "__aenter__") else None

    @contextmanager
    def lend(self, timeout: float) -> Iterator[Any]:
        loan = self._pool.connection(timeout=timeout)
        with ExitStack() as stack:
            if self._bridge:
                connection = self._bridge.call(loan.__aenter__)
                stack.push(partial(self._bridge.call, loan.__aexit__))
            else:
                connection = stack.enter_context(loan)
            yield connection

    def for_user(self, *, is_async: bool = False) -> Any:
        return self._pool


class _GivenConnection(Source):
    """Lends the user's connection, under the lock that psycopg takes for each statement."""

    is_pool = False

    def __init__(self, connection: Any) -> None:
        self._connection, self._process = connection, os.getpid()
        self._bridge = Bridge("An async connection") if hasattr(connection, "__aenter__") else None

    @contextmanager
    def lend(self, timeout: float) -> Iterator[Any]:
        if os.getpid() != self._process:
            raise StorageError(
                "A Postgres connection cannot be shared with a forked process. Connect after the "
                "fork, or use from_conn_string()."
            )
        if self._bridge:
            taken = self._bridge.call(self._acquire, timeout)
        else:
            taken = self._connection.lock.acquire(timeout=timeout)
        if not taken:
            raise psycopg.OperationalError(f"The connection was in use for {timeout:g} seconds.")
        try:
            yield self._connection
        finally:
            if self._bridge:
                self._bridge.call(self._release)
            else:
                self._connection.lock.release()

    async def _acquire(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return bool(await self._connection.lock.acquire())
        except TimeoutError:
            return False

    async def _release(self) -> None:
        self._connection.lock.release()

    def for_user(self, *, is_async: bool = False) -> Any:
        return self._connection


class _OwnPool(Source):
    """Opens a psycopg pool on first use, and again after it was closed or the process forked."""

    def __init__(self, parameters: dict[str, Any], size: int) -> None:
        self._parameters: dict[str, Any] = {**_DEFAULTS, **parameters, "autocommit": True}
        self._size = size
        self._reset()
        _own_pools.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._pool: ConnectionPool | None = None
        self._users_connection: Any = None

    def _open(self) -> ConnectionPool:
        # A pool only logs why it cannot connect. Connect once here, so that a wrong URL raises at
        # once.
        try:
            unused = [psycopg.connect(**self._parameters)]
        except psycopg.Error as error:
            message = f"Cannot connect to Postgres: {str(error).strip()}"
            raise StorageUnavailableError(message) from error

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, *args: Any, **kwargs: Any) -> Any:
                return unused.pop() if unused else psycopg.connect(*args, **kwargs)

        # With no reconnect_timeout, callers set the pace of attempts, and not a growing delay.
        return ConnectionPool(
            connection_class=Connection,
            kwargs=self._parameters,
            min_size=0,
            max_size=self._size,
            open=True,
            reconnect_timeout=0,
            num_workers=1,
        )

    @contextmanager
    def lend(self, timeout: float) -> Iterator[Any]:
        with self._lock:
            if (pool := self._pool) is None:
                pool = self._pool = self._open()
                self._finalizer = _close_when_dropped(self, pool)
        # The pool's own `connection()` would also commit, and there is never anything to commit.
        connection = pool.getconn(min(timeout, 1))
        try:
            yield connection
        finally:
            pool.putconn(connection)

    def for_user(self, *, is_async: bool = False) -> Any:
        with self._lock:
            if self._users_connection is None or self._users_connection.closed:
                options: dict[str, Any] = {"prepare_threshold": None, "row_factory": dict_row}
                options = self._parameters | options
                if is_async:
                    connect = partial(psycopg.AsyncConnection.connect, **options)
                    self._users_connection = run_aside(connect)
                else:
                    self._users_connection = psycopg.connect(**options)
            return self._users_connection

    def close(self) -> None:
        with self._lock:
            pool, users_connection = self._pool, self._users_connection
            if self._pool:
                self._finalizer.detach()
            self._pool = self._users_connection = None
        if pool:
            pool.close()
        if users_connection:
            users_connection.pgconn.finish()  # This closes an async connection too.

    def leave_to_parent(self) -> None:
        if self._pool:
            self._finalizer.detach()
        _inherited.append((self._pool, self._users_connection))
        self._reset()


_own_pools: WeakSet[_OwnPool] = WeakSet()
_inherited: list[object] = []
"""The pools that a forked child must neither use nor close, since its parent still uses them."""


def _close_when_dropped(owner: _OwnPool, pool: ConnectionPool) -> finalize[..., _OwnPool]:
    # Close in a new OS thread, since the collector may run in a thread that holds the pool's lock.
    finalizer = finalize(owner, lambda: _thread.start_new_thread(pool.close, ()))
    finalizer.atexit = False
    return finalizer


@atexit.register
def _close_all() -> None:
    for pool in list(_own_pools):
        pool.close()


def _after_fork() -> None:
    for pool in _own_pools:
        pool.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
