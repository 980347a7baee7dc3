"""Converts what the tasks of one step left behind: results, errors, questions and answers."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from surestep._core.outcome import Write
from surestep._core.records import PUSH, dump_interrupts
from surestep._ids import digest, task_id
from surestep._keys import ERROR, INTERRUPT, RESUME, RETURN, ROUTE, SCHEDULED
from surestep.migrate._step import (
    CALLER,
    Due,
    Step,
    dump_send,
    is_result,
    is_state,
    question_id,
    targets_in,
)
from surestep.types import Interrupt

_CALL = re.compile(f"~{PUSH}, (~.+), ([0-9]{{10}}), 0000000001")


def result_of(writes: list[Write], **route: Any) -> list[Write]:
    """Return a finished task's writes in our form. Joins need none: the graph knows them."""
    if goto := [t if isinstance(t, str) else dump_send(t) for t in targets_in(writes)]:
        route["goto"] = goto
    return [(ROUTE, route), *(write for write in writes if is_state(write[0]))]


class Progress:
    """``busy`` are the tasks that have called subgraphs, and ``owned`` the ids of the questions
    whose askers have been found. Deeper namespaces must have been converted first."""

    def __init__(self, step: Step, busy: Collection[str], owned: set[str]) -> None:
        self.records: dict[str, list[Write]] = {}
        self.inherited: dict[str, str] = {}
        self.answers: dict[str, Any] = {}
        self.results: list[Write] | None = []
        """The step's writes to the state, in order, if all of its tasks have finished."""
        self.unplaced = {*step.tasks, *busy} - {CALLER}
        """Tasks that left something behind, but are not known to be part of this step."""
        self._step, self._busy, self._owned = step, busy, owned
        self._ids = {task.path: id for id, task in step.tasks.items()}
        self._ids |= {task.path: task.id for task in step.due}
        calls = [id for id, task in step.tasks.items() if _CALL.fullmatch(task.path)]
        for id in sorted(calls, key=lambda id: -len(step.tasks[id].path)):
            self._add_call(id)
        for task in step.due:
            self._add_task(task)

    def _add_task(self, task: Due) -> None:
        step = self._step
        self.inherited[task_id(step.header.id, task.name, task.index)] = task.id
        self.unplaced.discard(task.id)
        writes = self._writes(task.id)
        slots = dict(writes)
        record = self.records[task.id] = []
        if ERROR in slots:
            record.append((ERROR, slots[ERROR]))
        route = {}
        if "__error_source_node__" in slots:
            record.append((SCHEDULED, f"__error_handler__{task.name}"))
            for id, handler in step.tasks.items():
                if handler.path.startswith(task.path) and "node_error_handler" in handler.path:
                    if INTERRUPT not in dict(handler.writes) or is_result(handler.writes):
                        self.unplaced.discard(id)
                    writes, route = handler.writes, {"handled": True}
        if is_result(writes):
            record += result_of(writes, **route)
            if self.results is not None:
                self.results += [write for write in writes if is_state(write[0])]
        else:
            self.results = None
        if INTERRUPT in slots:
            record.append((INTERRUPT, dump_interrupts(slots[INTERRUPT])))
        elif task.id in self._busy and not record:  # as at a breakpoint in its subgraph
            record.append((INTERRUPT, []))
        if INTERRUPT in slots or task.id in self._busy:
            self.inherited[task.id] = task.id

        ns, answers = step.ns_of(f"{task.name}:{task.id}"), slots.get(RESUME, [])
        numbers = {question_id(ns, number): number for number in range(len(answers) + 1)}
        own = [question for question in slots.get(INTERRUPT, ()) if question.id in numbers]
        # A task that went on after its last answer still has that question on record.
        went_on = ERROR in slots or is_result(writes)
        answered = bool(own) and went_on and numbers[own[0].id] == len(answers) - 1
        self._add_questions(task.id, own, answers, answered=answered)

    def _add_call(self, id: str) -> None:
        path, writes = self._step.tasks[id]
        if self._place_call(path) is None:
            return
        self.unplaced.discard(id)
        slots = dict(writes)
        if RETURN in slots:
            others = [write for write in writes if is_state(write[0]) and write[0] != RETURN]
            self.records[id] = [*others, (RETURN, slots[RETURN])]
        own = [question for question in slots.get(INTERRUPT, ()) if question.id not in self._owned]
        answers = slots.get(RESUME, [])
        answered = bool(answers) and (ERROR in slots or RETURN in slots)
        self._add_questions(id, own, answers, answered=answered)

    def _place_call(self, path: str) -> str | None:
        """Return the id of the task at ``path``, and tie each call on the way to its caller."""
        if not (match := _CALL.fullmatch(path)):
            return self._ids.get(path)
        if (caller := self._place_call(match[1])) is None:
            return None
        id = self._ids.get(path) or task_id(caller, "", match[2])  # It may have stored nothing.
        self.inherited[f"{caller}|{int(match[2])}"] = id
        return id

    def _add_questions(
        self, task: str, own: list[Interrupt[Any]], answers: list[Any], *, answered: bool
    ) -> None:
        """``own`` has the last question that the task asked, if that was not a subgraph's."""
        for question in own[:1]:
            self.inherited[f"{task}?{len(answers) - answered}"] = question.id
            self._owned.add(question.id)
        for number, answer in enumerate(answers):
            place = f"{task}?{number}"
            self.answers[self.inherited.get(place) or digest(place)] = answer

    def _writes(self, id: str) -> list[Write]:
        return self._step.tasks[id].writes if id in self._step.tasks else []
