"""The two ways to take a run's results: all at the end, or chunk by chunk."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from typing import Any

from surestep._engine.config import configurable_of
from surestep._engine.loop.run import Run
from surestep._engine.options import Options
from surestep._engine.program import Program
from surestep._engine.streaming.consumer import Consumer
from surestep._engine.streaming.stream import Stream
from surestep._keys import INTERRUPT
from surestep._langchain.context import TASK
from surestep._langchain.listeners import has_parent_run
from surestep._scheduling import Cancelled, Group, Scheduler
from surestep._storage.ownership import Owner
from surestep.constants import START
from surestep.types import GraphOutput


class Reader:
    """Advances a run by one step each time that the consumer has read every chunk.

    A step in which chunks may arrive early runs concurrently with the consumer. Any other step runs
    in the consumer's own task or OS thread, which is several times cheaper.
    """

    _step: Group | None = None
    _error: BaseException | None = None

    def __init__(
        self,
        graph: Program,
        input: Any,
        config: Any,
        scheduler: Scheduler,
        stream_mode: str | Sequence[str] | None,
        options: Options,
        *,
        output_only: bool = False,
    ) -> None:
        if stream_mode is None:
            stream_mode = "values" if TASK in configurable_of(config) else graph.stream_mode
        stream = Stream(stream_mode, subgraphs=options.subgraphs, version=options.version)
        # An entrypoint's only step is made of calls, each of which is shown as it ends.
        stream.live |= graph.topology.entry != START
        consumer = self._consumer = Consumer(options.event_reader)
        run = Run(graph, input, config, scheduler, options, stream=stream, consumer=consumer)
        consumer.wrapped = has_parent_run(run.scope.config)
        if run.scope.audience and not output_only and options.output_keys is None:
            run.scope.audience.view = graph.topology.shown
        self._run, self._stream = run, stream

    async def take(self) -> Iterable[Any]:
        """Return the next chunks, or none when the run is over. Errors come after the chunks."""
        run, stream = self._run, self._stream
        chunks = stream.chunks
        self._consumer.comes_back()
        while True:
            step = self._step
            if step and not step.running:
                self._step, self._error, step = None, step.error, None
            if chunks and not (step and stream.held):
                taken = [chunks.popleft()] if len(chunks) == 1 else _drain(chunks)
                return self._hand_out(taken, run.ownership.owner) if run.ownership else taken
            stream.starved = not chunks
            if step:
                await step.wakeup.wait()
            elif self._error is not None:
                error, self._error = self._error, None
                raise error
            elif run.closed:
                return []
            else:
                stream.held = False
                if self._may_speak_early():
                    self._step = run.scheduler.group(stream.wakeup)
                    stream.wakeup = self._step.wakeup
                    self._step.start(copy_context(), run.proceed)
                    continue
                try:
                    await run.proceed()
                except Exception as error:
                    self._error = error

    def _hand_out(self, chunks: list[Any], owner: Owner) -> Iterator[Any]:
        for chunk in chunks:
            self._consumer.takes_chunk()
            owner.show_life()
            yield chunk

    def _may_speak_early(self) -> bool:
        if (
            self._run.scope.concurrency.submit
        ):  # The step must not leave the caller's thread unasked.
            return False
        tasks = self._run.tasks
        if len(tasks) != 1:
            return bool(tasks)
        return self._stream.live and tasks[0].node.name != START

    def ask_to_stop(self) -> None:
        """Mark the stream as closing. This takes no lock, so a finalizer may call it."""
        run = self._run
        if not run.closed and run.scope.parent is None:
            cancellation = run.scope.cancellation
            cancellation.error = cancellation.error or Cancelled()
            if run.ownership:
                run.ownership.owner.stopping = True

    async def close(self) -> None:
        """Stop the run if it is not over, and leave nothing of it running."""
        run = self._run
        self.ask_to_stop()
        if run.scheduler.is_closed():  # Nothing can be awaited, so the run is left to be evicted.
            return
        try:
            if self._step:
                await self._step.stop()
        finally:
            if run.opened and not run.closed:
                await run.close(Cancelled())
            if run.spans:
                await run.spans.close(run.scheduler, run.output())


def _drain(chunks: deque[Any]) -> list[Any]:
    return [chunks.popleft() for _ in range(len(chunks))]


async def invoke(
    graph: Program,
    input: Any,
    config: Any,
    scheduler: Scheduler,
    stream_mode: str | Sequence[str],
    options: Options,
) -> Any:
    if stream_mode != "values":
        reader = Reader(graph, input, config, scheduler, stream_mode, options, output_only=True)
        chunks: list[Any] = []
        try:
            while taken := await reader.take():
                chunks += taken
        finally:
            await reader.close()
        return chunks
    run = Run(graph, input, config, scheduler, options)
    await run.proceed()
    output = run.output()
    if options.version == "v2":
        if run.values is not None and run.output_view.build:
            output = run.output_view.read(run.values, run.remaining)
        return GraphOutput(output, tuple(run.interrupts))
    if run.interrupts:
        return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(run.interrupts)}
    return output


async def batch(
    scheduler: Scheduler,
    call: Callable[[Any, Any], Any],
    inputs: Sequence[Any],
    config: Any,
    return_exceptions: bool,
) -> list[Any]:
    """Await ``call(input, config)`` for all inputs at once, and return the results in order."""
    configs = list(config) if isinstance(config, Sequence) else [config] * len(inputs)
    if len(configs) != len(inputs):
        raise ValueError(
            f"Got {len(configs)} configs for {len(inputs)} inputs. Give one, or one each."
        )
    results: list[Any] = [None] * len(inputs)
    width = (configs[0] or {}).get("max_concurrency") if configs else None
    todo = iter(range(len(inputs)))

    async def work() -> None:
        for index in todo:
            try:
                results[index] = await call(inputs[index], configs[index])
            except Exception as error:
                if not return_exceptions:
                    raise
                results[index] = error
            if group.cancelled:
                return

    group = scheduler.group(width=width)
    for _ in range(min(width or len(inputs), len(inputs))):
        group.start(copy_context(), work)
    await group.join()
    return results
