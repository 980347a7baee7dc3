"""Gives each answer to the one question that it is for.

An interrupt's id derives from its task's id and its number within the task. Answers are kept by
that id with the outermost graph's checkpoint, whatever depth the question came from, and they
end with that checkpoint's step. So no other question can ever find them.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs

from surestep._core.records import Progress, load_progress
from surestep._core.step import plan
from surestep._engine.locating import asked_at, load_inner
from surestep.channels.base import MISSING
from surestep.checkpoint.base import CheckpointTuple
from surestep.constants import CONF
from surestep.errors import ThreadBusyError, UnknownInterruptError
from surestep.types import Command

if TYPE_CHECKING:
    from surestep._engine.run import Run

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


@attrs.define
class Resumption:
    pins: dict[str, str] = attrs.Factory(dict)
    """The checkpoints to go back to, by namespace. Each is taken by the run that it is for."""
    answering: bool = False
    meant: list[str] | None = None
    """The questions that were open when the answer began to wait for the thread."""
    redone: tuple[str, str] | None = None
    """For going back into a subgraph: its namespace, and the seed of its checkpoint."""
    rewound: set[str] = attrs.Factory(set)
    """Questions from the past that are being answered anew."""
    spare: list[Any] = attrs.Factory(list)
    """An answer that has come before its question."""


def find_answer(root: Run, question: str) -> Any:
    """Return the answer to a question, or `MISSING`."""
    if root.resumption.spare and question not in root.progress.answers:
        with suppress(IndexError):  # of tasks in parallel threads, only one gets to pop it
            give_answers(root, {question: root.resumption.spare.pop()})
    return root.progress.answers.get(question, MISSING)


def give_answers(root: Run, answers: dict[str, Any]) -> None:
    assert root.journal
    root.progress.answers |= answers
    root.journal.add_answers(root.progress.answers)


async def match_answers(
    run: Run, saved: CheckpointTuple, progress: Progress, command: Command[Any], *, is_head: bool
) -> dict[str, Any]:
    """Return the answers in ``command`` by the ids of the open questions that they are for.

    An answer that no question is waiting for is a repeat, and has no effect. Where running on
    would act on it all the same, it is refused.
    """
    resumption, resume = run.resumption, command.resume
    resumption.answering = True
    questions = await _open_questions(run, saved, progress, is_head)
    by_id = isinstance(resume, dict) and bool(resume) and all(map(_is_interrupt_id, resume))
    given: dict[str, Any] = resume if by_id else {}  # type: ignore[assignment]
    if resumption.meant is not None:
        meant = list(given or resumption.meant)
        if not (meant and set(meant) <= set(questions)):
            raise ThreadBusyError(
                str(run.thread_id),
                "moved on while this answer waited its turn: the question that it was for is no "
                "longer open. Read the thread's state to see what it is waiting for now",
            )
        questions = meant
    if not by_id:
        if len(questions) > 1 or (not questions and await _was_ambiguous(run, saved)):
            raise RuntimeError(
                "When there are multiple pending interrupts, you must specify the interrupt id "
                f"when resuming. Thread {run.thread_id!r} needs "
                "Command(resume={interrupt.id: answer})."
            )
        given = dict.fromkeys(questions, resume)
    answers = {id: given[id] for id in questions if id in given}

    def refuse(reason: str, why: str) -> UnknownInterruptError:
        message = f"Thread {run.thread_id!r} {why}. Nothing was changed."
        ids = {"interrupt_ids": list(given), "pending_ids": progress.waiting_ids()}
        return UnknownInterruptError(message, reason=reason, **ids)

    if answers:
        earlier = progress.answers
        if not is_head and all(_same(earlier.get(id, MISSING), answers[id]) for id in answers):
            raise refuse(
                "answered",
                "has already acted on this answer. To run this checkpoint again on purpose, "
                "first replay it with None as the input",
            )
        return answers
    unasked = not (progress.answers or asked_at(saved))
    stopped = unasked and _is_at_breakpoint(run, progress)
    edited = unasked and (not is_head or saved.metadata.get("source") in ("update", "fork"))
    if not by_id and (stopped or edited):  # a person stopped it before the question was asked
        resumption.spare.append(resume)
    elif stopped or (not edited and (command.update is not None or command.goto)):
        raise refuse("not_pending", "has no open question that this answer is for")
    return {}


async def _open_questions(
    run: Run, saved: CheckpointTuple, progress: Progress, is_head: bool
) -> list[str]:
    if pins := run.resumption.pins:
        ns = max(pins, key=lambda ns: ns.count("|"))
        saved, is_head = await load_inner(run, ns, pins[ns]), False
    return progress.waiting_ids() if is_head else [question.id for question in asked_at(saved)]


def _is_interrupt_id(key: Any) -> bool:
    return isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) is not None


def _same(first: Any, second: Any) -> bool:
    return type(first) is type(second) and (first == second) is True


def _is_at_breakpoint(run: Run, progress: Progress) -> bool:
    return (
        any(r.interrupts == () and not (r.error or r.done) for r in progress.records.values())
        or any(due[0] in run.interrupt_before for due in plan(run.state))
        or any(name in run.interrupt_after for name in run.state.writers)
    )


async def _was_ambiguous(run: Run, saved: CheckpointTuple) -> bool:
    """Tell whether this is an edit of a checkpoint at which several questions were open."""
    if saved.metadata.get("source") != "update" or not saved.parent_config or saved.pending_writes:
        return False
    assert run.journal
    before = await load_inner(run, run.journal.ns, saved.parent_config[CONF]["checkpoint_id"])
    return len(load_progress(before).waiting_ids()) > 1
