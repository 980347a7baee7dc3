"""One step in full, as excerpts of its changes, its tasks and its state."""

from __future__ import annotations

from typing import Any

import attrs

from surestep._inspection.excerpts import Excerpts, Path
from surestep._inspection.previews import (
    calls_to_review,
    preview_names,
    preview_question,
)
from surestep._inspection.reports import mentions
from surestep._inspection.steps import Json, Task, by_trouble, time_of
from surestep._inspection.transitions import Transition

_LISTED = 40
"""How many tasks and changes a step lists. The rest are opened as any long list is."""


def document_of(transition: Transition) -> Json:
    """Return all that is known of a step. The paths in excerpts start here."""
    step = transition.step

    def tasks(found: list[Task]) -> list[Json]:
        ordered = by_trouble(found)
        return [attrs.asdict(task, recurse=False) | {"status": task.status} for task in ordered]

    return {
        "state": step.values or {},
        "metadata": step.metadata,
        "changes": [change._asdict() for change in transition.changes()],
        "ran": tasks(transition.ran),
        "due": tasks(step.tasks),
    }


def step_report(transition: Transition) -> Json:
    step, document = transition.step, document_of(transition)
    excerpts, made = Excerpts(document), time_of(step.id)

    def listing(name: str, describe: Any) -> Json:
        size = len(document[name])
        items = [describe(excerpts, (name, index)) for index in range(min(size, _LISTED))]
        return {"items": items, "all": excerpts.first((name,), 0) if size > _LISTED else None}

    return {
        "id": step.id,
        "created_at": made and made.isoformat(),
        "number": step.metadata.get("step"),
        "source": step.metadata.get("source"),
        "status": step.status,
        "title": preview_names(transition.names),
        "writers": step.writers,
        "next": preview_names(step.next),
        "seconds": transition.seconds,
        "due": listing("due", _task),
        "changes": listing("changes", _change),
        "ran": listing("ran", _task),
        "state": Excerpts(document).more(("state",), None, raw=True),
        "metadata": excerpts.first(("metadata",), 0),
    }


def _task(excerpts: Excerpts, path: Path) -> Json:
    task = excerpts.at(path)

    def question(index: int, asked: Json) -> Json:
        here = (*path, "questions", index)
        return {
            "id": asked["id"],
            "value": excerpts.first((*here, "value"), 5),
            "answer": excerpts.first((*here, "answer")) if "answer" in asked else None,
            "schema": asked["response_schema"],
            "review": _review(asked["value"]),
        }

    return {
        "name": task["name"],
        "status": task["status"],
        "goto": preview_names(task["goto"]),
        "input": excerpts.first((*path, "input"), 0) if task["name"] else None,
        "result": excerpts.first((*path, "result"), 0) if task["status"] == "done" else None,
        "error": task["error"] and excerpts.first((*path, "error")),
        "questions": [question(*pair) for pair in enumerate(task["questions"])],
    }


def _review(question: Any) -> Json | None:
    """LangChain's request to review tool calls has no schema, so its usual answers are offered."""
    if not (calls := calls_to_review(question)):
        return None
    configs = question["review_configs"] if isinstance(question["review_configs"], list) else []
    allowed = [config.get("allowed_decisions") for config in configs if isinstance(config, dict)]
    answers = {
        decision: {"decisions": [{"type": decision}] * len(calls)}
        for decision in ("approve", "reject")
        if all(mentions(decisions, decision) for decisions in allowed)
    }
    return {"summary": preview_question(question), "answers": answers}


def _change(excerpts: Excerpts, path: Path) -> Json:
    change = excerpts.at(path)
    return {
        "kind": change["kind"],
        "place": change["place"],
        "items": change["items"],
        "before": None if change["kind"] == "added" else excerpts.first((*path, "before")),
        "after": None if change["kind"] == "removed" else excerpts.first((*path, "after")),
    }
