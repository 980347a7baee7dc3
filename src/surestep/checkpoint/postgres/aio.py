"""`PostgresSaver` under the name that async programs import."""

from surestep._storage.savers.tables import AsyncSetup
from surestep.checkpoint.postgres import PostgresSaver

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(AsyncSetup, PostgresSaver):
    """A `PostgresSaver` whose ``setup`` is awaited."""
