"""The statements that move a run through its life. Each thread's runs are a queue of their own.

Whatever adds, cancels or ends a run first takes its thread's lock, so these actions never
interleave.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from surestep._runs.records import Run, now
from surestep._runs.tables import Records, Where
from surestep._storage.ownership import Owner
from surestep._storage.sql.database import Statement, Transaction
from surestep.errors import SerializationError, ThreadBusyError

_ACTIVE = "status IN ('pending', 'running')"
_HEAD_START = 2.0
"""The seconds for which a new run is left to the accepting process, which has its stream."""


def this(run: Run) -> Where:
    return Where(thread_id=run.thread_id, run_id=run.run_id)


class Queue:
    def __init__(self, db: Records, lock: Callable[[str], Statement]) -> None:
        """``lock`` gives the statement that locks a thread until the end of a transaction."""
        self.db, self.lock = db, lock
        self.runs = db.table(
            "runs", Run, "arrival {serial} PRIMARY KEY, UNIQUE (thread_id, run_id)"
        )
        name = self.runs.name
        self.indexes = [
            f"CREATE INDEX {name}_queue ON {name} (thread_id, COALESCE(due_at, ''), arrival) "
            f"WHERE {_ACTIVE}",
            f"CREATE INDEX {name}_cancelled ON {name} (run_id) "
            f"WHERE {_ACTIVE} AND cancel_action IS NOT NULL",
        ]

    def add(self, tx: Transaction, run: Run, *, is_busy: bool) -> list[Run]:
        """Add a run to a locked thread, and return the runs that its strategy has cancelled."""
        strategy, cancelled = run.multitask_strategy, []
        if is_busy and strategy == "reject":
            raise ThreadBusyError(
                run.thread_id, "is busy with another run. Wait for that run, or cancel it"
            )
        if is_busy and strategy != "enqueue":
            cancelled = self._mark(tx, Where(thread_id=run.thread_id), strategy, None)
        tx.defer(*self.runs.inserting(run))
        return cancelled

    async def cancel(
        self, thread_id: str, run_id: str | None, action: str, reason: str | None = None
    ) -> list[Run]:
        """Mark one run of a thread, or all, as cancelled. Return the runs that were marked."""

        def mark(tx: Transaction) -> list[Run]:
            tx.defer(*self.lock(thread_id))
            return self._mark(tx, Where.given(thread_id=thread_id, run_id=run_id), action, reason)

        return await self.db.transact(mark)

    def _mark(self, tx: Transaction, which: Where, action: str, reason: str | None) -> list[Run]:
        tx.defer(*self.runs.updating(which.active(), cancel_action=action, cancel_reason=reason))
        rows = tx.execute(*self.runs.selecting(which, "ORDER BY arrival DESC"))
        return [self.decode(row) for row in rows]

    async def cancelled(self) -> list[tuple[Any, ...]]:
        """Return the id and the action of each run that has been cancelled, and has not ended."""
        marked = Where().active().also("cancel_action IS NOT NULL")
        return await self.db.read(self.runs.selecting(marked, columns="run_id, cancel_action"))

    async def next(self, thread_id: str) -> Run | None:
        """Return the next run. A begun run comes first, and a delayed run holds up no other."""

        def first(comparison: str) -> Statement:
            where = Where(thread_id=thread_id).active().also(f"COALESCE(due_at, '') {comparison}")
            return self.runs.selecting(where, "ORDER BY COALESCE(due_at, ''), arrival LIMIT 1")

        (plain, params), (delayed, _) = first("= ''"), first("> ''")
        sql = f"SELECT * FROM ({plain}) plain UNION ALL SELECT * FROM ({delayed}) delayed"
        rows = await self.db.read((sql, [*params, *params]))
        return min(
            map(self.decode, rows),
            key=lambda run: (-run.attempt, run.seconds_to_wait(), run.created_at),
            default=None,
        )

    async def reread(self, run: Run) -> Run | None:
        rows = await self.db.read(self.runs.selecting(this(run)))
        return self.decode(rows[0]) if rows else None

    def decode(self, row: Sequence[Any]) -> Run:
        """Decode a run, even with unreadable options, so that it can end and free the queue."""
        try:
            return self.runs.decode(row)
        except SerializationError as error:
            run = self.runs.decode(row, with_secrets=False)
            run.options.input = error
            return run

    async def has_ended(self, run: Run) -> bool:
        return not await self.db.count(self.runs, this(run).active())

    async def due_threads(self, within: float) -> list[str]:
        """List the threads that have a run due within so many seconds, and no live owner."""
        due = Where().active().also("COALESCE(due_at, '') <= ?", now(within))
        due.also("(attempt > 0 OR due_at IS NOT NULL OR created_at <= ?)", now(-_HEAD_START))
        due.also(self.db.saver._backend.is_free(f"{self.runs.name}.thread_id"))
        return await self.db.column(self.runs, "DISTINCT thread_id", due)

    # For the owner of the run's thread

    async def begin(self, run: Run) -> bool:
        """Count an attempt, unless the run has been cancelled or attempted since it was read."""
        time = now()
        changes: dict[str, Any] = {
            "status": "running",
            "attempt": run.attempt + 1,
            "lost_attempts": run.losses,
            "started_at": run.started_at or time,
            "updated_at": time,
            "due_at": None,
        }
        # The second condition lets the statement be repeated if its reply is lost.
        unchanged = this(run).active().also("cancel_action IS NULL")
        unchanged.also("(attempt = ? OR updated_at = ?)", run.attempt, time)
        [begun] = await self.db.batch([self.runs.updating(unchanged, **changes)])
        del changes["due_at"]  # The host measures the run's wait from `due_at`.
        for name, value in changes.items() if begun else ():
            setattr(run, name, value)
        return bool(begun)

    async def change(self, run: Run, **changes: Any) -> None:
        """Change a run, unless it has ended or a later attempt has begun."""
        await self.db.batch([self.runs.updating(self._as_read(run), **changes)])

    def _as_read(self, run: Run) -> Where:
        return this(run).active().also("attempt = ?", run.attempt)

    async def end(
        self,
        run: Run,
        changes: dict[str, Any] | None,
        along: Callable[[Statement], Sequence[Statement]],
        owner: Owner | None,
    ) -> tuple[bool, bool]:
        """End a run, or with no ``changes`` delete it, and release its thread's ``owner``.

        ``along`` gives more statements, which must have no effect unless the condition passed to
        ``along`` holds. Returns whether the run has ended, and whether its thread has active runs.
        """
        ours = self._as_read(run)
        if changes is None:
            ending = self.runs.deleting(ours)
        else:  # A rollback that was asked for at the last moment needs another turn.
            ours.also("COALESCE(cancel_action, '') <> 'rollback'")
            ending = self.runs.updating(ours, **changes)
        ended = self.runs.exists(this(run).active())
        more = self.runs.exists(Where(thread_id=run.thread_id).active())
        release = self.db.saver._backend.releasing(run.thread_id, owner.token) if owner else []
        *_, [(is_active, has_more)] = await self.db.batch(
            [
                self.lock(run.thread_id),
                *along(self.runs.exists(ours)),
                ending,
                *release,
                (f"SELECT {ended[0]}, {more[0]}", [*ended[1], *more[1]]),
            ]
        )
        if owner and release:
            owner.session.end()
        return not is_active, bool(has_more)
