"""Gives a task's calls the numbers by which a rerun finds their results, questions and subgraphs.

A rerun may make its calls in another order: those under `asyncio.gather` overtake each other, and a
set is ordered anew in each process. So each call leaves a `Note` of its arguments and its `Caller`.
Only branches, whose order the state fixes, are just counted until the first note.

In a rerun, a call takes the number of the note that fits it best: see `_keys_of`. If no note fits,
or several fit that came from different callers, the call is new. An inexact fit is a guess, so the
attempt fails if the call that fits the note exactly comes later.

If an answer has been replaced, the notes of the calls that followed it are outdated. Such a note
fits only a call with the same arguments, or else the node would go on with the old answer.
"""

from __future__ import annotations

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice, takewhile
from typing import Any
from weakref import WeakKeyDictionary

from surestep._core.records import Note
from surestep._engine.tasks.callers import Caller, describe_caller
from surestep._engine.tasks.task import Task
from surestep._ids import task_id
from surestep._scheduling import Semaphore, current_scheduler
from surestep._values.digests import digest_arguments

logger = logging.getLogger("surestep")

Key = tuple[str | None, ...]
_OWN = "own"
"""The caller that is recorded for calls which the node makes directly."""
_CONCURRENT = "concurrent"
"""In a key, this stands for any caller but the node itself."""
_RETIRED = ""
"""The name in a note whose number must never be used again."""
RENEWAL = 1_000_000
"""A call that replaces an outdated call adds this to that call's number. So the new call has no
records, while the remainder still leads to the memory of a subgraph that remembers."""
_MOST_COMPARED = 200


def _keys_of(note: Note, *, may_go_by_order: bool, may_have_moved: bool) -> Iterator[Key]:
    """Yield the ways in which a call can fit a note, the best first."""
    name, arguments, parameters, names = note[1:5]
    yield name, arguments, parameters, names
    yield name, arguments, None, names
    yield name, arguments, parameters, None
    # Only a note of 0.2.0 has this key. It names no caller, and has the first part of the digest.
    yield name, arguments.partition(".")[0], None, None
    # A sync tool's call is the node's own under `invoke`, and a worker thread's under `ainvoke`.
    if may_have_moved:
        yield name, arguments, None, _CONCURRENT if names == _OWN else _OWN
    # The arguments may hold a time or a fresh id. The same caller's calls then go by their order.
    if may_go_by_order or parameters not in ("", _OWN):
        yield name, None, parameters, None
    if may_go_by_order:
        yield name, None, None, None


def _index_of(note: Note) -> list[Key]:
    keys = [*_keys_of(note, may_go_by_order=True, may_have_moved=False)]
    if note.names != _OWN:
        keys.append((note.name, note.arguments, None, _CONCURRENT))
    return keys if note.parameters is None else [key for key in keys if key[2:] != (None, None)]


def _closest(call: Note, notes: Iterable[Note]) -> Note:
    """Return the first note, unless another shares the same details with the call, and more."""
    details = set((call.details or "").split())
    best, shared = call, set[str]()
    for note in islice(notes, _MOST_COMPARED):
        common = details.intersection((note.details or "").split())
        if best is call or common > shared:
            best, shared = note, common
        if shared == details:
            break
    return best


def _outline(note: Note) -> Note:
    return Note(-1, *note[1:5])


def _in_full(note: Note) -> Note:
    return Note(-1, *note[1:6])


def _note_ids(task: str, kind: str) -> Iterator[str]:
    return (task_id(f"{task}|{kind}", "note", index) for index in count())


def renewal_suffix(number: int) -> str:
    """Return what a renewed subgraph adds to its namespace.

    What follows a colon is an id, which the namespace of a subgraph's memory leaves out.
    """
    return f":{number // RENEWAL}" if number >= RENEWAL else ""


def first_subgraph_suffix(task: str, notes: Mapping[str, Note]) -> str:
    """Return the `renewal_suffix` of the newest call in the place of a task's first subgraph."""
    numbers = (
        notes[id].number for id in takewhile(notes.__contains__, _note_ids(task, "subgraph"))
    )
    return renewal_suffix(max((n for n in numbers if n % RENEWAL == 0), default=0))


