"""What is said of a thread as it stands, and the filters by which it is found."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from surestep._inspection.previews import (
    preview,
    preview_question,
    preview_state,
)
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
    """Return the first error or open question."""
    if step.errors:
        return preview(step.errors[0])
    return preview_question(step.open_questions[0]["value"]) if step.open_questions else ""


def thread_report(source: Source) -> tuple[Json, Json]:
    """Return the facts of a thread as it stands, and its values."""
    try:
        step = source.step("")
    except (SerializationError, StorageError) as error:
        # One bad thread must not hide the others in a list.
        return _without_step("damaged", str(error)), {}
    if step is None:
        return _without_step("empty", ""), {}
    values = step.values or {}
    # Before its first step, a thread has only its input to be known by.
    known_by = values if any(values.values()) or not step.tasks else step.tasks[0].input
    described = preview_state(known_by) if isinstance(known_by, dict) else preview(known_by)
    return facts_of(step) | {"preview": described, "trouble": trouble_of(step)}, values


def _without_step(status: str, trouble: str) -> Json:
    unknown = dict.fromkeys(("checkpoint_id", "parent_id", "created_at", "next", "interrupts"))
    described = {"status": status, "preview": "", "trouble": trouble}
    return unknown | {"errors": None, "metadata": {}, **described}


def has_metadata(metadata: Json, wanted: Iterable[tuple[str, str]]) -> bool:
    """Compare as text, since that is what people type: ``tier=2`` matches 2 and "2"."""
    return all(
        key in metadata and text in (metadata[key], preview(metadata[key])) for key, text in wanted
    )


def mentions(value: Any, text: str) -> bool:
    """Tell whether any text or number in a value holds ``text``, which is in lower case."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return any(mentions(part, text) for part in parts)
    return value is not None and text in str(value).lower()
