"""A caller's view of one run."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any

import attrs
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ApplicationError

from surestep._runs.attempt import end
from surestep._runs.events import END, FROM_THE_START, GAP, Event
from surestep._runs.host import Outcome
from surestep._runs.records import ACTIVE, Run, seconds_until
from surestep.temporal._chunks import NO_REDIS, Modes, receive
from surestep.temporal._host import FleetHost
from surestep.temporal._updates import Updates
from surestep.temporal._workflow import unless_gone, workflow_id

_TO_START = 30.0
"""The seconds after which a run that has no workflow is taken to have lost its caller."""
_LONGEST_WAIT = 5.0
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25


@attrs.frozen
class RunHandle:
    """Made by `Fleet.start` and `Fleet.attach`. Dropping it does not stop the run."""

    id: str
    thread_id: str
    _host: FleetHost = attrs.field(repr=False)
    _client: Client = attrs.field(repr=False)

    async def result(self) -> Any:
        """Wait for the run to end or pause, and return what ``ainvoke`` would, or raise it.

        Raises:
            RunCancelledError: The run was cancelled.
            RemoteError: A node raised an error that cannot be rebuilt in this process.
        """
        return self._host.result_of(await self._ended())

    async def stream(
        self, stream_mode: str | Sequence[str] = "updates", *, subgraphs: bool = False
    ) -> AsyncGenerator[Any, None]:
        """Yield the run's chunks from its first, and then raise its error if it has one.

        Plain updates are read from the thread's checkpoints, and each comes exactly once. All else
        comes through Redis, and must have been asked for in `Fleet.start`.
        """
        modes = Modes(stream_mode, subgraphs)
        source = self._from_redis if modes.need_redis else self._from_checkpoints
        async with aclosing(source(modes)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _from_redis(self, modes: Modes) -> AsyncGenerator[Any, None]:
        if self._host.events is None:
            raise ValueError(NO_REDIS)
        reader = await self._host.events.listen(self.thread_id, self.id, bool, FROM_THE_START[0])
        ending, last = asyncio.create_task(self._ended()), None
        try:
            while last != END:
                over = ending.done()
                events = await reader.take(0.2 if over else 1)
                if over and not events:  # Its last event is missing, and perhaps more.
                    events = [Event(END)] if last == GAP else [Event(GAP), Event(END)]
                for event in events:
                    last = event.name
                    for chunk in receive(self._host.db.codec, modes, event):
                        yield chunk
            self._host.result_of(await ending)
        finally:
            ending.cancel()
            reader.close()

    async def _from_checkpoints(self, modes: Modes) -> AsyncGenerator[Any, None]:
        updates, delay, over = Updates(self._host), _SHORTEST_POLL, False
        ending = asyncio.create_task(self._ended())
        try:
            while not over:
                await asyncio.wait([ending], timeout=delay)
                over = ending.done()
                chunks = await updates.read(await (ending if over else self._read()))
                for chunk in chunks:
                    yield modes.shape((), "updates", chunk)
                delay = _SHORTEST_POLL if chunks else min(2 * delay, _LONGEST_POLL)
        finally:
            ending.cancel()
        if pause := updates.pause(self._host.result_of(ending.result())):
            yield modes.shape((), "updates", pause)

    async def cancel(self, *, patience: float = 10) -> None:
        """Stop the run. Does nothing to one that has ended.

        This returns once its worker has stopped. If no worker says so within ``patience``
        seconds, the run is ended without one, and that worker is shut out of the thread.
        """
        await self._stop(Outcome("interrupted"), patience)

    async def _read(self) -> Run:
        return await self._host.db.find(self.thread_id, self.id)

    async def _stop(self, outcome: Outcome, patience: float) -> None:
        queue, deadline = self._host.queue, time.monotonic() + patience
        for run in await queue.cancel(self.thread_id, self.id, "interrupt"):
            while run.attempt and not await queue.has_ended(run):
                if time.monotonic() > deadline:
                    await self._host.saver.aevict(self.thread_id)
                    break
                await asyncio.sleep(_SHORTEST_POLL)
            if not await queue.has_ended(run):
                await end(self._host, run, outcome)

    async def _ended(self) -> Run:
        workflow = self._client.get_workflow_handle(workflow_id(self.thread_id))
        while (run := await self._read()).status in ACTIVE:
            with suppress(TimeoutError, WorkflowFailureError), unless_gone():
                await asyncio.wait_for(workflow.result(), _LONGEST_WAIT)
            if (run := await self._read()).status not in ACTIVE:
                break
            if not await self._end_if_orphaned(run):
                await asyncio.sleep(_SHORTEST_POLL)
        return run

    async def _end_if_orphaned(self, run: Run) -> bool:
        """End a run whose workflow was stopped from outside, or is lost. Tell whether it did."""
        workflow, error = self._client.get_workflow_handle(workflow_id(self.thread_id)), None
        is_orphan = seconds_until(run.created_at) < -_TO_START
        with unless_gone():
            found = await workflow.describe()
            if await found.memo_value("run_id") == self.id:
                is_orphan = found.status is not WorkflowExecutionStatus.RUNNING
                error = await _failure_of(workflow) if is_orphan else None
        if is_orphan:
            await self._stop(
                Outcome("error", error) if error else Outcome("interrupted"), _LONGEST_WAIT
            )
        return is_orphan


async def _failure_of(workflow: Any) -> Exception | None:
    try:
        await workflow.result()
    except WorkflowFailureError as failure:
        cause = failure.cause.__cause__
        if isinstance(cause, ApplicationError) and cause.non_retryable:
            return RuntimeError(cause.message)
    return None
