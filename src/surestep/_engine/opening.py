"""Decides where a run starts: from new input, from where its thread stopped, or from the past.

Task ids derive from the checkpoint's id, and subgraph namespaces and interrupt ids derive from
task ids. So continuing a checkpoint finds all that its tasks left behind, and a copy of it,
which has a new id, starts them afresh. History is never written to: to go back is to copy.
A copy that must lead into its subgraphs' past keeps the original's id as its ``seed``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import UUID

from surestep._core.handback import hand_down
from surestep._core.outcome import Outcome, prepare, read_result, writes_in
from surestep._core.records import Progress, due_id, dump_outcome
from surestep._core.schema import ROOT
from surestep._core.step import begin, new_state, plan, steer
from surestep._engine.answering import give_answers, match_answers
from surestep._engine.locating import adopt, leave_branch, locate
from surestep._engine.program import subgraph_of
from surestep._mixing import refuse_langgraphs
from surestep.checkpoint.serde.types import ERROR
from surestep.constants import START
from surestep.errors import EmptyInputError, InvalidUpdateError
from surestep.types import Command

if TYPE_CHECKING:
    from surestep._engine.run import Run


async def open_run(run: Run, input: Any) -> bool:
    """Set ``run.state``, and return whether the run continues a step that was already due."""
    command = input if isinstance(input, Command) else None
    if command:
        _check_command(run, command)
    saved, is_head, pinned = await locate(run) if run.journal else (None, True, False)
    if saved is None:
        if command and command.resume is not None:
            raise EmptyInputError(f"Thread {run.thread_id!r} does not exist, so cannot be resumed.")
        if input is None:
            where = f", and thread {run.thread_id!r} has nothing to continue" * bool(run.journal)
            raise EmptyInputError(f"Received no input for {run.topology.entry}{where}.")
        run.state = new_state(run.topology)
        take_input(run, input)
        return False

    progress = adopt(run, saved, is_head=is_head)
    # A subgraph is given its input again each time that its parent's task is run again.
    repeated = run.parent is not None and (pinned or run.state.caller == run.call_id)
    if not (repeated or command or input is None):
        take_input(run, input)
        return False

    _check_nodes(run)
    resumption, answers = run.resumption, {}
    if command and command.resume is not None:
        answers = await match_answers(run, saved, progress, command, is_head=is_head)
    replaying = pinned and not resumption.answering
    steering = command is not None and run.parent is None
    is_copy = saved.metadata.get("source") in ("update", "fork") and not progress.records
    if not is_head or (replaying and not steering and (resumption.pins or not is_copy)):
        resumption.rewound |= answers.keys()
        progress = _fork(run, progress, keep_ids=bool(resumption.pins or not replaying))
    run.progress = progress
    if answers:
        give_answers(run.root, answers)
    if command and not repeated and (command.update is not None or command.goto):
        _steer(run, command)
    _close_questions(run)
    return True


def _check_command(run: Run, command: Command[Any]) -> None:
    if command.graph is not None:
        raise InvalidUpdateError("There is no parent graph for a Command given as input.")
    if command.resume is None and command.update is None and not command.goto:
        raise EmptyInputError(
            "Received empty Command input. None cannot be an answer: resume with any other "
            "value, such as False or an empty string, or with {interrupt_id: None}."
        )
    if command.resume is not None and run.journal is None:
        raise RuntimeError(
            "Cannot use Command(resume=...) without checkpointer. Compile the graph with one."
        )


def take_input(run: Run, input: Any, *, keep: tuple[Any, Any] = ((), ())) -> None:
    """Make ``input`` all that is due, apart from the nodes and Sends in ``keep``."""
    topology, state = run.topology, run.state
    if topology.input is not None:
        input = _checked_input(run, input)
    else:
        refuse_langgraphs(type(input), "The input")
    begin(topology, state, input)
    state.nodes, state.sends = keep
    if not run.journal or run.parent or not run.journal.ns:  # an edit leaves the log as it is
        state.wrote = [] if run.as_node else None
    if run.journal:
        state.caller = run.call_id or state.caller
        run.journal.add_checkpoint(state, "input")


def _checked_input(run: Run, input: Any) -> Any:
    """Keep only what the graph takes, before any of it is stored."""
    topology = run.topology
    assert topology.input
    if isinstance(input, Command):
        outcome = read_result(topology, topology.nodes[START], input)
        return Command(update=outcome.writes, goto=outcome.goto)
    keys = topology.input.keys
    if type(input) is dict and input.keys() <= keys:
        writes = [*input.items()]
    else:
        writes = writes_in(topology, START, input, quiet=run.outer is not None)
        writes = [write for write in writes if write[0] in keys]
    if topology.preparing:
        writes = prepare(topology, writes, None if run.outer else _as_uuid(run.run_id))
    if run.as_node and run.parent and run.parent.index is None:
        writes = hand_down(run.parent.run.topology, topology, run.state, writes)
    return writes[0][1] if writes and ROOT in keys else dict(writes)


def _as_uuid(run_id: Any) -> UUID | None:
    try:
        return None if run_id is None else UUID(str(run_id))
    except ValueError:
        return None


def _check_nodes(run: Run) -> None:
    for name in (*(due[0] for due in plan(run.state)), *run.state.deferred):
        if name not in run.topology.nodes:
            raise ValueError(
                f"Thread {run.thread_id!r} is waiting to run node {name!r}, which this graph does "
                "not have. Add the node back, or move the thread on with update_state(as_node=...)."
            )


def _fork(run: Run, progress: Progress, *, keep_ids: bool) -> Progress:
    """Continue from a copy of the checkpoint, in which its tasks have yet to run."""
    state, journal, resumption = run.state, run.journal, run.resumption
    assert journal
    leave_branch(run)
    anchor = state.seed or state.id
    state.seed = anchor if keep_ids else ""
    state.step += 1
    journal.add_checkpoint(state, "fork")
    fresh = Progress()
    if resumption.answering:  # earlier answers still hold, but the last questions are open again
        last = {i.id for record in progress.records.values() for i in record.interrupts or ()}
        fresh.answers = {id: answer for id, answer in progress.answers.items() if id not in last}
    if resumption.pins:  # going back inside one task does not repeat those beside it
        inside = {part for ns in resumption.pins for part in ns.split("|")}
        for name, index, _ in plan(state):
            id = due_id(state, anchor, name, index)
            record = progress.records.get(id)
            # A task with a subgraph needs no record: the subgraph finds that it has finished.
            plain = not subgraph_of(run.topology.nodes[name])
            if record and record.done and plain and inside.isdisjoint((name, f"{name}:{id}")):
                fresh.records[id] = record
                journal.add_writes_as(journal.id, id, "", record.dump())
    return fresh


def _close_questions(run: Run) -> None:
    """A failure reopens a task's question only until the task is tried again."""
    assert run.journal
    for id, record in run.progress.records.items():
        if record.error and record.interrupts and not (record.done or record.handling):
            record.error = None
            run.journal.add_writes_as(run.journal.id, id, "", [(ERROR, None)])


def _steer(run: Run, command: Command[Any]) -> None:
    topology, journal = run.topology, run.journal
    assert journal
    entry = topology.nodes[topology.entry]
    outcome: Outcome = read_result(topology, entry, command)
    steer(topology, run.state, outcome)
    journal.note_changes(run.state)
    run.progress.commands += 1
    journal.add_command(run.progress.commands, dump_outcome(topology, entry, outcome))
