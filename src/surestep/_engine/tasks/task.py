"""A `Task`, which is one node's part in a step, and what it runs within: a `Step` and a `Scope`.

A task refers to its step and a step to its scope, and none of them knows the loop. Ids and metadata
are built when they are read.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, NamedTuple

import attrs

from surestep._core.lineage import NO_LINEAGE, Lineage
from surestep._core.outcome import Outcome, Write
from surestep._core.records import PULL, PUSH, Progress, task_path
from surestep._core.step import State
from surestep._core.topology import Node, Topology
from surestep._engine.config import Config
from surestep._engine.lazy import Lazy, lazy
from surestep._engine.program import Program, without_ids
from surestep._engine.saving.journal import Journal
from surestep._engine.saving.resumption import Resumption
from surestep._engine.spans import Tracer
from surestep._engine.streaming.audience import Audience
from surestep._ids import task_id
from surestep._scheduling import (
    BLOCKING,
    CancelScope,
    Group,
    Scheduler,
    Semaphore,
    ThreadPool,
)
from surestep.constants import CONF
from surestep.errors import NodeError
from surestep.runtime import RunControl
from surestep.types import Durability, Send


class Concurrency(NamedTuple):
    """What ``max_concurrency`` allows a run and its subgraphs."""

    width: int | None = None
    slots: Semaphore | None = None
    pool: ThreadPool | None = None
    submit: Callable[..., object] | None = None
    """The caller's own way to run a sync run's tasks, in place of worker threads."""


class Resources(NamedTuple):
    """The objects that a run gives its nodes, and passes on to the graphs that the nodes call."""

    context: Any = None
    store: Any = None
    cache: Any = None


_UNLIMITED, _NO_RESOURCES = Concurrency(), Resources()


@attrs.define(eq=False, repr=False)
class Scope(Lazy):
    """What all the tasks of one run share. The scope is complete before the first task starts."""

    graph: Program
    topology: Topology
    scheduler: Scheduler
    config: Config
    variables: Context
    """The run's context variables. Each task starts with a copy."""
    run_subgraph: Callable[[Task, Any], Awaitable[Outcome]]
    control: RunControl
    cancellation: CancelScope
    """The cancel scope of the outermost run."""
    run_id: Any
    durability: Durability = "sync"
    resources: Resources = _NO_RESOURCES
    concurrency: Concurrency = _UNLIMITED

    outer: Task | None = None
    """The task in which the run was started, even if the run has a thread of its own."""
    parent: Task | None = None
    """The task that called this run as a subgraph."""
    is_node: bool = False
    """Whether the graph is the parent task's node, and shares keys with it. See `handback`."""
    suffix: str = ""
    """Tells this subgraph from others that the same task calls."""

    journal: Journal | None = None
    audience: Audience | None = None
    tracers: Sequence[Tracer] = ()
    probe: Callable[[str, Any, Scheduler], Awaitable[None]] | None = None

    def group(self, scheduler: Scheduler) -> Group:
        """Return a group for tasks that run side by side."""
        if self.concurrency.submit and not scheduler.is_async:
            return BLOCKING.submitting_group(self.concurrency.submit)
        return scheduler.group(width=self.concurrency.width)

    @property
    def thread_id(self) -> str | None:
        thread_id = self.config[CONF].get("thread_id")
        return None if thread_id is None else str(thread_id)

    @property
    def depth(self) -> int:
        """How many runs are around this run."""
        return self.outer.scope.depth + 1 if self.outer else 0

    @lazy
    def call_id(self) -> str:
        """Identifies this call of a subgraph. A rerun of the parent gives the same id."""
        return self.parent.id + self.suffix if self.parent else ""

    @lazy
    def ns(self) -> str:
        if self.parent is None:
            return ""
        ns = self.parent.ns + self.suffix
        return without_ids(ns) if self.graph.checkpointer is True else ns

    @lazy
    def unsaved_id(self) -> str:
        """Stands in for checkpoint ids when nothing is saved."""
        return task_id(self.call_id, "", None) if self.parent else str(uuid.uuid4())


class Step(Lazy):
    """What the tasks that are due at one checkpoint share."""

    __slots__ = (
        "alone",
        "checkpoint_id",
        "lineage",
        "number",
        "remaining",
        "scope",
        "state",
        "unshown",
    )

    questions: Sequence[str] | None = None
    """The ids of the questions that paused tasks have asked, or None if no task has paused."""

    def __init__(self, scope: Scope, state: State, last_step: int) -> None:
        self.scope, self.state = scope, state
        self.number = state.step + 1
        self.remaining = last_step - self.number
        """How many more steps the recursion limit allows."""
        self.alone = False
        """Whether the step has one task, whose writes may be merged before the step ends."""
        self.unshown: list[Task] = []
        """Tasks that have ended, but are yet to be saved and shown."""
        journal = scope.journal
        self.checkpoint_id = journal.id if journal else ""
        self.lineage: Lineage = journal.lineage if journal else NO_LINEAGE

    @lazy
    def progress(self) -> Progress:
        """The records of the step's tasks, from earlier runs and from this run's calls."""
        return Progress()

    @lazy
    def resumption(self) -> Resumption:
        parent = self.scope.parent
        return parent.step.resumption if parent else Resumption(self.scope.journal, self.progress)

    def place(self) -> dict[str, str]:
        """Return the current checkpoint id of this run and of each enclosing run, by namespace."""
        scope = self.scope
        parents = scope.parent.step.place() if scope.parent else {}
        return {**parents, scope.ns: self.checkpoint_id or scope.unsaved_id}


