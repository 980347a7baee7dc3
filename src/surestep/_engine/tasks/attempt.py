"""One `Attempt` at a task: what the node's code is given, and what that code can do.

Most nodes ask for nothing but their input, so configs and runtimes are built when they are read.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, Protocol

import attrs

from surestep._core.answers import question_id
from surestep._core.outcome import Write, known, prepare
from surestep._core.step import merge
from surestep._core.view import View
from surestep._engine.config import Config
from surestep._engine.lazy import lazy
from surestep._engine.tasks.numbering import Numbers
from surestep._engine.tasks.task import Handler, Task
from surestep._langchain.context import RUNTIME, TASK
from surestep._langchain.listeners import ProgressListener, add_listener
from surestep._scheduling import (
    Scheduler,
)
from surestep.channels.base import MISSING
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, PREVIOUS
from surestep.errors import GraphInterrupt
from surestep.runtime import ExecutionInfo, Runtime, ServerInfo
from surestep.types import Interrupt


class Calls(Protocol):
    async def close(self, error: BaseException | None) -> None:
        """Wait for the calls that an attempt has made."""


@attrs.define
class Watchdog:
    """The state of a node's timeout during one attempt."""

    counts_all: bool
    """Whether any activity of the node counts as progress, and not only its heartbeats."""
    last_beat: float
    has_expired: bool = False
    """Whether the attempt has run out of time. Its later chunks are dropped."""


