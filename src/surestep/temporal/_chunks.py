"""A `Fleet`'s stream modes: how a worker sends a graph's chunks, and how a caller gets them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Any, get_args

import attrs

from surestep._engine.saving.protocol import expecting
from surestep._keys import INTERRUPT
from surestep.pregel import Pregel
from surestep.temporal._live import BEGIN, FOR_REPLAY, GAP, Entry, Live, log
from surestep.types import StreamMode

END = "end"
FLEET = "fleet"
"""The mode that tells of each attempt, and of chunks that were lost."""
NO_REDIS = (
    "Only plain updates can be streamed without Redis. Give the Fleet and its workers redis=."
)


@attrs.frozen
class Modes:
    given: str | Sequence[str]
    subgraphs: bool

    def __attrs_post_init__(self) -> None:
        known = [*get_args(StreamMode), FLEET]
        if unknown := set(self.names).difference(known):
            raise ValueError(f"Unknown stream mode {min(unknown)!r}. Use any of {sorted(known)}.")

    @property
    def names(self) -> list[str]:
        return [self.given] if isinstance(self.given, str) else [*self.given]

    @property
    def need_redis(self) -> bool:
        """A graph's own updates can be read from its checkpoints."""
        return self.names != ["updates"] or self.subgraphs

    def shape(self, namespace: Sequence[str], mode: str, data: Any) -> Any:
        """Return a chunk as ``graph.astream`` would."""
        labels = [tuple(namespace)] if self.subgraphs else []
        if isinstance(self.given, list):
            return *labels, mode, data
        return (*labels, data) if labels else data


@attrs.frozen
class Sender:
    _live: Live
    _graph: Pregel[Any, Any, Any, Any]
    _thread_id: str
    _run_id: str
    _attempt: int

    def _publish(self, name: str, data: bytes = b"") -> None:
        entry = Entry(name, data, self._run_id, self._attempt)
        self._live.publish(self._thread_id, entry, FOR_REPLAY)

    def begin(self, modes: Modes | None) -> None:
        sent = [modes.names, modes.subgraphs] if modes else [[], False]
        self._publish(BEGIN, json.dumps(sent).encode())

    async def end(self) -> None:
        self._publish(END)
        await self._live.flush(self._thread_id)

    async def invoke(self, modes: Modes, input: Any, config: Any, **options: Any) -> Any:
        """Send the run's chunks, and return what ``ainvoke`` would."""
        graph: Any = self._graph
        wanted, result = set(modes.names) - {FLEET}, None
        questions: dict[str, Any] = {}
        options |= {"stream_mode": [*wanted | {"values", "updates"}], "subgraphs": modes.subgraphs}
        async with aclosing(graph.astream(input, config, **options)) as chunks:
            async for chunk in chunks:
                namespace, (mode, data) = chunk[0] if modes.subgraphs else (), chunk[-2:]
                if mode in wanted:
                    self._send(namespace, mode, data)
                if mode == "values" and not namespace:
                    result = data
                elif mode == "updates" and not namespace:
                    questions |= {question.id: question for question in data.get(INTERRUPT, ())}
        if questions:
            return {
                **(result if isinstance(result, dict) else {}),
                INTERRUPT: [*questions.values()],
            }
        return result

    def _send(self, namespace: Sequence[str], mode: str, data: Any) -> None:
        saver: Any = self._graph.checkpointer
        try:
            format, encoded = saver.serde.dumps_typed([namespace, data])
        except Exception as error:
            log.warning("A %r chunk of thread %r cannot be sent: %s", mode, self._thread_id, error)
            self._live.lose(self._thread_id)
        else:
            self._publish(mode, format.encode() + b"\0" + encoded)


def receive(graph: Any, modes: Modes, entry: Entry) -> Iterator[Any]:
    """Yield the chunk that an event stands for, if it is among ``modes``."""
    if entry.name == BEGIN:
        sent, subgraphs = json.loads(entry.data)
        if set(modes.names) - {*sent, FLEET} or modes.subgraphs > subgraphs:
            raise ValueError(
                f"The run was started with stream_mode={sent} and subgraphs={subgraphs}, and its "
                "worker sends nothing else. Ask for what you need in start()."
            )
    if entry.name in (BEGIN, GAP) and FLEET in modes.names:
        news = {"event": "attempt", "attempt": entry.attempt}
        yield modes.shape((), FLEET, {"event": "gap"} if entry.name == GAP else news)
    elif entry.name in modes.names:
        format, _, encoded = entry.data.partition(b"\0")
        with expecting(graph.topology):
            namespace, data = graph.checkpointer.serde.loads_typed((format.decode(), encoded))
        if modes.subgraphs or not namespace:
            yield modes.shape(namespace, entry.name, data)
