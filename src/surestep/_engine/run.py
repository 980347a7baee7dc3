"""The run loop. Every way of running a graph, sync or async, at any depth, is this coroutine.

    open  ->  [ plan -> execute tasks -> commit -> save -> show ]*  ->  close

A run that pauses, drains or hands control to its parent leaves the loop by raising, as one that
fails or is cancelled does. `Run.close` then saves what is left, frees the thread, and only after
that shows what has not been shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from time import monotonic
from typing import Any

from surestep._core.handback import hand_back, note_writes
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import Progress, load_outcome, load_progress
from surestep._core.step import State, commit, glimpse, plan
from surestep._engine import events
from surestep._engine.config import address, saver_of, thread_id_of
from surestep._engine.execute import execute
from surestep._engine.journal import Journal
from surestep._engine.lazy import lazy
from surestep._engine.opening import open_run, waiting_ids
from surestep._engine.ownership import Claim
from surestep._engine.scheduling import Slots, within
from surestep._engine.setup import Setup
from surestep._engine.storage import Storage, ask, expecting
from surestep._engine.stream import Stream
from surestep._engine.task import Task
from surestep._engine.tracing import close_spans, open_spans
from surestep._spans import Span, Work
from surestep.callbacks import GraphInterruptEvent, GraphResumeEvent
from surestep.checkpoint.serde.types import INTERRUPT
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, START
from surestep.errors import (
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    ParentCommand,
    ThreadBusyError,
)
from surestep.types import Command, Interrupt

_WIDE = 512
"""From this many tasks, a merge may take long enough to be worth a worker thread."""


class Abandoned(BaseException):
    """Stops a run, and its subgraphs in other threads, once its stream has been closed."""


class Run(Setup):
    state: State
    tasks: Sequence[Task] = ()
    """The tasks of the step that is due."""
    unshown: list[Task]
    """Tasks that have ended, but are yet to be saved and shown."""
    stream: Stream | None = None
    """The stream that sets this run's pace."""
    journal: Journal | None = None
    claim: Claim | None = None
    as_node = False
    opened = closed = abandoned = False

    # Of the step that is due.
    anchor = ""
    """What its task ids derive from, if there is a saver."""
    alone = False
    stalled = False
    """Whether any of its tasks has paused."""
    stop = 0
    """The last step that the recursion limit allows."""

    # Of the first step, for a run that continues a thread. See `opening`.
    answering = False
    meant: list[str] | None = None
    """The questions that were open when an answer began to wait for the thread."""
    rewound: frozenset[str] = frozenset()
    spare_answer: Sequence[Any] = ()

    # How it ended.
    values: dict[str, Any] | None = None
    """The latest values in which some key of the output was written."""
    interrupts: Sequence[Interrupt[Any]] = ()
    status: Any = "pending"
    error: BaseException | None = None

    _spans: Sequence[Span] = ()
    _turn: Slots | None = None

    @lazy
    def progress(self) -> Progress:
        return Progress()

    @lazy
    def pins(self) -> dict[str, str]:
        """The checkpoints to go back to, by namespace. Each is taken by the run that it is for."""
        return self.parent.run.pins if self.parent else {}

    @property
    def root(self) -> Run:
        return self.parent.run.root if self.parent else self

    # The loop

    async def proceed(self, input: Any = None) -> None:
        """Run to the end or, for a stream, by one step. The first call takes the input."""
        stream, claim = self.stream, self.claim
        try:
            if not self.opened:
                await self._open(input)
            else:
                if claim and claim.parked_at:
                    await claim.unpark(self.scheduler)
                await self._superstep()
            while self.tasks and stream is None:
                await self._superstep()
            if self.tasks:
                if self.claim and stream and not stream.hungry:
                    await self._park()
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
        if self.graph.step_timeout and scheduler.is_async:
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
                raise ParentCommand(*(c for t in tasks if t.outcome for c in t.outcome.handed_up))
            outcomes.append(outcome)
        if len(tasks) < _WIDE:
            commit(self.topology, state, outcomes)
        else:
            await self._commit_in_thread(outcomes)
        if state.wrote is not None:
            note_writes(self.topology, state, outcomes)
        if not self.output_view.keys.isdisjoint(state.written):
            self.values = state.values
        if self.journal:
            await self._save_checkpoint(self.journal)
        if self.watching:
            await self._show_ended()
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
        if self.streams:
            events.show_checkpoint(self, tasks)
        if ran and self.interrupt_after and any(t.node.name in self.interrupt_after for t in ran):
            self.status = "interrupt_after"
            raise GraphInterrupt
        if state.step >= self.stop:
            raise GraphRecursionError(
                f"Recursion limit of {self.limit} reached without hitting a stop condition. "
                "Check that each cycle has a way out, or raise `recursion_limit` in the config."
            )
        before = self.interrupt_before
        if before and ran is not None and any(task.node.name in before for task in tasks):
            self.status = "interrupt_before"
            raise GraphInterrupt
        if tasks and (self.control._reason is not None or self.parent):
            self._obey_control()
        if self.streams:
            for task in tasks:
                if task.outcome is None:
                    events.show_due(task)
            for task in tasks if ran is None else ():
                if task.outcome:
                    events.show_result(task, earlier=True)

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
        todo = [task for task in self.tasks if task.outcome is None]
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
        twin = State({})
        vars(twin).update(vars(self.state))
        await self.scheduler.to_thread(commit, self.topology, twin, outcomes)
        vars(self.state).update(vars(twin))

    def _reason_to_pause(self) -> BaseException:
        pauses = [task.pause for task in self.tasks if task.pause]
        asked = [pause for pause in pauses if isinstance(pause, GraphInterrupt)]
        if not asked:
            return pauses[0]
        return GraphInterrupt(tuple(question for pause in asked for question in pause.args[0]))

    async def _save_checkpoint(self, journal: Journal) -> None:
        state, tasks = self.state, self.tasks
        pulled = [task.node.name for task in tasks if task.index is None]
        state.writers = pulled or list({task.node.name for task in tasks})
        state.seed = ""
        journal.add_checkpoint(state, "loop")
        self.anchor = state.id
        if vars(self).pop("progress", None):
            self.answering, self.rewound, self.spare_answer = False, frozenset(), ()
            if self.parent is None:
                self.pins.clear()
        await journal.save_step(self.scheduler)

    async def _show_ended(self) -> None:
        ended, self.unshown = self.unshown, []
        for task in ended:
            await events.show_ended(task, self.scheduler)

    # Opening and closing

    async def _open(self, input: Any) -> None:
        self.opened = True
        self.unshown = []
        scheduler = self.scheduler
        if self.tracers:
            work = Work(
                "graph", self.name, input, self.config, (), self.span_id, scheduler.is_asyncio
            )
            self._spans = await open_spans(self.tracers, work)
            for span in self._spans:
                self.variables.run(span.enter)
        saves = self.graph.checkpointer is not None or CONFIG_KEY_CHECKPOINTER in self.config[CONF]
        if self.parent.run.journal if self.parent else saves:
            await self.attach(answering=isinstance(input, Command) and input.resume is not None)
        continuing = await open_run(self, input)
        state = self.state
        self.anchor = state.seed or state.id
        self.stop = state.step + 1 + self.limit + continuing
        if continuing:
            self.values = state.values
        # Input needs no transaction of its own unless some code of the user's is to run on it.
        entry = self.topology.nodes[self.topology.entry]
        if self.journal and (continuing or entry.routers or entry.name != START or self.watching):
            await self.journal.save(scheduler)
        if self.probe:
            await self.probe("Open", self, None, scheduler)
        if continuing:
            await self._announce("on_resume", GraphResumeEvent)
            events.show_values(self, state.values)
        self._plan(None if continuing else ())

    async def attach(self, *, answering: bool = False, ns: str = "") -> None:
        """Own the thread, or share the parent's, and open a journal for this namespace."""
        checkpointer, parent = self.graph.checkpointer, self.parent
        parents: dict[str, str] = {}
        if checkpointer is False and not ns:
            return
        if parent is not None:
            assert parent.run.journal
            storage, ns, parents = parent.run.journal.storage, self.ns, parent.run.checkpoint_map()
            if checkpointer is True:  # parallel calls would each miss what the other adds
                turn = storage.turns.setdefault(ns, Slots(1))
                self._turn = await Slots.acquire(self.scheduler, turn)
        elif (saver := saver_of(self.graph, self.config)) is None:
            return
        else:
            storage = await self._own_thread(saver, answering)
        self.journal = Journal(storage, self.topology, ns, parents, self.durability, self.config)

    async def _own_thread(self, saver: Any, answering: bool) -> Storage:
        thread_id = thread_id_of(self.config)
        if_busy = self.config[CONF].get("if_busy", "raise")
        if if_busy not in ("raise", "wait"):
            raise ValueError(f"if_busy must be 'raise' or 'wait', not {if_busy!r}")
        claim = self.claim = Claim(saver, thread_id, self.stream)
        outer = self.outer
        while outer:
            if outer.run.claim and outer.run.claim is claim.holder():
                raise ThreadBusyError(
                    thread_id,
                    f"is owned by the run that node {outer.node.name!r} is part of. Leave out "
                    "thread_id to call a graph as a subgraph, or give it a thread of its own",
                )
            outer = outer.run.outer

        async def note_questions() -> None:
            if answering and self.meant is None:
                with expecting(self.topology):
                    saved = await ask(self.scheduler, saver, "get_tuple", address(thread_id, ""))
                self.meant = waiting_ids(load_progress(saved)) if saved else []

        await claim.take(self.scheduler, patient=if_busy == "wait", before_waiting=note_questions)
        if if_busy != "wait" and not self.meant:
            self.meant = None  # it only waited for a stream to come to rest
        return Storage(saver, thread_id, claim.session, self.config)

    async def _park(self) -> None:
        assert self.claim and self.journal
        if self.durability == "async":
            await self.journal.close(self.scheduler)
        await self.claim.park(self.scheduler)

    async def close(self, error: BaseException | None) -> bool:
        """End the run. Return whether ``error`` was a pause that goes no further."""
        if self.closed:
            return False
        self.closed = True
        paused = isinstance(error, GraphInterrupt) and self.parent is None
        try:
            if self.claim or self.journal or self._turn:
                await self.detach(error)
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
            if self._spans:
                failure = None if paused else error
                await close_spans(self.scheduler, self._spans, self.output(), failure)
        return paused

    async def detach(self, error: BaseException | None) -> None:
        """Save what is left and free the thread, even while being cancelled."""
        if self.journal and self.journal.storage.instant:
            await self._detach(error)
        else:
            await self.scheduler.shield(self._detach, error)

    async def _detach(self, error: BaseException | None) -> None:
        journal, claim = self.journal, self.claim
        saved = False
        try:
            if claim and claim.parked_at and self.durability == "exit":
                await claim.unpark(self.scheduler)
            if journal and not journal.storage.broken and not (claim and claim.is_lost):
                # Under "exit", a subgraph that has finished lives on in its parent's result.
                keep = error is not None or self.parent is None or self.graph.checkpointer is True
                await journal.close(self.scheduler, keep=keep)
                saved = True
        except ThreadBusyError:
            if not isinstance(error, Abandoned):
                raise
        finally:
            if not saved:
                self.unshown = [task for task in self.unshown if task.error]
            if self._turn:
                self._turn.release()
            if claim:
                await claim.release(self.scheduler)
        if (
            journal
            and journal.storage.broken
            and (error is None or isinstance(error, GraphInterrupt))
        ):
            raise journal.storage.broken

    async def _show_pause(self, interrupts: Sequence[Interrupt[Any]]) -> None:
        self.interrupts = interrupts
        if interrupts:
            self.values = self.state.values
        done = [task.outcome for task in self.tasks if task.outcome]
        if any(outcome.writes for outcome in done):
            self.values, written = glimpse(self.topology, self.state, done)
            events.show_values(self, self.values, written)
        if not interrupts:
            self.emit("updates", {INTERRUPT: ()})
        await self._announce("on_interrupt", GraphInterruptEvent, tuple(interrupts))

    async def _announce(self, method: str, event: Any, *more: Any) -> None:
        for span in self._spans:
            place = (self.status, self.state.id or self.seed, self.path)
            await span.announce(method, lambda run_id: event(run_id, *place, *more))  # noqa: B023

    # For its tasks

    async def run_subgraph(self, task: Task, arg: Any) -> Outcome:
        child = Run(task.node.action.graph, None, task.scheduler, node_of=task)
        child.as_node = child.topology.entry == START and not isinstance(arg, Command)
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

    def claim_spare_answer(self, question: str) -> bool:
        try:
            self.progress.answers[question] = self.spare_answer.pop()  # type: ignore[attr-defined]
        except (AttributeError, IndexError):
            return False
        self.save_answers()
        return True

    def save_answers(self) -> None:
        assert self.journal
        self.journal.add_answers(self.progress.answers)
