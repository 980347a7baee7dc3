"""The run loop. Every way of running a graph, sync or async, at any depth, is this coroutine.

    open  ->  [ plan -> execute -> commit -> save -> show ]*  ->  close

A run that pauses, drains or hands control to its parent leaves the loop by raising, as one that
fails or is cancelled does. `Run.close` then saves what is left, frees the thread, and only after
that shows what has not been shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any

from surestep._core.answers import merge_pauses
from surestep._core.handback import hand_back, note_writes
from surestep._core.inputs import check_command
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import load_outcome
from surestep._core.schema import ROOT
from surestep._core.step import State, commit, plan, values_so_far
from surestep._core.view import View
from surestep._engine.loop.stops import Stops
from surestep._engine.options import DEFAULTS, Options
from surestep._engine.program import Program
from surestep._engine.saving.failures import forget_failure
from surestep._engine.settings import gather_audience, make_scope
from surestep._engine.streaming.consumer import Consumer
from surestep._engine.streaming.stream import Stream
from surestep._engine.tasks.execute import execute, execute_all, execute_in_time
from surestep._engine.tasks.reporting import report_failure, show_checkpoint, show_ending, show_plan
from surestep._engine.tasks.task import Step, Task, sends_first
from surestep._engine.tasks.tracing import GraphSpans
from surestep._engine.threads.attachment import Ownership, attachment_for
from surestep._engine.threads.opening import Opened, Opening, open_afresh
from surestep._scheduling import Cancelled, Scheduler
from surestep.constants import START
from surestep.errors import GraphInterrupt, ParentCommand
from surestep.types import Command, Interrupt


class Run:
    state: State
    step: Step | None = None
    tasks: Sequence[Task] = ()
    """The step that is due, and its tasks."""
    opened = closed = False

    values: dict[str, Any] | None = None
    """The latest values in which some key of the output was written."""
    interrupts: Sequence[Interrupt[Any]] = ()
    error: BaseException | None = None
    """The error that ended the run, kept only for a probe."""

    def __init__(
        self,
        graph: Program,
        input: Any,
        config: Any,
        scheduler: Scheduler,
        options: Options = DEFAULTS,
        *,
        stream: Stream | None = None,
        consumer: Consumer | None = None,
        node_of: Task | None = None,
    ) -> None:
        """``stream`` sets the run's pace. ``node_of`` is its task, if the graph is a node."""
        scope = make_scope(graph, config, scheduler, _run_subgraph, options, node_of, input)
        self.scope, self.scheduler, self._stream, self._input = scope, scheduler, stream, input
        self.output_view = graph.topology.output
        if options.output_keys is not None:
            self.output_view = View(graph.topology.channels, options.output_keys)
        gather_audience(scope, options, stream, self.output_view)
        self.stops = Stops(scope, options)
        name, span_id = scope.config.pop("run_name", None), scope.config.pop("run_id", None)
        self.spans = GraphSpans(name or graph.name, span_id) if scope.tracers else None
        self._attachment = attachment_for(scope, scheduler, consumer)
        self.ownership = self._attachment if type(self._attachment) is Ownership else None

    async def proceed(self) -> None:
        """Run to the end or, for a stream, by one step."""
        try:
            if self.ownership:
                with self.scope.cancellation:
                    await self._advance()
            else:
                await self._advance()
        # The garbage collector is closing the run, so nothing can be awaited.
        except GeneratorExit:
            if self.ownership:
                self.ownership.owner.idle = self.ownership.owner.stopping = True
            raise
        except BaseException as error:
            if not await self.close(error):
                raise
        else:
            if not self.tasks:
                await self.close(None)

    async def _advance(self) -> None:
        scope, scheduler, stream = self.scope, self.scheduler, self._stream
        ownership = self.ownership
        # A stream advances one step at a time, and opening the run counts as a step.
        going_on = self.opened or stream is None
        if not self.opened:
            await self._open()
        elif ownership and ownership.owner.idle:
            await ownership.owner.wake(scheduler)
        state, topology, journal = self.state, scope.topology, scope.journal

        while going_on and (tasks := self.tasks):
            step, going_on = tasks[0].step, stream is None
            if monotonic() > scheduler.next_yield:
                await scheduler.yield_now()
            if scope.cancellation.error:
                raise Cancelled

            # Execute.
            if scope.graph.step_timeout and scheduler.is_async:
                await execute_in_time(tasks, scheduler, scope.graph.step_timeout)
            elif len(tasks) == 1 and tasks[0].outcome is None:
                await scheduler.inline(scope.variables.copy(), execute(tasks[0], scheduler))
            else:
                await execute_all(tasks, scheduler)
            if stream:
                stream.held = True
            outcomes = []
            for task in tasks:
                if (outcome := task.outcome) is None or outcome.handed_up:
                    raise _reason_to_leave(tasks)
                outcomes.append(outcome)

            # Commit.
            commit(topology, state, outcomes)
            if state.wrote is not None:
                note_writes(topology, state.wrote, outcomes)
            if not self.output_view.keys.isdisjoint(state.written):
                self.values = state.values

            # Save.
            if journal:
                journal.writers, journal.sent = _who_ran(tasks)
                journal.add_checkpoint(state, "loop")
                if ownership and not (state.nodes or state.sends or self.stops.are_the_calls):
                    journal.is_complete = True
                await journal.save_step(scheduler)

            # Show.
            if scope.audience or scope.probe:
                await self._show_step(step, committed=True)
            step.unshown.clear()

            # Plan the next.
            self._plan(tasks)

        if ownership and stream and self.tasks and not stream.starved:
            await ownership.rest()

    def _plan(self, ran: Sequence[Task] | None, opened: Opened | None = None) -> None:
        """Make the next step's tasks, or raise if the run must stop before them."""
        scope, state, nodes = self.scope, self.state, self.scope.topology.nodes
        step = self.step = Step(scope, state, self.stops.last_step)
        self.tasks = tasks = []
        for name, index, send in plan(state):
            tasks.append(Task(step, nodes[name], index, send))
        # Under "exit" the step's values are stored later, so no reducer may change them early.
        step.alone = len(tasks) == 1 and scope.durability != "exit"
        if self._attachment:
            self._attachment.step = step
        if opened:
            _restore(step, tasks, opened)
        audience = scope.audience
        if audience and audience.wants_checkpoints and scope.journal:
            show_checkpoint(audience, scope.journal, step, tasks)
        self.stops.check(step, tasks, ran)
        if audience and (audience.wants_tasks or opened):
            show_plan(audience, tasks)

    async def _show_step(self, step: Step, *, committed: bool) -> None:
        scope, state = self.scope, self.state
        while step.unshown:
            task = step.unshown.pop(0)
            if scope.probe:
                await scope.probe("Report", task, self.scheduler)
            if scope.audience:
                show_ending(scope.audience, task)
        if committed and scope.audience and "values" in scope.audience.modes:
            scope.audience.show_values(state.values, step.remaining, state.written)
        if committed and scope.probe:
            await scope.probe("Commit", self, self.scheduler)

    async def _open(self) -> None:
        self.opened, input, self._input = True, self._input, None
        scope, scheduler, attachment = self.scope, self.scheduler, self._attachment
        if self.spans:
            await self.spans.open(scope, scheduler, input)
        if isinstance(input, Command):
            check_command(input, saved=attachment is not None)
        if attachment is None:
            opened = open_afresh(scope, input)
        else:
            journal = await attachment.attach(input)
            is_breakpoint, questions = self.stops.is_breakpoint, attachment.open_on_arrival
            opened = await Opening(scope, scheduler, journal, is_breakpoint, questions).open(input)
            attachment.journal = journal  # Set only now, so that refused input leaves no trace.
            # Input needs no transaction of its own unless it is shown, or some code runs on it.
            is_shown = scope.audience and scope.audience.wants_checkpoints
            if (
                opened.progress
                or is_shown
                or not scope.topology.nodes[scope.topology.entry].passive
            ):
                await journal.save(scheduler)
            # This goes with the next write, and needs no transaction of its own.
            if opened.progress:
                forget_failure(journal, opened.progress)
        state = self.state = opened.state
        continuing = opened.progress is not None
        # As in LangGraph, the step that is continued is not counted again.
        self.stops.last_step = state.step + self.stops.limit + (2 if continuing else 1)
        if scope.probe:
            await scope.probe("Open", self, scheduler)
        if not continuing:
            return self._plan(())
        self.values = state.values
        if self.spans:
            await self.spans.announce_resume(scope, self.stops.status)
        if scope.audience:
            scope.audience.show_values(state.values, self.remaining)
        self._plan(None, opened)

    async def close(self, error: BaseException | None) -> bool:
        """End the run.

        Return whether ``error`` was a pause that must not be raised to the caller.
        """
        if self.closed:
            return False
        self.closed = True
        scope, step = self.scope, self.step
        pause = error if isinstance(error, GraphInterrupt) and scope.parent is None else None
        try:
            if self._attachment:
                try:
                    if error and step and scope.journal:
                        report_failure(scope.journal, step, self.tasks, error)
                finally:
                    await self._attachment.detach(error, self._uncommitted_keys())
            if step and step.unshown and (scope.audience or scope.probe):
                await self._show_step(step, committed=False)
            if pause:
                await self._show_pause(pause.args[0])
            if scope.probe:
                self.error = error
                await scope.probe("Close", self, self.scheduler)
        except BaseException as worse:
            error, pause = worse, None
            raise
        finally:
            self.tasks = ()
            if step:
                step.unshown.clear()
            if self.spans:
                self.spans.error = None if pause else error
                if self._stream is None:  # A stream's span ends after its last chunk.
                    await self.spans.close(self.scheduler, self.output())
        return pause is not None

    def _uncommitted_keys(self) -> set[str]:
        """Return the keys that the finished tasks of an unfinished step may have changed."""
        if not (self.tasks and self.tasks[0].step.number > self.state.step):
            return set()
        if all(task.outcome and not task.outcome.handed_up for task in self.tasks):
            return set(self.state.values)
        # A change to another key may be that of an unfinished task, which will make it again.
        return {key for task in self.tasks if task.outcome for key, _ in task.outcome.writes}

    async def _show_pause(self, interrupts: Sequence[Interrupt[Any]]) -> None:
        audience = self.scope.audience
        self.interrupts = interrupts
        if interrupts:
            self.values = self.state.values
        done = [task.outcome for task in self.tasks if task.outcome]
        if any(outcome.writes for outcome in done):
            self.values, _, written = values_so_far(self.scope.topology, self.state, done)
            if audience:
                audience.show_values(self.values, self.remaining, written)
        if audience and not interrupts:
            audience.show_pause(())
        if self.spans:
            await self.spans.announce_pause(self.scope, self.stops.status, interrupts)

    @property
    def remaining(self) -> int:
        return self.stops.last_step - self.state.step

    def output(self) -> Any:
        return None if self.values is None else self.output_view.pick(self.values)


