"""A Temporal worker whose one activity gives a thread a turn on a `Worker` of runs.

Temporal only says where to look. A thread's lease says who has it, so an activity that Temporal has
given up on goes on while its process lives, and the next activity finds the thread owned.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.client import Client

from surestep._runs.worker import Worker
from surestep.temporal._workflow import ACTIVITY, RunWorkflow

_BEATS_PER_TIMEOUT = 3
"""Temporal Cloud charges for each. With three, one may be lost and another be late."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
"""Each turn adds to a workflow's history. After the longest pause, it looks for new runs."""


class TemporalWorker(worker.Worker):
    def __init__(
        self,
        client: Client,
        task_queue: str,
        runs: Worker,
        concurrency: int,
        take_turn: Callable[[str], Awaitable[float | None]],
        **options: Any,
    ) -> None:
        """See `RunWorkflow` for what ``take_turn`` takes and returns. An error is retried."""
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        self._runs = runs

        @activity.defn(name=ACTIVITY)
        async def turn(subject: str) -> float | None:
            beating = asyncio.create_task(_beat())
            try:
                pause = await take_turn(subject)
            finally:
                beating.cancel()
            return pause and min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

        defaults: dict[str, Any] = {
            # A cached workflow waits for the worker that cached it, even if that one is dead.
            "max_cached_workflows": 0,
            # Turns pace their own heartbeats, which the SDK would otherwise hold back.
            "max_heartbeat_throttle_interval": timedelta(seconds=0.2),
        }
        super().__init__(
            client,
            task_queue=task_queue,
            workflows=[RunWorkflow],
            activities=[turn],
            max_concurrent_activities=concurrency,
            graceful_shutdown_timeout=timedelta(seconds=runs.grace + 3),
            **defaults | options,
        )

    async def run(self) -> None:
        running = asyncio.create_task(super().run())
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            await self.shutdown()
            raise

    async def shutdown(self) -> None:
        await asyncio.gather(self._runs.drain(), super().shutdown())


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout
    assert timeout
    while True:
        await asyncio.sleep(timeout.total_seconds() / _BEATS_PER_TIMEOUT)
        activity.heartbeat()