class Numbering:
    """Numbers the concurrent calls of one kind, in one attempt of a task."""

    has_erred = False
    """Whether a call was given another call's result, or could not be told from other calls."""

    def __init__(self, task: Task, kind: str, counter: Iterator[int]) -> None:
        self._counter, self._journal = counter, task.scope.journal
        self._stored = task.step.progress.notes
        self._lock = threading.Lock()
        self._ids = _note_ids(task.id, kind)
        self._notes: dict[int, Note] = {}
        self._task = task
        self._outdated: set[int] = set()
        """The numbers of the calls that followed an answer which has since been replaced."""
        self._confirmed: set[str] = set()
        """The questions whose present answers the notes record."""
        replaced: set[str] = set()
        while note := self._stored.get(id := next(self._ids)):
            self._notes[note.number] = note
            for question, digest in (note.heard or {}).items():
                is_same = self._digest_answer(question) in (digest, None)
                (replaced.discard if is_same else replaced.add)(question)
                self._confirmed.add(question)
            if replaced and kind != "question":
                self._outdated.add(note.number)
        self._confirmed -= replaced
        self._renewed: set[int] = set()
        self._next_id = id
        self._counted = range(min(self._notes, default=0))
        """The numbers of the node's own calls that came before the first note."""
        self._unnoted = iter(self._counted)
        self._unclaimed = {n: note for n, note in self._notes.items() if note.name != _RETIRED}
        self._index: dict[Key, deque[Note]] = defaultdict(deque)
        for note in self._unclaimed.values():
            for key in _index_of(note):
                if key[1] is not None or note.number not in self._outdated:
                    self._index[key].append(note)
        self._guessed: dict[Note, Note] = {}
        """The calls that got a number by a guess, keyed by the matched note without its number."""
        self._new: set[tuple[str, str]] = set()

    @property
    def has_guessed_arguments(self) -> bool:
        return any(old.arguments != new.arguments for old, new in self._guessed.items())

    def take_counted(self) -> int | None:
        """Return the number of a node's own call that came before the first note."""
        with self._lock:
            return next(self._unnoted, None)

    def take_unnoted(self) -> int | None:
        """Return a number for a branch, which needs no note unless there are notes."""
        with self._lock:
            return None if self._notes else self._new_number()

    def take(self, name: str, arguments: str, caller: Caller, *, may_go_by_order: bool) -> int:
        call = Note(-1, name, arguments, *caller)
        with self._lock:
            earlier = self._find(call, may_go_by_order)
            for view in _outline, _in_full:
                if not (earlier and view(earlier) == view(call)) and view(call) in self._guessed:
                    return self._start_over(call, self._guessed.pop(view(call)))
            if earlier is None:
                self._new.add((name, arguments))
                return self._note(call._replace(number=self._renew(name) or self._new_number()))
            del self._unclaimed[earlier.number]
            view = _in_full if _outline(earlier) == _outline(call) else _outline
            if view(earlier) != view(call):
                self._guessed[view(earlier)] = call._replace(number=earlier.number)
            return earlier.number

    def _find(self, call: Note, may_go_by_order: bool) -> Note | None:
        for key in _keys_of(call, may_go_by_order=may_go_by_order, may_have_moved=may_go_by_order):
            notes = self._index.get(key)
            while notes and notes[0].number not in self._unclaimed:
                notes.popleft()
            if not notes:
                continue
            unclaimed = (note for note in notes if note.number in self._unclaimed)
            if key[1:] == (None, None, None):
                return notes[0]
            if key[1] is None or None not in key:
                return _closest(call, unclaimed)
            rivals = [*unclaimed]
            if len({note[3:5] for note in rivals}) == 1:
                return _closest(call, rivals)
        return None

    def _renew(self, name: str) -> int | None:
        """Return a number in place of that of the first outdated call of this name, if any."""
        for number in sorted(self._outdated - self._renewed):
            if number in self._unclaimed and self._notes[number].name == name:
                self._renewed.update(n for n in self._outdated if n % RENEWAL == number % RENEWAL)
                return next(n for n in count(number, RENEWAL) if n not in self._notes)
        return None

    def _digest_answer(self, question: str) -> str | None:
        answers = self._task.step.resumption.progress.answers
        return digest_arguments(answers[question]) if question in answers else None

    def _newly_heard(self) -> dict[str, str] | None:
        """Return the answers, used by the task or by those around it, that the notes lack."""
        heard: dict[str, str] = {}
        task: Task | None = self._task
        while task:
            # After a resume, an error handler runs without an attempt of the task that failed.
            for question in task.attempt.used_answers if task.attempts else ():
                if question not in self._confirmed:
                    self._confirmed.add(question)
                    heard[question] = self._digest_answer(question) or ""
            task = task.outer
        return heard or None

    def finish(self) -> bool:
        """Tell whether calls were made anew while earlier calls of that name were never claimed."""
        with self._lock:
            new_names = {name for name, _ in self._new}
            passed_over = [note for note in self._unclaimed.values() if note.name in new_names]
            for note in passed_over:
                if (note.name, note.arguments) in self._new:  # Only the caller was in doubt.
                    self.has_erred = True
                    self._note(note._replace(name=_RETIRED))
            return any(note.number not in self._outdated for note in passed_over)

    def _new_number(self) -> int:
        return next(n for n in self._counter if n not in self._notes and n not in self._counted)

    def _start_over(self, call: Note, intruder: Note) -> int:
        """Retire a wrongly guessed number, under which the wrong result may be stored."""
        self.has_erred = True
        self._note(intruder._replace(name=_RETIRED))
        self._note(intruder._replace(number=self._new_number()))
        return self._note(call._replace(number=self._new_number()))

    def _note(self, note: Note) -> int:
        id, self._next_id = self._next_id, next(self._ids)
        note = note._replace(heard=self._newly_heard())
        self._notes[note.number] = self._stored[id] = note
        if self._journal:
            self._journal.add_notes({id: note})
        return note.number


