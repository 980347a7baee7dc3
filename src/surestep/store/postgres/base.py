"""A store that keeps its items in Postgres."""

from collections.abc import Awaitable, Iterable
from typing import Any, Literal, Self, TypedDict

from surestep._storage.serializer.base import SerializerProtocol
from surestep._storage.sql.postgres import POOL_SIZE, PostgresDatabase
from surestep._storage.stores.builtin import Vectors
from surestep._storage.stores.codec import Codec, Deserializer
from surestep._storage.stores.postgres.items import PostgresItems
from surestep._storage.stores.postgres.pgvector import Pgvector
from surestep._storage.stores.postgres.vector_table import MOST_DIMENSIONS, VectorTable
from surestep._storage.stores.sql import SqlStore
from surestep._storage.stores.table import SCHEMA
from surestep.store.base import IndexConfig, Op, Result, SearchOp, TTLConfig

__all__ = [
    "ANNIndexConfig",
    "HNSWConfig",
    "IVFFlatConfig",
    "PoolConfig",
    "PostgresIndexConfig",
    "PostgresStore",
]

# Arguments of psycopg's connect() that are not connection parameters. The store sets its own.
_DRIVER_OPTIONS = {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}


class PoolConfig(TypedDict, total=False):
    """The connections that a store opens for itself."""

    min_size: int
    """Has no effect: connections are opened when they are needed."""
    max_size: int | None
    kwargs: dict[str, Any]
    """More connection parameters, such as ``options`` or ``sslmode``."""


class ANNIndexConfig(TypedDict, total=False):
    """Which index pgvector keeps for search by meaning."""

    kind: Literal["hnsw", "ivfflat", "flat"]
    """The default is ``"hnsw"``. With ``"flat"`` there is no index, and every search is exact."""
    vector_type: Literal["vector", "halfvec"]
    """``"halfvec"`` takes half the space. It is the default from 2,001 to 4,000 dimensions."""


class HNSWConfig(ANNIndexConfig, total=False):
    """Larger numbers give an index that misses fewer items, and is slower to write."""

    m: int
    ef_construction: int


class IVFFlatConfig(ANNIndexConfig, total=False):
    """The index sorts vectors into ``nlist`` groups, and a search reads the nearest groups."""

    nlist: int


class PostgresIndexConfig(IndexConfig, total=False):
    """An `IndexConfig` with a choice of how to score, and of pgvector's index."""

    distance_type: Literal["cosine", "inner_product", "l2"]
    """With ``"l2"``, the score is the distance negated."""
    ann_index_config: ANNIndexConfig | HNSWConfig | IVFFlatConfig
    """Has no effect on a database without pgvector, or on a store that encrypts."""


class PostgresStore(SqlStore):
    """Keeps items in a database that any number of machines can share.

    ``conn`` is a psycopg pool or connection, sync or async, or a connection string, from which
    the store opens up to ``pool_size`` connections. ``serde`` writes and reads values, and an
    ``EncryptedSerializer`` also encrypts their vectors. ``deserializer`` reads a value's JSON in
    place of ``serde``. ``pipe`` has no effect.

    Search by meaning uses pgvector if the database has it, and works without it too.
    """

    database: PostgresDatabase
    _items: PostgresItems
    _ITEMS = PostgresItems

    def __init__(
        self,
        conn: Any,
        *,
        pipe: object = None,
        deserializer: Deserializer | None = None,
        index: PostgresIndexConfig | IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        pool_size: int = POOL_SIZE,
        serde: SerializerProtocol | None = None,
    ) -> None:
        codec = Codec(serde, deserializer)
        super().__init__(PostgresDatabase(conn, SCHEMA, pool_size), codec, index, ttl)
        self._vector_table: VectorTable | None = None
        config: Any = index or {}
        # pgvector could only search vectors that lie readable in the database.
        suits_pgvector = not codec.encrypts and 0 < (config.get("dims") or 0) <= MOST_DIMENSIONS
        if suits_pgvector and self._index and self._nearest:
            ann = config.get("ann_index_config") or {}
            table = VectorTable(self.database, int(config["dims"]), self._index.distance, ann)
            self._vector_table = table
            self._nearest = Pgvector(self._items, table, self._nearest).search

    def close(self) -> None:
        """Stop work in the background, and close the connections that this store opened itself."""
        if self._vector_table:
            self._vector_table.close()
        super().close()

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
        serde: SerializerProtocol | None = None,
    ) -> Self:
        """Connect on first use. Leaving a ``with`` block disconnects, but is optional."""
        from psycopg.conninfo import make_conninfo

        from surestep._storage.sql.sources import parse_url

        pool = pool_config or {}
        if more := {k: v for k, v in pool.get("kwargs", {}).items() if k not in _DRIVER_OPTIONS}:
            conn_string = make_conninfo(**parse_url(conn_string) | more)
        pool_size = pool.get("max_size") or POOL_SIZE
        return cls(conn_string, index=index, ttl=ttl, pool_size=pool_size, serde=serde)

    def _setup(self) -> None:
        super()._setup()
        if self._vector_table:
            self._vector_table.setup()

    def _submit(self, op: Op) -> Awaitable[list[Result]]:
        # Each search is a round trip of its own. In one batch they would wait for each other.
        return self.abatch([op]) if isinstance(op, SearchOp) else super()._submit(op)

    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        if vectors and self._vector_table:
            self._vector_table.extension()  # The index is best made before the table has grown.
        return super()._apply(ops, vectors)
