"""Works out a run's `Scope`: from its call, its graph, and the run around it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import Any
from warnings import warn

from surestep._core.outcome import Outcome
from surestep._core.view import View
from surestep._engine.config import Config, configurable_of, merge_configs
from surestep._engine.options import DEFAULTS, Options, read_options
from surestep._engine.program import Program
from surestep._engine.spans import tracers
from surestep._engine.streaming.audience import Audience
from surestep._engine.streaming.stream import Printer, Stream
from surestep._engine.tasks.numbering import RENEWAL, renewal_suffix
from surestep._engine.tasks.task import Concurrency, Resources, Scope, Task
from surestep._langchain.bases import var_child_runnable_config
from surestep._langchain.context import RUNTIME, TASK, LazyConfig, current_attempt
from surestep._langchain.listeners import add_listener
from surestep._scheduling import Scheduler, Semaphore, ThreadPool
from surestep._values.records import is_record_class
from surestep.constants import CONF
from surestep.errors import GraphRecursionError
from surestep.runtime import RunControl

MAX_DEPTH = 100

PROBE = "__probe"
"""The ``configurable`` key of ``async probe(action, run_or_task, scheduler)``.

The engine awaits it at each action of the specification, in subgraphs too, and does nothing else
differently. Verification uses it to record traces, and to choose the order of tasks.
"""

OWN_THREADS = "__pregel_own_threads"
"""The ``configurable`` key that gives a run worker threads of its own.

Runs that wait for each other could otherwise hold all the threads of the shared pool.
"""

_CACHE, _DURABILITY, _SUBMIT = "__pregel_cache", "__pregel_durability", "__pregel_runner_submit"
_PRIVATE_KEYS = frozenset({PROBE, OWN_THREADS, _CACHE, _DURABILITY, _SUBMIT})
_ADDRESS = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map"}
_LABELS = _ADDRESS - {"checkpoint_map"} | {"task_id", "run_id", "assistant_id", "graph_id"}


def make_scope(
    graph: Program,
    config: Any,
    scheduler: Scheduler,
    run_subgraph: Callable[[Task, Any], Awaitable[Outcome]],
    options: Options = DEFAULTS,
    node_of: Task | None = None,
    input: Any = None,
) -> Scope:
    """Build a run's scope. If the graph is itself a node, ``node_of`` is that node's task."""
    outer: Task | None
    parent: Task | None
    if node_of:
        inherited = node_of.attempt.inheritance()
        config = merge_configs(graph.config, inherited) if graph.config else inherited.copy()
        outer = parent = node_of
    else:
        config, outer, parent = _resolve(graph.config, config)
    configurable = config[CONF]
    around: Any = outer.scope if outer else configurable.get(RUNTIME)
    scope = Scope(
        graph,
        graph.topology,
        scheduler,
        config,
        copy_context(),
        run_subgraph,
        options.control or (around and around.control) or RunControl(),
        parent.scope.cancellation if parent else scheduler.cancel_scope(),
        parent.scope.run_id if parent else configurable.get("run_id", config.get("run_id")),
    )
    if outer:
        _nest(scope, scheduler, outer, parent)
        if parent and not node_of:
            arguments = _arguments(scope, options, input)
            number = parent.attempt.number_call("subgraph", "graph", arguments)
            scope.suffix = parent.subgraph_suffix(number % RENEWAL) + renewal_suffix(number)
    elif around:
        scope.resources = Resources(around.context, around.store)
    if graph.store is not None or graph.cache is not None or options.context is not None:
        scope.resources = _with_own_resources(scope, options.context)
    if configurable and not _PRIVATE_KEYS.isdisjoint(configurable):
        _apply_private_keys(scope, configurable)
    if options.durability:
        scope.durability = options.durability
    width = config.get("max_concurrency")
    if width is not None and width != scope.concurrency.width:
        if width < 1:
            raise ValueError("max_concurrency must be at least 1")
        submit = scope.concurrency.submit
        scope.concurrency = Concurrency(width, Semaphore(width), ThreadPool(width), submit)
    if node_of and not graph.config and not node_of.attempt.watchdog:
        scope.tracers = node_of.scope.tracers
    else:
        scope.tracers = [tracer for tracer in tracers if tracer.listens(config)]
    return scope


def _with_own_resources(scope: Scope, context: Any) -> Resources:
    """Choose the resources.

    A subgraph prefers its parent's store, but its own cache and context.
    """
    graph, (inherited_context, store, cache) = scope.graph, scope.resources
    return Resources(
        inherited_context if context is None else _as_context(graph.context_schema, context),
        graph.store if store is None or (graph.store is not None and not scope.parent) else store,
        cache if graph.cache is None else graph.cache,
    )


def _apply_private_keys(scope: Scope, configurable: Config) -> None:
    """Honour our own keys, and LangGraph's for a cache, a durability and a runner."""
    scope.probe = configurable.get(PROBE)
    if OWN_THREADS in configurable and not scope.outer:
        scope.concurrency = Concurrency(pool=ThreadPool(64))
    if _CACHE in configurable:
        scope.resources = scope.resources._replace(cache=configurable[_CACHE])
    if _DURABILITY in configurable and not scope.parent:
        scope.durability = (
            read_options(None, durability=configurable[_DURABILITY]).durability or "sync"
        )
    if (reference := configurable.get(_SUBMIT)) is None:
        return
    if scope.scheduler.is_async:
        warn(
            "CONFIG_KEY_RUNNER_SUBMIT has no effect on an async run. Use invoke or stream.",
            stacklevel=6,
        )
        return
    scope.concurrency = scope.concurrency._replace(submit=reference())
    if scope.concurrency.submit is None:
        raise ValueError(
            "CONFIG_KEY_RUNNER_SUBMIT is a weak reference to a function that no longer exists. "
            "Keep the function, or the object whose method it is, until the run ends."
        )


