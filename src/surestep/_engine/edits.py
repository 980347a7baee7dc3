"""``update_state``: a step whose results the caller supplies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surestep._context import current_task
from surestep._core.handback import note_writes
from surestep._core.outcome import Outcome, read_result
from surestep._core.records import Progress, due_id, dump_outcome, load_outcome
from surestep._core.step import commit, new_state, plan
from surestep._core.topology import Node
from surestep._engine.attaching import attach, detach
from surestep._engine.config import address
from surestep._engine.locating import adopt, find
from surestep._engine.opening import take_input
from surestep._engine.perform import ask_routers
from surestep._engine.program import Program, without_ids
from surestep._engine.run import Run
from surestep._engine.snapshots import aim
from surestep._engine.task import Task
from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import Scheduler
from surestep.constants import CONF, CONFIG_KEY_CHECKPOINTER, END, START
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
    aimed[CONF][CONFIG_KEY_CHECKPOINTER] = saver
    run = Run(inner, aimed, scheduler)
    run.tracers = ()
    editor = _Editor(run)
    try:
        await attach(run, ns=ns)
        await editor.load(aimed[CONF].get("checkpoint_id"))
        for updates in supersteps:
            await editor.apply([StateUpdate(*update) for update in updates])
    except BaseException as error:
        run.journal = None
        await detach(run, error)
        raise
    await detach(run, None)
    assert run.journal
    result: RunnableConfig = address(run.journal.storage.thread_id, ns, run.state.id)
    if run.journal.parents:
        result[CONF]["checkpoint_map"] = {**run.journal.parents, ns: run.state.id}
    return result


class _Editor:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._progress = Progress()
        self._current = True
        """Whether the caller means the thread as it stands, and not a particular checkpoint."""
        self._is_head = True

    async def load(self, checkpoint_id: str | None) -> None:
        run = self._run
        assert run.journal
        saved, self._is_head = await find(run, checkpoint_id)
        self._current = checkpoint_id is None
        if saved is None:
            run.state = new_state(run.topology)
        else:
            self._progress = adopt(run, saved, is_head=self._is_head)
            run.journal.parents = saved.metadata.get("parents", {})

    async def apply(self, updates: list[StateUpdate]) -> None:
        run, state, journal = self._run, self._run.state, self._run.journal
        assert journal
        for update in updates if len(updates) > 1 else ():
            if update.as_node in _ALONE:
                raise InvalidUpdateError(_ALONE[update.as_node])
        values, as_node, _ = updates[0]
        if as_node == _INPUT:
            due = state.nodes, state.sends
            take_input(run, values, keep=due)
        elif as_node == _COPY:
            if not state.id:
                raise InvalidUpdateError(
                    f"Cannot copy: thread {run.thread_id!r} has no checkpoint."
                )
            state.step, state.seed = state.step + 1, ""
            journal.add_checkpoint(state, "fork", sibling=True)
        elif as_node == END and values is None:
            self._commit([outcome for _, outcome in self._due() if outcome])
            journal.add_checkpoint(state, "update")
        else:
            await self._stand_in(updates)
        self._progress, self._is_head = Progress(), True
        if as_node == _COPY and isinstance(values, list) and values:
            await self.apply([StateUpdate(*update) for update in values])

    def _due(self) -> list[tuple[tuple[str, str], Outcome | None]]:
        """List the name and id of each task that is due, with its outcome if it has finished."""
        run, due = self._run, []
        for name, index, _ in plan(run.state):
            id = due_id(run.state, run.state.seed or run.state.id, name, index)
            record, node = self._progress.records.get(id), run.topology.nodes.get(name)
            finished = record and record.done and node
            due.append(((name, id), load_outcome(run.topology, node, record) if finished else None))  # type: ignore[arg-type]
        return due

    async def _stand_in(self, updates: list[StateUpdate]) -> None:
        run, state, journal = self._run, self._run.state, self._run.journal
        assert journal
        due, base, anchor = self._due(), state.id, state.seed or state.id
        state.step = max(state.step, -1)
        run.stop = state.step + 1 + run.limit
        edits = [await self._perform(update) for update in updates]

        # Each edit speaks for a due task of its node, if there is one.
        spoken: dict[str, Outcome] = {}
        for update, edit in zip(updates, edits):
            free = (id for (name, id), _ in due if name == edit.node.name and id not in spoken)
            if id := update.task_id or next(free, None):
                spoken[id] = edit
        # Tasks that have finished keep their results, unless the edit runs them again.
        again = {
            t if isinstance(t, str) else t.node
            for e in edits
            for t in (*e.goto, *e.node.successors)
        }
        finished = [
            outcome
            for (name, id), outcome in due
            if outcome and self._current and id not in spoken and name not in again
        ]
        if all(outcome for _, outcome in due):  # their merge is what failed
            finished = []
        self._commit([*finished, *edits], keep=run.topology.deferred | state.joined)
        # The parent's record of a paused subgraph names its questions by id, so keep those.
        if journal.ns and self._is_head and not spoken and not finished:
            state.seed = anchor
        journal.add_checkpoint(state, "update")
        for (_, id), outcome in due:
            if id in spoken and not outcome and self._is_head:
                writes = dump_outcome(run.topology, spoken[id].node, spoken[id])
                journal.add_writes_as(base, id, "", writes)

    def _commit(self, outcomes: list[Outcome], keep: frozenset[str] = frozenset()) -> None:
        """Replace what is due, except for any nodes in ``keep`` that no outcome speaks for."""
        run, state, nodes = self._run, self._run.state, self._run.topology.nodes
        kept = keep.intersection(state.nodes, nodes) - {outcome.node.name for outcome in outcomes}
        joined = state.joined & kept
        if kept:
            nobody = Node(END, nodes[run.topology.entry].action)
            outcomes = [*outcomes, Outcome(nobody, [], [*kept])]
        state.step = max(state.step, -1)
        commit(run.topology, state, outcomes)
        state.seed, state.joined = "", state.joined | joined
        if state.wrote is not None:
            note_writes(run.topology, state, outcomes)

    async def _perform(self, update: StateUpdate) -> Outcome:
        """Return the outcome that the node would have had, routers and all."""
        run = self._run
        name = update.as_node or self._last_writer()
        if name not in run.topology.nodes:
            raise InvalidUpdateError(f"Node {name} does not exist, so as_node cannot name it.")
        node = run.topology.nodes[name]
        outcome: Outcome = (node.read or read_result)(run.topology, node, update.values)
        if node.routers and not outcome.handed_up:
            task, context = Task(run, node, None, None), run.variables.copy()
            task.scheduler = run.scheduler
            context.run(current_task.set, task)
            try:
                await run.scheduler.inline(context, ask_routers(task, outcome))
            finally:
                task.finished = True
        return outcome

    def _last_writer(self) -> str:
        run = self._run
        writers = run.state.writers if run.topology.entry == START else ()
        if len(writers) > 1:
            raise InvalidUpdateError(
                f"Ambiguous update, specify as_node: {sorted(writers)} ran last, in parallel."
            )
        return writers[0] if writers else run.topology.entry
