"""``update_state``: a step whose results the caller supplies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from surestep._core.checkpoints import DueTask, Saved, check_readable, check_replaceable
from surestep._core.handback import note_writes
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import Record, dump_outcome
from surestep._core.step import begin, commit, forget_missing_nodes, new_state, plan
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
from surestep._engine.threads.snapshots import aim
from surestep._ids import new_id
from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import Scheduler
from surestep.constants import CONF, END, START
from surestep.errors import InvalidUpdateError
from surestep.types import StateUpdate

_COPY, _INPUT = "__copy__", "__input__"
_ALONE = {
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
    aimed[CONF] = {k: v for k, v in aimed[CONF].items() if not k.startswith("__pregel")}
    scope = make_scope(inner, aimed, scheduler, _run_no_node)
    scope.tracers = ()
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
        self._topology = scope.topology
        self._named = named
        """Whether the caller means a particular checkpoint, and not the thread as it stands."""
        self._saved: Saved | None = found and found.saved
        """The stored checkpoint that is being edited, until an edit has made another."""
        self._notes = found.saved.progress.notes if found else {}
        """The numbers of its tasks' concurrent calls, which go wherever those tasks' ids do."""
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
        if not self._journal.id:
            thread_id = self._journal.thread.id
            raise InvalidUpdateError(f"Cannot copy: thread {thread_id!r} has no checkpoint.")
        self._state.step += 1
        self._journal.add_checkpoint(self._state, "fork", sibling=True)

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
        # If all have finished, it was their merge that failed.
        keeps_results = not self._named and not all(task.outcome for task in due)
        finished = [
            task.outcome
            for task in due
            if task.outcome and keeps_results and task.id not in spoken and task.name not in again
        ]
        self._commit([*finished, *edits], keep=self._topology.deferred | state.joined)
        # The parent's record of a paused subgraph names its questions by id, so keep those.
        keeps_ids = bool(journal.ns) and self._is_head and not (spoken or finished)
        journal.add_checkpoint(
            state, "update", journal.lineage.of_copy(base) if keeps_ids else None
        )
        if keeps_ids:
            journal.add_notes(self._notes)
        for task in due:
            if (edit := spoken.get(task.id)) and not task.record.done and self._is_head:
                journal.add_writes(task.id, dump_outcome(self._topology, edit.node, edit), at=base)

    def _due(self) -> list[DueTask]:
        if self._saved:
            return self._saved.due(self._topology, self._state)
        journal = self._journal
        return [
            DueTask(name, index, journal.lineage.task_id(journal.id, name, index), Record(), None)
            for name, index, _ in plan(self._state)
        ]

    def _commit(self, outcomes: list[Outcome], keep: frozenset[str] = frozenset()) -> None:
        """Replace what is due, except for any nodes in ``keep`` that no outcome speaks for."""
        state, topology = self._state, self._topology
        kept = keep.intersection(state.nodes, topology.nodes) - {o.node.name for o in outcomes}
        joined = state.joined & kept
        if kept:
            # Only an outcome makes nodes due, so one that writes nothing carries these over.
            nobody = Node(END, topology.nodes[topology.entry].action)
            outcomes = [*outcomes, Outcome(nobody, [], [*kept])]
        state.step = max(state.step, -1)
        commit(topology, state, outcomes)
        forget_missing_nodes(topology, state)
        state.joined |= joined
        if state.wrote is not None:
            note_writes(topology, state.wrote, outcomes)

    async def _outcome_of(self, update: StateUpdate) -> Outcome:
        """Return the outcome that the node would have had, routers and all."""
        scope, topology, values = self._scope, self._topology, self._state.values
        name = update.as_node or self._last_writer()
        if name not in topology.nodes:
            raise InvalidUpdateError(f"Node {name} does not exist, so as_node cannot name it.")
        node = topology.nodes[name]
        outcome: Outcome = (node.read or read_result)(topology, node, update.values)
        check_replaceable(topology, values, outcome.writes)
        if node.routers and not outcome.handed_up:
            check_readable((values | dict(outcome.writes)).values())
            step = Step(scope, self._state, self._state.step + 1 + recursion_limit_of(scope.config))
            attempt = Attempt(Task(step, node, None, None), self._scheduler)
            (context := scope.variables.copy()).run(enter, attempt)
            try:
                await self._scheduler.inline(context, ask_routers(attempt, outcome))
            finally:
                attempt.finished = True
        return outcome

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
