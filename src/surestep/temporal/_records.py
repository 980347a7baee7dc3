"""The table of all `Fleet`s' runs. Requests and results pass through the graph's serializer."""

from __future__ import annotations

from typing import Any

import attrs

from surestep._engine.saving.protocol import expecting
from surestep._runs.queue import Queue
from surestep._runs.records import Run, now
from surestep._runs.tables import Codec, Records, Where
from surestep._storage.sql.database import Statement, Transaction
from surestep.checkpoint.postgres import PostgresSaver
from surestep.constants import CONF
from surestep.temporal._errors import RunNotFoundError

_DAY = 24 * 3600
_MORE = [
    # It is set when a run ends, so that to delete a thread is to delete its runs' results.
    'ALTER TABLE surestep_fleet_runs ADD kept_with TEXT COLLATE "C" '
    "REFERENCES surestep_threads ON DELETE CASCADE",
    "CREATE INDEX surestep_fleet_kept_with ON surestep_fleet_runs (kept_with)",
    "CREATE INDEX surestep_fleet_by_id ON surestep_fleet_runs (run_id)",
    "CREATE INDEX surestep_fleet_age ON surestep_fleet_runs (updated_at)",
]
# Format 1 was the table surestep_tickets, which recorded no version.
_TIME = """to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"+00:00"')"""
_SEALED = r"convert_to(format, 'UTF8') || '\x00'::bytea || data"
_FROM_TICKETS = f"""
DO $$ BEGIN IF to_regclass(quote_ident(current_schema()) || '.surestep_tickets') IS NOT NULL THEN
    INSERT INTO surestep_fleet_runs (
        run_id, thread_id, graph_id, status, options, result, created_at, updated_at, attempt,
        lost_attempts, start_position, end_position, cancel_action, kept_with
    ) SELECT
        run_id, thread_id, '', CASE WHEN ended THEN 'success' ELSE 'pending' END,
        CASE WHEN NOT ended THEN {_SEALED} END, CASE WHEN ended THEN {_SEALED} END,
        {_TIME.format("touched")}, {_TIME.format("touched")}, LEAST(attempt, 1000), at_large,
        start, finish, CASE WHEN attempt = 2 ^ 31 - 1 THEN 'interrupt' END, kept_with
    FROM surestep_tickets, LATERAL (
        SELECT expires - CASE WHEN ended THEN 1 ELSE 30 END * interval '1 day' AS touched
    ) last ORDER BY touched;
    DROP TABLE surestep_tickets;
END IF; END $$"""


@attrs.frozen(kw_only=True)
class _GraphCodec(Codec):
    topology: Any

    def open(self, stored: bytes) -> Any:
        with expecting(self.topology):
            value = super().open(stored)
        if isinstance(value, dict) and "options" in value:  # It is the request of a ticket.
            value["stream_mode"], value["subgraphs"] = value.get("modes") or ([], False)
            id = value["config"][CONF].pop("checkpoint_id", None)
            value |= value["options"] | {
                "resumable": True,
                "checkpoint": {"checkpoint_id": id} if id else {},
            }
        return value


def _lock(thread_id: str) -> Statement:
    return "SELECT 1 FROM pg_advisory_xact_lock(hashtext('surestep_fleet'), hashtext(?))", [
        thread_id
    ]


class FleetRecords(Records):
    def __init__(self, graph: Any) -> None:
        saver = graph.checkpointer
        super().__init__(saver, "fleet", _GraphCodec(saver.serde, topology=graph.topology))
        self.queue = Queue(self, _lock)
        self.runs = self.queue.runs
        self.declare(2, [*self.queue.indexes, *_MORE, _FROM_TICKETS], {})
        self._has_threads = False

    async def call(self, work: Any, *args: Any) -> Any:
        if not self._has_threads:  # Our table refers to the saver's.
            await super().call(PostgresSaver.setup, self.saver)
            self._has_threads = True
        return await super().call(work, *args)

    async def submit(self, run: Run) -> None:
        """Store a run, or raise `ThreadBusyError`."""
        ended = "status NOT IN ('pending', 'running') OR updated_at < ?"
        old = Where().also("updated_at < ?", now(-_DAY)).also(f"({ended})", now(-30 * _DAY))
        sql, params = self.runs.selecting(old, "LIMIT 10 FOR UPDATE SKIP LOCKED", "arrival")

        def add(tx: Transaction) -> None:
            tx.defer(*_lock(run.thread_id))
            is_busy = self.runs.count(tx, Where(thread_id=run.thread_id).active()) > 0
            self.queue.add(tx, run, is_busy=is_busy)
            # Each new run clears away more than one old run, so no timer is needed.
            tx.defer(*self.runs.deleting(Where().also(f"arrival = ANY(ARRAY({sql}))", *params)))

        await self.transact(add)

    async def find(self, thread_id: str, run_id: str | None) -> Run:
        """Return one of a thread's runs, by default its newest."""
        which = Where.given(thread_id=thread_id, run_id=run_id)
        if not (
            rows := await self.read(self.runs.selecting(which, "ORDER BY arrival DESC LIMIT 1"))
        ):
            raise RunNotFoundError(
                f"This database has no {f'run {run_id!r}' if run_id else 'run'} of thread "
                f"{thread_id!r}. A run's record ends a day after the run, or with its thread. "
                "Use aget_state to read the thread."
            )
        return self.queue.decode(rows[0])
