"""`SqliteStore` under the name that async programs import."""

from surestep._storage.stores.sql import AwaitedUpkeep
from surestep.store.sqlite.base import SqliteStore

__all__ = ["AsyncSqliteStore"]


class AsyncSqliteStore(AwaitedUpkeep, SqliteStore):
    """A `SqliteStore` whose ``setup`` and sweeper methods are awaited."""
