"""One attempt at one node, and all that code inside it may ask for.

Most nodes ask for nothing, so a task is four references, and the rest is built when read.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from surestep._context import RUNTIME, TASK
from surestep._core import records
from surestep._core.outcome import Outcome, Write, known, prepare
from surestep._core.step import merge
from surestep._core.topology import Node
from surestep._core.view import View
from surestep._engine.answering import find_answer
from surestep._engine.config import Config
from surestep._engine.lazy import lazy
from surestep._langchain.listeners import ProgressListener, add_listener
from surestep._scheduling import Scheduler, Slots
from surestep.channels.base import MISSING
from surestep.checkpoint.base.id import digest, task_id
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, PREVIOUS
from surestep.errors import GraphBubbleUp, GraphInterrupt, NodeError
from surestep.runtime import ExecutionInfo, Runtime, ServerInfo
from surestep.types import Interrupt, Send

if TYPE_CHECKING:
    from surestep._engine.calls import Calls
    from surestep._engine.run import Run


def sends_first(tasks: Sequence[Task]) -> Sequence[Task]:
    """Put a step's tasks in the order in which they are started and listed."""
    return sorted(tasks, key=lambda task: task.index is None) if len(tasks) > 1 else tasks


class Task:
    # How it ended: with one of these three, or not at all if it was cancelled.
    outcome: Outcome | None = None
    pause: GraphBubbleUp | None = None
    error: BaseException | None = None

    finished = False
    attempt = 1
    revisit = False
    """Whether it may have been started before, so that its subgraphs and calls left records."""
    caller: Task | None = None
    """For a call made inside a node: the task that made it."""
    depth = 0
    """How many callers it has."""
    quiet = False
    """Whether it is kept out of streams and traces."""
    cached = False
    asked: Sequence[str] = ()
    """The questions whose answers it has used."""
    answered = False
    """Whether it, or anything inside it, has used an answer."""
    result: Any = None
    """What it returned, kept only for a stream of messages."""
    sent: Sequence[Write] = ()
    """Writes made while it runs, which come before those that it returns."""
    failure: NodeError | None = None
    """For a handler: what it is handling."""
    handled: Exception | None = None
    standin: Task | None = None
    """For a node that has failed: the task of its handler."""
    calls: Calls | None = None
    slots: Slots | None = None
    """Under ``max_concurrency``: its own slot, which it lends to the tasks that it waits for."""
    watched = False
    """Whether all that it does counts as a sign of life."""
    last_beat = 0.0
    expired = False
    """Whether it has run out of time, so that nothing more that it says is heard."""
    scheduler: Scheduler

    def __init__(self, run: Run, node: Node, index: Any, send: Send | None) -> None:
        self.run = run
        self.node = node
        self.index = index
        self.send = send
        self.step = run.state.step + 1
        self.anchor = run.anchor

    def __deepcopy__(self, memo: object) -> Task:
        return self  # a config holds its task, and programs copy configs

    def again(self, node: Node | None = None) -> Task:
        """Return a clean task in this one's place: its next attempt, or its handler."""
        task = type(self)(self.run, node or self.node, self.index, self.send)
        task.caller, task.depth, task.quiet = self.caller, self.depth, self.quiet
        task.slots, task.revisit = self.slots, True
        if node is None:
            task.attempt, task.failure = self.attempt + 1, self.failure
            task.first_attempt_time = self.first_attempt_time
            task.id = self.id
        else:
            task.id = task_id(self.id, node.name, None)
        return task

    @lazy
    def id(self) -> str:
        anchor = self.anchor or f"{self.run.seed}|{self.step}"
        return records.due_id(self.run.state, anchor, self.node.name, self.index)

    @property
    def path(self) -> tuple[Any, ...]:
        return records.task_path(self.node.name, self.index)

    @property
    def triggers(self) -> tuple[str, ...]:
        return self.node.triggers if self.index is None else (records.PUSH,)

    @lazy
    def ns(self) -> str:
        own = f"{self.node.name}:{self.id}"
        return f"{self.run.ns}|{own}" if self.run.ns else own

    @lazy
    def first_attempt_time(self) -> float:
        return time.time()

    @lazy
    def _counters(self) -> dict[str, Iterator[int]]:
        return {"question": count(), "subgraph": count(), "call": count()}

    def number(self, what: str) -> int:
        """Count questions, subgraphs or calls. A rerun recognises each by its number."""
        return next(self._counters[what])

    def subgraph_suffix(self) -> str:
        number = self.number("subgraph")
        return f"|{number}" if number else ""

    def input(self) -> Any:
        if self.send:
            return self.send.arg
        assert self.node.view
        return self.node.view.read(self.run.state.values, self.run.stop - self.step)

    def inheritance(self) -> Config:
        """Return the config for a graph that is called here, without building our own if we can."""
        plain = not (self.run.tracers or self.node.metadata or self.watched or self.caller)
        return self.run.config if plain else self.config

    @lazy
    def metadata(self) -> dict[str, Any]:
        metadata = {
            **self.run.config.get("metadata", {}),
            "langgraph_step": self.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": self.triggers,
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.ns,
        }
        if self.run.ns:
            metadata["checkpoint_ns"] = self.run.ns
        return metadata | dict(self.node.metadata) if self.node.metadata else metadata

    @lazy
    def config(self) -> Config:
        run = self.run
        config = {**run.config, "metadata": self.metadata}
        config[CONF] = {
            **run.config[CONF],
            "checkpoint_ns": self.ns,
            "checkpoint_id": None,
            "checkpoint_map": run.checkpoint_map(),
            TASK: self,
            RUNTIME: self.runtime,
            CONFIG_KEY_CHECKPOINTER: run.journal and run.journal.storage.saver,
            "__pregel_task_id": self.id,
            "__pregel_read": self.read,
            "__pregel_read_state": self.read_state,
            "__pregel_send": self.write,
        }
        if self.caller and (run.tracers or self.caller.watched):
            config["callbacks"] = self.caller.config.get("callbacks")
        if self.watched:
            add_listener(config, ProgressListener(self.heartbeat))
        return config

    @lazy
    def runtime(self) -> Runtime[Any]:
        run = self.run
        configurable = run.config[CONF]
        server = None
        assistant, graph = configurable.get("assistant_id"), configurable.get("graph_id")
        user = configurable.get("langgraph_auth_user")
        if assistant is not None or graph is not None or user is not None:
            server = ServerInfo(str(assistant or ""), str(graph or ""), user)
        return Runtime(
            context=run.context,
            store=run.store,
            stream_writer=self.stream,
            heartbeat=self.heartbeat,
            previous=run.state.values.get(PREVIOUS),
            execution_info=ExecutionInfo(
                run.state.id or run.seed,
                self.ns,
                self.id,
                run.thread_id,
                None if run.root.run_id is None else str(run.root.run_id),
                self.attempt,
                self.first_attempt_time,
            ),
            server_info=server,
            control=run.control,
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
                arguments[name] = self.run.store
            elif name == "previous":
                arguments[name] = self.run.state.values.get(PREVIOUS)
            elif self.failure:
                arguments[name] = self.failure
        return arguments

    def heartbeat(self) -> None:
        self.last_beat = time.monotonic()

    def stream(self, data: Any, mode: str = "custom") -> None:
        if self.watched:
            self.heartbeat()
        if not self.expired:
            self.run.emit(mode, data)

    def write(self, writes: Sequence[Write]) -> None:
        """Add to the node's writes. They count only if it goes on to succeed."""
        if self.watched:
            self.heartbeat()
        topology = self.run.topology
        sent = self.__dict__.setdefault("sent", [])
        sent += prepare(topology, known(topology, self.node.name, writes))

    def read(self, keys: str | Sequence[str], fresh: bool = False) -> Any:
        """Read keys of the state: if ``fresh``, with the writes made through `write`."""
        topology, values = self.run.topology, self.run.state.values
        if fresh and (sent := self.writes_so_far()):
            values = merge(topology, values, sent, fade=False)[0]
        if isinstance(keys, str):
            return View(topology.channels, keys).pick(values) if keys in topology.channels else None
        return View(topology.channels, [k for k in keys if k in topology.channels]).pick(values)

    def read_state(self) -> Any:
        """Return the state as an edge would give it to this node, even if it was sent here."""
        if self.node.view:
            return self.node.view.read(self.run.state.values, self.run.stop - self.step)
        return self.caller.read_state() if self.caller else {}

    def writes_so_far(self) -> list[Write]:
        return [*(self.caller.writes_so_far() if self.caller else ()), *self.sent]

    def ask(self, question: Any, schema: dict[str, Any] | None) -> Any:
        """Return the answer that was given to this very question, or pause the task."""
        place = f"{self.id}?{self.number('question')}"
        id = self.run.state.inherited.get(place) or digest(place)
        answer = find_answer(self.run.root, id)
        if answer is MISSING:
            raise GraphInterrupt((Interrupt(question, id, response_schema=schema),))
        self.asked = [*self.asked, id]
        task: Task | None = self
        while task:
            task.answered = True
            task = task.caller or task.run.parent
        return answer
