"""Gives each answer to the one question that it is for.

An interrupt's id derives from its task's id and its number within the task. Answers are kept by
that id with the outermost graph's checkpoint, whatever depth the question came from, and they
end with that checkpoint's step. So an answer can never reach another question.

Until the task that asked has finished, a newer answer replaces an older one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from surestep._core.records import Progress, addressed_to, is_same_answer
from surestep._ids import digest
from surestep.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    ThreadBusyError,
    UnknownInterruptError,
)
from surestep.types import Command


def merge_pauses(pauses: Iterable[BaseException | None]) -> BaseException | None:
    """Return one pause for tasks that ran side by side: with all their questions, if any asked.

    A drain comes before questions, since the run has work left that waits for no answer. It never
    hides a breakpoint, which the call that continues the run would pass.
    """
    found = [pause for pause in pauses if isinstance(pause, GraphBubbleUp)]
    asked = [pause.args[0] for pause in found if isinstance(pause, GraphInterrupt)]
    if all(asked) and (drained := [pause for pause in found if isinstance(pause, GraphDrained)]):
        return drained[0]
    if asked:
        return GraphInterrupt(tuple({q.id: q for questions in asked for q in questions}.values()))
    return found[0] if found else None


def question_id(task_id: str, number: int) -> str:
    return digest(f"{task_id}?{number}")


def contradicts(resume: Any, earlier: dict[str, Any]) -> bool:
    """Tell whether an answer differs from the earlier answer to the same question."""
    given = resume if addressed_to(resume) else dict.fromkeys([*earlier][-1:], resume)
    return any(id in earlier and not is_same_answer(earlier[id], given[id]) for id in given)


def has_used(progress: Progress, questions: set[str], count: int, *, is_head: bool) -> bool:
    """Tell whether a checkpoint shows that the task or call which asked has finished.

    ``count`` is an upper bound on the number of answers that any task has been given.
    """
    for id, record in progress.records.items():
        asked = [question.id for question in record.interrupts or ()]
        if record.done:  # A call's record does not list its questions.
            asked += [question_id(id, number) for number in range(count)]
        if (record.done or not is_head) and not questions.isdisjoint(asked):
            return True
    return False


@attrs.define(kw_only=True)
class Questions:
    """The questions at the checkpoint that is being answered, and how the checkpoint was made."""

    thread_id: str
    progress: Progress
    open: Sequence[str]
    is_head: bool
    open_on_arrival: Sequence[str] | None
    """If the answer had to wait for the thread, the questions that were open at first."""
    at_breakpoint: bool
    edited: bool
    """Whether an edit or a fork made the checkpoint."""
    edited_among_several: bool
    """Whether that edit was made while several questions were open."""

    def match(self, command: Command[Any]) -> dict[str, Any] | None:
        """Return the answers by question, or None for an answer that has come before its question.

        An answer that no question is waiting for is a repeat, and has no effect. Such an answer is
        refused if continuing the run would have the effect of accepting it.
        """
        resume: Any = command.resume
        named = addressed_to(resume)
        questions = self._meant(named)
        if not named and (len(questions) > 1 or (not questions and self.edited_among_several)):
            raise RuntimeError(
                "When there are multiple pending interrupts, you must specify the interrupt id "
                f"when resuming. Thread {self.thread_id!r} needs "
                "Command(resume={interrupt.id: answer})."
            )
        given = resume if named else dict.fromkeys(questions, resume)
        if answers := {id: given[id] for id in questions if id in given}:
            if not self.is_head and all(map(self._was_given, answers, answers.values())):
                raise self.refusal(
                    "answered",
                    "has already acted on this answer. To run this checkpoint again on purpose, "
                    "first replay it with None as the input",
                    given,
                )
            return answers
        unasked = not (self.progress.answers or self.progress.asked())
        stopped = unasked and self.at_breakpoint
        edited = unasked and (self.edited or not self.is_head)
        if not named and (stopped or edited):
            return None
        steers = command.update is not None or command.goto
        if stopped or (steers and not edited):
            raise self.refusal("not_pending", "has no open question that this answer is for", given)
        return {}

    def _meant(self, named: Sequence[str]) -> Sequence[str]:
        if self.open_on_arrival is None:
            return self.open
        meant = named or self.open_on_arrival
        if not (meant and set(meant) <= set(self.open)):
            raise ThreadBusyError(
                self.thread_id,
                "moved on while this answer waited its turn: the question that it was for is no "
                "longer open. Read the thread's state to see what it is waiting for now",
            )
        return meant

    def _was_given(self, id: str, answer: Any) -> bool:
        return id in self.progress.answers and is_same_answer(self.progress.answers[id], answer)

    def refusal(self, reason: str, why: str, given: Iterable[str]) -> UnknownInterruptError:
        return UnknownInterruptError(
            f"Thread {self.thread_id!r} {why}. Nothing was changed.",
            reason=reason,
            interrupt_ids=list(given),
            pending_ids=self.progress.waiting_ids(),
        )
