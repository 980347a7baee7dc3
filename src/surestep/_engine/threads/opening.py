"""Opens a run on its thread: finds a checkpoint, and carries out the `Start` that fits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from surestep._core.checkpoints import Saved, check_readable, check_replaceable
from surestep._core.lineage import depth_of
from surestep._core.outcome import read_result
from surestep._core.records import Progress, caller_id, dump_outcome
from surestep._core.start import Situation, Start, choose_start
from surestep._core.step import State, begin, forget_missing_nodes, new_state, plan, steer
from surestep._engine.program import subgraph_of
from surestep._engine.saving.journal import Journal
from surestep._engine.saving.resumption import Resumption
from surestep._engine.tasks.task import Scope
from surestep._engine.threads.answering import match_answers
from surestep._engine.threads.input import abandon_step, read_new_input, recall
from surestep._engine.threads.locating import Finder, Found
from surestep._ids import new_id
from surestep._keys import ERROR
from surestep._scheduling import Scheduler
from surestep._values.digests import digest_request
from surestep.constants import CONF
from surestep.errors import EmptyInputError
from surestep.types import Command


@attrs.define
class Opened:
    state: State
    progress: Progress | None = None
    """The step's stored progress, if the run continues a step that was already due."""
    resumption: Resumption | None = None


def open_afresh(scope: Scope, input: Any) -> Opened:
    """Open a run that has no checkpoint to start from."""
    if isinstance(input, Command) and input.resume is not None:
        raise EmptyInputError(f"Thread {scope.thread_id!r} does not exist, so cannot be resumed.")
    if input is None:
        where = f", and thread {scope.thread_id!r} has nothing to continue" if scope.journal else ""
        raise EmptyInputError(f"Received no input for {scope.topology.entry}{where}.")
    state = new_state(scope.topology)
    return _take(scope, state, read_new_input(scope, state, input, {})[0])


def _take(scope: Scope, state: State, arg: Any) -> Opened:
    begin(scope.topology, state, arg)
    state.wrote = [] if scope.is_node else None
    if journal := scope.journal:
        lineage = journal.lineage.of_child()
        if scope.parent:
            lineage = attrs.evolve(lineage, caller=scope.call_id)
        journal.add_checkpoint(state, "input", lineage)
    return Opened(state)


