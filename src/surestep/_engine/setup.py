"""The settings of one run: its own, its graph's, and those it takes from the run around it."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Collection, Sequence
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

import attrs

from surestep._context import CURRENT_CONFIG, RUNTIME
from surestep._core.schema import is_model
from surestep._core.topology import Topology
from surestep._core.view import View
from surestep._engine.config import DEFAULT_RECURSION_LIMIT, inherit, resolve
from surestep._engine.lazy import lazy
from surestep._engine.messages import Tap
from surestep._engine.options import DEFAULTS, Options
from surestep._engine.program import Program, breakpoints, without_ids
from surestep._engine.stream import Printer, Stream
from surestep._langchain.bases import var_child_runnable_config
from surestep._langchain.listeners import add_listener
from surestep._scheduling import Lane, Scheduler, Slots
from surestep._spans import Tracer, tracers
from surestep.checkpoint.base.id import task_id
from surestep.constants import CONF
from surestep.errors import GraphRecursionError
from surestep.runtime import RunControl
from surestep.types import Durability

if TYPE_CHECKING:
    from surestep._engine.task import Task

MAX_DEPTH = 100
RETRYING = "__pregel_retrying"
"""The ``configurable`` key by which a supervisor says that it is running ``run_id`` again."""
PROBE = "__probe"
"""The ``configurable`` key of ``async probe(action, run, task, scheduler)``.

