"""How runs end: with an outcome, or cancelled. Also deletes threads, which cancels their runs."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import attrs

from surestep.server import _json, _threads, _views
from surestep.server._database import Database, Sql, Where
from surestep.server._errors import Refusal
from surestep.server._records import Json, Run, Webhook, now
from surestep.server._runner import END, RESULT
from surestep.server._services import Services

PATIENCE = 5.0
"""After so many seconds without an event, a waiter asks the database, in case one was lost."""


@attrs.frozen
class Outcome:
    status: str
    thread_status: str | None = None
    """None if the run left the thread as it was."""
    values: Any = None
    result: Any = None
    """The reply for those who wait. With None, they read the thread."""
    error: Json | None = None
    rolled_back: bool = False


class RollbackDue(Exception):
    """A rollback was asked for as the run came to its end."""


def this(run: Run) -> Where:
    return Where(thread_id=run.thread_id, run_id=run.run_id)


async def finish(services: Services, run: Run, outcome: Outcome) -> bool:
    """Store the outcome of attempt ``run.attempt``, and tell whether the thread has more runs."""
    runner = services.runner
    await runner.flush(run.thread_id)  # Whoever sees that the run has ended waits for no more.
    recorded, more = await services.db.transact(_record, services, run, outcome)
    if not recorded:
        return more
    if outcome.result is not None:
        runner.publish(run.thread_id, run, RESULT, outcome.result)
    runner.publish(run.thread_id, run, END, {"run_id": run.run_id, "status": outcome.status})
    if run.kwargs["webhook"]:
        await runner.reschedule()
    # If the result was lost on its way, a waiter reads the thread, so the sweeper removes it later.
    # After a first attempt the waiter has probably lost its connection, and will come back.
    is_delivered = await runner.flush(run.thread_id) and run.attempt <= 1
    if is_delivered and run.kwargs["temporary"] and not more:
        await _threads.erase(services, run.thread_id)
    return more


def _record(tx: Sql, services: Services, run: Run, outcome: Outcome) -> tuple[bool, bool]:
    db, time = services.db, now()
    thread = db.threads.lock(tx, Where(thread_id=run.thread_id))
    queue = Where(thread_id=run.thread_id).active()
    rows = db.runs.column_values(tx, "run_id, attempt, cancel_action", queue)
    actions = [action for id, attempt, action in rows if (id, attempt) == (run.run_id, run.attempt)]
    if thread is None or not actions:  # Somebody else has ended it, or begun another attempt.
        return False, bool(rows)
    if actions != ["rollback"]:
        ending = {"status": outcome.status, "error": outcome.error, "updated_at": time}
        db.runs.update(tx, this(run), caller=None, **ending)  # The user may hold a token.
    elif outcome.rolled_back or not run.attempt:
        db.runs.delete(tx, this(run))
    else:
        raise RollbackDue

    more = len(rows) > 1
    changes: Json = {"updated_at": time}
    if outcome.thread_status:
        changes |= _threads.state_columns(services, thread, outcome.values)
        changes |= {"settled_status": outcome.thread_status, "error": outcome.error}
    if not more and thread.status != "deleting":
        changes["status"] = outcome.thread_status or thread.settled_status
        if run.kwargs["temporary"]:
            changes |= _threads.hidden() | {"expires_at": now(6 * PATIENCE)}
    db.threads.update(tx, Where(thread_id=run.thread_id), **changes)

    if url := run.kwargs["webhook"]:
        payload = _views.run(attrs.evolve(run, status=outcome.status, updated_at=time))
        payload |= {"values": _json.plain(outcome.values), "error": outcome.error}
        payload |= {"run_started_at": run.started_at, "run_ended_at": time}
        db.webhooks.insert(tx, Webhook(run_id=run.run_id, url=url, payload=payload))
    return True, more


def mark_cancelled(
    tx: Sql, db: Database, which: Where, action: str, reason: str | None
) -> list[Run]:
    """Mark the active ones among some runs of a locked thread, and return them."""
    db.runs.update(tx, which.active(), cancel_action=action, cancel_reason=reason)
    return db.runs.select(tx, which, "ORDER BY arrival DESC")


async def stop(services: Services, marked: list[Run]) -> None:
    for run in marked:
        if run.attempt:
            await services.runner.interrupt(run)
        else:  # It can no longer begin, so it need not wait for its turn to end.
            await finish(services, run, Outcome("interrupted"))


async def cancel(
    services: Services, thread_id: str, run_id: str | None, action: str, reason: str | None = None
) -> list[Run]:
    """Cancel one of a thread's runs, or all. Return those that had not ended."""
    db = services.db

    def mark(tx: Sql) -> list[Run]:
        db.threads.lock(tx, Where(thread_id=thread_id))
        which = Where.given(thread_id=thread_id, run_id=run_id)
        return mark_cancelled(tx, db, which, action, reason)

    marked = await db.transact(mark)
    await stop(services, marked)
    return marked


async def has_ended(services: Services, run: Run) -> bool:
    return not await services.db.count(services.db.runs, this(run).active())


async def until_ended(services: Services, run: Run) -> None:
    listener = await services.runner.listen(run.thread_id, run.run_id, END.__eq__, None)
    with closing(listener):
        while not await has_ended(services, run):
            if listener.closed:
                raise Refusal(503, "The server is stopping. Try again.")
            await listener.take(PATIENCE)


async def delete_thread(services: Services, thread_id: str) -> None:
    if await services.db.update(
        services.db.threads, Where(thread_id=thread_id), **_threads.hidden()
    ):
        for run in await cancel(services, thread_id, None, "interrupt"):
            await until_ended(services, run)
        await _threads.erase(services, thread_id)
        await services.runner.forget(thread_id)
