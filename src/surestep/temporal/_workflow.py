"""All that Temporal knows of a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from surestep._ids import digest

ACTIVITY, WAKE = "surestep.attempt", "wake"

# Workers keep no workflows, so each attempt replays the history of those before it.
_ATTEMPTS_IN_ONE_HISTORY = 10
# Temporal requires a limit. An attempt that reaches it is followed by another.
_LONGEST_ATTEMPT = timedelta(days=7)
# Only lost workers and outages are retried: a node's own error is the attempt's result.
_RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=5))


def workflow_id(thread_id: str, prefix: str = "surestep") -> str:
    """Temporal keeps one workflow of an id open at a time, so a thread has at most one."""
    # Some servers take no id longer than 255 bytes.
    return f"{prefix}:{thread_id if len(thread_id.encode()) <= 200 else digest(thread_id)}"


@contextmanager
def unless_gone() -> Iterator[None]:
    """Leave the block if Temporal does not know the workflow, or has forgotten it."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def check_timeout(heartbeat_timeout: float) -> None:
    if heartbeat_timeout < 1:
        raise ValueError(f"heartbeat_timeout must be at least 1 second, not {heartbeat_timeout}.")


@workflow.defn(name="surestep.run", sandboxed=False)
class RunWorkflow:
    """Makes attempts until there is nothing left to do on a thread.

    The ``subject`` is the id of a `Fleet`'s run, or of a served thread with its queue of runs. An
    attempt returns the seconds until the next is due, or None. `wake` brings on another at once.

    Open workflows replay this code, so a change to it must keep their history valid.
    """

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, subject: str, heartbeat_timeout: float) -> None:
        for _ in range(_ATTEMPTS_IN_ONE_HISTORY):
            self._woken = False
            pause = await workflow.execute_activity(
                ACTIVITY,
                subject,
                start_to_close_timeout=_LONGEST_ATTEMPT,
                heartbeat_timeout=timedelta(seconds=heartbeat_timeout),
                retry_policy=_RETRIES,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if pause is None and not self._woken:
                return
            if pause:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=pause)
        workflow.continue_as_new(args=(subject, heartbeat_timeout))


async def start_workflow(
    client: Client, subject: str, heartbeat_timeout: float, **options: Any
) -> WorkflowHandle[Any, None]:
    # A lost worker may also have taken one of the workflow's own tasks. Temporal's default is 10.
    options["task_timeout"] = timedelta(seconds=min(heartbeat_timeout, 10))
    return await client.start_workflow(
        RunWorkflow.run, args=(subject, heartbeat_timeout), **options
    )
