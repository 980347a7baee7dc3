"""Long-term memory in SQLite."""

from surestep._storage.stores.table import StoredItem
from surestep.store.sqlite.aio import AsyncSqliteStore
from surestep.store.sqlite.base import SqliteStore

__all__ = ["AsyncSqliteStore", "SqliteStore", "StoredItem"]
