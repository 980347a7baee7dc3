"""Starts a graph's runs on Temporal, and makes the workers that serve them."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError

from surestep._engine.config import merge_configs, thread_id_of
from surestep._ids import digest
from surestep._langchain.bases import RunnableConfig
from surestep._runs.queue import this
from surestep._runs.records import ACTIVE, Run, RunOptions
from surestep._runs.tables import Where
from surestep._runs.worker import Worker
from surestep._storage.ownership import LEASE
from surestep.checkpoint.postgres import PostgresSaver
from surestep.constants import CONF
from surestep.errors import ThreadBusyError
from surestep.pregel import Pregel
from surestep.temporal._chunks import NO_REDIS, Modes
from surestep.temporal._handle import RunHandle
from surestep.temporal._host import FleetHost
from surestep.temporal._worker import TemporalWorker
from surestep.temporal._workflow import check_timeout, start_workflow, workflow_id
from surestep.types import All, StateSnapshot

_UNNAMED = "LangGraph"
_REFUSED = {
    "callbacks": "Give them to the workers' graph, with graph.with_config(callbacks=...).",
    "checkpoint_ns": "Edit the subgraph with fleet.graph.aupdate_state, then continue with None.",
    "if_busy": "Wait for the current run with (await fleet.attach(config)).result().",
}


class Fleet:
    """A graph whose runs are carried out by workers. Callers and workers each make one.

    Args:
        graph: A compiled graph or an entrypoint.
        client: A connection to Temporal. Give each database a namespace of its own.
        db: A Postgres URL, unless the graph was compiled with a `PostgresSaver`.
        redis: A Redis URL, for every stream mode but plain updates. Give it to workers too.
        task_queue: Which workers serve it. By default this comes from the graph's name or, if
            it has none, from the names of its nodes.
        heartbeat_timeout: The seconds of a worker's silence after which a run that was started
            from here moves to another.

    Attributes:
        graph: The graph on the fleet's database, with which to edit threads or read history.
    """

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        client: Client,
        db: str | None = None,
        *,
        redis: str | None = None,
        task_queue: str | None = None,
        heartbeat_timeout: float = 30,
    ) -> None:
        saver = graph.checkpointer
        if db is not None:
            # With the graph's own serializer, so that encrypted state stays encrypted.
            lease = getattr(saver, "lease", LEASE)
            saver = PostgresSaver(db, serde=getattr(saver, "serde", None), lease=lease)
        if not isinstance(saver, PostgresSaver):
            raise ValueError(
                "A fleet keeps its threads in Postgres. Pass the database's URL, or compile the "
                "graph with a PostgresSaver."
            )
        check_timeout(heartbeat_timeout)
        # Two graphs must never share a queue by default: each would run the other's threads.
        nodes = digest("|".join(sorted(graph.topology.nodes)))[:12]
        self.task_queue = (
            task_queue or f"surestep-{nodes if graph.name == _UNNAMED else graph.name}"
        )
        self.graph = graph.copy({"checkpointer": saver})
        self._client, self._heartbeat_timeout = client, heartbeat_timeout
        self._host = FleetHost(self.graph, redis, f"surestep:{client.namespace}:")

    async def start(
        self,
        input: Any,
        config: RunnableConfig,
        *,
        context: Any = None,
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        stream_mode: str | Sequence[str] = "updates",
        subgraphs: bool = False,
    ) -> RunHandle:
        """Queue a run. The arguments are those of ``ainvoke``, and must be serializable.

        ``stream_mode`` and ``subgraphs`` say what its worker sends, for `RunHandle.stream`.

        Raises:
            ThreadBusyError: The thread has a run that has not ended or paused.
        """
        sent = merge_configs(config)
        for key, way_out in _REFUSED.items():
            if (sent.get(key) or sent[CONF].get(key)) not in (None, "", [], "raise"):
                raise ValueError(f"A fleet's run cannot take {key} in its config. {way_out}")
        modes = Modes(stream_mode, subgraphs)
        if modes.need_redis and not self._host.events:
            raise ValueError(NO_REDIS)
        checkpoint_id = sent[CONF].pop("checkpoint_id", None)
        options = RunOptions(
            input=input,
            config=sent,
            context=context,
            checkpoint={"checkpoint_id": checkpoint_id} if checkpoint_id else {},
            output_keys=output_keys,
            stream_mode=modes.names if modes.need_redis else [],
            subgraphs=subgraphs,
            resumable=True,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
        )
        run = Run(
            run_id=str(uuid.uuid4()),
            thread_id=self._thread_id(config),
            graph_id=self.task_queue,
            multitask_strategy="reject",
            options=options,
        )
        # If the caller is cancelled halfway, the thread must not stay busy with a run that is lost.
        await asyncio.shield(self._submit(run))
        return self._handle(run)

    async def _submit(self, run: Run) -> None:
        db = self._host.db
        try:
            await db.submit(run)
        except ThreadBusyError:
            earlier = await db.find(run.thread_id, None)
            if earlier.status in ACTIVE and not await self._handle(earlier)._end_if_orphaned(
                earlier
            ):
                raise
            await db.submit(run)
        try:
            await start_workflow(
                self._client,
                run.run_id,
                self._heartbeat_timeout,
                id=workflow_id(run.thread_id),
                # The thread's last run has ended, but its workflow may have yet to hear of that.
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
                task_queue=self.task_queue,
                memo={"run_id": run.run_id},
            )
        except Exception:
            await db.delete(db.runs, this(run).also("attempt = 0"))
            raise

    async def attach(self, config: RunnableConfig, run_id: str | None = None) -> RunHandle:
        """Return a handle on one of a thread's runs, by default its newest.

        Raises:
            RunNotFoundError: There is no such run.
        """
        return self._handle(await self._host.db.find(self._thread_id(config), run_id))

    def _thread_id(self, config: RunnableConfig) -> str:
        return thread_id_of(merge_configs(self.graph.config, config))

    def _handle(self, run: Run) -> RunHandle:
        return RunHandle(run.run_id, run.thread_id, self._host, self._client)

    async def ainvoke(self, input: Any, config: RunnableConfig, **options: Any) -> Any:
        """`start` a run and return its result. The run goes on if this call is cancelled."""
        return await (await self.start(input, config, **options)).result()

    async def astream(
        self,
        input: Any,
        config: RunnableConfig,
        *,
        stream_mode: str | Sequence[str] = "updates",
        subgraphs: bool = False,
        **options: Any,
    ) -> AsyncIterator[Any]:
        """`start` a run and `~RunHandle.stream` it. The run goes on if the stream is closed."""
        run = await self.start(
            input, config, stream_mode=stream_mode, subgraphs=subgraphs, **options
        )
        async with aclosing(run.stream(stream_mode, subgraphs=subgraphs)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Read a thread from Postgres. It needs no worker."""
        return await self.graph.aget_state(config, subgraphs=subgraphs)

    def worker(
        self,
        *,
        concurrency: int = 100,
        grace: float = 25,
        run_timeout: float | None = None,
        **options: Any,
    ) -> TemporalWorker:
        """Return a Temporal worker for this graph. It serves while ``async with`` holds it.

        Args:
            concurrency: The most runs that it carries out at once.
            grace: The seconds that a run has, at shutdown, to reach the end of its step. After
                that the step's unfinished nodes are cancelled, and run again on another worker.
            run_timeout: The seconds after which a run is stopped, and raises `TimeoutError`.
            options: More arguments for ``temporalio.worker.Worker``.
        """
        lease = min(self._heartbeat_timeout, self._host.saver.lease)
        runs = Worker(self._host, grace=grace, timeout=run_timeout, lease=lease)

        async def take_turn(run_id: str) -> float | None:
            db = self._host.db
            if not (rows := await db.read(db.runs.selecting(Where(run_id=run_id)))):
                raise ApplicationError(
                    "The worker's database has no record of this run. Give workers and callers the "
                    "same database, and each database a Temporal namespace of its own.",
                    non_retryable=True,
                )
            if (run := db.queue.decode(rows[0])).status not in ACTIVE:
                return None
            try:
                return await runs.take_turn(run.thread_id, run, until_aside=True)
            except asyncio.CancelledError:
                if (why := activity.cancellation_details()) and why.cancel_requested:
                    await runs.stop(await db.queue.cancel(run.thread_id, run_id, "interrupt"))
                raise

        return TemporalWorker(
            self._client, self.task_queue, runs, concurrency, take_turn, **options
        )

    async def aclose(self) -> None:
        """Close the connections to Redis."""
        if self._host.events:
            await self._host.events.close()
