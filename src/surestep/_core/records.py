"""A state, and the results of its tasks, as the plain data that any saver can keep."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import attrs

from surestep._core.outcome import Outcome, Write
from surestep._core.step import State, new_state, steer
from surestep._core.topology import Node, Topology
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.base.id import task_id
from surestep.checkpoint.serde.types import (
    ERROR,
    FRONTIER,
    INTERRUPT,
    RESUME,
    RETURN,
    ROUTE,
    SCHEDULED,
    WROTE,
)
from surestep.errors import StorageError
from surestep.types import Command, Interrupt, Send, TimeoutPolicy

PULL = "__pregel_pull"
PUSH = "__pregel_push"

_CALLER = "00000000-0000-0000-0000-"


def caller_id(number: int) -> str:
    """Return the task id of the caller's own writes: 0 for answers, then one per `Command`."""
    return f"{_CALLER}{number:012}"


def due_id(state: State, anchor: str, name: str, index: int | None) -> str:
    """Return the id of a task that is due in ``state``."""
    id = task_id(anchor, name, index)
    return state.inherited.get(id, id)


def task_path(name: str, index: int | None) -> tuple[Any, ...]:
    return (PULL, name) if index is None else (PUSH, index, False)


@attrs.define
class Record:
    """What is stored about one task."""

    writes: list[Write] = attrs.Factory(list)
    route: dict[str, Any] | None = None
    interrupts: tuple[Interrupt[Any], ...] | None = None
    """Its questions when it last paused. Empty if a subgraph stopped at a breakpoint."""
    error: str | None = None
    handling: bool = False
    """Whether its error has been given to a handler."""

    @property
    def done(self) -> bool:
        return bool(self.writes) or self.route is not None

    def dump(self) -> list[Write]:
        return self.writes if self.route is None else [(ROUTE, self.route), *self.writes]


@attrs.define
class Progress:
    """How far the step that is due at a checkpoint has got."""

    records: dict[str, Record] = attrs.Factory(dict)
    answers: dict[str, Any] = attrs.Factory(dict)
    """By interrupt id, at any depth. Only the outermost graph holds them."""
    commands: int = 0
    failures: list[tuple[BaseException, Sequence[str]]] = attrs.Factory(list)
    """Not stored: each error, with the questions that the task which raised it had asked."""

    def waiting(self, record: Record) -> tuple[Interrupt[Any], ...]:
        """Return a task's open questions. One whose answer led to an error is open again."""
        if record.done or not record.interrupts:
            return ()
        if record.error or not self.answers:
            return record.interrupts
        return tuple(i for i in record.interrupts if i.id not in self.answers)

    def waiting_ids(self) -> list[str]:
        return [i.id for record in [*self.records.values()] for i in self.waiting(record)]


def dump_state(topology: Topology, state: State) -> dict[str, Any]:
    """Return a checkpoint's ``channel_values``."""
    values = state.strays | state.values
    if topology.untracked or state.unset:
        for key in (*topology.untracked, *state.unset):
            values.pop(key, None)
    frontier: dict[str, Any] = {}
    if state.nodes:
        frontier["nodes"] = list(state.nodes)
    if state.start:
        frontier["start"] = _dump_send(topology, state.start)
    if state.sends:
        frontier["sends"] = [_dump_send(topology, send) for send in state.sends]
    if state.joins:
        frontier["joins"] = {name: sorted(sources) for name, sources in state.joins.items()}
    if state.joined:
        frontier["joined"] = sorted(state.joined)
    if state.deferred:
        frontier["deferred"] = sorted(state.deferred)
    if state.seed or state.caller or state.gaps:
        frontier.update(seed=state.seed, caller=state.caller, gaps=list(state.gaps))
    if state.seed and state.inherited:
        frontier["inherited"] = state.inherited
    if frontier:
        values[FRONTIER] = frontier
    if state.wrote is not None:
        values[WROTE] = state.wrote
    return values


def load_state(topology: Topology, saved: CheckpointTuple) -> tuple[State, Progress]:
    stored, seen = saved.checkpoint["channel_values"], saved.checkpoint.get("versions_seen") or ()
    versions = saved.checkpoint.get("channel_versions")
    if "__input__" in seen or (versions and any(key.startswith("branch:to:") for key in versions)):
        raise StorageError(
            f"Thread {saved.config['configurable']['thread_id']!r} was written by LangGraph. Copy "
            "SQLite or Postgres threads with `surestep migrate`. On any other database, finish it "
            "under LangGraph and use a new thread_id."
        )
    state = new_state(topology, stored)
    state.id = saved.checkpoint["id"]
    state.step = saved.metadata.get("step", -1)
    state.writers = list(seen)
    for key in stored:
        if key not in state.values and key not in (FRONTIER, WROTE):
            state.strays = {**state.strays, key: stored[key]}
    if WROTE in stored:
        state.wrote = list(stored[WROTE])
    if frontier := stored.get(FRONTIER):
        _load_frontier(topology, state, frontier)

    progress = load_progress(saved)
    while record := progress.records.pop(caller_id(progress.commands + 1), None):
        progress.commands += 1
        steer(topology, state, load_outcome(topology, topology.nodes[topology.entry], record))
    return state, progress


