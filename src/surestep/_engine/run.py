"""The run loop. Every way of running a graph, sync or async, at any depth, is this coroutine.

    open  ->  [ plan -> execute tasks -> commit -> save -> show ]*  ->  close

A run that pauses, drains or hands control to its parent leaves the loop by raising, as one that
fails or is cancelled does. `Run.close` then saves what is left, frees the thread, and only after
that shows what has not been shown.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import count
from time import monotonic
from typing import Any

import attrs

from surestep._core.handback import hand_back, note_writes
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import Progress, load_outcome
from surestep._core.schema import ROOT
from surestep._core.step import State, commit, glimpse, plan
from surestep._engine import events
from surestep._engine.answering import Resumption
from surestep._engine.attaching import Abandoned, attach, detach, park
from surestep._engine.execute import execute, pass_input
from surestep._engine.journal import Journal
from surestep._engine.lazy import lazy
from surestep._engine.opening import open_run
from surestep._engine.setup import RETRYING, Setup
from surestep._engine.stream import Stream
from surestep._engine.task import Task, sends_first
from surestep._engine.tracing import close_spans, open_spans
from surestep._scheduling import Slots, within
from surestep._spans import Span, Work
from surestep._storage.ownership import Owner
from surestep.callbacks import GraphInterruptEvent, GraphResumeEvent
from surestep.checkpoint.serde.types import INTERRUPT
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, START
from surestep.errors import (
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    ParentCommand,
)
from surestep.types import Command, Interrupt

_WIDE = 512
"""From this many tasks, a merge may take long enough to be worth a worker thread."""


@attrs.define(init=False, eq=False, repr=False)
class Run(Setup):
    state: State = attrs.field(init=False)
    stream: Stream | None = None
    """The stream that sets this run's pace."""
    journal: Journal | None = None
    claim: Owner | None = None
    turn: Slots | None = None
    """For a subgraph that remembers: its right to run."""
    spans: Sequence[Span] = ()
    as_node: bool = False
    opened: bool = False
    closed: bool = False
    abandoned: bool = False
    stop: int = 0
    """The last step that the recursion limit allows."""

    # The step that is due.
    tasks: Sequence[Task] = ()
    anchor: str = ""
    """What its task ids derive from, if there is a saver."""
    alone: bool = False
    stalled: bool = False
    """Whether any of its tasks has paused."""
    unshown: list[Task] = attrs.Factory(list)
    """Tasks that have ended, but are yet to be saved and shown."""

    # How it ended.
    values: dict[str, Any] | None = None
    """The latest values in which some key of the output was written."""
    interrupts: Sequence[Interrupt[Any]] = ()
    status: Any = "pending"
    error: BaseException | None = None

    @lazy
    def progress(self) -> Progress:
        """What is known of the step that is due, from before and from calls made in it."""
        return Progress()

    @lazy
    def resumption(self) -> Resumption:
        """How the caller asked to continue. It is shared with subgraphs, and lasts one step."""
        return self.parent.run.resumption if self.parent else Resumption()

    @lazy
    def scope(self) -> Any:
        return self.scheduler.cancel_scope()

    @property
    def root(self) -> Run:
        run = self
        while run.parent:
            run = run.parent.run
        return run

    # The loop

    async def proceed(self, input: Any = None) -> None:
        """Run to the end or, for a stream, by one step. The first call takes the input."""
        stream, claim = self.stream, self.claim
        try:
            with self.scope:
                if not self.opened:
                    await self._open(input)
                else:
                    if claim and claim.idle:
                        await claim.wake(self.scheduler)
                    await self._superstep()
                while self.tasks and stream is None:
                    await self._superstep()
            if self.tasks:
                if self.claim and stream and not stream.hungry:
                    await park(self)
                return
        except BaseException as error:
            if not await self.close(error):
                raise
        else:
            await self.close(None)

    async def _superstep(self) -> None:
        scheduler, state, tasks = self.scheduler, self.state, self.tasks
        if monotonic() > scheduler.next_breath:
            await scheduler.breathe()
        if state.start and len(tasks) == 1 and tasks[0].node.passive and not self.watching:
            pass_input(tasks[0])
        elif self.graph.step_timeout and scheduler.is_async:
            await self._execute_in_time(monotonic() + self.graph.step_timeout)
        elif len(tasks) == 1 and tasks[0].outcome is None:
            await scheduler.inline(self.variables.copy(), execute(tasks[0], scheduler, None))
        else:
            await self._execute_all()
        if self.stream:
            self.stream.held = True
        if self.stalled:
            raise self._reason_to_pause()

        outcomes: list[Outcome] = []
        for task in tasks:
            outcome = task.outcome
            assert outcome
            if outcome.handed_up:
                raise _handed_up(tasks)
            outcomes.append(outcome)
        if len(tasks) < _WIDE:
            commit(self.topology, state, outcomes)
        else:
            await self._commit_in_thread(outcomes)
            state = self.state
        if state.wrote is not None:
            note_writes(self.topology, state, outcomes)
        if not self.output_view.keys.isdisjoint(state.written):
            self.values = state.values
        if lazies := self.__dict__:
            lazies.pop("progress", None)
            lazies.pop("resumption", None)
        if journal := self.journal:
            state.writers, state.seed = _writers(tasks), ""
            journal.add_checkpoint(state, "loop")
            self.anchor = state.id
            if journal.storage.instant:
                journal.flush()
            else:
                await journal.save_step(scheduler)
        if self.watching:
            await self._show_ended()
            if "values" in self.modes:
                events.show_values(self, state.values, state.written)
            if self.probe:
                await self.probe("Commit", self, None, scheduler)
        else:
            self.unshown.clear()
        self._plan(tasks)

    def _plan(self, ran: Sequence[Task] | None) -> None:
        """Make the next step's tasks, or raise if the run stops short of them.

        ``ran`` is the step before, or None if the run is continuing from a stop.
        """
        state, nodes = self.state, self.topology.nodes
        self.tasks = tasks = []
        for name, index, send in plan(state):
            tasks.append(Task(self, nodes[name], index, send))
        self.alone = len(tasks) == 1 and self.durability != "exit"
        if ran is None:
            self._restore()
        if self.detailed:
            events.show_checkpoint(self, sends_first(tasks))
        if self.interrupt_after and (ran is not None or self._is_retry()):
            names = self.state.writers if ran is None else _names(ran)
            self._stop_at(self.interrupt_after, names, "interrupt_after")
        if state.step >= self.stop:
            raise GraphRecursionError(
                f"Recursion limit of {self.limit} reached without hitting a stop condition. "
                "Check that each cycle has a way out, or raise `recursion_limit` in the config."
            )
        if self.interrupt_before and (ran is not None or self._is_retry()):
            self._stop_at(self.interrupt_before, _names(tasks), "interrupt_before")
        if tasks and (error := self.root.scope.error):
            raise error
        if tasks and (self.control._reason is not None or (self.parent and self.root.abandoned)):
            self._obey_control()
        if self.detailed or (ran is None and self.streams):
            events.show_plan(sends_first(tasks))

    def _stop_at(self, breakpoints: Collection[str], names: Sequence[str], status: str) -> None:
        if any(name in breakpoints for name in names):
            self.status = status
            raise GraphInterrupt

    def _is_retry(self) -> bool:
        """Tell whether an earlier attempt of this very run stopped here, and nobody was told."""
        assert self.journal
        made = self.journal.metadata
        ours = made.get("source") == "loop" and made.get("run_id") == self.run_id
        return ours and bool(self.config[CONF].get(RETRYING))

    def _obey_control(self) -> None:
        if self.root.abandoned:
            raise Abandoned
        # A subgraph that does not save as it goes would have to start again, so it finishes.
        resumable = self.parent is None or (self.journal and self.durability != "exit")
        if self.control.drain_reason is not None and resumable:
            raise GraphDrained(self.control.drain_reason)

    def _restore(self) -> None:
        for task in self.tasks:
            task.revisit = True
            record = self.progress.records.get(task.id)
            if record and record.done:
                task.outcome = load_outcome(self.topology, task.node, record)

    async def _execute_all(self) -> None:
        scheduler, variables = self.scheduler, self.variables
        todo = [task for task in sends_first(self.tasks) if task.outcome is None]
        others = count(len(todo) - 1, -1)
        group = scheduler.group(width=self.width)
        try:
            for started, task in enumerate(todo, 1):
                group.start(variables.copy(), execute, task, scheduler, others)
                # Each new task runs on the loop's next turn, so keep that turn short too.
                if started % 128 == 0 and scheduler.is_async:
                    await scheduler.breathe()
        except BaseException:
            await group.stop()
            raise
        await group.join()

    async def _execute_in_time(self, deadline: float) -> None:
        if not await within(self.scheduler, lambda: deadline - monotonic(), self._execute_all):
            late = [task.node.name for task in self.tasks if task.outcome is None]
            raise TimeoutError(f"Step timed out after {self.graph.step_timeout} s, in {late}.")

    async def _commit_in_thread(self, outcomes: list[Outcome]) -> None:
        # On a copy, so that a cancelled run is not left with a step half finished.
        twin = attrs.evolve(self.state)
        await self.scheduler.to_thread(commit, self.topology, twin, outcomes)
        self.state = twin

    def _reason_to_pause(self) -> BaseException:
        pauses = [task.pause for task in sends_first(self.tasks) if task.pause]
        asked = [pause for pause in pauses if isinstance(pause, GraphInterrupt)]
        if not asked:
            return pauses[0]
        return GraphInterrupt(tuple(question for pause in asked for question in pause.args[0]))

    async def _show_ended(self) -> None:
        while self.unshown:
            task = self.unshown.pop(0)
            if self.probe:
                await self.probe("Report", self, task, self.scheduler)
            events.show_result(task)

    # Opening and closing

    async def _open(self, input: Any) -> None:
        self.opened = True
        scheduler = self.scheduler
        if self.tracers:
            work = Work(
                "graph", self.name, input, self.config, (), self.span_id, scheduler.is_asyncio
            )
            self.spans = await open_spans(self.tracers, work)
            for span in self.spans:
                self.variables.run(span.enter)
        saves = self.graph.checkpointer is not None or CONFIG_KEY_CHECKPOINTER in self.config[CONF]
        if self.parent.run.journal if self.parent else saves:
            await attach(self, answering=isinstance(input, Command) and input.resume is not None)
        try:
            continuing = await open_run(self, input)
        except BaseException:
            self.journal = None  # input that is refused leaves no trace
            raise
        state = self.state
        self.anchor = state.seed or state.id
        self.stop = state.step + 1 + self.limit + continuing
        if continuing:
            self.values = state.values
        # Input needs no transaction of its own unless some code of the user's is to run on it.
        entry = self.topology.nodes[self.topology.entry]
        if self.journal and (continuing or self.watching or not entry.passive):
            await self.journal.save(scheduler)
        if self.probe:
            await self.probe("Open", self, None, scheduler)
        if continuing and (self.spans or self.streams):
            await self._announce("on_resume", GraphResumeEvent)
            events.show_values(self, state.values)
        self._plan(None if continuing else ())

    async def close(self, error: BaseException | None) -> bool:
        """End the run. Return whether ``error`` was a pause that goes no further."""
        if self.closed:
            return False
        self.closed = True
        paused = isinstance(error, GraphInterrupt) and self.parent is None
        try:
            if self.claim or self.journal or self.turn:
                await detach(self, error)
            if self.watching:
                await self._show_ended()
            if paused:
                assert error
                await self._show_pause(error.args[0])
            if self.probe:
                self.error = error
                await self.probe("Close", self, None, self.scheduler)
        except BaseException as worse:
            error, paused = worse, False
            raise
        finally:
            self.tasks = self.unshown = []
            self.error = None if paused or not self.spans else error
            if self.spans and self.stream is None:
                await self.close_spans()
        return paused

    async def close_spans(self) -> None:
        spans, self.spans = self.spans, ()
        await close_spans(self.scheduler, spans, self.output(), self.error)

    async def _show_pause(self, interrupts: Sequence[Interrupt[Any]]) -> None:
        self.interrupts = interrupts
        if interrupts:
            self.values = self.state.values
        done = [task.outcome for task in self.tasks if task.outcome]
        if any(outcome.writes for outcome in done):
            self.values, _, written = glimpse(self.topology, self.state, done)
            events.show_values(self, self.values, written)
        if not interrupts:
            self.emit("updates", {INTERRUPT: ()})
        if self.spans:
            await self._announce("on_interrupt", GraphInterruptEvent, tuple(interrupts))

    async def _announce(self, method: str, event: Any, *more: Any) -> None:
        for span in self.spans:
            place = (self.status, self.state.id or self.seed, self.path)
            await span.announce(method, lambda run_id: event(run_id, *place, *more))  # noqa: B023

    # For its tasks

    async def run_subgraph(self, task: Task, arg: Any) -> Outcome:
        child = Run(task.node.action.graph, None, task.scheduler, node_of=task)
        alike = (ROOT in child.topology.keys) == (ROOT in self.topology.keys)
        child.as_node = alike and child.topology.entry == START and not isinstance(arg, Command)
        await child.proceed(arg)
        if self.taps or self.tracers:
            task.result = child.output()
        if child.state.wrote is None:
            return read_result(self.topology, task.node, child.output())
        sent = task.index is not None
        return hand_back(self.topology, task.node, child.topology, child.state, sent=sent)

    def output(self) -> Any:
        return None if self.values is None else self.output_view.pick(self.values)

    def emit(self, mode: str, data: Any) -> None:
        for stream in self.streams:
            if mode in stream.modes:
                stream.put(self, mode, data)

    def checkpoint_map(self) -> dict[str, str]:
        parents = self.parent.run.checkpoint_map() if self.parent else {}
        return {**parents, self.ns: self.state.id or self.seed}


def _names(tasks: Sequence[Task]) -> list[str]:
    return [task.node.name for task in tasks]


def _writers(tasks: Sequence[Task]) -> Sequence[str]:
    if len(tasks) == 1:
        return (tasks[0].node.name,)
    pulled = [task.node.name for task in tasks if task.index is None]
    return pulled or sorted(set(_names(tasks)))


def _handed_up(tasks: Sequence[Task]) -> ParentCommand:
    return ParentCommand(*(c for task in tasks if task.outcome for c in task.outcome.handed_up))
