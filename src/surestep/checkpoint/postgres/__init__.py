"""A saver that keeps threads in Postgres."""

from __future__ import annotations

from typing import Any, Protocol, Self

from surestep._compat_names import add_compat_names
from surestep._storage.ownership import LEASE, IfBusy
from surestep._storage.savers.postgres import PostgresBackend
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.sql.postgres import POOL_SIZE
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["PostgresSaver"]


class _Pool(Protocol):
    def getconn(self) -> Any: ...


class _Connection(Protocol):
    @property
    def pgconn(self) -> Any: ...


class PostgresSaver(SqlSaver):
    """Keeps threads in a database that any number of machines can share.

    ``conn`` is a psycopg pool or connection, sync or async, or a connection string, from which
    the saver opens up to ``pool_size`` connections. It uses nothing but what it is given.

    ``if_busy`` is what a call does by default when its thread has a live owner. ``lease`` is the
    seconds without a sign of life after which an owner's thread may be taken.

    ``pipe`` has no effect, since each step is one statement already.
    """

    _backend: PostgresBackend

    def __init__(
        self,
        conn: str | _Pool | _Connection,
        pipe: object = None,
        serde: SerializerProtocol | None = None,
        *,
        pool_size: int = POOL_SIZE,
        lease: float = LEASE,
        if_busy: IfBusy | None = None,
    ) -> None:
        super().__init__(PostgresBackend(conn, pool_size), serde, lease, if_busy)

    @property
    def conn(self) -> Any:
        """The connection or pool that was given or, from a string, a connection for your use."""
        return self._backend.database.connection

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        serde: SerializerProtocol | None = None,
        pool_size: int = POOL_SIZE,
        lease: float = LEASE,
        if_busy: IfBusy | None = None,
    ) -> Self:
        """Connect on first use. Leaving a ``with`` block disconnects, but is optional."""
        return cls(conn_string, serde=serde, pool_size=pool_size, lease=lease, if_busy=if_busy)

    def evict(self, thread_id: str) -> None:
        """Take a thread away from whichever run holds it, so that another can continue it.

        Use it when an owner is stuck, but its process still shows life. The evicted run can
        store nothing more, and fails with `ThreadBusyError` when it tries. A node that it
        had begun may still finish, so that node may act twice.
        """
        self._backend.evict(str(thread_id))

    async def aevict(self, thread_id: str) -> None:
        """The async form of `evict`."""
        await self._call(self.evict, thread_id)


add_compat_names(__name__)
