"""Long-term memory in Postgres."""

from surestep._storage.stores.table import StoredItem
from surestep.store.postgres.aio import AsyncPostgresStore
from surestep.store.postgres.base import PoolConfig, PostgresStore

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresStore", "StoredItem"]
