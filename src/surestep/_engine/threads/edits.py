"""``update_state``: a step whose results the caller supplies."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from surestep._core.checkpoints import DueTask, Saved, check_readable, check_replaceable
from surestep._core.handback import note_writes
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import Record, dump_outcome
from surestep._core.step import (
    begin,
    commit,
    forget_missing_nodes,
    fresh_writes,
    new_state,
    plan,
    steer,
)
from surestep._core.topology import Node
from surestep._engine.config import address, recursion_limit_of
from surestep._engine.program import Program, without_ids
from surestep._engine.saving.journal import Journal
from surestep._engine.settings import make_scope
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.perform import ask_routers, enter
from surestep._engine.tasks.task import Scope, Step, Task
from surestep._engine.threads.attachment import Ownership
from surestep._engine.threads.input import read_new_input
from surestep._engine.threads.locating import Finder, Found
from surestep._engine.threads.rerouting import Choice, reroute
from surestep._engine.threads.snapshots import aim
from surestep._ids import new_id
from surestep._langchain.bases import RunnableConfig
from surestep._langchain.context import RUNTIME
from surestep._scheduling import Scheduler
from surestep._values.digests import digest_request
from surestep.constants import CONF, END, START
from surestep.errors import InvalidUpdateError
from surestep.types import StateUpdate

AMEND, _COPY, _INPUT = "__amend__", "__copy__", "__input__"
_ALONE = {
    AMEND: "Cannot apply multiple updates when amending the state",
    END: "Cannot apply multiple updates when clearing state",
    _COPY: "Cannot copy checkpoint with multiple updates",
    _INPUT: "Cannot apply multiple updates when updating as input",
    None: "as_node is required when applying multiple updates",
}


async def update_state(
    graph: Program, config: Any, supersteps: Sequence[Sequence[StateUpdate]], scheduler: Scheduler
) -> RunnableConfig:
    """Apply all the supersteps or none, and return the config of the last new checkpoint."""
    inner, saver, aimed = aim(graph, config)
    ns = aimed[CONF]["checkpoint_ns"]
    if inner is None:
        raise ValueError(f"Subgraph {without_ids(ns)} not found, so its state cannot be edited.")
    if not supersteps:
        raise ValueError("No supersteps provided")
    if not all(supersteps):
        raise ValueError("No updates provided")
    runtime = aimed[CONF].get(RUNTIME)
    aimed[CONF] = {k: v for k, v in aimed[CONF].items() if not k.startswith("__pregel")}
    scope = make_scope(inner, aimed, scheduler, _run_no_node)
    scope.tracers = ()
    if runtime:  # A server gives the context of the thread's last run, for routers to read.
        scope.resources = scope.resources._replace(context=runtime.context)
    ownership, failure = Ownership(scope, scheduler, saver, None, ns), None
    try:
        journal = await ownership.attach(None)
        checkpoint_id = aimed[CONF].get("checkpoint_id")
        found = await Finder(scope, scheduler, journal).by_id(checkpoint_id)
        editor = _Editor(scope, scheduler, journal, found, named=checkpoint_id is not None)
        for updates in supersteps:
            await editor.apply([StateUpdate(*update) for update in updates])
        ownership.journal = journal
    except BaseException as error:
        failure = error
        raise
    finally:
        await ownership.detach(failure)
    result: RunnableConfig = address(journal.thread.id, ns, journal.id)
    if journal.parents:
        result[CONF]["checkpoint_map"] = {**journal.parents, ns: journal.id}
    return result


def _run_no_node(task: Task, arg: Any) -> NoReturn:
    raise AssertionError("An edit runs routers, and never a node.")


class _Editor:
    """Each kind of edit is a method that changes the state, and adds one checkpoint."""

    def __init__(
        self,
        scope: Scope,
        scheduler: Scheduler,
        journal: Journal,
        found: Found | None,
        *,
        named: bool,
    ) -> None:
        self._scope, self._scheduler, self._journal = scope, scheduler, journal
        topology = self._topology = scope.topology
        self._nobody = Node(END, topology.nodes[topology.entry].action)
        """A node without edges, for outcomes that belong to no node of the graph."""
        self._named = named
        """Whether the caller named a checkpoint, and did not just mean the newest."""
        self._saved: Saved | None = found and found.saved
        """The stored checkpoint that is being edited. None after the first edit."""
        self._notes = found.saved.progress.notes if found else {}
        """The notes of the tasks' concurrent calls, which a copy needs if it keeps the task ids."""
        self._is_head = found is None or found.is_head
        if not (saved := self._saved):
            self._state = new_state(self._topology)
            return
        self._state, journal.parents = journal.continue_from(saved), saved.parents
        if not (self._is_head or journal.ns):
            journal.lineage = saved.lineage.going_back({"": saved.id}, new_id(), saved.lineage.seed)

    async def apply(self, updates: list[StateUpdate]) -> None:
        for update in updates if len(updates) > 1 else ():
            if update.as_node in _ALONE:
                raise InvalidUpdateError(_ALONE[update.as_node])
        values, as_node, _ = updates[0]
        if as_node == _INPUT:
            self._give_input(values)
        elif as_node == _COPY:
            self._copy()
        elif as_node == AMEND:
            await self._amend(values)
        elif as_node == END and values is None:
            self._clear()
        else:
            await self._stand_in(updates)
        self._saved, self._is_head = None, True
        if as_node == _COPY and isinstance(values, list) and values:
            await self.apply([StateUpdate(*update) for update in values])

    def _give_input(self, input: Any) -> None:
        state = self._state
        due = state.nodes, state.sends
        begin(self._topology, state, read_new_input(self._scope, state, input, {})[0])
        state.nodes, state.sends = due
        self._journal.add_checkpoint(state, "input")

    def _copy(self) -> None:
        self._require_checkpoint("copy")
        self._state.step += 1
        self._journal.add_checkpoint(self._state, "fork", sibling=True)

    def _require_checkpoint(self, verb: str) -> None:
        if not self._journal.id:
            thread_id = self._journal.thread.id
            raise InvalidUpdateError(f"Cannot {verb}: thread {thread_id!r} has no checkpoint.")

    async def _amend(self, values: Any) -> None:
        """Change the values, and keep the due work unless a router now chooses otherwise."""
        self._require_checkpoint("amend")
        state, topology, journal = self._state, self._topology, self._journal
        edit = read_result(topology, self._nobody, values)
        check_replaceable(topology, state.values, edit.writes)
        due = self._due()
        finished: dict[tuple[str, str], list[tuple[Record, Outcome]]] = {}
        for task in due if self._keeps_results(due) else ():
            if task.outcome and (work := self._work_of(task.name, task.position)):
                finished.setdefault(work, []).append((task.record, task.outcome))

        ran = [] if state.start else [*journal.writers, *journal.sent]
        ran = [name for name in dict.fromkeys(ran) if name in topology.nodes]
        before = {}
        for name in ran:
            with suppress(Exception):  # The old values may be broken, and make a router fail.
                if (choice := await self._choice_of(name)).is_due_in(state):
                    before[name] = choice
        steer(topology, state, edit)
        if state.wrote is not None:
            note_writes(topology, state.wrote, [edit])
        choices = {name: (before[name], await self._choice_of(name)) for name in before}
        reroute(topology, state, ran, choices)
        forget_missing_nodes(topology, state)

        state.step += 1
        self._add_edit(keeps_tasks=True)
        for name, position, _ in plan(state) if finished else ():
            if (work := self._work_of(name, position)) and finished.get(work):
                id = journal.lineage.task_id(journal.id, name, position)
                record, outcome = finished[work].pop(0)
                writes = fresh_writes(topology, state, outcome)
                journal.add_writes(id, Record(writes, record.route or {}).dump())

    def _work_of(self, name: str, position: int | None) -> tuple[str, str] | None:
        """Return what identifies a due task across an edit: its node, and its Send's input."""
        if position is None:
            return name, ""
        digest = digest_request(self._state.sends[position].arg)
        return (name, digest) if digest else None

    async def _choice_of(self, name: str) -> Choice:
        # The routers originally saw the ephemeral values, so write these again.
        values = self._state.values
        writes = [(key, values[key]) for key in self._topology.fading if key in values]
        outcome = Outcome(self._topology.nodes[name], writes, [])
        await self._ask_routers(outcome)
        return Choice.of(outcome.goto)

    def _clear(self) -> None:
        self._commit([task.outcome for task in self._due() if task.outcome])
        self._journal.add_checkpoint(self._state, "update")

    async def _stand_in(self, updates: list[StateUpdate]) -> None:
        state, journal = self._state, self._journal
        due, base = self._due(), journal.id
        state.step = max(state.step, -1)
        edits = [await self._outcome_of(update) for update in updates]
        spoken = _spoken_for(due, updates, edits)
        # Tasks that have finished keep their results, unless the edit runs them again.
        again = {
            _name_of(target) for edit in edits for target in (*edit.goto, *edit.node.successors)
        }
        keeps_results = self._keeps_results(due)
        finished = [
            task.outcome
            for task in due
            if task.outcome and keeps_results and task.id not in spoken and task.name not in again
        ]
        self._commit([*finished, *edits], keep=self._topology.deferred | state.joined)
        self._add_edit(keeps_tasks=not (spoken or finished))
        for task in due:
            if (edit := spoken.get(task.id)) and not task.record.done and self._is_head:
                journal.add_writes(task.id, dump_outcome(self._topology, edit.node, edit), at=base)

    def _keeps_results(self, due: list[DueTask]) -> bool:
        # If all the tasks have finished, it was the merge of their results that failed.
        return not self._named and not all(task.outcome for task in due)

    def _add_edit(self, *, keeps_tasks: bool) -> None:
        journal = self._journal
        # The parent's record of a paused subgraph names its questions by id, so the ids must stay.
        keeps_ids = keeps_tasks and bool(journal.ns) and self._is_head
        lineage = journal.lineage.of_copy(journal.id) if keeps_ids else None
        journal.add_checkpoint(self._state, "update", lineage)
        if keeps_ids:
            journal.add_notes(self._notes)

    def _due(self) -> list[DueTask]:
        if self._saved:
            return self._saved.due(self._topology, self._state)
        journal = self._journal
        return [
            DueTask(name, index, journal.lineage.task_id(journal.id, name, index), Record(), None)
            for name, index, _ in plan(self._state)
        ]

    def _commit(self, outcomes: list[Outcome], keep: frozenset[str] = frozenset()) -> None:
        """Replace the due work, but keep the nodes in ``keep`` that have no outcome here."""
        state, topology = self._state, self._topology
        kept = keep.intersection(state.nodes, topology.nodes) - {o.node.name for o in outcomes}
        joined = state.joined & kept
        if kept:
            # Only an outcome makes nodes due, so an outcome without writes carries the kept nodes
            # over.
            outcomes = [*outcomes, Outcome(self._nobody, [], [*kept])]
        state.step = max(state.step, -1)
        commit(topology, state, outcomes)
        forget_missing_nodes(topology, state)
        state.joined |= joined
        if state.wrote is not None:
            note_writes(topology, state.wrote, outcomes)

    async def _outcome_of(self, update: StateUpdate) -> Outcome:
        """Return the outcome that the node would have had, including its routers' choices."""
        topology, name = self._topology, update.as_node or self._last_writer()
        if name not in topology.nodes:
            raise InvalidUpdateError(f"Node {name} does not exist, so as_node cannot name it.")
        node = topology.nodes[name]
        outcome: Outcome = (node.read or read_result)(topology, node, update.values)
        check_replaceable(topology, self._state.values, outcome.writes)
        await self._ask_routers(outcome)
        return outcome

    async def _ask_routers(self, outcome: Outcome) -> None:
        """Add to an outcome the targets that the routers of its node choose."""
        if not outcome.node.routers or outcome.handed_up:
            return
        scope, state = self._scope, self._state
        check_readable((state.values | dict(outcome.writes)).values())
        step = Step(scope, state, state.step + 1 + recursion_limit_of(scope.config))
        attempt = Attempt(Task(step, outcome.node, None, None), self._scheduler)
        (context := scope.variables.copy()).run(enter, attempt)
        try:
            await self._scheduler.inline(context, ask_routers(attempt, outcome))
        finally:
            attempt.finished = True

    def _last_writer(self) -> str:
        writers = self._journal.writers if self._topology.entry == START else ()
        if len(writers) > 1:
            raise InvalidUpdateError(
                f"Ambiguous update, specify as_node: {sorted(writers)} ran last, in parallel."
            )
        return writers[0] if writers else self._topology.entry


def _spoken_for(
    due: list[DueTask], updates: list[StateUpdate], edits: list[Outcome]
) -> dict[str, Outcome]:
    """Match each edit with a due task of its node, if there is one."""
    spoken: dict[str, Outcome] = {}
    for update, edit in zip(updates, edits):
        free = (task.id for task in due if task.name == edit.node.name and task.id not in spoken)
        if id := update.task_id or next(free, None):
            spoken[id] = edit
    return spoken


def _name_of(target: Any) -> str:
    return target if isinstance(target, str) else str(target.node)
