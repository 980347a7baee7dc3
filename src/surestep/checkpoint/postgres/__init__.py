"""A saver that keeps threads in Postgres."""

from __future__ import annotations

from typing import Any, Self

from surestep._storage.savers.postgres import PostgresBackend
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.sql.postgres import POOL_SIZE
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["PostgresSaver"]


class PostgresSaver(SqlSaver):
    """Keeps threads in a database that any number of machines can share.

    ``conn`` is a psycopg pool or connection, sync or async, or a connection string. A pool
    lends the connections. Otherwise the saver opens up to ``pool_size`` of its own. It always
    keeps one more open, by which others can tell that its process is alive. Sync and async
    graphs can use the same saver.

    ``pipe`` has no effect, since each step is one statement already.
    """

    _backend: PostgresBackend

    def __init__(
        self,
        conn: Any,
        pipe: object = None,
        serde: SerializerProtocol | None = None,
        *,
        pool_size: int = POOL_SIZE,
    ) -> None:
        super().__init__(PostgresBackend(conn, pool_size), serde)
        self.conn = conn

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        serde: SerializerProtocol | None = None,
        pool_size: int = POOL_SIZE,
    ) -> Self:
        """Connect on first use. Leaving a ``with`` block disconnects, but is optional."""
        return cls(conn_string, serde=serde, pool_size=pool_size)

    def evict(self, thread_id: str) -> None:
        """Take a thread away from whichever run holds it, so that another can continue it.

        Use it when an owner is frozen or cut off, but its connection lives. The evicted run
        can store nothing more, and fails with `ThreadBusyError` when it tries. A node that it
        had begun may still finish, so that node may act twice.
        """
        self._backend.evict(str(thread_id))

    async def aevict(self, thread_id: str) -> None:
        """The async form of `evict`."""
        await self._call(self.evict, thread_id)
