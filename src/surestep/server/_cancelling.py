"""Cancels runs and waits for their end. Also deletes threads, which cancels their runs."""

from __future__ import annotations

from contextlib import closing

from surestep._runs.events import END
from surestep._runs.records import Run
from surestep._runs.tables import Where
from surestep.server import _threads
from surestep.server._errors import Refusal
from surestep.server._services import Services

SILENCE = 5.0
"""After so many seconds without an event, a waiter asks the database, in case one was lost."""


async def cancel(
    services: Services, thread_id: str, run_id: str | None, action: str, reason: str | None = None
) -> list[Run]:
    """Cancel one of a thread's runs, or all. Return the runs that had not ended."""
    marked = await services.db.queue.cancel(thread_id, run_id, action, reason)
    await services.dispatcher.worker.stop(marked)
    if any(run.attempt for run in marked):  # No process may be attempting it.
        await services.dispatcher.wake(thread_id)
    return marked


async def until_ended(services: Services, run: Run) -> None:
    listener = await services.events.listen(run.thread_id, run.run_id, END.__eq__, None)
    with closing(listener):
        while not await services.db.queue.has_ended(run):
            if listener.closed:
                raise Refusal(503, "The server is stopping. Try again.")
            await listener.take(SILENCE)


async def delete_thread(services: Services, thread_id: str) -> None:
    db = services.db
    if await db.update(db.threads, Where(thread_id=thread_id), **_threads.hidden()):
        for run in await cancel(services, thread_id, None, "interrupt"):
            await until_ended(services, run)
        await _threads.erase(services, thread_id)
        await services.events.forget(thread_id)
