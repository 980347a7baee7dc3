"""Makes a Temporal worker whose one activity is an attempt at a run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.worker import Worker

from surestep.runtime import RunControl
from surestep.temporal._workflow import ACTIVITY, RunWorkflow

_BEATS_PER_TIMEOUT = 3
"""Temporal Cloud charges for each. With three, one may be lost and another be late."""


def make_worker(
    client: Client,
    task_queue: str,
    attempt: Callable[[str, RunControl], Awaitable[float | None]],
    *,
    concurrency: int,
    grace: float,
    **options: Any,
) -> Worker:
    """See `RunWorkflow` for what ``attempt`` takes and returns. If it raises, it is tried again."""
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}.")

    @activity.defn(name=ACTIVITY)
    async def run(subject: str) -> float | None:
        control = RunControl()
        chores = [asyncio.create_task(chore) for chore in (_beat(), _drain_at_shutdown(control))]
        try:
            return await attempt(subject, control)
        except AsyncActivityCancelledError:
            activity.heartbeat()  # Its reply cancels this task, in the way that Temporal expects.
            await asyncio.Event().wait()
            raise
        finally:
            for chore in chores:
                chore.cancel()

    defaults: dict[str, Any] = {
        # A cached workflow waits for the worker that cached it, even if that one is dead.
        "max_cached_workflows": 0,
        # Attempts pace their own heartbeats, which the SDK would otherwise hold back.
        "max_heartbeat_throttle_interval": timedelta(seconds=0.2),
    }
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow],
        activities=[run],
        max_concurrent_activities=concurrency,
        graceful_shutdown_timeout=timedelta(seconds=grace),
        **defaults | options,
    )


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout
    assert timeout
    while True:
        await asyncio.sleep(timeout.total_seconds() / _BEATS_PER_TIMEOUT)
        activity.heartbeat()


async def _drain_at_shutdown(control: RunControl) -> None:
    await activity.wait_for_worker_shutdown()
    control.request_drain()
