"""A page of steps, one line each, with the subgraphs that they called."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile

from surestep._core.lineage import depth_of
from surestep._inspection.changes import Change
from surestep._inspection.previews import (
    preview,
    preview_changes,
    preview_names,
    preview_sends,
    preview_state,
)
from surestep._inspection.reports import trouble_of
from surestep._inspection.reviews import preview_decisions
from surestep._inspection.sources import Entry, Source
from surestep._inspection.steps import Json, Step, by_trouble
from surestep._inspection.transitions import Transition, transitions

_CHANGES = 40
"""How many of a step's changes its line is made from."""
_ABOVE = 20
_READ_CALLS = 20
"""How many calls of one task are read, to label each by its own input."""


def timeline(source: Source, ns: str, before: str | None, since: str, limit: int) -> Json:
    """Return a page of steps, newest first, from before one id and down to another."""
    found = transitions(source, ns, source.steps(ns, before))
    page = [*islice(takewhile(lambda one: one.step.id >= since, found), limit + 1)]
    has_more, page = len(page) > limit, page[:limit]
    steps = [step for one in page for step in (one.step, one.parent) if step]
    # A subgraph's checkpoints are younger than the checkpoint whose task called it.
    oldest = min((step.seed or step.id for step in steps), default="")
    # The checkpoints under a task that never finished may be younger than any on this page.
    entries = source.entries(before if page[0].step.is_settled else None) if page else ()
    calls = _Calls(source, ns, takewhile(lambda entry: entry.id > oldest, entries))
    return {"steps": [_line(one, calls) for one in page], "has_more": has_more}


def start_above(source: Source, ns: str, id: str) -> str | None:
    """Return where a page starts that has a few steps after ``id``. None is the newest step.

    ``id`` may be a subgraph's checkpoint, which is listed under the step that its caller ended in.
    """
    newer = deque(takewhile(lambda entry: entry.id > id, source.entries(ns=ns)), _ABOVE + 1)
    return newer[1].id if len(newer) > _ABOVE else None


class _Calls:
    """The runs of subgraphs that the tasks of one namespace have made."""

    def __init__(self, source: Source, ns: str, entries: Iterable[Entry]) -> None:
        self._source, self._depth = source, depth_of(ns)
        self._by_caller: dict[str, dict[str, list[str]]] = {}
        for entry in entries:
            if entry.parents and max(entry.parents, key=depth_of) == ns:
                called = self._by_caller.setdefault(entry.parents[ns], {})
                called.setdefault(entry.ns, []).append(entry.id)

    def of(self, step: Step) -> list[Json]:
        """List the calls that a step's tasks made, in the order of the tasks."""
        spans: dict[str, list[str]] = {}
        for caller in (step.id, step.seed):
            for ns, ids in self._by_caller.get(caller, {}).items():
                spans.setdefault(ns, []).extend(ids)
        by_task: dict[str, list[Json]] = {}
        for ns in sorted(spans, key=lambda ns: (len(ns), ns)):  # So "|10" comes after "|9".
            levels = [level.partition(":")[0] for level in ns.split("|")[self._depth :]]
            name = " ".join(level for level in levels if not level.replace(".", "").isdigit())
            span = {"oldest": min(spans[ns]), "newest": max(spans[ns])}
            call = {"key": f"{step.id} {ns}", "ns": ns, "name": name, **span}
            by_task.setdefault(ns.split("|")[self._depth], []).append(call)

        calls: list[Json] = []
        labels = preview_sends(step.tasks) if by_task else {}
        for task in step.tasks:
            # A subgraph that remembers has its node's name for a namespace, without the task's id.
            own = by_task.pop(f"{task.name}:{task.id}", None) or by_task.pop(str(task.name), [])
            for call in own:
                call |= {"label": labels.get(task.id, ""), "status": task.status}
            for call in own[:_READ_CALLS] if own[1:] else ():
                call |= self._read(call)
            calls += own
        return calls + [
            c | {"label": "", "status": "done"} for own in by_task.values() for c in own
        ]

    def _read(self, call: Json) -> Json:
        """Tell one of a task's several calls from the others, by its own input and status."""
        first, last = (self._source.step(call["ns"], call[end]) for end in ("oldest", "newest"))
        if not (first and last and first.tasks):
            return {}
        input = first.tasks[0].input
        label = preview_state(input) if isinstance(input, dict) else preview(input)
        return {"label": label, "status": last.status}


def _line(transition: Transition, calls: _Calls) -> Json:
    step, parent = transition.step, transition.parent
    changed = [*islice(transition.changes(), _CHANGES)]
    questions = (asked for task in transition.ran for asked in task.questions)
    decided = [decision for asked in questions for decision in preview_decisions(asked)]
    # LangChain records a rejected call as a failed one, although the tool never ran.
    rejected = sum(decision.startswith("reject ") for decision in decided)
    return {
        "id": step.id,
        "parent_id": step.parent_id,
        "number": step.metadata.get("step"),
        "source": step.metadata.get("source"),
        "ran": [*dict.fromkeys(transition.names)],
        "edges": transition.edges,
        "title": preview_names(transition.names),
        "seconds": transition.seconds,
        "changed": preview_changes(changed),
        "decided": preview_names(decided),
        "tool_failed": sum(map(_count_failed_results, changed)) > rejected,
        "subgraphs": calls.of(parent) if parent and transition.ran else [],
        "status": step.status,
        "due": {
            "names": [*dict.fromkeys(step.next)],
            "title": preview_names(step.next),
            "statuses": [
                *{task.name: task.status for task in by_trouble(step.tasks)[::-1]}.items()
            ],
            "has_own_row": bool(step.errors or step.has_handed_off or not step.is_settled),
            "trouble": trouble_of(step),
            "subgraphs": calls.of(step),
        },
    }


def _count_failed_results(change: Change) -> int:
    added = change.after if change.items and change.kind == "added" else ()
    results = (item for item in added if isinstance(item, dict) and "tool_call_id" in item)
    return sum(result.get("status") == "error" for result in results)
