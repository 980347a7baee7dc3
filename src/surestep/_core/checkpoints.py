"""Converts a state to the plain data that any saver can keep, and a stored checkpoint back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from surestep._core.lineage import NO_LINEAGE, Lineage, Place
from surestep._core.outcome import Outcome, Write
from surestep._core.records import (
    Progress,
    Record,
    dump_send,
    load_outcome,
    load_progress,
    load_send,
)
from surestep._core.step import State, new_state, plan, steer
from surestep._core.topology import Topology, join_target
from surestep._core.unreadable import Unreadable
from surestep._keys import FRONTIER, RETURN, WROTE
from surestep.channels.binop import as_overwrite
from surestep.constants import CONF
from surestep.errors import SerializationError, StorageError


class DueTask(NamedTuple):
    """A task that is due at a stored checkpoint, with what is stored about it."""

    name: str
    position: int | None
    """The task's position among the step's Sends, if a Send made the task."""
    id: str
    record: Record
    outcome: Outcome | None
    """The task's result, if the task has finished and the graph still has its node."""


class Saved:
    """A checkpoint that a saver has returned. It can be read without knowing its graph."""

    def __init__(self, found: Any) -> None:
        """``found`` is a ``CheckpointTuple``."""
        checkpoint, address = found.checkpoint, found.config[CONF]
        self.found = found
        self.id: str = checkpoint["id"]
        self.thread_id: str = address["thread_id"]
        self.ns: str = address.get("checkpoint_ns", "")
        self.metadata: dict[str, Any] = found.metadata
        self.values: dict[str, Any] = checkpoint["channel_values"]
        self.writers: list[str] = list(checkpoint.get("versions_seen") or ())
        """The nodes that ran last, except nodes that ran for Sends beside other nodes."""
        frontier = self.values.get(FRONTIER)
        self.frontier: dict[str, Any] = frontier if type(frontier) is dict else {}
        self.ran: list[str] = self.writers + self.frontier.get("sent", [])
        self.lineage = Lineage.load(self.frontier)
        versions = checkpoint.get("channel_versions") or ()
        if "__input__" in self.writers or any(key.startswith("branch:to:") for key in versions):
            raise StorageError(
                f"Thread {self.thread_id!r} was written by LangGraph. Copy SQLite or Postgres "
                "threads with `surestep migrate`. On any other database, finish it under "
                "LangGraph and use a new thread_id."
            )
        self.progress: Progress = load_progress(found.pending_writes)

    @property
    def parent_id(self) -> str | None:
        config = self.found.parent_config
        return config[CONF]["checkpoint_id"] if config else None

    @property
    def parents(self) -> Place:
        """For a subgraph, the ids of the checkpoints at which the enclosing graphs stood."""
        return self.metadata.get("parents") or {}

    @property
    def is_edit(self) -> bool:
        return self.metadata.get("source") in ("update", "fork")

    @property
    def is_over(self) -> bool:
        return self.frontier.keys().isdisjoint(("start", "nodes", "sends"))

    def restore(self, topology: Topology) -> State:
        """Return the checkpoint's state, with the effect of each `Command` given to it."""
        state = new_state(topology, self.values)
        state.step = self.metadata.get("step", -1)
        if type(wrote := self.values.get(WROTE)) is list:
            state.wrote = list(wrote)
        self.restore_frontier(state)
        if "joins" in self.frontier:
            _restore_joins(topology, state, self.frontier["joins"])
        for record in self.progress.commands():
            if not _unreadable_in(topology, record):
                steer(
                    topology, state, load_outcome(topology, topology.nodes[topology.entry], record)
                )
        return state

    def restore_frontier(self, state: State) -> None:
        """Give ``state`` what was due when the checkpoint was made."""
        frontier = self.frontier
        state.nodes = frontier.get("nodes", ())
        if "start" in frontier:
            state.start = load_send(frontier["start"])
        if "sends" in frontier:
            state.sends = [load_send(send) for send in frontier["sends"]]
        if "joined" in frontier:
            state.joined = frozenset(frontier["joined"])
        if "deferred" in frontier:
            state.deferred = frozenset(frontier["deferred"])

    def strays(self, topology: Topology) -> dict[str, Any]:
        """Return the values of keys that the schema no longer has. They are kept, but not shown."""
        keys = self.values.keys() - topology.keys - {FRONTIER, WROTE}
        return {key: self.values[key] for key in sorted(keys)}

    def due(self, topology: Topology, state: State) -> list[DueTask]:
        """List the tasks that are due in ``state``, which `restore` returned."""
        tasks = []
        for name, position, _ in plan(state):
            id = self.lineage.task_id(self.id, name, position)
            record, node = self.progress.records.get(id) or Record(), topology.nodes.get(name)
            usable = record.done and not _unreadable_in(topology, record)
            outcome = load_outcome(topology, node, record) if node and usable else None
            tasks.append(DueTask(name, position, id, record, outcome))
        return tasks

    def check_step(self, topology: Topology) -> None:
        """Raise `SerializationError` if any part of the step that is due could not be loaded."""
        parts = [self.values.get(FRONTIER), self.values.get(WROTE), self.progress.unreadable]
        parts += [_unreadable_in(topology, record) for record in self.progress.records.values()]
        check_readable(parts)