class Attempt:
    finished = False
    result: Any = None
    """What the node returned, kept only for tracers and streams of messages."""
    cached = False
    returned: tuple[Any] | None = None
    """What a sync node returned in a worker thread, which a cancellation must not lose."""
    early_writes: Sequence[Write] = ()
    """Writes made while the node runs, which come before the writes that it returns."""
    used_answers: Sequence[str] = ()
    """The questions whose answers the node's own code has read."""
    calls: Calls | None = None
    watchdog: Watchdog | None = None
    home = 0
    """In a saved run, the `id` of the async task or OS thread in which the node runs."""
    has_numbers = False

    def __init__(self, task: Task, scheduler: Scheduler) -> None:
        self.task, self.scope, self.scheduler = task, task.scope, scheduler
        task.attempt = self
        self.number = task.attempts = task.attempts + 1

    def __deepcopy__(self, memo: object) -> Attempt:
        return self  # A config holds its attempt, and programs copy configs.

    @property
    def watched(self) -> bool:
        return self.watchdog is not None and self.watchdog.counts_all

    @lazy
    def numbers(self) -> Numbers:
        self.has_numbers = True
        return Numbers(self.task, is_rerun=self.task.revisit)

    def number_call(self, kind: str, name: str, arguments: Any, is_branch: bool = False) -> int:
        """Return the number by which a rerun will recognise a question, a subgraph or a call."""
        return self.numbers.of_call(kind, name, arguments, self.home, is_branch)

    # What the node's code is given

    def inheritance(self) -> Config:
        """Return the config for a graph that the node calls.

        Avoid building `config` if possible.
        """
        task = self.task
        plain = not (self.scope.tracers or task.node.metadata or self.watchdog or task.caller)
        return self.scope.config if plain else self.config

    @lazy
    def config(self) -> Config:
        scope = self.scope
        config = {**scope.config, "metadata": self.task.metadata}
        config[CONF] = {
            **scope.config[CONF],
            "checkpoint_ns": self.task.ns,
            "checkpoint_id": None,
            "checkpoint_map": self.task.step.place(),
            TASK: self,
            RUNTIME: self.runtime,
            CONFIG_KEY_CHECKPOINTER: scope.journal and scope.journal.thread.saver,
            "__pregel_task_id": self.task.id,
            "__pregel_read": self.read,
            "__pregel_read_state": self.read_state,
            "__pregel_send": self.write,
        }
        if self.task.caller and (scope.tracers or self.task.caller.attempt.watched):
            config["callbacks"] = self.task.caller.attempt.config.get("callbacks")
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
            context=scope.resources.context,
            store=scope.resources.store,
            stream_writer=self.stream,
            heartbeat=self.heartbeat,
            previous=self.task.step.state.values.get(PREVIOUS),
            execution_info=ExecutionInfo(
                self.task.step.checkpoint_id or scope.unsaved_id,
                self.task.ns,
                self.task.id,
                scope.thread_id,
                None if scope.run_id is None else str(scope.run_id),
                self.number,
                self.task.first_attempt_time,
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
                arguments[name] = self.scope.resources.store
            elif name == "previous":
                arguments[name] = self.task.step.state.values.get(PREVIOUS)
            elif isinstance(self.task, Handler):
                arguments[name] = self.task.failure
        return arguments

    # What the node's code can do

    def heartbeat(self) -> None:
        if self.watchdog:
            self.watchdog.last_beat = time.monotonic()

    def stream(self, data: Any, mode: str = "custom") -> None:
        if self.watched:
            self.heartbeat()
        if self.scope.audience and not (self.watchdog and self.watchdog.has_expired):
            self.scope.audience.emit(mode, data)

    def stream_message(self, message: Any) -> None:
        if audience := self.scope.audience:
            for tap in audience.taps:
                tap.message(audience.path, message, self.task.metadata, once=False)

    @property
    def subgraph_modes(self) -> frozenset[str]:
        """The modes in which some stream wants the chunks of subgraphs."""
        streams = self.scope.audience.streams if self.scope.audience else ()
        return frozenset(mode for stream in streams if stream.subgraphs for mode in stream.modes)

    def relay(self, namespace: Sequence[str], mode: str, data: Any) -> None:
        """Stream a chunk of a remote subgraph."""
        for stream in self.scope.audience.streams if self.scope.audience else ():
            if stream.subgraphs and mode in stream.modes:
                stream.put((*self.task.ns.split("|"), *namespace), mode, data)

    def write(self, writes: Sequence[Write]) -> None:
        """Add to the node's writes. They count only if the node succeeds."""
        if self.watched:
            self.heartbeat()
        topology = self.scope.topology
        sent = self.__dict__.setdefault("early_writes", [])
        sent += prepare(topology, known(topology, self.task.node.name, writes))

    def read(self, keys: str | Sequence[str], fresh: bool = False) -> Any:
        """Read keys of the state: if ``fresh``, with the writes made through `write`."""
        topology, values = self.scope.topology, self.task.step.state.values
        if fresh and (sent := self._writes_so_far()):
            values = merge(topology, values, sent, fade=False)[0]
        if isinstance(keys, str):
            return View(topology.channels, keys).pick(values) if keys in topology.channels else None
        return View(topology.channels, [k for k in keys if k in topology.channels]).pick(values)

    def read_state(self) -> Any:
        """Return the state that an edge would give this node, even if a Send started the node."""
        if view := self.task.node.view:
            return view.read(self.task.step.state.values, self.task.step.remaining)
        return self.task.caller.attempt.read_state() if self.task.caller else {}

    def _writes_so_far(self) -> list[Write]:
        return [
            *(self.task.caller.attempt._writes_so_far() if self.task.caller else ()),
            *self.early_writes,
        ]

    def ask(self, question: Any, schema: dict[str, Any] | None) -> Any:
        """Return the answer that was given to this very question, or pause the task."""
        task, number = self.task, self.number_call("question", "interrupt", question)
        id = task.step.lineage.aliases.get(f"{task.id}?{number}") or question_id(task.id, number)
        answer = task.step.resumption.find(id)
        if answer is MISSING:
            raise GraphInterrupt((Interrupt(question, id, response_schema=schema),))
        self.used_answers = [*self.used_answers, id]
        waiter: Task | None = task
        while waiter:
            waiter.answered, waiter = True, waiter.outer
        return answer
