"""A page of steps, one line each, with the subgraphs that they called."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice, takewhile

from surestep._core.lineage import depth_of
from surestep._inspection.changes import Change
from surestep._inspection.previews import (
    preview_changes,
    preview_names,
)
from surestep._inspection.reports import trouble_of
from surestep._inspection.sources import Entry, Source
from surestep._inspection.steps import TROUBLE_FIRST, Json, Step, by_trouble, time_of
from surestep._inspection.transitions import Transition, transitions

_CHANGES = 40
"""How many of a step's changes its line is made from."""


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
        return sorted(calls, key=lambda c: (TROUBLE_FIRST.index(c["status"]), c["oldest"]))


def _line(transition: Transition, calls: _Calls) -> Json:
    step, parent, made = transition.step, transition.parent, time_of(transition.step.id)
    changed = [*islice(transition.changes(), _CHANGES)]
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
                *{task.name: task.status for task in by_trouble(step.tasks)[::-1]}.items()
            ],
            "is_unfinished": not step.is_settled,
            "trouble": trouble_of(step),
            "subgraphs": calls.of(step),
        },
    }


def _adds_failed_result(change: Change) -> bool:
    added = change.after if change.items and change.kind == "added" else ()
    results = (item for item in added if isinstance(item, dict) and "tool_call_id" in item)
    return any(result.get("status") == "error" for result in results)
