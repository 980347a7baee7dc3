"""Follows a run from inside the engine. No other part of the checks touches runs or tasks."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple

import attrs

from surestep._core.outcome import Write
from surestep._core.topology import Topology
from surestep._engine.loop.run import Run
from surestep._engine.settings import PROBE
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.task import Scope, Task
from surestep._keys import INTERRUPT
from surestep._langchain.context import find_running
from surestep._scheduling import Scheduler
from surestep.channels.binop import as_overwrite
from surestep.constants import START
from surestep.errors import GraphInterrupt
from surestep.testing._conductor import Conductor
from surestep.testing._values import Difference, Picture, differences, picture

Values = dict[str, Any]

_GLANCE = 0.01
"""Seconds to wait for a node's next call, since no event says whether there will be one."""
_THREADS = 32
"""How many tasks of a step a sync run starts at once, at the least."""


_halt_of_run: ContextVar[threading.Event] = ContextVar("halt_of_run")
"""A node may leave work running. That work belongs to the run that started it, not the latest."""


class Halt(BaseException):
    """Ends a run as a crash or a cancellation does: no ``except Exception`` in a node stops it."""


Place = tuple[str, ...]
"""The name of a node, after the names of the nodes that it is inside."""


class Update(NamedTuple):
    node: Place
    code: Any
    """The node's function or Runnable."""
    writes: Sequence[Write]


class Watcher:
    """Is told what the engine does. A `Probe` never calls two of its methods at once."""

    def stops_before(self, node: Place) -> bool:
        """Tell whether to cancel the run, now that a task of this node is about to start."""
        return False

    def node_started(self, node: Place) -> None: ...

    def node_finished(self, node: Place, targets: Sequence[str], *, failed: bool) -> None:
        """``targets`` were chosen by the node and its routers, or by its error handler."""

    def wrote_unknown_key(self, node: Place, key: str) -> None: ...

    def merged(self, update: Update, old: Values, new: Values) -> None:
        """A step has merged a node's update, and so changed the values from old to new."""

    def reached_state(self, state: Any) -> None:
        """The outermost graph has finished a step."""


@attrs.define
class Change:
    """A change that a node made to the state that it was shown."""

    node: str
    difference: Difference
    returned: bool = False


@attrs.define(eq=False)
class _Turn:
    """One task, through all the times that it runs."""

    label: str
    rank: tuple[Any, ...]
    began: float = 0
    inner: set[object] = attrs.Factory(set)
    """Its subgraphs and calls that have yet to end."""


@attrs.define
class _Step:
    tasks: object
    to_come: int
    values: dict[str, Any]
    seen: Picture | None
    live: set[_Turn] = attrs.Factory(set)
    updates: list[Update] = attrs.Factory(list)
    changes: list[Change] = attrs.Factory(list)


