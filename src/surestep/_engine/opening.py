"""Decides where a run starts: from new input, from where its thread stopped, or from the past.

Task ids derive from the checkpoint's id, and subgraph namespaces and interrupt ids derive from
task ids. So continuing a checkpoint finds all that its tasks left behind, and a copy of it,
which has a new id, starts them afresh. History is never written to: to go back is to copy.
A copy that must lead into its subgraphs' past keeps the original's id as its ``seed``.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from uuid import UUID

from surestep._core.handback import hand_down
from surestep._core.outcome import Outcome, prepare, read_result, writes_in
from surestep._core.records import Progress, dump_outcome, load_progress, load_state, task_id
from surestep._core.schema import ROOT
from surestep._core.step import begin, new_state, plan, steer
from surestep._engine.config import address
from surestep._engine.program import graph_at
from surestep._engine.storage import ask, expecting
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.base.id import new_id
from surestep.checkpoint.serde.types import FRONTIER
from surestep.constants import CONF, START
from surestep.errors import EmptyInputError, InvalidUpdateError, ThreadBusyError
from surestep.types import Command, Interrupt

if TYPE_CHECKING:
    from surestep._engine.run import Run

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


async def open_run(run: Run, input: Any) -> bool:
    """Set ``run.state``, and return whether the run continues a step that was already due."""
    command = input if isinstance(input, Command) else None
    if command:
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
    saved, is_head, pinned = await _locate(run) if run.journal else (None, True, False)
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
    served = run.parent is not None and (pinned or run.state.caller == run.call_id)
    if not (served or command or input is None):
        take_input(run, input)
        return False

    _check_nodes(run)
    answering = command is not None and command.resume is not None
    questions = await _open_questions(run, saved, progress, is_head) if answering else []
    replaying = pinned and not (command and run.parent is None) and not run.root.answering
    untouched = saved.metadata.get("source") in ("update", "fork") and not progress.records
    if not is_head or (replaying and not (untouched and not run.pins)):
        progress = _fork(run, progress, questions, keep_ids=bool(run.pins or run.root.answering))
    run.progress = progress
    if answering:
        assert command
        await _answer(run, saved, command.resume, questions)
    if command and not served and (command.update is not None or command.goto):
        _steer(run, command)
    return True


def adopt(run: Run, saved: CheckpointTuple, *, is_head: bool) -> Progress:
    """Make ``saved`` the run's state."""
    assert run.journal
    run.state, progress = load_state(run.topology, saved)
    run.journal.continue_from(saved, run.state)
    if not is_head:
        _leave_branch(run)
    return progress


def _leave_branch(run: Run) -> None:
    """Hide from subgraphs that remember whatever they have learnt since this checkpoint."""
    if (
        run.journal
        and not run.journal.ns
        and not (run.state.gaps and run.state.gaps[-1][0] == run.state.id)
    ):
        run.state.gaps = [*run.state.gaps, [run.state.id, new_id()]]


def take_input(run: Run, input: Any, *, keep: tuple[Any, Any] = ((), ())) -> None:
    """Make ``input`` all that is due, apart from the nodes and Sends in ``keep``."""
    topology, state = run.topology, run.state
    if topology.input is not None:
        input = _checked_input(run, input)
    begin(topology, state, input)
    state.nodes, state.sends = keep
    if run.as_node:
        state.wrote = []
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


async def find(run: Run, checkpoint_id: str | None) -> tuple[CheckpointTuple | None, bool]:
    """Return a checkpoint, by default the newest, and whether it is the newest."""
    assert run.journal
    storage, ns = run.journal.storage, run.journal.ns
    head = await storage.load(run.scheduler, run.topology, ns)
    if checkpoint_id is None or (head and head.checkpoint["id"] == checkpoint_id):
        return head, True
    saved = await storage.load(run.scheduler, run.topology, ns, checkpoint_id)
    if saved is None:
        raise ValueError(
            f"Thread {run.thread_id!r} has no checkpoint {checkpoint_id!r}. Take one from "
            "get_state_history, or leave checkpoint_id out to use the newest."
        )
    return saved, False


