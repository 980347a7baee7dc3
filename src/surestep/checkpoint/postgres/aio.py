"""`PostgresSaver` under the name that async programs import."""

from surestep._compat_names import add_compat_names
from surestep._storage.savers.tables import AsyncSetup
from surestep.checkpoint.postgres import PostgresSaver

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(AsyncSetup, PostgresSaver):
    """A `PostgresSaver` whose ``setup`` is awaited."""


add_compat_names(__name__)