def _load_frontier(topology: Topology, state: State, frontier: dict[str, Any]) -> None:
    state.nodes = frontier.get("nodes", ())
    if "start" in frontier:
        state.start = _load_send(frontier["start"])
    if "sends" in frontier:
        state.sends = [_load_send(send) for send in frontier["sends"]]
    if joins := frontier.get("joins"):
        state.joins = {name: frozenset(joins[name]) for name in joins if name in topology.joins}
    if "joined" in frontier:
        state.joined = frozenset(frontier["joined"])
    if "deferred" in frontier:
        state.deferred = frozenset(frontier["deferred"])
    state.seed, state.caller = frontier.get("seed", ""), frontier.get("caller", "")
    if "gaps" in frontier:
        state.gaps = [[*gap, {"": gap[0]}][:3] for gap in frontier["gaps"]]
    state.inherited = frontier.get("inherited", {})


def load_progress(saved: CheckpointTuple) -> Progress:
    progress = Progress()
    for task, key, value in saved.pending_writes or ():
        if key == RESUME:
            progress.answers = dict(value)
            continue
        record = progress.records.get(task) or progress.records.setdefault(task, Record())
        if key == INTERRUPT:
            record.interrupts = tuple([Interrupt(**fields) for fields in value])
        elif key == ERROR:
            record.error = value
        elif key == SCHEDULED:
            record.handling = True
        elif key == ROUTE:
            record.route = value
        else:
            record.writes.append((key, value))
    return progress


def dump_interrupts(interrupts: Iterable[Interrupt[Any]]) -> list[dict[str, Any]]:
    return [
        {"value": i.value, "id": i.id, "response_schema": i.response_schema} for i in interrupts
    ]


def dump_outcome(topology: Topology, node: Node, outcome: Outcome) -> Sequence[Write]:
    """Return a task's writes and its routing as one list, so that they are saved together."""
    writes = outcome.writes
    if topology.untracked:
        writes = [
            (key, _tracked(topology, value) if key == RETURN else value)
            for key, value in writes
            if key not in topology.untracked
        ]
    route: dict[str, Any] = {}
    if outcome.goto:
        route["goto"] = _dump_targets(topology, outcome.goto)
    if outcome.echoes:
        route["echoes"] = list(outcome.echoes)
    if outcome.node is not node:
        route["handled"] = True
    if outcome.handed_up:
        route["up"] = [[c.update, _dump_targets(topology, c.goto)] for c in outcome.handed_up]
    return [(ROUTE, route), *writes] if route or not writes else writes


def load_outcome(topology: Topology, node: Node, record: Record) -> Outcome:
    route = record.route or {}
    if route.get("handled"):
        node = node.handler or Node(node.name, node.action)
    writes = [write for write in record.writes if write[0] in topology.channels]
    outcome = Outcome(node, writes, _load_targets(route.get("goto", ())))
    outcome.echoes = route.get("echoes", ())
    outcome.handed_up = [Command(update=u, goto=_load_targets(g)) for u, g in route.get("up", ())]
    return outcome


def _tracked(topology: Topology, value: Any) -> Any:
    """Take the untracked keys out of a Command, or of a list of them."""
    if type(value) is list:
        return [_tracked(topology, item) if isinstance(item, Command) else item for item in value]
    if not isinstance(value, Command) or not isinstance(value.update, dict | list):
        return value
    if isinstance(value.update, dict):
        kept = {key: new for key, new in value.update.items() if key not in topology.untracked}
        return replace(value, update=kept)
    pairs = [p for p in value.update if type(p) is not tuple or p[0] not in topology.untracked]
    return replace(value, update=pairs)


def _dump_targets(topology: Topology, goto: Any) -> list[Any]:
    dumped = []
    for target in goto if isinstance(goto, (list, tuple)) else [goto]:
        dumped.append(_dump_send(topology, target) if isinstance(target, Send) else target)
    return dumped


def _load_targets(goto: Iterable[Any]) -> list[str | Send]:
    return [target if isinstance(target, str) else _load_send(target) for target in goto]


def _dump_send(topology: Topology, send: Send) -> list[Any]:
    arg = send.arg
    if topology.untracked and type(arg) is dict:
        arg = {key: value for key, value in arg.items() if key not in topology.untracked}
    elif topology.untracked:
        arg = _tracked(topology, arg)
    name = str.__str__(send.node)
    return [name, arg, asdict(send.timeout)] if send.timeout else [name, arg]


def _load_send(fields: Sequence[Any]) -> Send:
    timeout = TimeoutPolicy(**fields[2]) if len(fields) > 2 else None
    return Send(fields[0], fields[1], timeout=timeout)