The engine awaits it at each action of the specification, in subgraphs too. Verification uses it
to record traces, and to choose the order in which tasks start and finish.
"""


class _Lazy:
    """Gives a class with slots a ``__dict__``, for its `lazy` attributes."""


# Slots make reading an attribute three times cheaper, and each step reads dozens.
@attrs.define(init=False, eq=False, repr=False)
class Setup(_Lazy):
    graph: Program = attrs.field(init=False)
    topology: Topology = attrs.field(init=False)
    scheduler: Scheduler = attrs.field(init=False)
    config: dict[str, Any] = attrs.field(init=False)
    variables: Context = attrs.field(init=False)
    """The context variables that each task starts with a copy of."""
    output_view: View = attrs.field(init=False)
    shown_view: View = attrs.field(init=False)
    """The keys in its chunks: its output's, unless it is itself being streamed."""
    control: RunControl = attrs.field(init=False)
    name: str = attrs.field(init=False)
    limit: int = attrs.field(init=False)
    thread_id: str | None = attrs.field(init=False)
    run_id: Any = attrs.field(init=False)
    span_id: Any = attrs.field(init=False)
    interrupt_before: Collection[str] = attrs.field(init=False)
    interrupt_after: Collection[str] = attrs.field(init=False)
    durability: Durability = "sync"
    context: Any = None
    store: Any = None
    cache: Any = None

    parent: Task | None = None
    """The task whose subgraph this run is."""
    outer: Task | None = None
    """The task that this run was started in, even if it has a thread of its own."""
    depth: int = 0
    suffix: str = ""
    """Tells this subgraph from others that the same task calls."""

    # For ``max_concurrency``.
    width: int | None = None
    slots: Slots | None = None
    lane: Lane | None = None

    # Who is listening.
    streams: Sequence[Stream] = ()
    modes: frozenset[str] = frozenset()
    taps: Sequence[Tap] = ()
    tracers: Sequence[Tracer] = ()
    probe: Any = None
    watching: bool = False
    """Whether there is a stream or a probe."""
    detailed: bool = False
    """Whether some stream shows tasks or checkpoints."""

    def __init__(
        self,
        graph: Program,
        config: Any,
        scheduler: Scheduler,
        options: Options = DEFAULTS,
        node_of: Task | None = None,
    ) -> None:
        """``node_of`` is the task to run for, if the graph is itself a node."""
        self.__attrs_init__()
        self.graph, self.scheduler = graph, scheduler
        self.topology = graph.topology
        self.output_view = self.shown_view = graph.topology.output
        outer: Task | None
        if node_of:
            self.config, outer, nested = inherit(graph.config, node_of), node_of, True
        else:
            self.config, outer, nested = resolve(graph.config, config)
        config, configurable = self.config, self.config[CONF]
        self.name = config.pop("run_name", None) or graph.name
        self.span_id = config.pop("run_id", None)
        self.run_id = configurable.get("run_id", self.span_id)
        self.limit = config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        if self.limit < 1:
            raise ValueError("recursion_limit must be at least 1")
        thread_id = configurable.get("thread_id")
        self.thread_id = None if thread_id is None else str(thread_id)
        if PROBE in configurable:
            self.probe, self.watching = configurable[PROBE], True

        control = options.control
        around: Any = outer.run if outer else configurable.get(RUNTIME)
        if around:
            self.context, self.store = around.context, around.store
            control = control or around.control
        self.control = control or RunControl()
        if outer:
            self._enter(outer, nested=nested)
            if nested and not node_of:
                self.suffix = outer.subgraph_suffix()
        if self.store is None or (graph.store is not None and not nested):
            self.store = graph.store
        if graph.cache is not None:
            self.cache = graph.cache
        self.interrupt_before = graph.interrupt_before_nodes
        self.interrupt_after = graph.interrupt_after_nodes
        if options is not DEFAULTS or graph.debug:
            self._apply(options)
        width = config.get("max_concurrency")
        if width is not None and width != self.width:
            if width < 1:
                raise ValueError("max_concurrency must be at least 1")
            self.width, self.slots, self.lane = width, Slots(width), Lane(width)
        if node_of and not graph.config and not node_of.watched:
            self.tracers = node_of.run.tracers
        else:
            for tracer in tracers:
                if tracer.listens(config):
                    self.tracers = [*self.tracers, tracer]
        self.variables = copy_context()
        self.variables.run(var_child_runnable_config.set, CURRENT_CONFIG)

    def _apply(self, options: Options) -> None:
        graph, topology = self.graph, self.topology
        if options.context is not None:
            self.context = _as_context(graph.context_schema, options.context)
        if options.durability:
            self.durability = options.durability
        if options.interrupt_before:
            self.interrupt_before = breakpoints(topology, options.interrupt_before)
        if options.interrupt_after:
            self.interrupt_after = breakpoints(topology, options.interrupt_after)
        if options.output_keys is not None:
            self.output_view = self.shown_view = View(topology.channels, options.output_keys)
        debug = graph.debug if options.debug is None else options.debug
        if modes := ("updates", "values") if debug else options.print_mode:
            self.connect(Printer(modes, subgraphs=options.subgraphs))

    def _enter(self, task: Task, *, nested: bool) -> None:
        around = task.run
        self.outer, self.depth = task, around.depth + 1
        if self.depth > MAX_DEPTH:
            raise GraphRecursionError(
                f"Graphs are nested more than {MAX_DEPTH} deep at node {task.node.name!r}. "
                "Does a graph call itself without end?"
            )
        for stream in around.streams:
            if stream.subgraphs:
                self.connect(stream)
        if nested:
            self.parent, self.durability, self.cache = task, around.durability, around.cache
            self.width, self.slots, self.lane = around.width, around.slots, around.lane
        if self.scheduler.is_async and not task.scheduler.is_async:
            self.lane = Lane(self.width or 64)  # the caller waits in a thread of the shared lane

    def connect(self, stream: Stream) -> None:
        self.streams, self.watching = [*self.streams, stream], True
        self.modes |= stream.modes
        self.detailed = not self.modes.isdisjoint(("tasks", "checkpoints", "debug"))
        if stream.tap:
            self.taps = [*self.taps, stream.tap]
            add_listener(self.config, stream.tap.listener)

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
    def path(self) -> tuple[str, ...]:
        return tuple(self.ns.split("|")) if self.ns else ()

    @lazy
    def seed(self) -> str:
        """Stands in for checkpoint ids when nothing is saved."""
        return task_id(self.call_id, "", None) if self.parent else str(uuid.uuid4())


def _as_context(schema: Any, context: Any) -> Any:
    record = isinstance(schema, type) and (
        dataclasses.is_dataclass(schema) or attrs.has(schema) or is_model(schema)
    )
    return schema(**context) if record and isinstance(context, dict) else context
