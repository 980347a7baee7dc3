"""Reads a thread's state and history, which needs no ownership of the thread."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from surestep._core.checkpoints import Saved, check_readable
from surestep._core.records import task_path
from surestep._core.step import values_so_far
from surestep._engine.config import (
    Config,
    address,
    configurable_of,
    merge_configs,
    saver_of,
    thread_id_of,
)
from surestep._engine.program import Program, graph_at, subgraph_of, without_ids
from surestep._engine.saving.protocol import Pages, read_checkpoint
from surestep._engine.streaming.audience import task_result
from surestep._engine.tasks.numbering import first_subgraph_suffix
from surestep._scheduling import Scheduler
from surestep.constants import CONF
from surestep.types import PregelTask, StateSnapshot


def aim(graph: Program, config: Any) -> tuple[Program | None, Any, Config]:
    """Return the graph at the namespace in ``config``, the saver, and the merged config."""
    configurable_of(config)
    merged = merge_configs(graph.config, config)
    saver = saver_of(graph, merged)
    if saver is None:
        raise ValueError("No checkpointer set. Compile the graph with one to give it threads.")
    configurable = merged[CONF]
    configurable["thread_id"] = thread_id_of(merged)
    ns = configurable.get("checkpoint_ns") or ""
    inner = graph_at(graph, ns)
    if ns and (inner or graph).checkpointer is True:
        ns = without_ids(ns)
    configurable["checkpoint_ns"] = ns
    return inner, saver, merged


async def get_state(
    graph: Program, config: Any, scheduler: Scheduler, *, subgraphs: bool
) -> StateSnapshot:
    inner, saver, aimed = aim(graph, config)
    return await _read(inner or graph, saver, aimed, scheduler, subgraphs) or StateSnapshot(
        {}, (), config, None, None, None, (), ()
    )


async def _read(
    graph: Program, saver: Any, config: Config, scheduler: Scheduler, subgraphs: bool
) -> StateSnapshot | None:
    saved = await read_checkpoint(scheduler, saver, graph.topology, config)
    if saved is None:
        return None
    snapshot = _snapshot(graph, saved, current=not config[CONF].get("checkpoint_id"))
    if not subgraphs:
        return snapshot
    tasks = []
    for task in snapshot.tasks:
        if task.state and (inner := subgraph_of(graph.topology.nodes[task.name])):
            place: Any = task.state
            ns = place[CONF]["checkpoint_ns"]
            aimed = address(
                place[CONF]["thread_id"], without_ids(ns) if inner.checkpointer is True else ns
            )
            state = await _read(inner, saver, aimed, scheduler, True)
            task = task._replace(
                state=state or StateSnapshot({}, (), aimed, None, None, None, (), ())
            )
        tasks.append(task)
    return snapshot._replace(tasks=tuple(tasks))


class History:
    def __init__(
        self, graph: Program, config: Any, filter: Any, before: Any, limit: int | None
    ) -> None:
        inner, saver, aimed = aim(graph, config)
        self._graph = inner or graph
        self._pages = Pages(saver, self._graph.topology, aimed, filter, before, limit)

    async def take(self, scheduler: Scheduler) -> Iterator[StateSnapshot] | None:
        """Return the next few snapshots, or None when there are no more."""
        page = await self._pages.next(scheduler)
        return (_snapshot(self._graph, saved, current=False) for saved in page) if page else None


def _snapshot(graph: Program, saved: Saved, *, current: bool) -> StateSnapshot:
    """Describe a checkpoint as it was made or, if ``current``, as far as its step has got."""
    topology, found = graph.topology, saved.found
    state = saved.restore(topology)
    check_readable(state.values.values())
    saved.check_step(topology)
    due = saved.due(topology, state)
    done = [task.outcome for task in due if task.outcome] if current else []
    if len(due) > 1:  # Sends are listed first, and then nodes in the order they were added.
        places = {name: place for place, name in enumerate(topology.nodes)}
        due.sort(key=lambda task: places.get(task.name, 0) if task.position is None else -1)
    tasks = []
    for name, position, id, record, _ in due:
        node, ns = topology.nodes.get(name), f"{saved.ns}|{name}:{id}".removeprefix("|")
        if saved.progress.notes:
            ns += first_subgraph_suffix(id, saved.progress.notes)
        is_over = current and record.done and not record.handling
        tasks.append(
            PregelTask(
                id,
                name,
                task_path(name, position),
                None if is_over else record.error,
                saved.progress.waiting(record) if current else record.interrupts or (),
                address(saved.thread_id, ns) if node and subgraph_of(node) else None,
                task_result(topology, node, record.writes) if record.done else None,
            )
        )
    unfinished = [task for task in due if not (current and task.outcome)]

    def with_parents(config: Any) -> Any:
        if not (config and saved.parents):
            return config
        checkpoint_map = {**saved.parents, saved.ns: config[CONF]["checkpoint_id"]}
        return {CONF: {**config[CONF], "checkpoint_map": checkpoint_map}}

    return StateSnapshot(
        topology.shown.pick(values_so_far(topology, state, done)[0] if done else state.values),
        # A step whose tasks are all done but not yet merged must not look like the end.
        tuple(task.name for task in unfinished or due),
        with_parents(found.config),
        found.metadata,
        found.checkpoint["ts"],
        with_parents(found.parent_config),
        tuple(tasks),
        tuple(question for task in tasks for question in task.interrupts),
    )
