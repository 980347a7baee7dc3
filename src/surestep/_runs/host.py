"""What an attempt needs from the program that accepts runs: the server, or a `Fleet`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, NamedTuple

import attrs

from surestep._keys import INTERRUPT
from surestep._runs.events import Events
from surestep._runs.queue import Queue
from surestep._runs.records import Json, Run
from surestep._storage.ownership import IfBusy
from surestep._storage.sql.database import Statement

Namespace = tuple[str, ...]


class Request(NamedTuple):
    """A run as the arguments of a graph's call."""

    graph: Any
    input: Any
    config: Json
    context: Any


class Result:
    """Learns from a run's chunks how the run ended, which saves reading its thread."""

    def __init__(self) -> None:
        self.values: Any = None
        self.paused = False
        self.questions: dict[str, Any] = {}

    @staticmethod
    def options(modes: Collection[str]) -> Json:
        """Return the options that make a graph stream ``modes``, and what `collect` needs."""
        return {"stream_mode": [*{*modes, "values", "updates"}]}

    async def collect(
        self, chunks: AsyncGenerator[Any, None], show: Callable[[Namespace, str, Any], None]
    ) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                namespace, mode, data = chunk[0] if len(chunk) == 3 else (), chunk[-2], chunk[-1]
                if not namespace:
                    self._note(mode, data)
                show(namespace, mode, data)

    def _note(self, mode: str, data: Any) -> None:
        asked = data.get(INTERRUPT) if isinstance(data, dict) else None
        if mode == "values":
            self.values = {k: v for k, v in data.items() if k != INTERRUPT} if asked else data
        elif mode == "updates" and asked is not None:
            self.paused = True
            self.questions |= {question.id: question for question in asked}


def output_keys(graph: Any) -> list[str] | None:
    """Return the keys of a graph's output, if its state has others too."""
    keys = graph.output_channels
    is_whole = isinstance(keys, str) or set(keys) >= set(graph.stream_channels_list)
    return None if is_whole else [*keys]


def reply_of(values: Any, keys: Collection[str] | None, questions: Collection[Any]) -> Any:
    """Return what ``ainvoke`` would, for a run that ended with these values and questions."""
    if keys and isinstance(values, dict):
        values = {key: values[key] for key in keys if key in values}
    if not questions:
        return values
    return {**(values if isinstance(values, dict) else {}), INTERRUPT: list(questions)}


@attrs.frozen
class Outcome:
    status: str
    error: BaseException | None = None
    reply: Any = None
    """For a success, the reply to clients that wait for the run."""
    values: Any = None
    paused: bool = False
    """For a success: the thread's state, and whether it has work left."""


class Ending(NamedTuple):
    """What is stored when a run ends, besides its status."""

    changes: Json
    """The changes to the run's own record."""
    along: Callable[[Statement], Sequence[Statement]] = lambda condition: ()
    """See `Queue.end`."""


class Host(ABC):
    queue: Queue
    events: Events | None
    saver: Any
    """The graphs' saver. It need not be the saver in whose database the runs are."""
    if_busy: IfBusy = "wait"
    """What a new run does if a program that shares the database is using its thread."""

    def has_graph(self, graph_id: str) -> bool:
        return True

    @abstractmethod
    def open(self, run: Run, *, to_run: bool) -> AbstractAsyncContextManager[Request]:
        """Lend the run's graph, either to run it or to edit its thread."""

    @abstractmethod
    async def execute(self, run: Run, request: Request, options: Json) -> Outcome:
        """Stream the graph with ``options``, publish its events, and return the outcome."""

    @abstractmethod
    def began(self, run: Run) -> None:
        """Publish the first event of an attempt."""

    @abstractmethod
    def failed(self, run: Run, error: BaseException) -> None:
        """Report a run's error, before it is stored."""

    @abstractmethod
    async def ending(self, run: Run, outcome: Outcome) -> Ending: ...

    @abstractmethod
    async def ended(self, run: Run, outcome: Outcome) -> None:
        """Publish the last events of a run whose outcome has been stored."""