class Probe:
    """Tells a conductor what is moving, and notes what happens, over all runs of one thread."""

    crashed = False
    """Whether the latest run has crashed, so that it can save nothing more."""
    paused = False
    """Whether the latest run stopped with work left to do."""
    longest = 0.0
    """The seconds that the slowest task took."""
    failed = ""
    failed_node: Place = ()
    """The first task that raised an error, and its node."""
    state = Picture("dict", parts={})

    def __init__(self, conductor: Conductor, watcher: Watcher, *, watch: bool) -> None:
        """With ``watch``, look for changes in place, which costs a picture for each task."""
        self.conductor, self._watcher = conductor, watcher
        self._halts = [threading.Event()]
        self._topologies: set[Topology] = set()
        self.started: list[str] = []
        self.questions: list[Any] = []
        self.writers: dict[str, dict[str, None]] = defaultdict(dict)
        """The nodes that wrote to each key, by its repr."""
        self.changes: list[Change] = []
        self._watch = watch
        self._lock = threading.Lock()
        self._turns: dict[str, _Turn] = {}
        self._namesakes: Counter[str] = Counter()
        self._steps: dict[Run, _Step] = {}
        self._runs: dict[Scope, Run] = {}
        self._outermost: Run | None = None
        self._told_step = 0
        """The latest step of the outermost run that the watcher knows of."""

    @property
    def configurable(self) -> dict[str, Any]:
        return {PROBE: self._notice}

    @contextmanager
    def following_a_run(self) -> Iterator[None]:
        self.crashed, self.failed, self.failed_node, self._outermost = False, "", (), None
        self.conductor.dismiss()
        self._halts.append(halt := threading.Event())
        token = _halt_of_run.set(halt)
        try:
            yield
        finally:
            _halt_of_run.reset(token)

    @property
    def halted(self) -> bool:
        """Whether the run that the calling code is part of, or else the latest, was halted."""
        return _halt_of_run.get(self._halts[-1]).is_set()

    def halt(self) -> Halt:
        """Keep the runs so far from starting any more tasks, and return what to raise."""
        for halt in self._halts:
            halt.set()
        self.conductor.dismiss()
        return Halt()

    def crash(self, *, saved: bool) -> Halt:
        """Halt as a process dies, just after a save or else just before it."""
        self.crashed = True
        with self._lock:
            # The engine tells of a step once it is saved, and now will not come that far.
            if saved and (run := self._outermost) and run.state.step > self._told_step:
                self._commit(run)
        return self.halt()

    async def _notice(self, action: str, subject: Any, scheduler: Scheduler) -> None:
        if action == "Open":
            self._runs[subject.scope] = subject
        run, task = self._runs.get(subject.scope, subject), subject
        if action == "Start":
            return await self._start(run, task, scheduler)
        with self._lock:
            if action == "Open":
                self._open(run)
            elif action == "Finish":
                self._finish(run, task)
            elif action == "Report":
                self._report(run, task)
            elif action == "Commit":
                self._commit(run)
            elif action == "Close":
                self._close(run)
        self.conductor.nudge()

    # What is moving. Each event names the next mover before it lets the previous mover rest.

    def _open(self, run: Run) -> None:
        self.conductor.expect(run)
        if (topology := run.scope.topology) not in self._topologies:
            self._topologies.add(topology)
            topology.reported.clear()  # The engine notes each unknown key only once.
        if run.scope.outer:
            self._turn(run.scope.outer).inner.add(run)
            self._wake(run.scope.outer)
        else:
            self._outermost, self._told_step = run, run.state.step

    async def _start(self, run: Run, task: Task, scheduler: Scheduler) -> None:
        conductor = self.conductor
        # The entry and a subgraph run no code of their own, so their start need not be ordered.
        held = task.node.name != START and task.node.action.graph is None and not self.halted
        with self._lock:
            turn = self._turn(task)
            conductor.expect(task)
            if held:
                wakeup = conductor.enter(turn.label, turn.rank, scheduler, lambda: bool(task.error))
            else:
                conductor.expect(turn.label)
            if task.caller:
                self._turn(task.caller).inner.add(turn)
                self._wake(task.caller)
            else:
                step = self._step(run)
                step.live.add(turn)
                step.to_come -= 1
                self._await_tasks(run, step)
            conductor.rest(task)
        conductor.nudge()
        if held:
            await conductor.wait(turn.label, wakeup)
        if self.halted:
            raise Halt
        with self._lock:
            if held:
                if self._watcher.stops_before(_place(task)):
                    raise self.halt()
                turn.began = monotonic()
                self.started.append(turn.label)
            if not task.caller and task.node.name != START:
                self._watcher.node_started(_place(task))

    def _report(self, run: Run, task: Task) -> None:
        turn = self._turn(task)
        if task.caller:
            self._turn(task.caller).inner.discard(turn)
            self._wake(task.caller)
        elif step := self._steps.get(run):
            step.live.discard(turn)
            self._await_tasks(run, step)
        if task.error and not self.failed:
            self.failed, self.failed_node = turn.label, _place(task)
        if turn.began:
            self.longest = max(self.longest, monotonic() - turn.began)
        self.conductor.rest(turn.label)

    def _close(self, run: Run) -> None:
        self._steps.pop(run, None)
        if run.scope.outer:
            self._turn(run.scope.outer).inner.discard(run)
            self._wake(run.scope.outer)
            self.conductor.rest(run)
            return
        self.conductor.dismiss()
        if run.error is None or isinstance(run.error, GraphInterrupt):
            self._note_end(run)

    def _await_tasks(self, run: Run, step: _Step) -> None:
        width = run.scope.concurrency.width or (None if run.scheduler.is_async else _THREADS)
        if step.live and (not step.to_come or (width and len(step.live) >= width)):
            self.conductor.rest(run)
        else:  # under a limit, the free places may have gone to other subgraphs
            self.conductor.expect(
                run, _GLANCE if step.to_come and run.scope.concurrency.width else None
            )

    def _wake(self, task: Task) -> None:
        """Say what to expect of a task, now that something inside it has begun or ended."""
        turn = self._turn(task)
        if turn.inner and task.node.action.graph is not None:
            self.conductor.rest(turn.label)
        else:
            self.conductor.expect(turn.label, _GLANCE if turn.inner else None)

    def _step(self, run: Run) -> _Step:
        step = self._steps.get(run)
        if step is None or step.tasks is not run.tasks:
            values = _stored(run, run.state.values)
            to_come = sum(task.outcome is None for task in run.tasks)
            seen = picture(values) if self._watch else None
            step = self._steps[run] = _Step(run.tasks, to_come, values, seen)
        return step

    def _turn(self, task: Task) -> _Turn:
        if turn := self._turns.get(task.id):
            return turn
        index = getattr(task, "position", task.index)  # a tool call's index holds a random id
        label = task.node.name if index is None else f"{task.node.name}[{index}]"
        rank: tuple[Any, ...] = ((-1, label) if index is None else (index, ""),)
        if outer := task.caller or task.scope.outer:
            around = self._turn(outer)
            label, rank = f"{around.label}/{label}", around.rank + rank
        self._namesakes[label] += 1
        if (number := self._namesakes[label]) > 1:
            label += f"#{number}"
        turn = self._turns[task.id] = _Turn(label, rank)
        return turn

    # What happens

    def _finish(self, run: Run, task: Task) -> None:
        if task.caller or not task.outcome:
            return
        label, step = self._turn(task).label, self._steps[run]
        if task.node.name != START and run.scope.outer is None:
            for key, _ in task.outcome.writes:
                self.writers[repr(key)][label] = None
        outcome, place = task.outcome, _place(task)
        step.updates.append(Update(place, outcome.node.action.source, outcome.writes))
        targets = [it if isinstance(it, str) else it.node for it in outcome.goto]
        self._watcher.node_finished(place, targets, failed=outcome.node is not task.node)
        for name, key in sorted(run.scope.topology.reported, key=repr):
            if name == outcome.node.name != START:
                self._watcher.wrote_unknown_key(place, key)
        if step.seen:
            before, step.seen = step.seen, picture(step.values)
            step.changes += [Change(label, found) for found in differences(before, step.seen)]

    def _commit(self, run: Run) -> None:
        if step := self._steps.pop(run, None):
            keys = {repr(key): key for key in step.values}
            for change in step.changes:
                key, *inside = change.difference.path
                change.returned = _was_returned(run, step, keys[key], inside)
            self.changes += step.changes
            for update in step.updates:
                self._watcher.merged(update, step.values, run.state.values)
        if run.scope.outer is None:
            self._told_step = run.state.step
            self._watcher.reached_state(run.scope.topology.shown.pick(run.state.values))

    def _note_end(self, run: Run) -> None:
        shown = run.scope.topology.shown
        values = shown.pick(run.values if run.interrupts and run.values else run.state.values)
        values = {"result": values} if shown.only else _stored(run, values)
        self.paused, self.questions = run.error is not None, list(run.interrupts)
        if self.questions:
            values[INTERRUPT] = [question.value for question in self.questions]
        self.state = picture(values)


def running_node() -> Place:
    """Return the node that the calling code runs in, or nothing if its context was lost."""
    attempt = find_running()
    return _place(attempt.task) if isinstance(attempt, Attempt) else ()


def _place(task: Task) -> Place:
    while task.caller:
        task = task.caller
    outer = task.scope.outer
    return (*(_place(outer) if outer else ()), task.node.name)


def _stored(run: Run, values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in run.scope.topology.untracked}


def _was_returned(run: Run, step: _Step, key: str, inside: list[Any]) -> bool:
    """Tell whether the step that has just ended wrote what it changed ``inside`` a key."""
    old = step.values[key]
    writes = [value for update in step.updates for name, value in update.writes if name == key]
    if not writes:
        return False
    if not (inside and type(old) is list and run.scope.topology.channels[key].appends):
        return True
    # Appending to a list does not write its earlier items.
    item = old[inside[0]]
    stays = any(item is other for other in run.state.values[key])
    return not stays or any(map(as_overwrite, writes)) or any(item is w for w in _items(writes))


def _items(writes: list[Any]) -> Iterator[Any]:
    for write in writes:
        yield from write if isinstance(write, list | tuple) else (write,)
