"""`PostgresStore` under the name that async programs import."""

from surestep._storage.stores.sql import AwaitedUpkeep
from surestep.store.postgres.base import PostgresStore

__all__ = ["AsyncPostgresStore"]


class AsyncPostgresStore(AwaitedUpkeep, PostgresStore):
    """A `PostgresStore` whose ``setup`` and sweeper methods are awaited."""
