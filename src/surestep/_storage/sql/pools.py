"""Sources of Postgres connections: a pool of our own, or the user's."""

from __future__ import annotations

import os
import re
import select
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakSet, finalize

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.rows import tuple_row

from surestep._storage.sql.bridge import Bridge
from surestep._storage.sql.database import Rows

# Without these, a server that has vanished is waited for for minutes or hours.
_DEFAULTS: dict[str, Any] = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 5}


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class Link:
    """A connection, while we have it."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
        self.prepared: set[bytes] = set()
        """The names of the statements that `SentStatement` has prepared on it."""

    @cached_property
    def encoding(self) -> str:
        return str(self.connection.info.encoding)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        cursor = self._cursor.execute(_numbered(sql), params, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._cursor.executemany(_numbered(sql), rows)

    def is_sound(self) -> bool:
        """Tell, without a round trip, whether the connection is idle and still open."""
        pgconn = self.connection.pgconn
        if pgconn.transaction_status != TransactionStatus.IDLE:
            return False
        try:
            while is_ready(pgconn.socket):  # Most likely the server's farewell.
                pgconn.consume_input()
        except psycopg.OperationalError:
            return False
        return True


def is_ready(socket: int, *, patient: bool = False, or_writable: bool = False) -> bool:
    """Tell whether a socket can be read. If ``patient``, wait until it can."""
    timeout = None if patient else 0
    if not hasattr(select, "poll"):
        return any(select.select([socket], [socket] * or_writable, [], timeout))
    poll = select.poll()  # select() cannot take the descriptors above 1023 of a busy server.
    poll.register(socket, select.POLLIN | select.POLLOUT * or_writable)
    return bool(poll.poll(timeout))


class _AsyncLink(Link):
    def __init__(self, connection: Any, bridge: Bridge) -> None:
        self.connection, self._bridge = connection, bridge
        self._async_cursor = psycopg.AsyncRawCursor(connection, row_factory=tuple_row)

    async def _fetch(self, sql: str, params: Sequence[Any]) -> Rows:
        cursor = await self._async_cursor.execute(_numbered(sql), params, binary=True)
        return await cursor.fetchall() if cursor.rownumber is not None else []

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        return self._bridge.call(self._fetch, sql, params)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._bridge.call(self._async_cursor.executemany, _numbered(sql), rows)


_dialled: WeakSet[Link] = WeakSet()
_pools: WeakSet[OwnPool] = WeakSet()


def _dial(parameters: dict[str, Any]) -> Link:
    link = Link(psycopg.connect(**_DEFAULTS | parameters, autocommit=True))
    _dialled.add(link)
    finalize(link, link.connection.close).atexit = False
    return link


def _disown_after_fork() -> None:
    # A child that kept these sockets open would keep its dead parent's threads busy. With
    # the null device in their place, it cannot talk over its parent either.
    with open(os.devnull) as null:
        for link in _dialled:
            if not link.connection.closed:
                os.dup2(null.fileno(), link.connection.pgconn.socket)
                link.connection.close()
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)


def _parameters_of(connection: Any) -> dict[str, Any]:
    given = {option.keyword.decode(): option.val for option in connection.pgconn.info}
    return {key: value.decode() for key, value in given.items() if value}


class Pool(ABC):
    @abstractmethod
    def take(self) -> Link:
        """Return a sound connection in autocommit mode, waiting for one if need be."""

    def take_spare(self) -> Link | None:
        """Return a connection for an event loop, if there is one to be had without waiting."""
        return None

    @abstractmethod
    def give_back(self, link: Link) -> None: ...

    @abstractmethod
    def dial(self) -> Link:
        """Open a connection to the same database, outside the pool."""

    def close(self) -> None:  # noqa: B027
        """Close idle connections, unless they are the user's."""


class OwnPool(Pool):
    """Connects on demand, so that a failure to connect is the caller's error, at once."""

    def __init__(self, parameters: dict[str, Any], size: int, settings: Rows) -> None:
        self._parameters, self._size, self._settings = parameters, size, settings
        self.reset()
        _pools.add(self)

    @classmethod
    def from_url(cls, url: str, size: int) -> OwnPool:
        return cls(conninfo_to_dict(url), size, [])

    @classmethod
    def like(cls, connection: Any, size: int) -> OwnPool:
        """Connect as ``connection`` did, with its present search path and role."""
        # Through libpq, which serves sync and async connections and begins no transaction.
        found = connection.pgconn.exec_(
            b"SELECT current_setting('search_path'), current_setting('role')"
        )
        if found.status != ExecStatus.TUPLES_OK:
            raise psycopg.OperationalError(found.get_error_message())
        names = "search_path", "role"
        settings: Rows = [(name, found.get_value(0, i).decode()) for i, name in enumerate(names)]
        return cls(_parameters_of(connection), size, settings)

    def reset(self) -> None:
        self._idle: list[Link] = []
        self._room: SimpleQueue[None] = SimpleQueue()  # A semaphore, in compiled code.
        for _ in range(self._size):
            self._room.put(None)

    def take(self) -> Link:
        self._room.get()
        try:
            return self._pop_sound() or self.dial()
        except BaseException:
            self._room.put(None)
            raise

    def take_spare(self) -> Link | None:
        # Never the last: sync code that waits for it may be holding up the loop that has the rest.
        places, link = 0, None
        with suppress(Empty):
            while places < 2:
                self._room.get_nowait()
                places += 1
            link = self._pop_sound()
        for _ in range(places - bool(link)):
            self._room.put(None)
        return link

    def _pop_sound(self) -> Link | None:
        while (link := self._pop()) and not link.is_sound():
            link.connection.close()
        return link

    def _pop(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def give_back(self, link: Link) -> None:
        if link.connection.pgconn.transaction_status == TransactionStatus.IDLE:
            self._idle.append(link)
        else:
            link.connection.close()
        self._room.put(None)

    def dial(self) -> Link:
        link = _dial(self._parameters)
        for setting in self._settings:
            link.execute("SELECT set_config(?, ?, false)", setting)
        return link

    def close(self) -> None:
        while link := self._pop():
            link.connection.close()


class BorrowedPool(Pool):
    """The user's ``ConnectionPool`` or ``AsyncConnectionPool``."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._bridge = Bridge("An async pool") if hasattr(pool, "__aenter__") else None
        self._autocommit_before: dict[Link, bool] = {}

    def _call(self, function: Any, *args: Any) -> Any:
        return self._bridge.call(function, *args) if self._bridge else function(*args)

    def take(self) -> Link:
        while True:
            connection = self._call(self._pool.getconn)
            link = _AsyncLink(connection, self._bridge) if self._bridge else Link(connection)
            if link.is_sound():
                break
            self._call(self._pool.putconn, connection)  # The pool replaces it.
        if not connection.autocommit:
            self._call(connection.set_autocommit, True)
            self._autocommit_before[link] = False
        return link

    def give_back(self, link: Link) -> None:
        connection = link.connection
        if not self._autocommit_before.pop(link, True):
            if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                self._call(connection.set_autocommit, False)
            else:
                self._call(connection.close)
        self._call(self._pool.putconn, connection)

    def dial(self) -> Link:
        link = self.take()
        try:
            alike = OwnPool.like(link.connection, 1)
        finally:
            self.give_back(link)
        return alike.dial()
