"""Turns a served run's record into a call of its graph, and its outcome into records and events."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from uuid import UUID

import attrs

from surestep._runs.events import BEGIN, END, RESULT, Events
from surestep._runs.host import Ending, Host, Outcome, Request, Result, output_keys, reply_of
from surestep._runs.records import Json, Run, now
from surestep._runs.tables import Expression, Where
from surestep._storage.sql.database import Statement
from surestep.errors import UnknownInterruptError
from surestep.server import _json, _threads, _views
from surestep.server._configs import command_of, config_of, context_for, with_keys, with_server_keys
from surestep.server._errors import describe, log
from surestep.server._graphs import RUNNING
from surestep.server._modes import Translator
from surestep.server._records import Webhook
from surestep.server._services import Services
from surestep.server._users import User

TEMPORARY_SECONDS = 60
"""How long the thread of a run without one is kept, for a client that has lost its connection."""


class ServerHost(Host):
    events: Events

    def __init__(self, services: Services, events: Events) -> None:
        self._services, self._db = services, services.db
        self.queue, self.saver, self.events = services.db.queue, services.saver, events

    def _publish(self, run: Run, name: str, data: Any) -> None:
        self.events.publish(run.thread_id, run, name, data)

    def has_graph(self, graph_id: str) -> bool:
        return graph_id in self._services.graphs.names

    @asynccontextmanager
    async def open(self, run: Run, *, to_run: bool) -> AsyncIterator[Request]:
        options, graphs = run.options, self._services.graphs
        config = with_server_keys(config_of(run), User.restore(run.caller))
        config["run_id"] = UUID(run.run_id)
        purpose = RUNNING if to_run else "threads.update"
        async with graphs.open(run.graph_id, config, purpose, options.context) as graph:
            input = command_of(options.command) if options.command else options.input
            context = context_for(graph.context_schema, options.context) if to_run else None
            yield Request(graph, input, config, context)

    async def execute(self, run: Run, request: Request, options: Json) -> Outcome:
        graph, input, config, context = request
        # Runs show only the output schema's keys, although the engine would stream them all.
        keys, result = output_keys(graph), Result()
        modes, subgraphs = run.options.stream_mode, run.options.subgraphs
        translator = Translator(modes, subgraphs, partial(self._publish, run))
        chunks = translator.chunks(
            graph, input, config, context=context, output_keys=keys, **options
        )
        await result.collect(chunks, translator.show)
        values, paused = result.values, result.paused
        # A run that had nothing to do shows nothing, and a breakpoint may follow the last node.
        if keys or values is None or (paused and not result.questions):
            newest = with_keys(config, checkpoint_ns="", checkpoint_id=None)
            state = await graph.aget_state(newest)
            values, paused = state.values, paused and bool(state.next)
        reply = reply_of(values, keys, result.questions.values())
        return Outcome("success", None, reply, values, paused)

    def began(self, run: Run) -> None:
        self._publish(run, BEGIN, {"run_id": run.run_id, "attempt": run.attempt})

    def failed(self, run: Run, error: BaseException) -> None:
        log.error("Run %s of thread %s failed.", run.run_id, run.thread_id, exc_info=error)
        self._publish(run, "error", describe(error))

    async def ending(self, run: Run, outcome: Outcome) -> Ending:
        error = outcome.error and describe(outcome.error)
        if outcome.status != "success" and run.attempt:
            outcome = await self._with_state(run, outcome)
        changes: Json = {"updated_at": run.updated_at}
        settled = Expression("settled_status", ())
        if run.attempt or error:
            # A refused answer leaves the question open, and the thread waiting for another.
            has_failed = error and not isinstance(outcome.error, UnknownInterruptError)
            status = "error" if has_failed else "interrupted" if outcome.paused else "idle"
            changes |= _threads.state_columns(self._services, outcome.values)
            changes |= {"settled_status": status, "error": error if has_failed else None}
            settled = Expression("?", [status])
        return Ending({"error": error}, partial(self._statements, run, outcome, changes, settled))

    async def _with_state(self, run: Run, outcome: Outcome) -> Outcome:
        thread = await self._db.get(self._db.threads, Where(thread_id=run.thread_id))
        state = thread and await _threads.latest(self._services, thread, User.restore(run.caller))
        return attrs.evolve(outcome, values=state.values, paused=state.paused) if state else outcome

    def _statements(
        self, run: Run, outcome: Outcome, changes: Json, settled: Expression, is_ours: Statement
    ) -> list[Statement]:
        db = self._db
        others = Where(thread_id=run.thread_id).active().also("run_id <> ?", run.run_id)
        is_busy, its_params = db.runs.exists(others)
        if run.options.temporary:
            settled = Expression("'deleting'", ())
            changes = changes | {"ttl_strategy": "delete", "expires_at": now(TEMPORARY_SECONDS)}
        status = Expression(
            f"CASE WHEN status = 'deleting' OR {is_busy} THEN status ELSE {settled.sql} END",
            [*its_params, *settled.params],
        )
        thread = Where(thread_id=run.thread_id).meeting(is_ours)
        statements = [db.threads.updating(thread, status=status, **changes)]
        if run.options.webhook:
            payload = _views.run(run) | {
                "values": _json.plain(outcome.values),
                "error": outcome.error and describe(outcome.error),
                "run_started_at": run.started_at,
                "run_ended_at": run.updated_at,
            }
            webhook = Webhook(run_id=run.run_id, payload=payload)
            statements.append(db.webhooks.inserting(webhook, is_ours))
        return statements

    async def ended(self, run: Run, outcome: Outcome) -> None:
        if outcome.error:
            self._publish(run, RESULT, {"__error__": describe(outcome.error)})
        elif outcome.reply is not None:  # Otherwise those who wait read the thread.
            self._publish(run, RESULT, outcome.reply)
        self._publish(run, END, {"run_id": run.run_id, "status": outcome.status})
        if run.options.webhook:
            self._services.schedule_changed.set()
        await self.events.flush(run.thread_id)
