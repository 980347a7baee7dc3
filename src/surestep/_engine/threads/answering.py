"""Matches a caller's answer with the questions of a stored thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surestep._core.answers import Questions, contradicts, has_used
from surestep._core.checkpoints import Saved
from surestep._core.records import addressed_to
from surestep._engine.threads.locating import Finder, Found
from surestep.types import Command


async def match_answers(
    finder: Finder,
    found: Found,
    command: Command[Any],
    *,
    innermost: Saved | None,
    open_on_arrival: Sequence[str] | None,
    at_breakpoint: bool,
) -> dict[str, Any] | None:
    """Return the result of `Questions.match`, or raise if an earlier answer was already used.

    ``innermost`` is the subgraph checkpoint that the caller named, if any.
    """
    saved, is_head = found
    progress = saved.progress
    if innermost:
        open = innermost.progress.asked()
    else:
        open = progress.open_to(command.resume) if is_head else progress.asked()
    questions = Questions(
        thread_id=saved.thread_id,
        progress=progress,
        open=open,
        is_head=is_head,
        open_on_arrival=open_on_arrival,
        at_breakpoint=not open and (at_breakpoint or _stopped_in_subgraph(saved)),
        edited=saved.is_edit,
        edited_among_several=not open and await _was_edited_among_several(finder, saved),
    )
    answers = questions.match(command)
    if answers is None or innermost or not is_head:
        return answers
    if answers:
        # A question that a failure has reopened may have been used before an earlier crash.
        replaced = {id for id in answers if contradicts({id: answers[id]}, progress.answers)}
        is_late = bool(replaced) and await _has_used(finder, saved, replaced)
        resume: Any = command.resume
        ignored = {id: resume[id] for id in addressed_to(resume) if id not in answers}
        is_late |= bool(ignored) and contradicts(ignored, progress.answers)
    else:
        is_late = contradicts(command.resume, await _earlier_answers(finder, saved))
    if is_late:
        raise questions.refusal(
            "answered",
            "has already acted on another answer to this question. Continue with None as the "
            "input, or answer again from a checkpoint of get_state_history",
            answers,
        )
    return answers


def _stopped_in_subgraph(saved: Saved) -> bool:
    records = saved.progress.records.values()
    return any(record.interrupts == () and not (record.error or record.done) for record in records)


async def _was_edited_among_several(finder: Finder, saved: Saved) -> bool:
    is_unused = not (saved.progress.records or saved.progress.answers)
    is_fresh_edit = saved.metadata.get("source") == "update" and is_unused
    if not (is_fresh_edit and saved.parent_id):
        return False
    before = await finder.peek(saved.ns, saved.parent_id)
    return len(before.progress.waiting_ids()) > 1


async def _earlier_answers(finder: Finder, head: Saved) -> dict[str, Any]:
    """Return the answers of the last answered step since the thread's last input."""

    def ends_search(saved: Saved) -> bool:
        return bool(saved.progress.answers) or saved.metadata.get("source") == "input"

    last = await finder.newest(head, ends_search)
    return last.progress.answers if last else {}


async def _has_used(finder: Finder, head: Saved, questions: set[str]) -> bool:
    """Tell whether a task or a call inside the step has finished with one of these answers."""
    began, count = head.lineage.seed or head.id, len(head.progress.answers)
    still_asks: dict[str, bool] = {}
    """For each namespace, whether its newest checkpoint has the question."""

    def ends_search(saved: Saved) -> bool:
        is_head, progress = saved.ns not in still_asks, saved.progress
        if is_head:
            still_asks[saved.ns] = not questions.isdisjoint(progress.asked())
        elif still_asks[saved.ns]:  # The namespace's newest checkpoint is a copy of `saved`.
            return saved.id <= began
        return saved.id <= began or has_used(progress, questions, count, is_head=is_head)

    last = await finder.newest_at_any_depth(ends_search)
    in_subgraph = last is not None and last.id > began
    return in_subgraph or has_used(head.progress, questions, count, is_head=True)
