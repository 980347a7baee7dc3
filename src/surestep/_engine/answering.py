"""Gives each answer to the one question that it is for.

An interrupt's id derives from its task's id and its number within the task. Answers are kept by
that id with the outermost graph's checkpoint, whatever depth the question came from, and they
end with that checkpoint's step. So no other question can ever find them.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import attrs

from surestep._core.records import Progress, load_progress
from surestep._core.step import plan
from surestep._engine.locating import asked_at, load_inner
from surestep.channels.base import MISSING
from surestep.checkpoint.base import CheckpointTuple
from surestep.constants import CONF
from surestep.errors import ThreadBusyError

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
    rewound: frozenset[str] = frozenset()
    """Questions from the past that are being answered anew."""
    spare: list[Any] = attrs.Factory(list)
    """An answer that has come before its question."""


def find_answer(root: Run, question: str) -> Any:
    """Return the answer to a question, or `MISSING`."""
    answers = root.progress.answers
    if question not in answers:
        try:
            answers[question] = root.resumption.spare.pop()
        except IndexError:
            return MISSING
        assert root.journal
        root.journal.add_answers(answers)
    return answers[question]


async def open_questions(
    run: Run, saved: CheckpointTuple, progress: Progress, is_head: bool
) -> list[str]:
    run.resumption.answering = True
    if pins := run.resumption.pins:
        ns = max(pins, key=lambda ns: ns.count("|"))
        return [i.id for i in asked_at(await load_inner(run, ns, pins[ns]))]
    if not is_head:
        return [i.id for i in asked_at(saved)]
    return progress.waiting_ids()


async def answer(run: Run, saved: CheckpointTuple, resume: Any, questions: list[str]) -> None:
    """Give each answer to the open question that it is for, and to no other."""
    root = run.root
    by_id = isinstance(resume, dict) and bool(resume)
    by_id = by_id and all(isinstance(id, str) and _INTERRUPT_ID.fullmatch(id) for id in resume)
    if run.resumption.meant is not None:
        meant = resume.keys() if by_id else run.resumption.meant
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
            run.resumption.spare.append(resume)
    if answers:
        root.progress.answers |= answers
        assert root.journal
        root.journal.add_answers(root.progress.answers)


def _expects_unasked_answer(run: Run, saved: CheckpointTuple) -> bool:
    """Tell whether a person stopped the thread here, before its question could be asked.

    Anywhere else, an answer with no question is a repeat, and must not reach the next one.
    """
    if run.progress.answers or asked_at(saved):
        return False
    return (
        saved.metadata.get("source") in ("update", "fork")
        or run.state.id != saved.checkpoint["id"]
        or any(r.interrupts == () and not r.error for r in run.progress.records.values())
        or any(due[0] in run.interrupt_before for due in plan(run.state))
        or any(name in run.interrupt_after for name in run.state.writers)
    )


async def _was_ambiguous(run: Run, saved: CheckpointTuple) -> bool:
    """Tell whether this is an edit of a checkpoint at which several questions were open."""
    if saved.metadata.get("source") != "update" or not saved.parent_config or run.progress.records:
        return False
    assert run.journal
    before = await load_inner(run, run.journal.ns, saved.parent_config[CONF]["checkpoint_id"])
    return len(load_progress(before).waiting_ids()) > 1
