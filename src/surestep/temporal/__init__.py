"""Runs graphs on a fleet of Temporal workers, with their threads in Postgres.

A run is a record in Postgres, which `surestep._runs` attempts and ends. Temporal only dispatches:
it chooses a worker, notices when that worker is lost, and chooses another. It sees only ids.

The workflow, the worker and the live events also carry a served fleet: see `_dispatcher`.
"""

from surestep._extras import needs_extra

with needs_extra("temporal", "surestep.temporal"):
    import temporalio  # noqa: F401

from surestep.temporal._errors import RemoteError, RunCancelledError, RunNotFoundError
from surestep.temporal._fleet import Fleet
from surestep.temporal._handle import RunHandle

__all__ = ["Fleet", "RemoteError", "RunCancelledError", "RunHandle", "RunNotFoundError"]
