"""A caller's view of one run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

import attrs
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError

from surestep._scheduling import current_scheduler
from surestep.temporal._chunks import END, NO_REDIS, Modes, receive
from surestep.temporal._errors import RunCancelledError
from surestep.temporal._live import FROM_THE_START, GAP, Entry, Live, Reader
from surestep.temporal._tickets import Tickets
from surestep.temporal._updates import Updates
from surestep.temporal._workflow import unless_gone

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25


@attrs.frozen
class RunHandle:
    """Made by `Fleet.start` and `Fleet.attach`. Dropping it does not stop the run."""

    id: str
    thread_id: str
    _tickets: Tickets = attrs.field(repr=False)
    _live: Live | None = attrs.field(repr=False)
    _workflow: WorkflowHandle[Any, None] | None = attrs.field(repr=False)
    """None if a later run of the thread has started."""

    async def result(self) -> Any:
        """Wait for the run to end or pause, and return what ``ainvoke`` would, or raise it.

        Raises:
            RunCancelledError: The run was cancelled.
            RemoteError: A node raised an error that cannot be rebuilt in this process.
        """
        await self._ended()
        return await current_scheduler().io(self._tickets.result, self.id, self.thread_id)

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
        if self._live is None:
            raise ValueError(NO_REDIS)
        reader = Reader(self._live, self.thread_id, self.id, FROM_THE_START)
        ending, last = asyncio.create_task(self._ended()), None
        try:
            while last != END:
                over = ending.done()
                entries = await reader.take(0 if over else 1)
                if over and not entries:  # Its last event is missing, and perhaps more.
                    entries = [Entry(END)] if last == GAP else [Entry(GAP), Entry(END)]
                for entry in entries:
                    last = entry.name
                    for chunk in receive(self._tickets.graph, modes, entry):
                        yield chunk
            await ending
        finally:
            ending.cancel()
        await current_scheduler().io(self._tickets.result, self.id, self.thread_id)

    async def _from_checkpoints(self, modes: Modes) -> AsyncGenerator[Any, None]:
        io, updates = current_scheduler().io, Updates(self._tickets, self.id, self.thread_id)
        ending, delay, over = asyncio.create_task(self._ended()), _SHORTEST_POLL, False
        try:
            while not over:
                await asyncio.wait([ending], timeout=delay)
                if over := ending.done():
                    await ending
                chunks = await io(updates.read)
                for chunk in chunks:
                    yield modes.shape((), "updates", chunk)
                delay = _SHORTEST_POLL if chunks else min(2 * delay, _LONGEST_POLL)
        finally:
            ending.cancel()
        result = await io(self._tickets.result, self.id, self.thread_id)
        if pause := updates.pause(result):
            yield modes.shape((), "updates", pause)

    async def cancel(self, *, patience: float = 10) -> None:
        """Stop the run. Does nothing to one that has ended.

        This returns once its worker has stopped. If no worker says so within ``patience``
        seconds, the run is ended without one, and the thread's next run shuts that worker out.
        """
        if self._workflow:
            with unless_gone():
                await self._workflow.cancel()
                await current_scheduler().io(self._tickets.call_off, self.id)
                try:
                    return await asyncio.wait_for(self._ended(), patience)
                except TimeoutError:
                    await self._workflow.terminate()
        await self._ended()

    async def _ended(self) -> None:
        """Wait for the workflow. If no worker gave the run an outcome, give it one."""
        error: Exception = RunCancelledError(
            f"The run of thread {self.thread_id!r} was cancelled. Continue the thread with None."
        )
        try:
            with unless_gone():
                if self._workflow:
                    return await self._workflow.result()
        except WorkflowFailureError as failure:
            cause = failure.cause.__cause__
            if isinstance(cause, ApplicationError) and cause.non_retryable:
                error = RuntimeError(cause.message)
        await current_scheduler().io(self._tickets.end, self.id, self.thread_id, None, None, error)
        return None
