"""What is said of a thread, of each step in its timeline, and of one step in full."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Any

import attrs

from surestep._core.lineage import depth_of
from surestep._inspection.changes import Change, changes
from surestep._inspection.excerpts import Excerpts, Path
from surestep._inspection.previews import (
    calls_to_review,
    preview,
    preview_changes,
    preview_names,
    preview_question,
    preview_state,
)
from surestep._inspection.sources import Entry, Source
from surestep._inspection.steps import Json, Step, Task, time_of
from surestep.errors import SerializationError, StorageError

_LISTED = 40
"""How many tasks and changes a step lists. The rest are opened as any long list is."""
_TROUBLE_FIRST = ("failed", "waiting", "unfinished", "done")


@attrs.frozen
class Transition:
    """A checkpoint, and how the thread got to it from its parent."""

    step: Step
    parent: Step | None

    @property
    def follows_parent(self) -> bool:
        """Whether the parent's tasks made it. With "exit" durability, steps lie in between."""
        here, there = self.step.metadata, self.parent.metadata if self.parent else {}
        is_next = "step" in there and here.get("step") == there["step"] + 1
        return here.get("source") == "loop" and is_next

    @property
    def ran(self) -> list[Task]:
        return self.parent.tasks if self.parent and self.follows_parent else []

    @property
    def names(self) -> list[str]:
        if self.step.metadata.get("source") in ("input", "fork"):
            return []
        return [task.name for task in self.ran if task.name] or self.step.writers

    @property
    def seconds(self) -> float | None:
        """The time that its tasks took, unless it is known to include a pause."""
        if not (self.parent and self.ran) or any(t.questions or t.error for t in self.ran):
            return None
        if self.step.metadata.get("run_id") != self.parent.metadata.get("run_id"):
            return None
        began, ended = time_of(self.parent.id), time_of(self.step.id)
        return (ended - began).total_seconds() if began and ended else None

    def changes(self) -> Iterator[Change]:
        before = self.parent.values if self.parent else {}
        if before is not None and self.step.values is not None:
            yield from changes(before, self.step.values)


def transitions(source: Source, ns: str, steps: Iterable[Step]) -> Iterator[Transition]:
    """Give each step its parent, which is nearly always the one that is read next."""
    steps = iter(steps)
    step = next(steps, None)
    while step:
        parent = older = next(steps, None)
        if not older or older.id != step.parent_id:
            parent = source.step(ns, step.parent_id) if step.parent_id else None
        yield Transition(step, parent)
        step = older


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


def timeline(source: Source, ns: str, before: str | None, since: str, limit: int) -> Json:
    """Return a page of steps, newest first, from before one id and down to another."""
    found = transitions(source, ns, source.steps(ns, before))
    page = [*islice(takewhile(lambda one: one.step.id >= since, found), limit + 1)]
    has_more, page = len(page) > limit, page[:limit]
    steps = [step for one in page for step in (one.step, one.parent) if step]
    # A subgraph's checkpoints are younger than the checkpoint whose task called it.
    oldest = min((step.seed or step.id for step in steps), default="")
    # Those of a task that never finished may be younger than any on this page.
    entries = source.entries(before if page[0].step.is_settled else None) if page else ()
    calls = _Calls(ns, takewhile(lambda entry: entry.id > oldest, entries))
    return {"steps": [_line(one, calls) for one in page], "has_more": has_more}


class _Calls:
    """The runs of subgraphs that the tasks of one namespace have made."""

    def __init__(self, ns: str, entries: Iterable[Entry]) -> None:
        self._depth = depth_of(ns)
        self._by_caller: dict[str, dict[str, list[str]]] = {}
        for entry in entries:
            if entry.parents and max(entry.parents, key=depth_of) == ns:
                called = self._by_caller.setdefault(entry.parents[ns], {})
                called.setdefault(entry.ns, []).append(entry.id)

    def of(self, step: Step) -> list[Json]:
        spans: dict[str, list[str]] = {}
        for caller in (step.id, step.seed):
            for ns, ids in self._by_caller.get(caller, {}).items():
                spans.setdefault(ns, []).extend(ids)
        # A subgraph that remembers has its node's name for a namespace, without the task's id.
        statuses = {task.name: task.status for task in step.tasks}
        statuses |= {f"{task.name}:{task.id}": task.status for task in step.tasks}
        calls = []
        for ns, ids in spans.items():
            levels = ns.split("|")[self._depth :]
            name = " ".join(level.partition(":")[0] for level in levels)
            span = {"oldest": min(ids), "newest": max(ids)}
            status = statuses.get(levels[0], "done")
            calls.append({"ns": ns, "name": name, "status": status, **span})
        return sorted(calls, key=lambda c: (_TROUBLE_FIRST.index(c["status"]), c["oldest"]))


def _line(transition: Transition, calls: _Calls) -> Json:
    step, parent, made = transition.step, transition.parent, time_of(transition.step.id)
    changed = [*islice(transition.changes(), _LISTED)]
    return {
        "id": step.id,
        "parent_id": step.parent_id,
        "created_at": made and made.isoformat(),
        "number": step.metadata.get("step"),
        "source": step.metadata.get("source"),
        "ran": [*dict.fromkeys(transition.names)],
        "title": preview_names(transition.names),
        "seconds": transition.seconds,
        "changed": preview_changes(changed),
        "tool_failed": any(map(_adds_failed_result, changed)),
        "subgraphs": calls.of(parent) if parent and transition.ran else [],
        "status": step.status,
        "due": {
            "names": [*dict.fromkeys(step.next)],
            "title": preview_names(step.next),
            "statuses": [
                *{task.name: task.status for task in _by_trouble(step.tasks)[::-1]}.items()
            ],
            "is_unfinished": not step.is_settled,
            "trouble": trouble_of(step),
            "subgraphs": calls.of(step),
        },
    }


def _by_trouble(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: _TROUBLE_FIRST.index(task.status))


def _adds_failed_result(change: Change) -> bool:
    added = change.after if change.items and change.kind == "added" else ()
    results = (item for item in added if isinstance(item, dict) and "tool_call_id" in item)
    return any(result.get("status") == "error" for result in results)


def document_of(transition: Transition) -> Json:
    """Return all that is known of a step. The paths in excerpts start here."""
    step = transition.step

    def tasks(found: list[Task]) -> list[Json]:
        ordered = _by_trouble(found)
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
