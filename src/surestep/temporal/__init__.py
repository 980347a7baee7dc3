"""Runs graphs on a fleet of Temporal workers, with their threads in Postgres.

A run is a workflow, whose id comes from the thread's, around one activity that drives the
ordinary engine. Temporal queues it, notices when its worker is lost, and tries it again. It
sees only ids: what the run was asked and what it answered are on a *ticket* in Postgres.
The workflow, the worker and the live events also carry a served fleet: see `surestep.server`.
"""

from surestep._extras import needs_extra

with needs_extra("temporal", "surestep.temporal"):
    import temporalio  # noqa: F401

from surestep.temporal._errors import RemoteError, RunCancelledError, RunNotFoundError
from surestep.temporal._fleet import Fleet
from surestep.temporal._handle import RunHandle

__all__ = ["Fleet", "RemoteError", "RunCancelledError", "RunHandle", "RunNotFoundError"]