async def _locate(run: Run) -> tuple[CheckpointTuple | None, bool, bool]:
    """Return the checkpoint to start from, whether it is the newest, and whether it was named."""
    assert run.journal
    parent, journal = run.parent, run.journal
    if parent is None:
        await _read_pins(run)
    pin = run.pins.pop(journal.ns, None)
    remembers = run.graph.checkpointer is True
    if parent is None or pin:
        return *await find(run, pin), pin is not None
    if not (remembers or parent.revisit):
        return None, True, False
    head, _ = await find(run, None)
    if head is None:
        return None, True, False

    async def newest(test: Any) -> CheckpointTuple | None:
        if test(head):
            return head
        return await journal.storage.older(run.scheduler, run.topology, journal.ns, test)

    saved = None
    if rewound := run.root.rewound:
        saved = await newest(lambda saved: not rewound.isdisjoint(i.id for i in _asked(saved)))
    if saved is None and parent.revisit:
        # This call's checkpoints are all younger than the step that made the call.
        saved = await newest(
            lambda s: _caller(s) == run.call_id or s.checkpoint["id"] < parent.anchor
        )
        if saved and _caller(saved) != run.call_id:
            saved = None
    if saved is None and remembers:
        gaps = run.root.state.gaps
        saved = await newest(lambda s: not any(lo < s.checkpoint["id"] < hi for lo, hi in gaps))
    # A call that another has overtaken continues as it is. Only an old question needs a copy.
    return saved, saved is head or not rewound, False


def _caller(saved: CheckpointTuple) -> str:
    return (saved.checkpoint["channel_values"].get(FRONTIER) or {}).get("caller", "")  # type: ignore[no-any-return]


def _asked(saved: CheckpointTuple) -> list[Interrupt[Any]]:
    return [i for record in load_progress(saved).records.values() for i in record.interrupts or ()]


async def _read_pins(run: Run) -> None:
    """Note which checkpoint the config names: in a subgraph, it takes one for each level."""
    assert run.journal
    configurable = run.config[CONF]
    ns, checkpoint_id = configurable.get("checkpoint_ns") or "", configurable.get("checkpoint_id")
    if not checkpoint_id:
        return
    parents = {}
    if ns:
        saved = await _load_inner(run, ns, checkpoint_id)
        parents = saved.metadata.get("parents", {})
    run.pins = {**parents, ns: checkpoint_id}


async def _load_inner(run: Run, ns: str, checkpoint_id: str) -> CheckpointTuple:
    assert run.journal
    storage = run.journal.storage
    with expecting((graph_at(run.graph, ns) or run.graph).topology):
        config = address(storage.thread_id, ns, checkpoint_id)
        saved: CheckpointTuple | None = await ask(run.scheduler, storage.saver, "get_tuple", config)
    if saved is None:
        raise ValueError(f"Thread {run.thread_id!r} has no checkpoint {checkpoint_id!r} in {ns!r}.")
    return saved


def _check_nodes(run: Run) -> None:
    for name in (*(due[0] for due in plan(run.state)), *run.state.deferred):
        if name not in run.topology.nodes:
            raise ValueError(
                f"Thread {run.thread_id!r} is waiting to run node {name!r}, which this graph does "
                "not have. Add the node back, or move the thread on with update_state(as_node=...)."
            )


