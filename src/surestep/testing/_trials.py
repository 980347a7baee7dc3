"""Runs a user's graph again and again, each time from its input to its end."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeAlias, TypeVar

import anyio
import attrs

from surestep._langchain.bases import Runnable
from surestep._scheduling import BLOCKING, current_scheduler, drive
from surestep.constants import CONF
from surestep.pregel import Pregel
from surestep.testing._code import actions_within, parts_of
from surestep.testing._conductor import Conductor, Schedule
from surestep.testing._crashes import CrashPoint, MortalSaver
from surestep.testing._memory import Memory
from surestep.testing._probe import Probe
from surestep.testing._values import Picture, fresh_copy
from surestep.types import Command

T = TypeVar("T")
Graph: TypeAlias = Pregel[Any, Any, Any, Any]
GraphSource: TypeAlias = Graph | Callable[[], Graph]

_PATIENCE = 0.2
_MAX_PAUSES = 1000


def build(source: GraphSource) -> Graph:
    graph = source() if callable(source) and not isinstance(source, Pregel) else source
    if not isinstance(graph, Pregel):
        hint = " Call its compile() first." * hasattr(graph, "add_node")
        raise TypeError(
            f"Expected a compiled graph or a function that returns one, got {graph!r}.{hint}"
        )
    return graph


@attrs.define
class Trial:
    """How one thread went."""

    probe: Probe
    saves: Sequence[int] = ()
    error: Exception | None = None
    crashed_after: int | None = None
    """How many tasks had started when it crashed."""
    answered: int = 0
    effects: dict[str, int] = attrs.Factory(dict)

    @property
    def result(self) -> Picture:
        return Picture("error", type(self.error).__name__) if self.error else self.probe.state


@attrs.define
class Subject:
    """A graph, and all that it takes to run it."""

    source: GraphSource
    input: Any
    answers: Sequence[Any]
    config: Any
    context: Any
    reset: Callable[[], object] | None
    counters: Mapping[str, Callable[[], int]] = attrs.Factory(dict)
    always_saves: bool = False
    is_async: bool = True
    patience: float = _PATIENCE
    first: Graph = attrs.field(init=False)
    memory: Memory = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.answers, str | bytes) or not isinstance(self.answers, Sequence):
            raise TypeError(f"answers must be a list, such as [{self.answers!r}].")
        self.first = build(self.source)
        self.memory = Memory(None if self.reset else self.first)

    def block_on(self, check: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a check for a sync caller: on an event loop only if some node needs one."""
        self.is_async = _needs_loop(self.first)
        if not self.is_async:
            return drive(check())
        if current_scheduler() is BLOCKING:
            return anyio.run(check)
        import asyncio

        with ThreadPoolExecutor(1) as thread:  # this one's loop is busy with the caller
            return thread.submit(copy_context().run, asyncio.run, check()).result()

    def pace_by(self, trial: Trial) -> None:
        """Learn how long a task may take before it must be waiting for another."""
        self.patience = _PATIENCE + 2 * trial.probe.longest

    async def run(
        self,
        schedule: Schedule,
        crash: CrashPoint | None = None,
        *,
        watch: bool = False,
        forget: bool = False,
    ) -> Trial:
        """Run a new thread to its end, through its pauses and through the crash, if any.

        With ``forget``, the crash loses `memory`.
        """
        (self.reset or self.memory.restore)()
        graph = build(self.source)
        trial = Trial(probe := Probe(Conductor(schedule, self.patience), watch=watch))
        saver = None
        if self.always_saves or self.answers or graph.checkpointer:
            saver = MortalSaver(getattr(graph.checkpointer, "serde", None), probe, crash)
            trial.saves = saver.saves
        # A cache would answer for the nodes. A store is as durable as a saver.
        parts = {"checkpointer": saver, "cache": None, "store": graph.store}
        before = self._count()
        try:
            await self._see_through(graph, parts, trial, forget)
        except Exception as error:
            trial.error = error
        trial.effects = {name: count - before[name] for name, count in self._count().items()}
        return trial

    async def _see_through(
        self, graph: Graph, parts: dict[str, Any], trial: Trial, forget: bool
    ) -> None:
        probe, saver = trial.probe, parts["checkpointer"]
        config: Any = dict(self.config or {})
        config[CONF] = {"thread_id": str(uuid.uuid4())} | config.get(CONF, {}) | probe.configurable
        given: dict[str, Any] = {}  # by question, since a crash may lose an answer
        input = fresh_copy(self.input)
        for _ in range(_MAX_PAUSES):
            try:
                if self.is_async:
                    await graph.copy(parts).ainvoke(input, config, context=self.context)
                else:
                    graph.copy(parts).invoke(input, config, context=self.context)
            except BaseException as error:
                if not probe.crashed or isinstance(error, KeyboardInterrupt):
                    raise
            if probe.crashed:
                probe.crashed, trial.crashed_after = False, len(probe.started)
                probe.conductor.dismiss()
                probe.failed = ""
                if forget:
                    self.memory.restore()
                graph, input = build(self.source), None
                continue
            if not probe.paused or saver is None:
                return
            for question in probe.questions:
                if question.id not in given and len(given) < len(self.answers):
                    given[question.id] = self.answers[len(given)]
            trial.answered = len(given)
            answers = {q.id: fresh_copy(given[q.id]) for q in probe.questions if q.id in given}
            if probe.questions and not answers:
                return
            input = Command(resume=answers) if answers else None
        raise RecursionError(f"The graph has paused {_MAX_PAUSES} times, and has not ended.")

    def _count(self) -> dict[str, int]:
        counts = {name: counter() for name, counter in self.counters.items()}
        for name, count in counts.items():
            if not isinstance(count, int):
                raise TypeError(
                    f"`once` needs a function that counts how often {name} has happened, such as "
                    f"lambda: len(charges) or lambda: mock.call_count. It returned {count!r}."
                )
        return counts

    def check_answers(self, trial: Trial) -> None:
        if trial.answered < len(self.answers):
            raise ValueError(
                f"The graph asked {trial.answered} question(s), but was given "
                f"{len(self.answers)} answer(s). Does this input lead to every interrupt()?"
            )


def _needs_loop(graph: Graph) -> bool:
    """Tell whether a node, or a tool or Runnable in one, has only an async form."""
    for action in actions_within(graph):
        if action.func is None:
            return True
        for part in parts_of(action.source):
            forms = vars(part) if isinstance(part, Runnable) else {}
            if not forms.get("func") and (forms.get("afunc") or forms.get("coroutine")):
                return True
    return False
