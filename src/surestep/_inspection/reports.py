"""What is said of a thread as it stands."""

from __future__ import annotations

from surestep._inspection.previews import preview, preview_names, preview_question, preview_state
from surestep._inspection.sources import Source
from surestep._inspection.steps import Json, Step, time_of
from surestep.errors import SerializationError, StorageError


def facts_of(step: Step) -> Json:
    made, is_open = time_of(step.id), step.values is not None
    questions = [{"id": q["id"], "value": q["value"]} for q in step.open_questions]
    return {
        "checkpoint_id": step.id,
        "parent_id": step.parent_id,
        "created_at": made and made.isoformat(),
        "metadata": step.metadata,
        "status": step.status,
        "next": step.next if is_open else None,
        "interrupts": questions if is_open else None,
        "errors": step.errors if is_open else None,
    }


def trouble_of(step: Step) -> str:
    """Return the first error or open question, or where a handoff went."""
    if step.errors:
        return preview(step.errors[0])
    if questions := step.open_questions:
        count = f"{len(questions)} questions: " if questions[1:] else ""
        return count + preview_question(questions[0]["value"])
    if step.has_handed_off:
        targets = (name for task in step.tasks for one in task.handoffs for name in one["goto"])
        return f"hands off to {preview_names(targets) or 'the parent graph'}"
    return ""


def thread_report(source: Source) -> tuple[Json, Step | None]:
    """Return the facts of a thread as it stands, and its newest step."""
    try:
        step = source.step("")
    except (SerializationError, StorageError) as error:
        # One bad thread must not hide the others in a list.
        return _without_step("damaged", str(error)), None
    if step is None:
        return _without_step("empty", ""), None
    values = step.values or {}
    # Before its first step, a thread has only its input to be known by.
    known_by = values if any(values.values()) or not step.tasks else step.tasks[0].input
    described = preview_state(known_by) if isinstance(known_by, dict) else preview(known_by)
    return facts_of(step) | {"preview": described, "trouble": trouble_of(step)}, step


def _without_step(status: str, trouble: str) -> Json:
    unknown = dict.fromkeys(("checkpoint_id", "parent_id", "created_at", "next", "interrupts"))
    described = {"status": status, "preview": "", "trouble": trouble}
    return unknown | {"errors": None, "metadata": {}, **described}