def _fork(run: Run, progress: Progress, questions: list[str], *, keep_ids: bool) -> Progress:
    """Continue from a copy of the checkpoint, in which its tasks have yet to run."""
    state, journal = run.state, run.journal
    assert journal
    _leave_branch(run)
    anchor = state.seed or state.id
    state.seed = anchor if keep_ids else ""
    state.step += 1
    journal.add_checkpoint(state, "fork")
    fresh = Progress()
    if keep_ids:
        # Earlier answers still hold, but the last questions are asked or answered anew.
        last = {i.id for record in progress.records.values() for i in record.interrupts or ()}
        if run.root.answering:
            fresh.answers = {
                id: answer for id, answer in progress.answers.items() if id not in last
            }
            run.root.rewound |= set(questions)
    if run.pins:  # going back inside one task does not repeat those beside it
        inside = {part for ns in run.pins for part in ns.split("|")}
        for name, index, _ in plan(state):
            id = task_id(anchor, name, index)
            record = progress.records.get(id)
            if record and record.done and inside.isdisjoint((name, f"{name}:{id}")):
                fresh.records[id] = record
                journal.add_writes_as(id, "", record.dump())
    return fresh


async def _open_questions(
    run: Run, saved: CheckpointTuple, progress: Progress, is_head: bool
) -> list[str]:
    run.root.answering = True
    if run.pins:
        ns = max(run.pins, key=lambda ns: ns.count("|"))
        return [i.id for i in _asked(await _load_inner(run, ns, run.pins[ns]))]
    if not is_head:
        return [i.id for i in _asked(saved)]
    return waiting_ids(progress)


def waiting_ids(progress: Progress) -> list[str]:
    return [i.id for record in progress.records.values() for i in progress.waiting(record)]


async def _answer(run: Run, saved: CheckpointTuple, resume: Any, questions: list[str]) -> None:
    """Give each answer to the open question that it is for, and to no other."""
    root = run.root
    by_id = isinstance(resume, dict) and bool(resume)
    by_id = by_id and all(isinstance(id, str) and _INTERRUPT_ID.fullmatch(id) for id in resume)
    if run.meant is not None:
        meant = resume.keys() if by_id else run.meant
        if not (meant and set(meant) <= set(questions)):
            raise ThreadBusyError(
                str(run.thread_id),
                "moved on while this answer waited its turn: the question that it was for is no "
                "longer open. Read the thread's state to see what it is waiting for now",
            )
        questions = list(meant)
    if by_id:
        answers = {id: resume[id] for id in questions if id in resume}
    elif len(questions) > 1 or (not questions and await _was_ambiguous(run, saved)):
        raise RuntimeError(
            "When there are multiple pending interrupts, you must specify the interrupt id when "
            f"resuming. Thread {run.thread_id!r} needs Command(resume={{interrupt.id: answer}})."
        )
    elif questions:
        answers = {questions[0]: resume}
    else:
        answers = {}
        if _expects_unasked_answer(run, saved):
            root.spare_answer = [resume]
    if answers:
        root.progress.answers |= answers
        root.save_answers()


def _expects_unasked_answer(run: Run, saved: CheckpointTuple) -> bool:
    """Tell whether a person stopped the thread here, before its question could be asked.

    Anywhere else, an answer with no question is a repeat, and must not reach the next one.
    """
    if run.progress.answers or _asked(saved):
        return False
    return (
        saved.metadata.get("source") in ("update", "fork")
        or run.state.id != saved.checkpoint["id"]
        or any(record.interrupts == () for record in run.progress.records.values())
        or any(due[0] in run.interrupt_before for due in plan(run.state))
        or any(name in run.interrupt_after for name in run.state.writers)
    )


async def _was_ambiguous(run: Run, saved: CheckpointTuple) -> bool:
    """Tell whether this is an edit of a checkpoint at which several questions were open."""
    if saved.metadata.get("source") != "update" or not saved.parent_config or run.progress.records:
        return False
    assert run.journal
    before = await _load_inner(run, run.journal.ns, saved.parent_config[CONF]["checkpoint_id"])
    return len(waiting_ids(load_progress(before))) > 1


def _steer(run: Run, command: Command[Any]) -> None:
    topology, journal = run.topology, run.journal
    assert journal
    entry = topology.nodes[topology.entry]
    outcome: Outcome = read_result(topology, entry, command)
    steer(topology, run.state, outcome)
    journal.note_changes(run.state)
    run.progress.commands += 1
    journal.add_command(run.progress.commands, dump_outcome(topology, entry, outcome))
