"""Converts a thread, one checkpoint at a time.

Every id is kept: of checkpoints, tasks, namespaces and interrupts. Three things are known to
surestep at a checkpoint that LangGraph keeps elsewhere, so they are carried along:

* Answers belong to the outermost checkpoint. So the deepest namespaces are converted first.
* A subgraph has a log of its own writes, which is gathered from its earlier checkpoints.
* A `DeltaChannel` is stored as the writes since its last snapshot, and only the program has
  the reducer. They become a command, which the engine merges whenever it opens the checkpoint.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import attrs

from surestep._core.outcome import Write
from surestep._core.records import caller_id
from surestep._keys import FRONTIER, INTERRUPT, RESUME, WROTE
from surestep.channels.base import MISSING
from surestep.channels.binop import as_overwrite
from surestep.constants import TASKS
from surestep.migrate._progress import Progress, result_of
from surestep.migrate._source import Header, Source
from surestep.migrate._step import Step, is_result
from surestep.migrate._values import Snapshot, Unconvertible

Address = tuple[str, str]
Delta = tuple[Any, list[Any]]
"""A value, and the writes that are yet to be merged into it."""

_DELTA_KEYS = "counters_since_delta_snapshot"
_FINISH_FIRST = "Let it go on under LangGraph, and migrate again."


class Converted(NamedTuple):
    header: Header
    checkpoint: Any
    writes: dict[str, list[Write]]
    """By task."""


@attrs.frozen
class _Legacy:
    """What a checkpoint passes on to its children."""

    step: int
    deltas: dict[str, Delta]
    log: list[Write] | None
    results: list[Write] | None
    asking: dict[str, str]
    """The id of the open question of each node that has one."""


class Thread:
    def __init__(self, source: Source, thread_id: str) -> None:
        headers = sorted(source.headers(thread_id), key=lambda h: (-_depth(h.ns), h.ns, h.id))
        self._source, self._headers = source, {(h.ns, h.id): h for h in headers}
        self._heads = {header.ns: header.id for header in headers}
        self._inside: dict[Address, set[str]] = defaultdict(set)
        for header in headers:
            if around := _around(header):
                self._inside[around].add(_split(header.ns)[0])
        self._answers: dict[str, dict[str, Any]] = defaultdict(dict)
        self._owned: set[str] = set()
        self._legacies: dict[Address, _Legacy] = {}
        self._step = lru_cache(4)(self._read_step)

    def __iter__(self) -> Iterator[Converted]:
        return map(self._convert, self._headers)

    def _read_step(self, address: Address) -> Step:
        header, source = self._headers[address], self._source
        inside = [part for part in self._inside[address] if ":" in part]
        return Step(header, source.checkpoint(header), source.writes(header), inside)

    def _convert(self, address: Address) -> Converted:
        step = self._step(address)
        header = step.header
        before = self._legacies.get((header.ns, header.parent_id or ""))
        busy = {self._caller_at(address, part) for part in self._inside[address]} - {""}
        progress = Progress(step, busy, self._owned)
        asking = self._keep_questions(step, progress, before)
        caller = self._caller_of(header)
        if self._is_live(header):
            self._check(step, progress, caller)

        values, deltas, log = dict(step.values), self._deltas(step, before), _log(header, before)
        unmerged = []
        for key, (value, writes) in deltas.items():
            values[key] = value
            unmerged += [(key, write) for write in writes]
        values = {key: value for key, value in values.items() if value is not MISSING}
        frontier = step.frontier | {"caller": caller, "inherited": progress.inherited}
        if frontier := {part: value for part, value in frontier.items() if value}:
            values[FRONTIER] = frontier
        if log is not None:
            values[WROTE] = log

        commands = [writes for writes in (unmerged, step.command) if is_result(writes)]
        records = {caller_id(n): result_of(writes) for n, writes in enumerate(commands, 1)}
        records |= {id: writes for id, writes in progress.records.items() if writes}
        answers = self._answers[_outermost(header)]
        answers |= progress.answers
        if answers and not header.ns:
            records[caller_id(0)] = [(RESUME, answers)]

        number = header.metadata.get("step", -1)
        later = {key: _advance(delta, key, step) for key, delta in deltas.items()}
        results = [] if "start" in step.frontier else progress.results
        self._legacies[address] = _Legacy(number, later, log, results, asking)
        checkpoint = {
            "v": 4,
            "id": header.id,
            "ts": step.checkpoint["ts"],
            "channel_values": values,
            "channel_versions": {},
            "versions_seen": {name: {} for name in step.writers},
            "updated_channels": [],
        }
        metadata = {key: value for key, value in header.metadata.items() if key != _DELTA_KEYS}
        return Converted(header._replace(metadata=metadata), checkpoint, records)

    def _deltas(self, step: Step, before: _Legacy | None) -> dict[str, Delta]:
        deltas: dict[str, Delta] = {
            key: (value.value, []) for key, value in step.values.items() if type(value) is Snapshot
        }
        carried = before.deltas if before else {}
        parent = step.header.ns, step.header.parent_id or ""
        for key in sorted({*carried, *step.header.metadata.get(_DELTA_KEYS, ())}):
            if key in step.values:
                continue
            if key in carried:
                deltas[key] = carried[key]
            elif before:  # The key had an ordinary reducer until now.
                earlier = self._step(parent)
                deltas[key] = _advance((earlier.values.get(key, MISSING), []), key, earlier)
            elif parent in self._headers:
                raise Unconvertible("One of its checkpoints is older than its parent.")
            else:
                deltas[key] = MISSING, []
        return deltas

    def _keep_questions(
        self, step: Step, progress: Progress, before: _Legacy | None
    ) -> dict[str, str]:
        """After an edit of a paused subgraph, its parent still shows the question by the old id."""
        asking = {}
        edited = before and step.header.ns and step.header.metadata.get("source") == "update"
        for task in step.due:
            record = dict(progress.records[task.id])
            if before and edited and not record and task.name in before.asking:
                asking[task.name] = progress.inherited[f"{task.id}?0"] = before.asking[task.name]
            elif record.get(INTERRUPT) and task.index is None:
                asking[task.name] = record[INTERRUPT][0]["id"]
        return asking

    def _caller_of(self, header: Header) -> str:
        """Return which call of a subgraph a checkpoint belongs to, if that can be told."""
        if (around := _around(header)) is None:
            return ""
        part, suffix = _split(header.ns)
        task = self._caller_at(around, part)
        return task and task + suffix

    def _caller_at(self, address: Address, part: str) -> str:
        name, _, id = part.partition(":")
        if id or address not in self._headers:
            return id
        # The namespace of a subgraph that remembers has no ids.
        ids = [task.id for task in self._step(address).due if task.name == name]
        return ids[0] if len(ids) == 1 else ""

    def _is_live(self, header: Header) -> bool:
        """Tell whether continuing the thread would open this checkpoint."""
        levels = {**header.metadata.get("parents", {}), header.ns: header.id}
        return all(self._heads.get(ns) == id for ns, id in levels.items())

    def _check(self, step: Step, progress: Progress, caller: str) -> None:
        """Refuse a step that would go on otherwise than under LangGraph."""
        if progress.unplaced:
            raise Unconvertible(
                "It has stopped in an error handler, or in a @task whose place is not recorded. "
                + _FINISH_FIRST
            )
        if step.header.ns and step.due and not caller:
            raise Unconvertible(
                f"It has stopped in {step.header.ns!r}, a subgraph with checkpointer=True, and "
                f"there is no telling which task called that. {_FINISH_FIRST}"
            )
        if "sends" in step.frontier and TASKS in dict(step.command):
            raise Unconvertible(f"A Command has replaced the Sends that were due. {_FINISH_FIRST}")
        for task in step.due if not step.header.ns else ():
            writes = step.tasks[task.id].writes if task.id in step.tasks else []
            asked = () if is_result(writes) else dict(writes).get(INTERRUPT, ())
            if not self._owned.issuperset(question.id for question in asked):
                raise Unconvertible(
                    f"Node {task.name!r} has a question from a subgraph that saves nothing, or one "
                    f"that `interrupt` did not ask. {_FINISH_FIRST}"
                )


def _depth(ns: str) -> int:
    return ns.count("|") + bool(ns)


def _split(ns: str) -> tuple[str, str]:
    """Return a namespace's last ``name:id``, and the ``|number`` of the call, if it has one."""
    rest, _, last = ns.rpartition("|")
    return (rest.rpartition("|")[2], f"|{last}") if rest and last.isdecimal() else (last, "")


def _around(header: Header) -> Address | None:
    """Return the checkpoint whose task called this subgraph."""
    parents: dict[str, str] = header.metadata.get("parents") or {}
    return max(parents.items(), key=lambda item: _depth(item[0])) if header.ns and parents else None


def _outermost(header: Header) -> str:
    return str(header.metadata.get("parents", {}).get("", "")) if header.ns else header.id


def _advance(delta: Delta, key: str, step: Step) -> Delta:
    value, writes = delta[0], list(delta[1])
    for task in step.tasks.values():
        for write in (write for name, write in task.writes if name == key):
            if overwrite := as_overwrite(write):
                value, writes = overwrite.value, []
            else:
                writes.append(write)
    return value, writes


def _log(header: Header, before: _Legacy | None) -> list[Write] | None:
    """Return what a subgraph's own nodes have written, or None if its history does not tell.

    With no log it hands back its whole output, as it would have under LangGraph.
    """
    source = header.metadata.get("source")
    if not header.ns:
        return None
    if source == "input":
        return []
    if before is None or before.log is None:
        return None
    if source == "fork":
        return before.log
    follows = source == "loop" and header.metadata["step"] == before.step + 1
    return before.log + before.results if follows and before.results is not None else None