class Opening:
    def __init__(
        self,
        scope: Scope,
        scheduler: Scheduler,
        journal: Journal,
        is_breakpoint: Callable[[State, Sequence[str]], bool],
        open_on_arrival: Sequence[str] | None,
    ) -> None:
        self._scope, self._journal, self._topology = scope, journal, scope.topology
        self._finder = Finder(scope, scheduler, journal)
        self._is_breakpoint, self._open_on_arrival = is_breakpoint, open_on_arrival
        parent = scope.parent
        self._resumption = parent.step.resumption if parent else Resumption(journal, Progress())
        self._innermost: Saved | None = None
        """The subgraph checkpoint that the caller named, if any."""

    async def open(self, input: Any) -> Opened:
        scope, journal, resumption = self._scope, self._journal, self._resumption
        found, named = await self._locate()
        if found is None:
            return open_afresh(scope, input)
        saved, is_head = found
        state = journal.continue_from(saved)
        if not is_head:
            self._leave_branch(saved)
        command = input if isinstance(input, Command) else None
        if command and command.resume is not None:
            resumption.answering = True
        situation = Situation(
            given="command" if command else "nothing" if input is None else "input",
            answering=resumption.answering,
            in_subgraph=scope.parent is not None,
            same_call=saved.lineage.caller == scope.call_id,
            named=named,
            going_deeper=bool(resumption.named),
            is_head=is_head,
            is_unused_copy=saved.is_edit and not saved.progress.has_begun,
        )
        start = choose_start(situation)
        if start is Start.NEW_INPUT:
            memory = await recall(scope, self._finder, saved, resumption) if scope.parent else {}
            arg, writes = read_new_input(scope, state, input, memory)
            abandon_step(scope, journal, saved, state, writes, is_head=is_head)
            forget_missing_nodes(self._topology, state)
            return _take(scope, state, arg)

        saved.check_step(self._topology)
        self._check_nodes(saved, state)
        progress, answers = saved.progress, {}
        if command and command.resume is not None:
            answers = await self._match_answers(found, state, command)
        if start is not Start.RESUME:
            resumption.rewound |= answers.keys()
            progress = self._copy(saved, state, keep_ids=start is Start.FORK)
        elif scope.parent is None:
            resumption.go_on_back(saved.id, saved.lineage)
        if scope.parent is None:
            resumption.progress = progress
        if answers:
            resumption.give(answers)
        if command and not situation.is_rerun and (command.update is not None or command.goto):
            self._steer(state, progress, command, [*answers], saved.progress)
        check_readable(state.values.values())
        self._close_questions(progress)
        return Opened(state, progress, resumption)

    async def _locate(self) -> tuple[Found | None, bool]:
        """Return the checkpoint to start from, and whether the caller named it."""
        scope, resumption = self._scope, self._resumption
        if scope.parent is None and (checkpoint_id := scope.config[CONF].get("checkpoint_id")):
            # Naming a subgraph's checkpoint also names a checkpoint of each enclosing graph.
            if ns := scope.config[CONF].get("checkpoint_ns") or "":
                self._innermost = await self._finder.peek(ns, checkpoint_id)
                resumption.named |= self._innermost.parents
            resumption.named[ns] = checkpoint_id
        named = resumption.named.pop(self._journal.ns, None)
        if named and resumption.gone_back_at:
            head = await self._finder.by_id(None)
            named = None if head and resumption.has_gone_back(head.saved.id) else named
        if scope.parent and not named:
            return await self._finder.for_call(scope.parent, resumption), False
        return await self._finder.by_id(named), named is not None

    def _leave_branch(self, saved: Saved) -> None:
        """Mark what subgraphs with ``checkpointer=True`` stored after this checkpoint as left."""
        if self._scope.parent is None:
            place = {**self._resumption.named, "": saved.id}
            seed = (self._innermost or saved).lineage.seed
            self._journal.lineage = self._journal.lineage.going_back(place, new_id(), seed)

    def _check_nodes(self, saved: Saved, state: State) -> None:
        routes = (record.route for record in saved.progress.records.values() if record.route)
        targets = (
            t if isinstance(t, str) else t[0] for route in routes for t in route.get("goto", ())
        )
        for name in (*(due[0] for due in plan(state)), *state.deferred, *targets):
            if name not in self._topology.nodes:
                raise ValueError(
                    f"Thread {self._scope.thread_id!r} is waiting to run node {name!r}, which this "
                    "graph does not have. Add the node back, or move the thread on with "
                    "update_state(as_node=...)."
                )

    async def _match_answers(
        self, found: Found, state: State, command: Command[Any]
    ) -> dict[str, Any]:
        answers = await match_answers(
            self._finder,
            found,
            command,
            innermost=self._innermost,
            open_on_arrival=self._open_on_arrival,
            at_breakpoint=self._is_breakpoint(state, found.saved.ran),
        )
        if answers is None:
            self._resumption.early.append(command.resume)
        return answers or {}

    def _copy(self, saved: Saved, state: State, *, keep_ids: bool) -> Progress:
        """Continue from a copy of the checkpoint, in which its tasks have yet to run."""
        journal, resumption, fresh = self._journal, self._resumption, Progress()
        self._leave_branch(saved)
        state.step += 1
        lineage = journal.lineage.of_copy(saved.id) if keep_ids else None
        if lineage and self._scope.parent is None:
            named, rewound = dict(resumption.named), sorted(resumption.rewound)
            lineage = attrs.evolve(lineage, named=named, rewound=rewound)
        journal.add_checkpoint(state, "fork", lineage)
        # Earlier answers still hold, but the last questions are open again.
        if resumption.answering:
            last = saved.progress.asked()
            fresh.answers = {
                id: old for id, old in saved.progress.answers.items() if id not in last
            }
        if keep_ids:
            fresh.notes = saved.progress.notes
            journal.add_notes(fresh.notes)
        if resumption.named:  # Going back inside one task does not repeat the step's other tasks.
            depth = depth_of(journal.ns)
            entered = {ns.split("|")[depth] for ns in resumption.named if depth_of(ns) > depth}
            for task in saved.due(self._topology, state):
                is_beside = entered.isdisjoint((task.name, f"{task.name}:{task.id}"))
                # A task with a subgraph needs no record: the subgraph finds that it has finished.
                if task.outcome and is_beside and not subgraph_of(self._topology.nodes[task.name]):
                    fresh.records[task.id] = task.record
                    journal.add_writes(task.id, task.record.dump())
        return fresh

    def _steer(
        self,
        state: State,
        progress: Progress,
        command: Command[Any],
        answered: list[str],
        earlier: Progress,
    ) -> None:
        """Apply a Command, unless it was applied already and is sent again after a failure."""
        topology = self._topology
        entry = topology.nodes[topology.entry]
        request = command.update, command.goto
        digest = digest_request(request) if answered else None
        if digest and earlier.has_applied(digest, answered):
            return
        outcome = read_result(topology, entry, command)
        check_replaceable(topology, state.values, outcome.writes)
        steer(topology, state, outcome)
        self._journal.note_changes(state)
        id = caller_id(len(progress.commands()) + 1)
        # Applying the Command gave its messages ids, so the same object would now have another
        # digest.
        digests = [digest, digest_request(request)] if digest else None
        route = {"answers": answered, "digests": digests} if digests else None
        self._journal.add_command(id, dump_outcome(topology, entry, outcome, route))

    def _close_questions(self, progress: Progress) -> None:
        """Close the questions that a failure reopened, since their tasks are being tried again."""
        for id, record in progress.records.items():
            if record.error and record.interrupts and not (record.done or record.handling):
                record.error = None
                self._journal.add_writes(id, [(ERROR, None)])
