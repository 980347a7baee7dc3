"""Follows a run from inside the engine. No other part of the checks touches runs or tasks."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from time import monotonic
from typing import Any

import attrs

from surestep._engine.loop.run import Run
from surestep._engine.settings import PROBE
from surestep._engine.tasks.task import Scope, Task
from surestep._keys import INTERRUPT
from surestep._scheduling import Scheduler
from surestep.channels.binop import as_overwrite
from surestep.constants import START
from surestep.errors import GraphInterrupt
from surestep.testing._conductor import Conductor
from surestep.testing._values import Difference, Picture, differences, picture

_GLANCE = 0.01
"""Seconds to allow a node that has made one call to make its next. Nothing says if it will."""
_THREADS = 32
"""How many tasks of a step a sync run starts at once, at the least."""


class Crash(BaseException):
    """The death of the process, which no ``except Exception`` in a node can survive."""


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
    writes: list[tuple[str, Any]] = attrs.Factory(list)
    changes: list[Change] = attrs.Factory(list)


class Probe:
    """Tells a conductor what is moving, and notes what happens, over all runs of one thread."""

    crashed = False
    paused = False
    """Whether the latest run stopped with work left to do."""
    longest = 0.0
    """The seconds that the slowest task took."""
    failed = ""
    """The first task that raised an error."""
    state = Picture("dict", parts={})

    def __init__(self, conductor: Conductor, *, watch: bool) -> None:
        """With ``watch``, look for changes in place, which costs a picture for each task."""
        self.conductor = conductor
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

    @property
    def configurable(self) -> dict[str, Any]:
        return {PROBE: self._notice}

    def crash(self) -> Crash:
        """Keep any more tasks from starting, and return what to raise."""
        self.crashed = True
        self.conductor.dismiss()
        return Crash()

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

    # What is moving. Each event names the next mover before it lets the last one rest.

    def _open(self, run: Run) -> None:
        self.conductor.expect(run)
        if run.scope.outer:
            self._turn(run.scope.outer).inner.add(run)
            self._wake(run.scope.outer)

    async def _start(self, run: Run, task: Task, scheduler: Scheduler) -> None:
        conductor = self.conductor
        # These two run no code of their own, so it makes no difference when they start.
        held = task.node.name != START and task.node.action.graph is None and not self.crashed
        with self._lock:
            turn = self._turn(task)
            conductor.expect(task)
            if held:
                wakeup = conductor.enter(turn.label, turn.rank, scheduler)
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
        if self.crashed:
            raise Crash
        if held:
            turn.began = monotonic()
            self.started.append(turn.label)

    def _report(self, run: Run, task: Task) -> None:
        turn = self._turn(task)
        if task.caller:
            self._turn(task.caller).inner.discard(turn)
            self._wake(task.caller)
        elif step := self._steps.get(run):
            step.live.discard(turn)
            self._await_tasks(run, step)
        if task.error:
            self.failed = self.failed or turn.label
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
        if step.seen:
            step.writes += task.outcome.writes
            before, step.seen = step.seen, picture(step.values)
            step.changes += [Change(label, found) for found in differences(before, step.seen)]

    def _commit(self, run: Run) -> None:
        if step := self._steps.pop(run, None):
            keys = {repr(key): key for key in step.values}
            for change in step.changes:
                key, *inside = change.difference.path
                change.returned = _was_returned(run, step, keys[key], inside)
            self.changes += step.changes

    def _note_end(self, run: Run) -> None:
        shown = run.scope.topology.shown
        values = shown.pick(run.values if run.interrupts and run.values else run.state.values)
        values = {"result": values} if shown.only else _stored(run, values)
        self.paused, self.questions = run.error is not None, list(run.interrupts)
        if self.questions:
            values[INTERRUPT] = [question.value for question in self.questions]
        self.state = picture(values)


def _stored(run: Run, values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in run.scope.topology.untracked}


def _was_returned(run: Run, step: _Step, key: str, inside: list[Any]) -> bool:
    """Tell whether the step that has just ended wrote what it changed ``inside`` a key."""
    old, writes = step.values[key], [value for name, value in step.writes if name == key]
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