def _unreadable_in(topology: Topology, record: Record) -> Unreadable | None:
    for key, value in record.writes:
        if type(value) is Unreadable and (key in topology.keys or key == RETURN):
            return value
    return None


def check_readable(values: Iterable[Any]) -> None:
    """Raise if any value could not be loaded, so that no user code sees an `Unreadable`."""
    for value in values:
        if type(value) is Unreadable:
            raise value.error


def check_replaceable(topology: Topology, values: dict[str, Any], writes: Iterable[Write]) -> None:
    """Raise if a write would have to be merged into a value that could not be loaded."""
    for key, write in writes:
        old = values.get(key)
        if type(old) is Unreadable and topology.channels[key].reducer and not as_overwrite(write):
            raise SerializationError(
                f"{old.error} Key {key!r} has a reducer, so only Overwrite(value) can replace it."
            )


def _restore_joins(topology: Topology, state: State, stored: Mapping[str, list[str]]) -> None:
    """Restore each join's finished sources, even if a deploy has changed or reordered them."""
    joins = {
        name: frozenset(seen) for name, seen in stored.items() if seen and name in topology.joins
    }
    changed = {}
    for name in sorted(stored.keys() - topology.joins.keys()):
        target, seen = join_target(name), frozenset(stored[name])
        settled = target not in topology.nodes or target in state.deferred
        for join in topology.joins.values():
            if join.target != target:
                continue
            settled |= _sources_in(join.name) == _sources_in(name)
            if not (arrived := seen & join.sources):
                continue
            joins[join.name] = joins.get(join.name, frozenset()) | arrived
            if joins[join.name] == join.sources:
                settled = True
                steer(topology, state, Outcome(topology.nodes[target], [], [target]))
                state.joined |= {target}
                if target not in state.deferred:
                    del joins[join.name]
        if not settled:
            changed[name] = seen
    state.joins, state.changed_joins = joins, changed


def _sources_in(join_name: str) -> list[str]:
    return sorted(join_name.split(":")[1].split("+"))


def dump_state(
    topology: Topology,
    state: State,
    lineage: Lineage,
    strays: dict[str, Any],
    sent: Sequence[str] = (),
) -> dict[str, Any]:
    """Return a checkpoint's ``channel_values``. ``sent`` has what `Saved.writers` leaves out."""
    values = strays | state.values
    if topology.untracked or state.unset:
        for key in (*topology.untracked, *state.unset):
            values.pop(key, None)
    frontier: dict[str, Any] = {}
    if state.nodes:
        frontier["nodes"] = list(state.nodes)
    if state.start:
        frontier["start"] = dump_send(topology, state.start)
    if state.sends:
        frontier["sends"] = [dump_send(topology, send) for send in state.sends]
    if state.joins or state.changed_joins or (topology.joins and frontier):
        # Also store joins that have no finished source, so that a change to them is noticed.
        joins = dict.fromkeys(topology.joins if frontier else (), frozenset[str]())
        joins |= state.joins | state.changed_joins
        frontier["joins"] = {name: sorted(sources) for name, sources in joins.items()}
    if state.joined:
        frontier["joined"] = sorted(state.joined)
    if state.deferred:
        frontier["deferred"] = sorted(state.deferred)
    if sent and frontier:
        frontier["sent"] = list(sent)
    if lineage is not NO_LINEAGE:
        frontier |= lineage.dump()
    if frontier:
        values[FRONTIER] = frontier
    if state.wrote is not None:
        values[WROTE] = state.wrote
    return values