async def _run_subgraph(task: Task, arg: Any) -> Outcome:
    """Run a task whose node is a compiled graph."""
    parent, graph = task.scope.topology, task.node.action.graph
    run, child = Run(graph, arg, None, task.attempt.scheduler, node_of=task), graph.topology
    alike = (ROOT in child.keys) == (ROOT in parent.keys)
    run.scope.is_node = alike and child.entry == START and not isinstance(arg, Command)
    await run.proceed()
    if task.scope.audience or task.scope.tracers:
        task.attempt.result = run.output()
    if run.state.wrote is None:
        return read_result(parent, task.node, run.output())
    return hand_back(parent, task.node, child, run.state, sent=task.index is not None)


def _restore(step: Step, tasks: Sequence[Task], opened: Opened) -> None:
    """Give a step that is being continued the results and answers that earlier runs stored."""
    if opened.progress and opened.resumption:
        step.progress, step.resumption = opened.progress, opened.resumption
    for task in tasks:
        task.revisit = True
        record = step.progress.records.get(task.id)
        if record and record.done:
            task.outcome = load_outcome(step.scope.topology, task.node, record)


def _reason_to_leave(tasks: Sequence[Task]) -> BaseException:
    """Return why a step cannot commit: a task has paused, or hands control to the parent."""
    commands = (command for task in tasks if task.outcome for command in task.outcome.handed_up)
    return merge_pauses(task.pause for task in sends_first(tasks)) or ParentCommand(*commands)


def _who_ran(tasks: Sequence[Task]) -> tuple[Sequence[str], Sequence[str]]:
    """Return `Journal.writers` and `Journal.sent`."""
    if len(tasks) == 1:
        return (tasks[0].node.name,), ()
    pulled = [task.node.name for task in tasks if task.index is None]
    sent = sorted({task.node.name for task in tasks if task.index is not None})
    return (pulled, sent) if pulled else (sent, ())
