"""The methods that run a graph or read its threads. Sync and async forms share their code."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, Unpack, overload

from surestep._engine.loop import results
from surestep._engine.options import read_options
from surestep._engine.program import Program
from surestep._engine.threads import edits, snapshots
from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import BLOCKING, current_scheduler, drive, outside_collector
from surestep.pregel._collecting import Collector
from surestep.runtime import RunControl
from surestep.types import (
    All,
    Command,
    Durability,
    GraphOutput,
    StateSnapshot,
    StateUpdate,
    StreamMode,
    StreamPart,
)
from surestep.typing import ContextT, InputT, OutputT, StateT

Modes = StreamMode | Sequence[StreamMode]
Nodes = All | Sequence[str] | None
Version = Literal["v1", "v2"]

if TYPE_CHECKING:

    class RunOptions(TypedDict, total=False):
        """The keywords that do not affect the type of a run's result."""

        print_mode: Modes
        output_keys: str | Sequence[str] | None
        interrupt_before: Nodes
        interrupt_after: Nodes
        durability: Durability | None
        control: RunControl | None
        debug: bool | None
        checkpoint_during: bool | None


class RunMethods(Program, Generic[StateT, ContextT, InputT, OutputT]):
    @overload
    def invoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v2"],
        stream_mode: Literal["values"] = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> GraphOutput[OutputT]: ...
    @overload
    def invoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Version = "v1",
        stream_mode: Modes = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> dict[str, Any] | Any: ...
    def invoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: Nodes = None,
        interrupt_after: Nodes = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        version: Version = "v1",
        **kwargs: Any,
    ) -> Any:
        """Run the graph until it ends or pauses, and return its output.

        Args:
            input: New input; a `Command` to answer or steer a thread; or None to continue one.
            config: ``configurable.thread_id``, ``recursion_limit``, ``max_concurrency`` and more.
            context: What nodes find as ``runtime.context``.
            stream_mode: With any but ``"values"``, the result is the list of chunks.
            print_mode: Stream modes to print as the run goes.
            output_keys: The state key or keys to return, in place of the output schema's.
            interrupt_before: Nodes to pause before, or ``"*"``.
            interrupt_after: Nodes to pause after, or ``"*"``.
            durability: Save before each step (``"sync"``, the default), during the next
                (``"async"``), or when the run stops (``"exit"``).
            control: A way to stop the run between steps.
            version: ``"v2"`` returns a `GraphOutput`, with the interrupts apart.

        Raises:
            ThreadBusyError: Another run owns the thread.
            GraphRecursionError: The run took too many steps.
        """
        options = read_options(
            context,
            print_mode,
            output_keys,
            interrupt_before,
            interrupt_after,
            durability,
            control,
            version,
            **kwargs,
        )
        if type(self).stream is RunMethods.stream:
            return drive(results.invoke(self, input, config, BLOCKING, stream_mode, options))
        collector = Collector(self.topology, stream_mode, options)
        for chunk in self.stream(input, config, **collector.arguments):
            collector.add(chunk)
        return collector.result()

    @overload
    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v2"],
        stream_mode: Literal["values"] = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> GraphOutput[OutputT]: ...
    @overload
    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Version = "v1",
        stream_mode: Modes = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> dict[str, Any] | Any: ...
    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: Nodes = None,
        interrupt_after: Nodes = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        version: Version = "v1",
        **kwargs: Any,
    ) -> Any:
        """Like `invoke`. Sync nodes run in worker threads."""
        options = read_options(
            context,
            print_mode,
            output_keys,
            interrupt_before,
            interrupt_after,
            durability,
            control,
            version,
            **kwargs,
        )
        if type(self).astream is RunMethods.astream:
            scheduler = current_scheduler()
            return await results.invoke(self, input, config, scheduler, stream_mode, options)
        collector = Collector(self.topology, stream_mode, options)
        async for chunk in self.astream(input, config, **collector.arguments):
            collector.add(chunk)
        return collector.result()

    @overload
    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v2"],
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Iterator[StreamPart[StateT, OutputT]]: ...
    @overload
    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v1"] = "v1",
        stream_mode: Literal["values", "updates"] | None = None,
        subgraphs: Literal[False] = False,
        **options: Unpack[RunOptions],
    ) -> Iterator[dict[str, Any] | Any]: ...
    @overload
    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Version = "v1",
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Iterator[Any]: ...
    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: Nodes = None,
        interrupt_after: Nodes = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        **kwargs: Any,
    ) -> Iterator[Any]:
        """Run the graph and yield chunks. A step starts once all earlier chunks have been read.

        Takes the arguments of `invoke`. ``stream_mode`` defaults to ``"updates"``; a list of
        modes gives ``(mode, data)``. With ``subgraphs``, their chunks come too, and each chunk
        begins with its namespace. ``version="v2"`` always gives ``{"type", "ns", "data"}``.
        """
        options = read_options(
            context,
            print_mode,
            output_keys,
            interrupt_before,
            interrupt_after,
            durability,
            control,
            version,
            subgraphs,
            debug,
            **kwargs,
        )
        reader = results.Reader(self, input, config, BLOCKING, stream_mode, options)
        try:
            while chunks := drive(reader.take()):
                yield from chunks
        finally:
            reader.ask_to_stop()
            outside_collector(lambda: drive(reader.close()))

    @overload
    def astream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v2"],
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[StreamPart[StateT, OutputT], None]: ...
    @overload
    def astream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Literal["v1"] = "v1",
        stream_mode: Literal["values", "updates"] | None = None,
        subgraphs: Literal[False] = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[dict[str, Any] | Any, None]: ...
    @overload
    def astream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        version: Version = "v1",
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Any, None]: ...
    async def astream(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: Nodes = None,
        interrupt_after: Nodes = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
        **kwargs: Any,
    ) -> AsyncGenerator[Any, None]:
        """Like `stream`. Closing it early cancels the run."""
        options = read_options(
            context,
            print_mode,
            output_keys,
            interrupt_before,
            interrupt_after,
            durability,
            control,
            version,
            subgraphs,
            debug,
            **kwargs,
        )
        reader = results.Reader(self, input, config, current_scheduler(), stream_mode, options)
        try:
            while chunks := await reader.take():
                for chunk in chunks:
                    yield chunk
        finally:
            await reader.close()

    def batch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: RunnableConfig | Sequence[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """`invoke` each input, all at once or ``max_concurrency`` at a time."""

        async def call(input: Any, config: Any) -> Any:
            return self.invoke(input, config, **kwargs)

        return drive(results.batch(BLOCKING, call, inputs, config, return_exceptions))

    async def abatch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: RunnableConfig | Sequence[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """Like `batch`."""
        call = partial(self.ainvoke, **kwargs)
        return await results.batch(current_scheduler(), call, inputs, config, return_exceptions)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return a thread as it stands, or at the checkpoint that ``config`` names.

        With ``subgraphs``, each task that runs a subgraph has the subgraph's snapshot as ``state``.
        """
        return drive(snapshots.get_state(self, config, BLOCKING, subgraphs=subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Like `get_state`."""
        return await snapshots.get_state(self, config, current_scheduler(), subgraphs=subgraphs)

    def get_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Yield a thread's checkpoints, newest first. ``filter`` matches their metadata."""
        history = snapshots.History(self, config, filter, before, limit)
        while page := drive(history.take(BLOCKING)):
            yield from page

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Like `get_state_history`."""
        history = snapshots.History(self, config, filter, before, limit)
        while page := await history.take(current_scheduler()):
            for snapshot in page:
                yield snapshot

    def update_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> RunnableConfig:
        """Edit a thread as if ``as_node`` had returned ``values``, and return the new config.

        ``as_node`` defaults to the node that ran last. Its edges decide what is due next.
        """
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> RunnableConfig:
        """Like `update_state`."""
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Apply several steps of edits, each as one checkpoint: all of them, or none."""
        return drive(edits.update_state(self, config, supersteps, BLOCKING))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Like `bulk_update_state`."""
        return await edits.update_state(self, config, supersteps, current_scheduler())
