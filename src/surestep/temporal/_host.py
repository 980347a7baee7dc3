"""Turns the record of a `Fleet`'s run into a call of its graph, and stores what that returned."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from surestep._engine.config import merge_configs
from surestep._engine.saving.protocol import expecting
from surestep._runs.events import BEGIN, END
from surestep._runs.host import (
    Ending,
    Host,
    Namespace,
    Outcome,
    Request,
    Result,
    output_keys,
    reply_of,
)
from surestep._runs.records import Json, Run
from surestep._runs.tables import Expression
from surestep.errors import SerializationError, StorageUnavailableError
from surestep.recovery import Position
from surestep.temporal._chunks import FLEET
from surestep.temporal._errors import RunCancelledError, describe, rebuild
from surestep.temporal._live import Live, log
from surestep.temporal._records import FleetRecords


class FleetHost(Host):
    events: Live | None
    if_busy = "raise"

    def __init__(self, graph: Any, redis: str | None, prefix: str) -> None:
        self.graph, self.saver, self.db = graph, graph.checkpointer, FleetRecords(graph)
        self.queue = self.db.queue
        self.events = Live(redis, prefix, self.saver.serde, self.db.codec.seal) if redis else None

    def _publish(self, run: Run, name: str, data: Any) -> None:
        try:
            if self.events:
                self.events.publish(run.thread_id, run, name, data)
        except SerializationError as error:
            log.warning("A %r chunk of thread %r cannot be sent: %s", name, run.thread_id, error)
            assert self.events
            self.events.lose(run.thread_id)

    @asynccontextmanager
    async def open(self, run: Run, *, to_run: bool) -> AsyncIterator[Request]:
        options = run.options
        config = merge_configs(options.config, {"thread_id": run.thread_id})
        yield Request(self.graph, options.input, config, options.context)

    async def execute(self, run: Run, request: Request, options: Json) -> Outcome:
        graph, input, config, context = request
        modes, result = set(run.options.stream_mode) - {FLEET}, Result()
        if run.options.stream_mode and not self.events:
            raise ValueError("This run's stream modes need Redis. Start its worker with --redis.")
        if not run.start_position:  # Plain updates are read from the checkpoints after it.
            run.start_position = (await Position.read(graph, run.thread_id)).dumps()
            await self.queue.change(run, start_position=run.start_position)

        def show(namespace: Namespace, mode: str, data: Any) -> None:
            if mode in modes:
                self._publish(run, mode, [namespace, data])

        keys = run.options.output_keys
        options |= Result.options(modes) | {"subgraphs": run.options.subgraphs, "output_keys": keys}
        await result.collect(graph.astream(input, config, context=context, **options), show)
        shown = output_keys(graph) if keys is None else None
        return Outcome("success", reply=reply_of(result.values, shown, result.questions.values()))

    def began(self, run: Run) -> None:
        self._publish(run, BEGIN, [run.options.stream_mode, run.options.subgraphs])

    def failed(self, run: Run, error: BaseException) -> None:
        """The error is the caller's to report."""

    async def ending(self, run: Run, outcome: Outcome) -> Ending:
        error, serde = outcome.error, self.saver.serde
        if outcome.status == "interrupted":
            error = RunCancelledError(
                f"The run of thread {run.thread_id!r} was cancelled. Continue the thread with None."
            )
        result = {"error": describe(error, serde)} if error else {"result": outcome.reply}
        try:
            serde.dumps_typed(result)
        except SerializationError as refusal:  # It has the value of a key that is not checkpointed.
            result = {"error": describe(refusal, serde)}
        position = Position()
        try:
            position = await Position.read(self.graph, run.thread_id)
        except StorageUnavailableError:
            raise
        except Exception:  # A thread that cannot be read must not keep its run from ending.
            pass
        stored = (
            "(SELECT thread_id FROM surestep_threads WHERE thread_id = ? AND revision IS NOT NULL)"
        )
        changes = {"result": result, "end_position": position.dumps(), "options": None}
        return Ending(changes | {"kept_with": Expression(stored, [run.thread_id])})

    async def ended(self, run: Run, outcome: Outcome) -> None:
        self._publish(run, END, [])
        if self.events:
            await self.events.flush(run.thread_id)

    def result_of(self, run: Run) -> Any:
        """Return what a run that has ended returned, or raise what it raised."""
        if run.result is None:  # It cannot be decoded here.
            raise run.options.input
        if "error" in run.result:
            with expecting(self.graph.topology):
                raise rebuild(run.result["error"], self.saver.serde)
        return run.result["result"]
