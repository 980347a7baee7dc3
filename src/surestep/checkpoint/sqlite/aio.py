"""`SqliteSaver` under the name that async programs import."""

from surestep._storage.savers.tables import AsyncSetup
from surestep.checkpoint.sqlite import SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(AsyncSetup, SqliteSaver):
    """A `SqliteSaver` whose ``setup`` is awaited."""
