"""A `Task`, which is one attempt at one node, and what it runs within: a `Step` and a `Scope`.

They point outwards only, and none knows the loop. Most nodes ask for nothing but their input,
so ids, configs and runtimes are built when they are read.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import Context
from itertools import count
from typing import Any, NamedTuple, Protocol

import attrs

from surestep._core.answers import question_id
from surestep._core.lineage import NO_LINEAGE, Lineage
from surestep._core.outcome import Outcome, Write, known, prepare
from surestep._core.records import PULL, PUSH, Progress, task_path
from surestep._core.step import State, merge
from surestep._core.topology import Node, Topology
from surestep._core.view import View
from surestep._engine.config import Config
from surestep._engine.lazy import Lazy, lazy
from surestep._engine.program import Program, without_ids
from surestep._engine.saving.journal import Journal
from surestep._engine.saving.resumption import Resumption
from surestep._engine.spans import Tracer
from surestep._engine.streaming.audience import Audience
from surestep._engine.tasks.numbering import Numbering
from surestep._fingerprint import digest_arguments
from surestep._ids import task_id
from surestep._langchain.context import RUNTIME, TASK
from surestep._langchain.listeners import ProgressListener, add_listener
from surestep._scheduling import (
    BLOCKING,
    CancelScope,
    Group,
    Scheduler,
    Semaphore,
    ThreadPool,
    current_scheduler,
)
from surestep.channels.base import MISSING
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, PREVIOUS
from surestep.errors import GraphInterrupt, NodeError
from surestep.runtime import ExecutionInfo, RunControl, Runtime, ServerInfo
from surestep.types import Durability, Interrupt, Send


class Concurrency(NamedTuple):
    """What ``max_concurrency`` allows a run and its subgraphs."""

    width: int | None = None
    slots: Semaphore | None = None
    pool: ThreadPool | None = None


_UNLIMITED = Concurrency()


@attrs.define(eq=False, repr=False)
class Scope(Lazy):
    """What all the tasks of one run share. It is settled before the first of them starts."""

    graph: Program
    topology: Topology
    scheduler: Scheduler
    config: Config
    variables: Context
    """The context variables that each task starts with a copy of."""
    run_subgraph: Callable[[Task, Any], Awaitable[Outcome]]
    control: RunControl
    cancellation: CancelScope
    """The outermost run's."""
    thread_id: str | None
    run_id: Any
    durability: Durability = "sync"
    context: Any = None
    store: Any = None
    cache: Any = None
    concurrency: Concurrency = _UNLIMITED
    submit: Callable[..., object] | None = None
    """The caller's own way to run a sync run's tasks, in place of worker threads."""

    outer: Task | None = None
    """The task that the run was started in, even if it has a thread of its own."""
    parent: Task | None = None
    """The task whose subgraph the run is."""
    is_node: bool = False
    """Whether it is that task's node itself, and shares keys with its parent. See `handback`."""
    suffix: str = ""
    """Tells this subgraph from others that the same task calls."""
    depth: int = 0

    journal: Journal | None = None
    audience: Audience | None = None
    tracers: Sequence[Tracer] = ()
    probe: Callable[[str, Any, Scheduler], Awaitable[None]] | None = None

    def group(self, scheduler: Scheduler) -> Group:
        """Return a group for tasks that run side by side."""
        if self.submit and not scheduler.is_async:
            return BLOCKING.submitting_group(self.submit)
        return scheduler.group(width=self.concurrency.width)

    @lazy
    def call_id(self) -> str:
        """Which call of a subgraph this is. A rerun of the parent makes the same call."""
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
    """Once any of its tasks has paused: the ids of what they have asked."""

    def __init__(self, scope: Scope, state: State, last_step: int) -> None:
        self.scope, self.state = scope, state
        self.number = state.step + 1
        self.remaining = last_step - self.number
        """How many more steps the recursion limit allows."""
        self.alone = False
        """Whether it has one task, whose writes may be merged before it is over."""
        self.unshown: list[Task] = []
        """Tasks that have ended, but are yet to be saved and shown."""
        journal = scope.journal
        self.checkpoint_id = journal.id if journal else ""
        self.lineage: Lineage = journal.lineage if journal else NO_LINEAGE

    @lazy
    def progress(self) -> Progress:
        """What is known of its tasks, from earlier runs and from calls made in this one."""
        return Progress()

    @lazy
    def resumption(self) -> Resumption:
        parent = self.scope.parent
        return parent.step.resumption if parent else Resumption(self.scope.journal, self.progress)

    def place(self) -> dict[str, str]:
        """Return where the run and those around it stand."""
        scope = self.scope
        parents = scope.parent.step.place() if scope.parent else {}
        return {**parents, scope.ns: self.checkpoint_id or scope.unsaved_id}


