"""Starts a graph's runs on Temporal, and makes the workers that serve them."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import Worker

from surestep._engine.config import merge_configs, thread_id_of
from surestep._ids import digest
from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import current_scheduler
from surestep._storage.ownership import LEASE
from surestep.checkpoint.postgres import PostgresSaver
from surestep.constants import CONF
from surestep.errors import ThreadBusyError
from surestep.pregel import Pregel
from surestep.temporal._attempt import Attempts
from surestep.temporal._chunks import NO_REDIS, Modes
from surestep.temporal._errors import RunNotFoundError
from surestep.temporal._handle import RunHandle
from surestep.temporal._live import Live
from surestep.temporal._tickets import Tickets
from surestep.temporal._worker import make_worker
from surestep.temporal._workflow import check_timeout, start_workflow, unless_gone, workflow_id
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
        self._tickets = Tickets(self.graph, saver)
        self._live = Live(redis, f"surestep:{client.namespace}:", saver.serde) if redis else None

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
        if modes.need_redis and not self._live:
            raise ValueError(NO_REDIS)
        options = {
            "context": context,
            "output_keys": output_keys,
            "interrupt_before": interrupt_before,
            "interrupt_after": interrupt_after,
        }
        io, run_id, thread_id = current_scheduler().io, str(uuid.uuid4()), self._thread_id(config)
        request = {"input": input, "config": sent, "options": options}
        if modes.need_redis:
            request["modes"] = [modes.names, subgraphs]
        await io(self._tickets.submit, run_id, thread_id, request)
        try:
            started = await start_workflow(
                self._client,
                run_id,
                self._heartbeat_timeout,
                id=workflow_id(thread_id),
                task_queue=self.task_queue,
                memo={"run_id": run_id},
            )
        except WorkflowAlreadyStartedError:
            await io(self._tickets.withdraw, run_id)
            raise ThreadBusyError(
                thread_id, "is busy with another run. Wait for it, or cancel it, with attach()"
            ) from None
        return self._handle(run_id, thread_id, started.result_run_id)

    async def attach(self, config: RunnableConfig, run_id: str | None = None) -> RunHandle:
        """Return a handle on one of a thread's runs, by default its newest.

        Raises:
            RunNotFoundError: There is no such run.
        """
        thread_id, execution = self._thread_id(config), None
        with unless_gone():
            found = await self._client.get_workflow_handle(workflow_id(thread_id)).describe()
            newest = await found.memo_value("run_id")
            if run_id in (None, newest):
                run_id, execution = newest, found.run_id
        if run_id is None:
            raise RunNotFoundError(f"Temporal knows of no run of thread {thread_id!r}.")
        await current_scheduler().io(self._tickets.extent, run_id, thread_id)
        return self._handle(run_id, thread_id, execution)

    def _thread_id(self, config: RunnableConfig) -> str:
        return thread_id_of(merge_configs(self.graph.config, config))

    def _handle(self, run_id: str, thread_id: str, execution: str | None) -> RunHandle:
        workflow = None
        if execution:  # named, so that a late cancel cannot reach the thread's next run
            workflow = self._client.get_workflow_handle(workflow_id(thread_id), run_id=execution)
        return RunHandle(run_id, thread_id, self._tickets, self._live, workflow)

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

    def worker(self, *, concurrency: int = 100, grace: float = 25, **options: Any) -> Worker:
        """Return a Temporal worker for this graph. It serves while ``async with`` holds it.

        Args:
            concurrency: The most runs that it carries out at once.
            grace: The seconds that a run has, at shutdown, to reach the end of its step. After
                that the step's unfinished nodes are cancelled, and run again on another worker.
            options: More arguments for ``temporalio.worker.Worker``.
        """
        attempt = Attempts(self._tickets, self._live).make
        return make_worker(
            self._client, self.task_queue, attempt, concurrency=concurrency, grace=grace, **options
        )

    async def aclose(self) -> None:
        """Close the connections to Redis."""
        if self._live:
            await self._live.close()
