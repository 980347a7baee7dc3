"""One row in Postgres for each run: its request, where it began, and how it ended.

All of it blocks, and is called from worker threads.
"""

from __future__ import annotations

from typing import Any

import attrs

from surestep._engine.config import address
from surestep._engine.saving.protocol import expecting
from surestep._storage.sql.database import Rows
from surestep.checkpoint.postgres import PostgresSaver
from surestep.pregel import Pregel
from surestep.recovery import Position
from surestep.temporal._errors import RunNotFoundError, describe, rebuild

_EXISTS = "SELECT to_regclass(quote_ident(current_schema()) || '.surestep_tickets') IS NOT NULL"
_CREATE = (
    "SELECT 1 FROM pg_advisory_xact_lock(hashtext('surestep_tickets'))",
    """CREATE TABLE IF NOT EXISTS surestep_tickets (
        run_id TEXT PRIMARY KEY,
        thread_id TEXT COLLATE "C" NOT NULL,
        -- The request and, once the run has ended, its outcome.
        format TEXT NOT NULL,
        data BYTEA NOT NULL,
        ended BOOLEAN NOT NULL DEFAULT FALSE,
        -- Positions of the thread.
        start TEXT,
        finish TEXT,
        -- The newest attempt, and how many have begun but never said that they had stopped.
        attempt INTEGER NOT NULL DEFAULT 0,
        at_large INTEGER NOT NULL DEFAULT 0,
        expires TIMESTAMPTZ NOT NULL DEFAULT now() + interval '30 days',
        -- Set at the end, when the thread exists, so that deleting it deletes the outcome.
        kept_with TEXT COLLATE "C" REFERENCES surestep_threads ON DELETE CASCADE
    )""",
    *(
        f"CREATE INDEX IF NOT EXISTS surestep_tickets_{column} ON surestep_tickets ({column})"
        for column in ("thread_id", "expires", "kept_with")
    ),
)

# Each new ticket clears away more than one old one, so no timer is needed.
_SUBMIT = """
WITH swept AS (
    DELETE FROM surestep_tickets WHERE run_id = ANY(ARRAY(
        SELECT run_id FROM surestep_tickets WHERE expires < now()
        ORDER BY expires LIMIT 10 FOR UPDATE SKIP LOCKED))
)
INSERT INTO surestep_tickets (run_id, thread_id, format, data) VALUES (?, ?, ?, ?)"""

_BEGIN = """
UPDATE surestep_tickets
SET attempt = GREATEST(attempt, ?), at_large = at_large + 1, expires = DEFAULT
WHERE run_id = ? AND NOT ended RETURNING thread_id, at_large - 1, format, data"""

_END = """
UPDATE surestep_tickets t SET format = $1, data = $2, finish = $3, ended = TRUE,
    at_large = at_large - ($5::integer IS NOT NULL)::integer, expires = now() + interval '1 day',
    kept_with = (SELECT thread_id FROM surestep_threads WHERE thread_id = t.thread_id)
WHERE run_id = $4 AND NOT ended AND attempt = COALESCE($5::integer, attempt) RETURNING 1"""


@attrs.frozen
class Ticket:
    thread_id: str
    lost_attempts: int
    request: tuple[str, bytes]


@attrs.frozen
class Extent:
    """The part of its thread's history that a run has made."""

    start: Position | None
    finish: Position | None


