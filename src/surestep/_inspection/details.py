"""One step in full, as excerpts of its changes, its tasks and its state."""

from __future__ import annotations

import attrs

from surestep._inspection.excerpts import Excerpts, Path
from surestep._inspection.previews import preview_names, preview_sends
from surestep._inspection.reviews import review_of
from surestep._inspection.steps import Json, Step, by_trouble, time_of
from surestep._inspection.transitions import Transition

_CHANGES = 40
"""How many changes a step lists. The rest are opened as any long list is."""


def document_of(transition: Transition) -> Json:
    """Return all that is known of a step. The paths in excerpts start here."""
    step = transition.step
    return {
        "state": step.values or {},
        "metadata": step.metadata,
        "error": step.error,
        "changes": [change._asdict() for change in transition.changes()],
        "ran": [attrs.asdict(task, recurse=False) for task in transition.ran],
        "due": [attrs.asdict(task, recurse=False) for task in step.tasks],
    }


def step_report(transition: Transition, *, is_due: bool, tasks: int) -> Json:
    """Describe the tasks that made a checkpoint or, with ``is_due``, those that are due at it."""
    step, document = transition.step, document_of(transition)
    excerpts, made = Excerpts(document), time_of(step.id)
    changes = 0 if is_due else len(document["changes"])
    start = step if is_due else transition.parent if transition.ran else None
    return {
        "created_at": made and made.isoformat(),
        "is_sealed": step.values is None,
        "error": excerpts.first(("error",)) if is_due and step.error else None,
        "traceback": step.traceback if is_due else None,
        "changes": [_change(excerpts, ("changes", i)) for i in range(min(changes, _CHANGES))],
        "all_changes": excerpts.first(("changes",), 0) if changes > _CHANGES else None,
        "tasks": _tasks(document, "due" if is_due else "ran", start, tasks) if start else [],
        "task_count": len(start.tasks) if start else 0,
        "state": Excerpts(document).more(("state",), None, raw=True),
        "metadata": excerpts.first(("metadata",), 0),
    }


def _tasks(document: Json, part: str, step: Step, limit: int) -> list[Json]:
    """List tasks in their own order. If some must be left out, those that went well are."""
    listed = {task.id for task in by_trouble(step.tasks)[:limit]}
    labels = preview_sends(step.tasks)
    return [
        _task(Excerpts(document), (part, index), step)
        | {"status": task.status, "label": labels.get(task.id, "")}
        for index, task in enumerate(step.tasks)
        if task.id in listed
    ]


def _task(excerpts: Excerpts, path: Path, step: Step) -> Json:
    task = excerpts.at(path)

    def excerpt(key: str, depth: int = 0) -> Json:
        return excerpts.first((*path, key), depth)

    def question(index: int, asked: Json) -> Json:
        here = (*path, "questions", index)
        return {
            "id": asked["id"],
            "value": excerpts.first((*here, "value"), 5),
            "answer": excerpts.first((*here, "answer")) if "answer" in asked else None,
            "schema": asked["response_schema"],
            "review": review_of(asked),
        }

    reads_state = task["name"] and not task["is_sent"]
    return {
        "id": task["id"],
        "name": task["name"],
        "goto": preview_names(task["goto"]),
        "input": excerpt("input") if task["name"] else None,
        "state_keys": [*task["input"]] if reads_state else None,
        "follows_command": step.has_commands,
        "result": excerpt("result") if task["done"] and not task["handoffs"] else None,
        "handoffs": [
            {
                "goto": preview_names(handoff["goto"]),
                "update": excerpts.first((*path, "handoffs", index, "update"), 0),
            }
            for index, handoff in enumerate(task["handoffs"])
        ],
        "error": task["error"] and excerpt("error"),
        "traceback": task["traceback"],
        "questions": [question(*pair) for pair in enumerate(task["questions"])],
    }


def _change(excerpts: Excerpts, path: Path) -> Json:
    change = excerpts.at(path)
    return {
        "kind": change["kind"],
        "place": change["place"],
        "items": change["items"],
        "before": None if change["kind"] == "added" else excerpts.first((*path, "before")),
        "after": None if change["kind"] == "removed" else excerpts.first((*path, "after")),
    }