def _arguments(scope: Scope, options: Options, input: Any) -> tuple[Any, ...]:
    """Return the values that tell this call of a subgraph from the node's other calls."""
    assert scope.parent
    around = scope.parent.scope.config[CONF]
    settings = {
        key: value
        for key, value in scope.config[CONF].items()
        if value is not around.get(key) and not str(key).startswith(("__", "checkpoint_"))
    }
    context = None if options.context is scope.resources.context else options.context
    return scope.graph.name, tuple(scope.topology.nodes), settings, context, input


def _nest(scope: Scope, scheduler: Scheduler, outer: Task, parent: Task | None) -> None:
    around = outer.scope
    scope.outer, scope.parent, scope.resources = outer, parent, around.resources
    if scope.depth > MAX_DEPTH:
        raise GraphRecursionError(
            f"Graphs are nested more than {MAX_DEPTH} deep at node {outer.node.name!r}. "
            "Does a graph call itself without end?"
        )
    if parent:
        scope.durability, scope.concurrency = around.durability, around.concurrency
    else:
        scope.resources = around.resources._replace(cache=None)
        scope.concurrency = Concurrency(submit=around.concurrency.submit)
    if scheduler.is_async and not outer.attempt.scheduler.is_async:
        # The caller is waiting in a thread of the shared pool.
        scope.concurrency = scope.concurrency._replace(
            pool=ThreadPool(scope.concurrency.width or 64), submit=None
        )


def gather_audience(scope: Scope, options: Options, own: Stream | None, view: View) -> None:
    """Connect the run to its own stream, its printer, and the outer streams that want subgraphs."""
    around = scope.outer and scope.outer.scope.audience
    streams: Sequence[Stream] = [s for s in around.streams if s.subgraphs] if around else ()
    debug = scope.graph.debug if options.debug is None else options.debug
    if modes := ("updates", "values") if debug else options.print_mode:
        streams = [*streams, Printer(modes, subgraphs=options.subgraphs)]
    if own:
        streams = [*streams, own]
    if streams:
        scope.audience = Audience(streams, scope.graph, scope.ns, view)
        for tap in scope.audience.taps:
            add_listener(scope.config, tap.listener)


def _as_context(schema: Any, context: Any) -> Any:
    return schema(**context) if isinstance(context, dict) and is_record_class(schema) else context


def _resolve(bound: Any, given: Any) -> tuple[Config, Task | None, Task | None]:
    """Return a run's config, the task that it was started in, and its parent task, if any.

    A graph that is called inside a node is a subgraph of the node's run, and shares its
    thread, unless the call names a thread of its own.
    """
    own = configurable_of(given)
    task, nested = None, False
    attempt, ambient = current_attempt.get(), var_child_runnable_config.get()
    if attempt or ambient or TASK in own:
        config, task, nested = _resolve_inside(bound, given, own, attempt, ambient)
    else:
        config = merge_configs(bound, given)
    for key, value in config[CONF].items():
        if key in _LABELS and value:
            metadata = config.setdefault("metadata", {})
            if key not in metadata or (task and not nested):
                metadata[key] = value
    return config, task, task if nested else None


def _resolve_inside(
    bound: Any, given: Any, own: Config, attempt: Any, ambient: Any
) -> tuple[Config, Task | None, bool]:
    """Resolve the config of a graph that is called in a node, or in another Runnable."""
    if type(ambient) is LazyConfig:
        attempt = attempt or ambient.attempt
        ambient = ambient.attempt.inheritance()
    elif ambient and attempt is None:
        attempt = ambient.get(CONF, {}).get(TASK)
    attempt = own.get(TASK, attempt)
    if attempt is not None and attempt.finished:  # The call has outlived its node.
        attempt = ambient = None
    task: Task | None = attempt and attempt.task
    nested = task is not None
    if task is not None:
        thread = own.get("thread_id", given.get("thread_id") if given else None)
        if thread is not None:
            nested = TASK in own and str(thread) == task.scope.thread_id
    if not nested and (task or TASK in own):
        ambient = _without_run(ambient, _ADDRESS)
        given = _without_run(given, _ADDRESS - {"thread_id"}) if TASK in own else given
    config = merge_configs(ambient, bound, given)
    if ambient:
        for key in ("run_id", "run_name"):
            if not any(c and c.get(key) for c in (bound, given)):
                config.pop(key, None)
    return config, task, nested


def _without_run(config: Any, keys: set[str]) -> Any:
    """Drop the keys that tie a config to the run that it came from."""
    if not config:
        return None
    configurable = config.get(CONF) or {}
    kept = {k: v for k, v in configurable.items() if k not in keys and not k.startswith("__pregel")}
    return {**config, CONF: kept}