class Numbers:
    """The numbers of one attempt's questions, subgraphs and calls."""

    def __init__(self, task: Task, *, is_rerun: bool) -> None:
        self._task, self._is_rerun = task, is_rerun
        self._counters: dict[str, Iterator[int]] = defaultdict(count)
        self.noted: dict[str, Numbering] = {}
        """The numbering of each kind of call that has notes, from any attempt."""
        self.running: set[Semaphore] = set()
        """For each subgraph that the node is running, a semaphore released at its end."""
        self._is_concurrent = False
        """Whether concurrent code has made a call. Later calls may then depend on its timing."""
        self._asked: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        """How many questions each async task has asked."""

    def next(self, kind: str) -> int:
        return next(self._counters.setdefault(kind, count()))

    def of_call(self, kind: str, name: str, arguments: Any, home: int, is_branch: bool) -> int:
        """Number a call. ``home`` is the `id` of the async task or OS thread that runs the node."""
        task, scope = self._task, self._task.scope
        # If nothing is saved, the only rerun is a retry, which reuses only the results of calls.
        if not (scope.journal or (kind == "call" and task.may_retry)):
            return self.next(kind)
        async_task = current_scheduler().caller()
        is_own = id(async_task) == home
        self._is_concurrent |= not is_own
        is_ordered = not self._is_concurrent
        is_counted = is_branch and is_ordered
        if not (numbering := self.noted.get(kind)):
            if is_counted and not (self._is_rerun and task.step.progress.notes):
                return self.next(kind)
            numbering = Numbering(task, kind, self._counters.setdefault(kind, count()))
            numbering = self.noted.setdefault(kind, numbering)  # Threads may race.
        if is_own and (number := numbering.take_counted()) is not None:
            return number
        if is_counted and (number := numbering.take_unnoted()) is not None:
            return number
        digest = digest_arguments(arguments)
        # While subgraphs run beside the node, the order of its calls may depend on when they end.
        if is_own:
            caller = Caller(digest if self.running else _OWN, _OWN)
        else:
            caller = describe_caller(async_task)
            if kind == "question":  # One caller's answers must never change places.
                place = self._asked[async_task] = self._asked.get(async_task, 0) + 1
                parameters, names = (part and f"{part}.{place}" for part in caller[:2])
                caller = Caller(parameters, names, caller.details)
        by_order = is_ordered or self._had_all_its_calls()
        number = numbering.take(name, digest, caller, may_go_by_order=by_order)
        self._raise_if_erred()
        return number

    def _had_all_its_calls(self) -> bool:
        """Tell whether the last attempt reached all its calls.

        After a crash, it probably did not.
        """
        task = self._task
        while task.caller and task.attempts < 2:
            task = task.caller
        record = task.step.progress.records.get(task.id)
        return task.attempts > 1 or bool(record and record.interrupts is not None)

    def finish(self) -> None:
        """Check the matching once the node has returned, in case the node caught the error."""
        questions = self.noted.get("question")
        # A question may well change if the caller has updated the state.
        has_changed = questions is not None and questions.has_guessed_arguments
        if has_changed and not self._task.step.resumption.progress.commands():
            logger.warning(
                "Node %r asked another question than before, and was given the earlier question's "
                "answer. Work out what is to be approved in an earlier node, or in a @task.",
                self._task.node.name,
            )
        if sum(numbering.finish() for numbering in [*self.noted.values()]):
            logger.warning(
                "Node %r did not repeat some calls of an earlier attempt, and made "
                "others in their place. Keep times and fresh ids out of their arguments.",
                self._task.node.name,
            )
        self._raise_if_erred()

    def _raise_if_erred(self) -> None:
        if any(numbering.has_erred for numbering in [*self.noted.values()]):
            raise RuntimeError(
                f"Node {self._task.node.name!r} made calls that could not be told from "
                "those of its earlier attempt. Give each call an argument of its own. Continue "
                f"thread {self._task.scope.thread_id!r} with None as the input, and the calls in "
                "doubt are made afresh."
            )
