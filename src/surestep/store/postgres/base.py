"""A store that keeps its items in Postgres."""

from typing import Any, Literal, Self, TypedDict

from surestep._storage.sql.postgres import POOL_SIZE, PostgresDatabase
from surestep._storage.stores.sql import Deserializer, SqlStore
from surestep._storage.stores.table import SCHEMA
from surestep.store.base import IndexConfig, TTLConfig

__all__ = ["PoolConfig", "PostgresIndexConfig", "PostgresStore"]

# Arguments of psycopg's connect() that are not connection parameters. The store sets its own.
_DRIVER_OPTIONS = {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}


class PoolConfig(TypedDict, total=False):
    """The connections that a store opens for itself."""

    min_size: int
    """Has no effect: connections are opened when they are needed."""
    max_size: int | None
    kwargs: dict[str, Any]
    """More connection parameters, such as ``options`` or ``sslmode``."""


class PostgresIndexConfig(IndexConfig, total=False):
    """An `IndexConfig` with a choice of how to score."""

    distance_type: Literal["cosine", "inner_product", "l2"]
    """With ``"l2"``, the score is the distance negated."""
    ann_index_config: dict[str, Any]
    """Has no effect: every search is exact."""


class PostgresStore(SqlStore):
    """Keeps items in a database that any number of machines can share. It needs no extension.

    ``conn`` is a psycopg pool or connection, sync or async, or a connection string, from which
    the store opens up to ``pool_size`` connections. ``deserializer`` reads a value's stored JSON
    in place of the codec. ``pipe`` has no effect.
    """

    database: PostgresDatabase

    def __init__(
        self,
        conn: Any,
        *,
        pipe: object = None,
        deserializer: Deserializer | None = None,
        index: PostgresIndexConfig | IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        pool_size: int = POOL_SIZE,
    ) -> None:
        super().__init__(PostgresDatabase(conn, SCHEMA, pool_size), deserializer, index, ttl)

    @property
    def conn(self) -> Any:
        """The connection or pool that was given or, from a string, a connection for your use."""
        return self.database.connection

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: PostgresIndexConfig | IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> Self:
        """Connect on first use. Leaving a ``with`` block disconnects, but is optional."""
        from psycopg.conninfo import make_conninfo

        from surestep._storage.sql.sources import parse_url

        pool = pool_config or {}
        if more := {k: v for k, v in pool.get("kwargs", {}).items() if k not in _DRIVER_OPTIONS}:
            conn_string = make_conninfo(**parse_url(conn_string) | more)
        return cls(conn_string, index=index, ttl=ttl, pool_size=pool.get("max_size") or POOL_SIZE)
