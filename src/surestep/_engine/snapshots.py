"""Reads threads. None of this needs to own one."""

from __future__ import annotations

from typing import Any

from surestep._core.outcome import Outcome
from surestep._core.records import PULL, Record, due_id, load_outcome, load_state, task_path
from surestep._core.step import glimpse, plan
from surestep._engine.config import (
    Config,
    address,
    configurable_of,
    merge_configs,
    saver_of,
    thread_id_of,
)
from surestep._engine.events import task_result
from surestep._engine.program import Program, graph_at, subgraph_of, without_ids
from surestep._engine.storage import Pages, ask, expecting
from surestep._scheduling import Scheduler
from surestep.checkpoint.base import CheckpointTuple
from surestep.constants import CONF
from surestep.types import PregelTask, StateSnapshot


def aim(graph: Program, config: Any) -> tuple[Program | None, Any, Config]:
    """Return the graph whose namespace ``config`` names, the saver, and the config for that."""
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
    with expecting(graph.topology):
        saved = await ask(scheduler, saver, "get_tuple", config)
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

    async def take(self, scheduler: Scheduler) -> list[StateSnapshot]:
        page = await self._pages.next(scheduler)
        return [_snapshot(self._graph, saved, current=False) for saved in page]


def _snapshot(graph: Program, saved: CheckpointTuple, *, current: bool) -> StateSnapshot:
    """Describe a checkpoint as it was made or, if ``current``, as far as its step has got."""
    topology = graph.topology
    state, progress = load_state(topology, saved)
    thread_id, ns = saved.config[CONF]["thread_id"], saved.config[CONF].get("checkpoint_ns", "")
    tasks: list[PregelTask] = []
    done: list[Outcome] = []
    finished: set[str] = set()
    for name, index, _ in plan(state):
        id = due_id(state, state.seed or state.id, name, index)
        record, node = progress.records.get(id) or Record(), topology.nodes.get(name)
        if current and record.done and node:
            done.append(load_outcome(topology, node, record))
            finished.add(id)
        inner = (
            node and subgraph_of(node) and address(thread_id, f"{ns}|" * bool(ns) + f"{name}:{id}")
        )
        tasks.append(
            PregelTask(
                id,
                name,
                task_path(name, index),
                record.error if record.handling or not (current and record.done) else None,
                progress.waiting(record) if current else record.interrupts or (),
                inner or None,
                task_result(topology, node, record.writes) if record.done else None,
            )
        )

    if len(tasks) > 1:  # Sends are listed first, and then nodes in the order they were added
        places = {name: place for place, name in enumerate(topology.nodes)}
        tasks.sort(key=lambda task: places.get(task.name, 0) if task.path[0] == PULL else -1)
    due = [task.name for task in tasks if task.id not in finished]

    def locate(config: Any) -> Any:
        parents = saved.metadata.get("parents")
        if not (config and parents):
            return config
        checkpoint_map = {**parents, ns: config[CONF]["checkpoint_id"]}
        return {CONF: {**config[CONF], "checkpoint_map": checkpoint_map}}

    return StateSnapshot(
        topology.shown.pick(glimpse(topology, state, done)[0] if done else state.values),
        # A step whose tasks are all done but not yet merged must not look like the end.
        tuple(due or (task.name for task in tasks)),
        locate(saved.config),
        saved.metadata,
        saved.checkpoint["ts"],
        locate(saved.parent_config),
        tuple(tasks),
        tuple(question for task in tasks for question in task.interrupts),
    )