class Task:
    """One node's part in a step, through all its attempts."""

    # How the task ended. One of these three is set, or none if the task was cancelled.
    outcome: Outcome | None = None
    pause: BaseException | None = None
    error: BaseException | None = None

    attempt: Any
    """The latest `Attempt`, from the moment that the task begins."""
    attempts = 0
    revisit = False
    """Whether the task may have run before, so that its subgraphs and calls may have records."""
    answered = False
    """Whether the task, or any call or subgraph inside it, has used an answer."""
    handler: Handler | None = None
    """The error handler's task, which replaced this task after a failure."""
    caller: Task | None = None
    """For a call made inside a node: the task that made the call."""
    quiet = False
    """Whether the task is kept out of streams and traces."""
    slots: Semaphore | None = None
    """Under ``max_concurrency``, the task's slot, which it lends to the tasks that it waits for."""

    def __init__(self, step: Step, node: Node, index: Any, send: Send | None) -> None:
        self.step = step
        self.scope = step.scope
        self.node = node
        self.index = index
        self.send = send

    @property
    def may_retry(self) -> bool:
        """Whether a retry policy of the task, a caller or the graph may run the task again."""
        task = self
        while task.caller and not task.node.retry_policy:
            task = task.caller
        return bool(task.node.retry_policy or self.scope.graph.retry_policy)

    @property
    def pool(self) -> ThreadPool | None:
        """The pool for sync code. A call never queues behind a sync caller that waits for it."""
        caller = self.caller
        while caller and caller.attempt.scheduler.is_async:
            caller = caller.caller
        return ThreadPool(1) if caller else self.scope.concurrency.pool

    @lazy
    def id(self) -> str:
        step = self.step
        anchor = step.checkpoint_id or f"{self.scope.unsaved_id}|{step.number}"
        return step.lineage.task_id(anchor, self.node.name, self.index)

    @property
    def path(self) -> tuple[Any, ...]:
        return task_path(self.node.name, self.index)

    @property
    def triggers(self) -> tuple[str, ...]:
        return self.node.triggers if self.index is None else (PUSH,)

    @lazy
    def ns(self) -> str:
        own = f"{self.node.name}:{self.id}"
        return f"{self.scope.ns}|{own}" if self.scope.ns else own

    @lazy
    def metadata(self) -> dict[str, Any]:
        metadata = {
            **self.scope.config.get("metadata", {}),
            "langgraph_step": self.step.number,
            "langgraph_node": self.node.name,
            "langgraph_triggers": self.triggers,
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.ns,
        }
        if self.scope.ns:
            metadata["checkpoint_ns"] = self.scope.ns
        return metadata | dict(self.node.metadata) if self.node.metadata else metadata

    @lazy
    def first_attempt_time(self) -> float:
        return time.time()

    @property
    def outer(self) -> Task | None:
        """The task that waits for this task."""
        return self.caller or self.scope.parent

    def subgraph_suffix(self, number: int) -> str:
        """Return the suffix of the namespace for the task's subgraph call with this number."""
        return f"|{number}" if number else ""

    def input(self) -> Any:
        if self.send or not (view := self.node.view):
            return self.send and self.send.arg
        return view.read(self.step.state.values, self.step.remaining)

    def record(self, journal: Journal, writes: Sequence[Write]) -> None:
        """Add writes to the task's stored record."""
        step, name, index = self.step, self.node.name, self.index
        # Savers sort by this text, so it must give the order of the step's tasks.
        path = f"~{PULL}, {name}" if index is None else f"~{PUSH}, {index:>010}"
        # In memory most records are never read, so the id is computed only when a record is read.
        if journal.thread.in_memory and step.lineage is NO_LINEAGE and not self.caller:
            journal.add_writes((step.checkpoint_id, name, index), writes, path)
        else:
            journal.add_writes(self.id, writes, path)


class Handler(Task):
    """Runs a node's error handler in place of a task that has failed."""

    revisit = True

    def __init__(self, failed: Task, node: Node, error: Exception) -> None:
        super().__init__(failed.step, node, failed.index, failed.send)
        self.failed, self.failure, self.slots = (
            failed,
            NodeError(failed.node.name, error),
            failed.slots,
        )

    @lazy
    def id(self) -> str:
        return task_id(self.failed.id, self.node.name, None)

    @property
    def outer(self) -> Task:
        return self.failed


def sends_first(tasks: Sequence[Task]) -> Sequence[Task]:
    """Put a step's tasks in the order in which they are started and listed."""
    return sorted(tasks, key=lambda task: task.index is None) if len(tasks) > 1 else tasks