@attrs.define
class Tickets:
    graph: Pregel[Any, Any, Any, Any]
    saver: PostgresSaver
    _ready: bool = False

    def _execute(self, sql: str, *params: Any) -> Rows:
        database = self.saver._database
        if not self._ready:
            if database.execute(_EXISTS) != [(True,)]:
                with database.transaction() as transaction:
                    for statement in _CREATE:
                        transaction.execute(statement)
            self._ready = True
        return database.execute(sql, params)

    def _read(self, columns: str, run_id: str, thread_id: str) -> tuple[Any, ...]:
        sql = f"SELECT {columns} FROM surestep_tickets WHERE run_id = ? AND thread_id = ?"
        if not (rows := self._execute(sql, run_id, thread_id)):
            raise RunNotFoundError(
                f"This database has no run {run_id!r} of thread {thread_id!r}. A run's record "
                "ends a day after the run, or with its thread. Use aget_state to read the thread."
            )
        return rows[0]

    def decode(self, encoded: tuple[str, bytes]) -> Any:
        with expecting(self.graph.topology):
            return self.saver.serde.loads_typed(encoded)

    # For callers

    def submit(self, run_id: str, thread_id: str, request: dict[str, Any]) -> None:
        self._execute(_SUBMIT, run_id, thread_id, *self.saver.serde.dumps_typed(request))

    def withdraw(self, run_id: str) -> None:
        self._execute("DELETE FROM surestep_tickets WHERE run_id = ?", run_id)

    def call_off(self, run_id: str) -> None:
        """Make every attempt find that it is not the newest."""
        sql = "UPDATE surestep_tickets SET attempt = ? WHERE run_id = ? AND NOT ended"
        self._execute(sql, 2**31 - 1, run_id)

    def extent(self, run_id: str, thread_id: str) -> Extent:
        texts = self._read("start, finish", run_id, thread_id)
        return Extent(*(text and Position.loads(text) for text in texts))

    def activity(self, thread_id: str, checkpoint_id: str) -> Rows:
        """Return something that changes whenever a task finishes, at that checkpoint or later."""
        return self._execute(
            "SELECT count(*) FROM surestep_writes "
            "WHERE thread_id = ? AND ns = '' AND checkpoint_id >= ?",
            thread_id,
            checkpoint_id,
        )

    def result(self, run_id: str, thread_id: str) -> Any:
        """Return what a run that has ended returned, or raise what it raised."""
        outcome = self.decode(self._read("format, data", run_id, thread_id))
        if "error" in outcome:
            with expecting(self.graph.topology):
                raise rebuild(outcome["error"], self.saver.serde)
        return outcome["result"]

    # For workers

    def begin(self, run_id: str, attempt: int) -> Ticket | None:
        """Return the ticket if its run is yet to end. Follow with `end` or `leave`."""
        for thread_id, lost, *request in self._execute(_BEGIN, attempt, run_id):
            return Ticket(thread_id, lost, (request[0], request[1]))
        return None

    def exists(self, run_id: str) -> bool:
        return bool(self._execute("SELECT 1 FROM surestep_tickets WHERE run_id = ?", run_id))

    def lost_attempts(self, run_id: str) -> int:
        rows = self._execute("SELECT at_large FROM surestep_tickets WHERE run_id = ?", run_id)
        return int(rows[0][0]) if rows else 0

    def newest_attempts(self, run_ids: list[str]) -> dict[str, int]:
        sql = "SELECT run_id, attempt FROM surestep_tickets WHERE run_id = ANY(?)"
        return dict(self._execute(sql, run_ids))

    def fix_start(self, run_id: str, now: Position) -> Position:
        """Return where the run began, which is ``now`` unless an earlier attempt has said."""
        sql = (
            "UPDATE surestep_tickets SET start = COALESCE(start, ?) "
            "WHERE run_id = ? RETURNING start"
        )
        return Position.loads(self._execute(sql, now.dumps(), run_id)[0][0])

    def leave(self, run_id: str) -> None:
        self._execute(
            "UPDATE surestep_tickets SET at_large = at_large - 1 WHERE run_id = ?", run_id
        )

    def end(
        self,
        run_id: str,
        thread_id: str,
        attempt: int | None,
        result: Any = None,
        error: BaseException | None = None,
    ) -> bool:
        """Store the outcome, unless there is one or ``attempt`` is no longer the newest."""
        serde = self.saver.serde
        try:
            outcome = {"result": result} if error is None else {"error": describe(error, serde)}
            encoded = serde.dumps_typed(outcome)
        except Exception as refusal:  # of the value of a key that is not checkpointed
            encoded = serde.dumps_typed({"error": describe(refusal, serde)})
        try:
            with expecting(self.graph.topology):
                finish = Position.of(self.saver.get_tuple(address(thread_id, "")))
        except Exception:  # A thread that cannot be read must not keep its run from ending.
            finish = Position()
        return bool(self._execute(_END, *encoded, finish.dumps(), run_id, attempt))
