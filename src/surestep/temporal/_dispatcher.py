"""The dispatcher of a server that is many machines. See docs/scaling.md.

A thread that has runs has a Temporal workflow. Each of its activities, on whichever worker, gives
the thread one turn. Front ends are the same processes with no Temporal worker in them.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import attrs
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from surestep._runs.dispatch import Dispatcher, log, repeat
from surestep._runs.records import Run, now
from surestep._runs.tables import Where
from surestep._runs.worker import Worker
from surestep._storage.ownership import LEASE
from surestep.checkpoint.postgres import PostgresSaver
from surestep.temporal._live import Live
from surestep.temporal._worker import TemporalWorker
from surestep.temporal._workflow import WAKE, check_timeout, start_workflow, workflow_id

_PREFIX = "surestep-server"
_START_TIMEOUT = 5.0
"""How long a request waits for Temporal. Its run is stored, and is recovered if need be."""
_RECOVERY_PERIOD, _RECOVERED_AT_ONCE = 10.0, 100


@attrs.define(kw_only=True, slots=False)
class TemporalDispatcher(Dispatcher):
    connect: Callable[[], Awaitable[Client]]
    redis: str
    task_queue: str
    heartbeat_timeout: float
    concurrency: int | None
    """The most runs that this process carries out at once. A front end has None."""
    _recovered_up_to: str = ""
    _temporal_worker: TemporalWorker | None = None

    @asynccontextmanager
    async def serving(
        self, saver: Any, new_worker: Callable[..., Worker], encode: Callable[[Any], bytes]
    ) -> AsyncIterator[None]:
        if not isinstance(saver, PostgresSaver):
            raise ValueError("A fleet keeps its threads in Postgres, so it needs a PostgresSaver.")
        check_timeout(self.heartbeat_timeout)
        client = self._client = await self.connect()
        live = self.events = Live(self.redis, f"{_PREFIX}:{client.namespace}:", saver.serde, encode)
        self.worker = new_worker(live, limit=None, lease=min(self.heartbeat_timeout, LEASE))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(live.close)
            # A process must be able to start while Redis is away, since runs do not need it.
            if problem := await live.check():
                log.error("%s. Until it can be used, streams have no live events.", problem)
            if self.concurrency is not None:
                take_turn = partial(self.worker.take_turn, until_aside=True)
                self._temporal_worker = TemporalWorker(
                    client, self.task_queue, self.worker, self.concurrency, take_turn
                )
                await stack.enter_async_context(self._temporal_worker)
            stack.callback(asyncio.create_task(repeat(self._recover)).cancel)
            yield

    async def drain(self) -> None:
        await (self._temporal_worker.shutdown() if self._temporal_worker else self.worker.drain())
        self.events.close_listeners()

    async def wake(self, thread_id: str, first: Run | None = None) -> None:
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                await self._start(thread_id, start_signal=WAKE)
        except (RPCError, TimeoutError) as error:
            log.warning("Thread %s will go on once Temporal can be reached: %r", thread_id, error)

    async def _start(self, thread_id: str, **options: Any) -> None:
        options |= {"id": workflow_id(thread_id, _PREFIX), "task_queue": self.task_queue}
        await start_workflow(self._client, thread_id, self.heartbeat_timeout, **options)

    async def _recover(self) -> float:
        """Give a workflow to any busy thread that has none. Each call looks at the next few."""
        queue = self.worker.host.queue
        where = Where().active().also("thread_id > ?", self._recovered_up_to)
        where.also("GREATEST(due_at, updated_at) < ?", now(-_START_TIMEOUT))
        first = f"ORDER BY thread_id LIMIT {_RECOVERED_AT_ONCE}"
        found = await queue.db.column(queue.runs, "DISTINCT thread_id", where, first)
        for thread_id in found:
            with suppress(WorkflowAlreadyStartedError):
                await self._start(thread_id)
        self._recovered_up_to = found[-1] if len(found) == _RECOVERED_AT_ONCE else ""
        return _RECOVERY_PERIOD
