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
from surestep.testing._probe import Probe, Watcher
from surestep.testing._values import Picture, fresh_copy
from surestep.types import Command, Interrupt

T = TypeVar("T")
Graph: TypeAlias = Pregel[Any, Any, Any, Any]
GraphSource: TypeAlias = Graph | Callable[[], Graph]

NOTHING: Any = object()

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
    config: Any
    saver: MortalSaver | None = None
    output: Any = None
    error: Exception | None = None
    """What the latest run returned or raised."""
    crashed_after: int | None = None
    """How many tasks had started when it crashed."""
    answers: dict[str, Any] = attrs.Factory(dict)
    """By the id of their question, since a crash may lose an answer."""
    effects: dict[str, int] = attrs.Factory(dict)

    @property
    def result(self) -> Picture:
        return Picture("error", type(self.error).__name__) if self.error else self.probe.state


@attrs.define
class Director(Watcher):
    """Makes all the choices for one thread: the order of tasks, a crash, and what the caller sends.

    This class sends the subject's input and then its answers. Property checks use a subclass.
    """

    schedule: Schedule = attrs.Factory(Schedule)
    crash: CrashPoint | None = None
    crash_loses_memory: bool = False
    _runs: int = attrs.field(init=False, default=0)

    def crash_at(self, save: int) -> CrashPoint | None:
        return self.crash if self.crash and self.crash.save == save else None

    def store_for(self, graph: Graph) -> Any:
        return graph.store

    def begin(self, subject: Subject, trial: Trial) -> Any:
        """Return the input of the first run."""
        self._runs = 0
        return fresh_copy(subject.input)

    def go_on(self, subject: Subject, trial: Trial) -> Any:
        """Return the input of the next run, or `NOTHING`."""
        probe, self._runs = trial.probe, self._runs + 1
        if self._runs == _MAX_PAUSES:
            trial.error = RecursionError(
                f"The graph has paused {_MAX_PAUSES} times without ending."
            )
        if trial.error or trial.saver is None or not (probe.halted or probe.paused):
            return NOTHING
        if probe.halted or not probe.questions:
            return None
        given = trial.answers
        for question in probe.questions:
            if (
                question.id not in given
                and (answer := self.answer(subject, trial, question)) is not NOTHING
            ):
                given[question.id] = answer
        answers = {q.id: fresh_copy(given[q.id]) for q in probe.questions if q.id in given}
        return Command(resume=answers) if answers else NOTHING

    def answer(self, subject: Subject, trial: Trial, question: Interrupt[Any]) -> Any:
        """Return the answer to a new question, or `NOTHING` to leave the question open."""
        return next(iter(subject.answers[len(trial.answers) :]), NOTHING)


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
        """Run a check for a sync caller: on an event loop only if some node is async."""
        self.is_async = _needs_loop(self.first)
        if not self.is_async:
            return drive(check())
        if current_scheduler() is BLOCKING:
            return anyio.run(check)
        import asyncio

        with ThreadPoolExecutor(1) as thread:  # The caller is using this thread's event loop.
            return thread.submit(copy_context().run, asyncio.run, check()).result()

    def pace_by(self, trial: Trial) -> None:
        """Learn how long a task may take before it must be waiting for another."""
        self.patience = _PATIENCE + 2 * trial.probe.longest

    async def run(self, director: Director, *, watch: bool = False) -> Trial:
        """Run a new thread as ``director`` says, until the director has nothing more to send."""
        (self.reset or self.memory.restore)()
        graph = build(self.source)
        conductor = Conductor(director.schedule, self.patience)
        probe = Probe(conductor, director, watch=watch)
        trial = Trial(probe, self._config(probe))
        if self.always_saves or self.answers or graph.checkpointer:
            serde = getattr(graph.checkpointer, "serde", None)
            trial.saver = MortalSaver(serde, probe, director.crash_at)
        # A cache would answer for the nodes. A store is as durable as a saver.
        parts = {"checkpointer": trial.saver, "cache": None, "store": director.store_for(graph)}
        before = self._count()
        input = director.begin(self, trial)
        while input is not NOTHING:
            await self._invoke(graph.copy(parts), input, trial)
            if probe.crashed:
                trial.crashed_after = len(probe.started)
                if director.crash_loses_memory:
                    self.memory.restore()
                graph = build(self.source)
            input = director.go_on(self, trial)
        probe.halt()  # Whatever a node has left running must not act in the next trial.
        trial.effects = {name: count - before[name] for name, count in self._count().items()}
        return trial

    def _config(self, probe: Probe) -> Any:
        config = dict(self.config or {})
        config[CONF] = {"thread_id": str(uuid.uuid4())} | config.get(CONF, {}) | probe.configurable
        return config

    async def _invoke(self, graph: Graph, input: Any, trial: Trial) -> None:
        trial.error = None
        with trial.probe.following_a_run():
            try:
                if self.is_async:
                    trial.output = await graph.ainvoke(input, trial.config, context=self.context)
                else:
                    trial.output = graph.invoke(input, trial.config, context=self.context)
            except BaseException as error:
                if trial.probe.halted and not isinstance(error, KeyboardInterrupt):
                    return
                if not isinstance(error, Exception):
                    raise
                trial.error = error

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
        if len(trial.answers) < len(self.answers):
            raise ValueError(
                f"The graph asked {len(trial.answers)} question(s), but was given "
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
