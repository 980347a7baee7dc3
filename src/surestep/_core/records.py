"""What is stored about the tasks of a step: their results, questions and errors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import count, takewhile
from typing import Any, NamedTuple

import attrs

from surestep._core.outcome import Outcome, Write
from surestep._core.topology import Node, Topology
from surestep._core.unreadable import Unreadable
from surestep._keys import ERROR, INTERRUPT, NOTE, RESUME, RETURN, ROUTE, SCHEDULED
from surestep.types import Command, Interrupt, Send, TimeoutPolicy

PULL = "__pregel_pull"
PUSH = "__pregel_push"

_CALLER = "00000000-0000-0000-0000-"


_QUESTION_ID = re.compile("[0-9a-f]{32}")


def addressed_to(resume: Any) -> list[str]:
    """Return the ids of the questions that an answer names, which is none for a bare answer."""
    if not isinstance(resume, dict):
        return []
    by_id = all(isinstance(key, str) and _QUESTION_ID.fullmatch(key) for key in resume)
    return list(resume) if by_id else []


def is_same_answer(first: Any, second: Any) -> bool:
    return type(first) is type(second) and (first == second) is True


def caller_id(number: int) -> str:
    """Return the task id for the caller's writes. Answers are number 0, and Commands follow."""
    return f"{_CALLER}{number:012}"


_FIRST_COMMAND = caller_id(1)


def task_path(name: str, index: int | None) -> tuple[Any, ...]:
    return (PULL, name) if index is None else (PUSH, index, False)


class Note(NamedTuple):
    """Records the number that a concurrent call was given, so that a rerun gives it the same."""

    number: int
    name: str
    arguments: str
    """A digest of the call's arguments."""
    parameters: str | None = None
    names: str | None = None
    """Digests that identify the code that made the call. Release 0.2.0 did not store them."""
    details: str | None = None
    """A short digest of each of that code's variables, with spaces between them."""
    heard: dict[str, str] | None = None
    """Digests of the answers used before the call, by question, unless an earlier note has them."""


@attrs.define
class Record:
    """What is stored about one task."""

    writes: list[Write] = attrs.Factory(list)
    route: dict[str, Any] | None = None
    interrupts: tuple[Interrupt[Any], ...] | None = None
    """The task's questions when it last paused. Empty if a subgraph stopped at a breakpoint."""
    error: str | None = None
    handling: bool = False
    """Whether the task's error has been given to an error handler."""

    @property
    def done(self) -> bool:
        return bool(self.writes) or self.route is not None

    def dump(self) -> list[Write]:
        return self.writes if self.route is None else [(ROUTE, self.route), *self.writes]


@attrs.define
class Progress:
    """The stored task records and answers of the step that is due at a checkpoint."""

    records: dict[str, Record] = attrs.Factory(dict)
    answers: dict[str, Any] = attrs.Factory(dict)
    """The answers at any depth, by interrupt id. Only the outermost graph holds answers."""
    notes: dict[str, Note] = attrs.Factory(dict)
    unreadable: Unreadable | None = None
    """A question, an answer or a route that could not be loaded."""

    def commands(self) -> list[Record]:
        """Return the record of each `Command` that a caller has given, in order."""
        if _FIRST_COMMAND not in self.records:
            return []
        ids = takewhile(self.records.__contains__, map(caller_id, count(1)))
        return [self.records[id] for id in ids]

    def has_applied(self, digest: str, questions: Iterable[str]) -> bool:
        """Tell whether the last Command has this digest, ignoring answers to other questions."""
        for record in reversed(self.commands()):
            route = record.route or {}
            if "answers" not in route or not set(questions).isdisjoint(route["answers"]):
                return digest in route.get("digests", ())
        return False

    @property
    def has_begun(self) -> bool:
        """Whether any task has left a record."""
        return len(self.records) > len(self.commands())

    def asked(self) -> list[str]:
        """Return the ids of the questions that each task asked last, answered or not."""
        return [i.id for record in self.records.values() for i in record.interrupts or ()]

    def waiting(self, record: Record) -> tuple[Interrupt[Any], ...]:
        """Return a task's open questions. A question reopens if its answer led to an error."""
        if record.done or not record.interrupts:
            return ()
        if record.error or not self.answers:
            return record.interrupts
        return tuple(i for i in record.interrupts if i.id not in self.answers)

    def waiting_ids(self) -> list[str]:
        return [i.id for record in [*self.records.values()] for i in self.waiting(record)]

    def open_to(self, resume: Any) -> list[str]:
        """Return the questions that an answer may be for.

        These are the open questions, and any answered question whose task is unfinished, since the
        new answer may replace the old.
        """
        waiting, answers = self.waiting_ids(), self.answers
        if not answers:
            return waiting
        unfinished = (record for record in [*self.records.values()] if not record.done)
        answered = [i.id for r in unfinished for i in r.interrupts or () if i.id not in waiting]
        if named := addressed_to(resume):
            revised = (id for id in answered if id in named)
            return waiting + [id for id in revised if not is_same_answer(answers[id], resume[id])]
        if waiting or all(is_same_answer(answers[id], resume) for id in answered):
            return waiting
        last = next(reversed(answers))
        if not is_same_answer(answers[last], resume):
            return answered
        # The answer may repeat the last answer, or may revise the answer to another question.
        return [] if last in answered else [*answered, last]