class Calls(Protocol):
    async def close(self, error: BaseException | None) -> None:
        """Wait for the calls that a task has made."""


class Task:
    # How it ended: with one of these three, or not at all if it was cancelled.
    outcome: Outcome | None = None
    pause: BaseException | None = None
    error: BaseException | None = None
    finished = False
    result: Any = None
    """What it returned, kept only for tracers and streams of messages."""
    cached = False
    returned: tuple[Any] | None = None
    """What its sync node returned in a worker thread, which a cancellation must not lose."""

    # Where it stands among other tasks.
    caller: Task | None = None
    """For a call made inside a node: the task that made it."""
    depth = 0
    """How many callers it has."""
    calls: Calls | None = None
    subgraphs: Sequence[Semaphore] = ()
    """One for each graph that its code has invoked, which is released when that run has closed."""
    quiet = False
    """Whether it is kept out of streams and traces."""
    slots: Semaphore | None = None
    """Under ``max_concurrency``: its own slot, which it lends to the tasks that it waits for."""
    scheduler: Scheduler
    home = 0
    """If it is saved: the `id` of the async task or OS thread in which its node runs."""
    numberings: Mapping[str, Numbering] = {}
    """For each kind of call that it has made concurrently, in this attempt or an earlier one."""

    # What it has done.
    revisit = False
    """Whether it may have been started before, so that its subgraphs and calls left records."""
    used_answers: Sequence[str] = ()
    """The questions whose answers it has used."""
    answered = False
    """Whether it, or anything inside it, has used an answer."""
    early_writes: Sequence[Write] = ()
    """Writes made while it runs, which come before those that it returns."""

    # For its policies.
    attempt = 1
    original: Task | None = None
    """For a later attempt or a handler: the task that the step knows."""
    failure: NodeError | None = None
    """For a handler: what it is handling."""
    handled_error: Exception | None = None
    handler_task: Task | None = None
    """For a node that has failed: its error, and the task of its handler."""
    watched = False
    """Whether all that it does counts as progress, for an idle timeout."""
    last_beat = 0.0
    expired = False
    """Whether it has run out of time, so that nothing more that it says is heard."""

    def __init__(self, step: Step, node: Node, index: Any, send: Send | None) -> None:
        self.step = step
        self.scope = step.scope
        self.node = node
        self.index = index
        self.send = send

    def __deepcopy__(self, memo: object) -> Task:
        return self  # A config holds its task, and programs copy configs.

    def again(self, node: Node | None = None) -> Task:
        """Return a clean task in this one's place: its next attempt, or its handler."""
        task = type(self)(self.step, node or self.node, self.index, self.send)
        task.caller, task.depth, task.quiet = self.caller, self.depth, self.quiet
        task.slots, task.revisit, task.original = self.slots, True, self.original or self
        if node is None:
            task.attempt, task.failure = self.attempt + 1, self.failure
            task.first_attempt_time = self.first_attempt_time
            task.id = self.id
        else:
            task.id = task_id(self.id, node.name, None)
        return task

    @property
    def may_retry(self) -> bool:
        """Whether a retry policy may run it again: its own, a caller's or the graph's."""
        task = self
        while task.caller and not task.node.retry_policy:
            task = task.caller
        return bool(task.node.retry_policy or self.scope.graph.retry_policy)

    # Identity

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
    def _counters(self) -> dict[str, Iterator[int]]:
        return {"question": count(), "subgraph": count(), "call": count(), "ending": count()}

    def number(self, what: str) -> int:
        """Count questions, subgraphs, calls or endings. A rerun knows each by its number."""
        return next(self._counters[what])

    def number_call(self, what: str, name: str, arguments: Any) -> int:
        """Like `number`, but concurrent calls keep their numbers in any order. See `numbering`."""
        journal = self.scope.journal
        # If nothing is saved, only a retry meets anything again, and that is the results of calls.
        if not (journal or (what == "call" and self.may_retry)):
            return self.number(what)
        is_own = id(current_scheduler().caller()) == self.home
        if not (numbering := self.numberings.get(what)):
            if is_own and not (self.revisit and self.step.progress.notes):
                return self.number(what)
            anchor, notes = f"{self.id}|{what}", self.step.progress.notes
            numbering = Numbering(anchor, self._counters[what], notes, journal)
            # Threads may race.
            numbering = vars(self).setdefault("numberings", {}).setdefault(what, numbering)
        if not is_own or (number := numbering.take_unnoted()) is None:
            number = numbering.take(name, digest_arguments(arguments))
        self.check_numbers()
        return number

    def check_numbers(self) -> None:
        if any(numbering.has_erred for numbering in [*self.numberings.values()]):
            raise RuntimeError(
                f"Node {self.node.name!r} made its concurrent calls in another order than before, "
                "and a new one was given the result or answer of an earlier one. Continue thread "
                f"{self.scope.thread_id!r} with None as the input, and both are made afresh."
            )

    def subgraph_suffix(self, arguments: Any) -> str:
        number = self.number_call("subgraph", "graph", arguments)
        return f"|{number}" if number else ""

    @property
    def pool(self) -> ThreadPool | None:
        """Where its sync code runs: never behind a caller that holds a thread and waits for it."""
        caller = self.caller
        while caller and caller.scheduler.is_async:
            caller = caller.caller
        return ThreadPool(1) if caller else self.scope.concurrency.pool

    def record(self, journal: Journal, writes: Sequence[Write]) -> None:
        """Add to what is stored about it."""
        step, name, index = self.step, self.node.name, self.index
        # Savers sort by this text, so it must give the order of the step's tasks.
        path = f"~{PULL}, {name}" if index is None else f"~{PUSH}, {index:>010}"
        # In memory most records are never read, so the id is worked out only if this one is.
        if journal.thread.in_memory and step.lineage is NO_LINEAGE and not self.caller:
            journal.add_writes((step.checkpoint_id, name, index), writes, path)
        else:
            journal.add_writes(self.id, writes, path)

    # What its code is given

    def input(self) -> Any:
        if self.send or not (view := self.node.view):
            return self.send and self.send.arg
        return view.read(self.step.state.values, self.step.remaining)

    def inheritance(self) -> Config:
        """Return the config for a graph that is called here, without building our own if we can."""
        plain = not (self.scope.tracers or self.node.metadata or self.watched or self.caller)
        return self.scope.config if plain else self.config

    @lazy
    def first_attempt_time(self) -> float:
        return time.time()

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
    def config(self) -> Config:
        scope = self.scope
        config = {**scope.config, "metadata": self.metadata}
        config[CONF] = {
            **scope.config[CONF],
            "checkpoint_ns": self.ns,
            "checkpoint_id": None,
            "checkpoint_map": self.step.place(),
            TASK: self,
            RUNTIME: self.runtime,
            CONFIG_KEY_CHECKPOINTER: scope.journal and scope.journal.thread.saver,
            "__pregel_task_id": self.id,
            "__pregel_read": self.read,
            "__pregel_read_state": self.read_state,
            "__pregel_send": self.write,
        }
        if self.caller and (scope.tracers or self.caller.watched):
            config["callbacks"] = self.caller.config.get("callbacks")
        if self.watched:
            add_listener(config, ProgressListener(self.heartbeat))
        return config

    @lazy
    def runtime(self) -> Runtime[Any]:
        scope, server = self.scope, None
        configurable = scope.config[CONF]
        assistant, graph = configurable.get("assistant_id"), configurable.get("graph_id")
        user = configurable.get("langgraph_auth_user")
        if assistant is not None or graph is not None or user is not None:
            server = ServerInfo(str(assistant or ""), str(graph or ""), user)
        return Runtime(
            context=scope.context,
            store=scope.store,
            stream_writer=self.stream,
            heartbeat=self.heartbeat,
            previous=self.step.state.values.get(PREVIOUS),
            execution_info=ExecutionInfo(
                self.step.checkpoint_id or scope.unsaved_id,
                self.ns,
                self.id,
                scope.thread_id,
                None if scope.run_id is None else str(scope.run_id),
                self.attempt,
                self.first_attempt_time,
            ),
            server_info=server,
            control=scope.control,
        )

    def arguments(self, wants: Sequence[str]) -> dict[str, Any]:
        """Return the values of the parameters that the engine fills in."""
        arguments: dict[str, Any] = {}
        for name in wants:
            if name == "config":
                arguments[name] = self.config
            elif name == "writer":
                arguments[name] = self.stream
            elif name == "runtime":
                arguments[name] = self.runtime
            elif name == "store":
                arguments[name] = self.scope.store
            elif name == "previous":
                arguments[name] = self.step.state.values.get(PREVIOUS)
            elif self.failure:
                arguments[name] = self.failure
        return arguments

    # What its code can do

    def heartbeat(self) -> None:
        self.last_beat = time.monotonic()

    def stream(self, data: Any, mode: str = "custom") -> None:
        if self.watched:
            self.heartbeat()
        if self.scope.audience and not self.expired:
            self.scope.audience.emit(mode, data)

    def stream_message(self, message: Any) -> None:
        if audience := self.scope.audience:
            for tap in audience.taps:
                tap.message(audience.path, message, self.metadata, once=False)

    @property
    def subgraph_modes(self) -> frozenset[str]:
        """The modes in which some stream wants the chunks of subgraphs."""
        streams = self.scope.audience.streams if self.scope.audience else ()
        return frozenset(mode for stream in streams if stream.subgraphs for mode in stream.modes)

    def relay(self, namespace: Sequence[str], mode: str, data: Any) -> None:
        """Stream a chunk of a subgraph that runs somewhere else."""
        for stream in self.scope.audience.streams if self.scope.audience else ():
            if stream.subgraphs and mode in stream.modes:
                stream.put((*self.ns.split("|"), *namespace), mode, data)

    def write(self, writes: Sequence[Write]) -> None:
        """Add to the node's writes. They count only if it goes on to succeed."""
        if self.watched:
            self.heartbeat()
        topology = self.scope.topology
        sent = self.__dict__.setdefault("early_writes", [])
        sent += prepare(topology, known(topology, self.node.name, writes))

    def read(self, keys: str | Sequence[str], fresh: bool = False) -> Any:
        """Read keys of the state: if ``fresh``, with the writes made through `write`."""
        topology, values = self.scope.topology, self.step.state.values
        if fresh and (sent := self._writes_so_far()):
            values = merge(topology, values, sent, fade=False)[0]
        if isinstance(keys, str):
            return View(topology.channels, keys).pick(values) if keys in topology.channels else None
        return View(topology.channels, [k for k in keys if k in topology.channels]).pick(values)

    def read_state(self) -> Any:
        """Return the state as an edge would give it to this node, even if it was sent here."""
        if view := self.node.view:
            return view.read(self.step.state.values, self.step.remaining)
        return self.caller.read_state() if self.caller else {}

    def _writes_so_far(self) -> list[Write]:
        return [*(self.caller._writes_so_far() if self.caller else ()), *self.early_writes]

    def ask(self, question: Any, schema: dict[str, Any] | None) -> Any:
        """Return the answer that was given to this very question, or pause the task."""
        number = self.number_call("question", "interrupt", question)
        id = self.step.lineage.aliases.get(f"{self.id}?{number}") or question_id(self.id, number)
        answer = self.step.resumption.find(id)
        if answer is MISSING:
            raise GraphInterrupt((Interrupt(question, id, response_schema=schema),))
        self.used_answers = [*self.used_answers, id]
        task: Task | None = self
        while task:
            task.answered = (task.original or task).answered = True
            task = task.caller or task.scope.parent
        return answer


def sends_first(tasks: Sequence[Task]) -> Sequence[Task]:
    """Put a step's tasks in the order in which they are started and listed."""
    return sorted(tasks, key=lambda task: task.index is None) if len(tasks) > 1 else tasks
