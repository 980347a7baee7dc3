"""All that Temporal knows of a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from surestep._ids import digest

ACTIVITY = "surestep.attempt"

# Temporal requires a limit. An attempt that reaches it is followed by another.
_LONGEST_ATTEMPT = timedelta(days=7)
# Only lost workers and outages are retried: a node's own error is the attempt's result.
_RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=10))


def workflow_id(thread_id: str) -> str:
    """Temporal keeps one workflow of an id open at a time, and so one run of a thread."""
    # Some servers take no id longer than 255 bytes.
    return f"surestep:{thread_id if len(thread_id.encode()) <= 200 else digest(thread_id)}"


@contextmanager
def unless_gone() -> Iterator[None]:
    """Leave the block if Temporal does not know the workflow, or has forgotten it."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@workflow.defn(name="surestep.run", sandboxed=False)
class RunWorkflow:
    """Open workflows replay this code, so a change to it must keep their history valid."""

    @workflow.run
    async def run(self, run_id: str, heartbeat_timeout: float) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            run_id,
            start_to_close_timeout=_LONGEST_ATTEMPT,
            heartbeat_timeout=timedelta(seconds=heartbeat_timeout),
            retry_policy=_RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