def load_progress(pending_writes: Iterable[tuple[str, str, Any]] | None) -> Progress:
    progress = Progress()
    for task, key, value in pending_writes or ():
        if type(value) is Unreadable and key in (RESUME, INTERRUPT, ROUTE, NOTE):
            progress.unreadable = value
            continue
        if key == RESUME:
            progress.answers = dict(value)
            continue
        if key == NOTE:
            progress.notes[task] = Note(*(value if len(value) > 4 else value[:3]))
            continue
        record = progress.records.get(task) or progress.records.setdefault(task, Record())
        if key == INTERRUPT:
            record.interrupts = tuple([Interrupt(**fields) for fields in value])
        elif key == ERROR:
            record.error = value
        elif key == SCHEDULED:
            record.handling = True
        elif key == ROUTE:
            record.route = value
        else:
            record.writes.append((key, value))
    return progress


def dump_interrupts(interrupts: Iterable[Interrupt[Any]]) -> list[dict[str, Any]]:
    return [
        {"value": i.value, "id": i.id, "response_schema": i.response_schema} for i in interrupts
    ]


def dump_outcome(
    topology: Topology, node: Node, outcome: Outcome, extra: dict[str, Any] | None = None
) -> Sequence[Write]:
    """Return a task's writes and its routing as one list, so that they are saved together."""
    writes = outcome.writes
    if topology.untracked:
        writes = [
            (key, _tracked(topology, value) if key == RETURN else value)
            for key, value in writes
            if key not in topology.untracked
        ]
    route = extra or {}
    if outcome.goto:
        route["goto"] = _dump_targets(topology, outcome.goto)
    if outcome.echoes:
        route["echoes"] = list(outcome.echoes)
    if outcome.node is not node:
        route["handled"] = True
    if outcome.handed_up:
        route["up"] = [[c.update, _dump_targets(topology, c.goto)] for c in outcome.handed_up]
    return [(ROUTE, route), *writes] if route or not writes else writes


def load_outcome(topology: Topology, node: Node, record: Record) -> Outcome:
    route = record.route or {}
    if route.get("handled"):
        node = node.handler or Node(node.name, node.action)
    writes = [write for write in record.writes if write[0] in topology.channels]
    outcome = Outcome(node, writes, _load_targets(route.get("goto", ())))
    outcome.echoes = route.get("echoes", ())
    outcome.handed_up = [Command(update=u, goto=_load_targets(g)) for u, g in route.get("up", ())]
    return outcome


def _tracked(topology: Topology, value: Any) -> Any:
    """Take the untracked keys out of a Command, or of a list of them."""
    if type(value) is list:
        return [_tracked(topology, item) if isinstance(item, Command) else item for item in value]
    if not isinstance(value, Command) or not isinstance(value.update, dict | list):
        return value
    if isinstance(value.update, dict):
        kept = {key: new for key, new in value.update.items() if key not in topology.untracked}
        return replace(value, update=kept)
    pairs = [p for p in value.update if type(p) is not tuple or p[0] not in topology.untracked]
    return replace(value, update=pairs)


def _dump_targets(topology: Topology, goto: Any) -> list[Any]:
    dumped = []
    for target in goto if isinstance(goto, (list, tuple)) else [goto]:
        dumped.append(dump_send(topology, target) if isinstance(target, Send) else target)
    return dumped


def _load_targets(goto: Iterable[Any]) -> list[str | Send]:
    return [target if isinstance(target, str) else load_send(target) for target in goto]


def dump_send(topology: Topology, send: Send) -> list[Any]:
    arg = send.arg
    if topology.untracked and type(arg) is dict:
        arg = {key: value for key, value in arg.items() if key not in topology.untracked}
    elif topology.untracked:
        arg = _tracked(topology, arg)
    name = str.__str__(send.node)
    return [name, arg, asdict(send.timeout)] if send.timeout else [name, arg]


def load_send(fields: Sequence[Any]) -> Send:
    timeout = TimeoutPolicy(**fields[2]) if len(fields) > 2 else None
    return Send(fields[0], fields[1], timeout=timeout)
