"""Gives a task's calls the numbers by which a rerun finds their results, questions and subgraphs.

Calls that a node makes by itself come in the same order each time, so they are just counted. Those
from other async tasks or threads, as under `asyncio.gather`, may overtake each other. From the
first such call on, each leaves a `Note` of its arguments, and of the call that it *follows*: the
last one that the same code made, as a context variable tells.

In a rerun, a noted call is *expected* once the call that it follows has been made. A call gets the
number of an expected one with the same arguments. Arguments may well hold a time or a fresh id, so
failing that it gets the number of the first that follows the same call. Otherwise it is new.
If the call that was passed over then comes as well, from other code, both must start over.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from heapq import heappop, heappush
from itertools import count

from surestep._core.records import Note
from surestep._engine.saving.journal import Journal
from surestep._ids import task_id


class Numbering:
    """Serves one kind of call, in one attempt of a task."""

    has_erred = False
    """Whether a new call has been taken for an earlier one, which has then come as well."""

    def __init__(
        self, anchor: str, counter: Iterator[int], stored: dict[str, Note], journal: Journal | None
    ) -> None:
        """``stored`` has the step's notes. The ids of this task's own derive from ``anchor``."""
        self._counter, self._stored, self._journal = counter, stored, journal
        self._lock = threading.Lock()
        self._last: ContextVar[int | None] = ContextVar("last_call", default=None)
        self._ids = (task_id(anchor, "note", index) for index in count())
        self._notes: dict[int, Note] = {}
        while note := stored.get(id := next(self._ids)):
            self._notes[note.number] = note
        self._next_id = id
        self._counted = range(min(self._notes, default=0))
        """The numbers of the node's own calls that came before the first note."""
        self._unnoted = iter(self._counted)
        self._made: dict[int, Note] = {}
        self._followers: dict[int | None, list[Note]] = defaultdict(list)
        for note in self._notes.values():
            self._followers[note.follows].append(note)
        self._expected: dict[tuple[object, ...], list[Note]] = defaultdict(list)
        """A heap of notes for each thing that `_find` looks for."""
        self._displaced: dict[tuple[str, str], list[Note]] = defaultdict(list)
        """By name and arguments: those whose number has gone to a call with other arguments."""
        self._expect_after(None)

    def take_unnoted(self) -> int | None:
        """Return the number of a node's own call, if it comes before any that is noted."""
        with self._lock:
            return next(self._unnoted, None) if self._notes else self._new_number()

    def take(self, name: str, arguments: str) -> int:
        """Return the number of a call, given a digest of its ``arguments``."""
        follows = self._last.get()
        with self._lock:
            earlier = self._find(name, arguments, follows)
            call = Note(earlier.number if earlier else self._new_number(), name, arguments, follows)
            if not earlier:
                self._note(call)
            elif other := self._made.get(call.number):
                self._displaced[name, arguments].remove(earlier)
                self._start_over(call, other)
            elif earlier.arguments != arguments:
                self._displaced[name, earlier.arguments].append(earlier)
            self._made[call.number] = call
            self._expect_after(call.number)
        self._last.set(call.number)
        return call.number

    def _expect_after(self, number: int | None) -> None:
        for note in self._followers.pop(number, ()):
            heappush(self._expected[note.name, note.arguments, number], note)
            heappush(self._expected[note.name, note.arguments], note)
            heappush(self._expected[note.name, number], note)

    def _find(self, name: str, arguments: str, follows: int | None) -> Note | None:
        return (
            self._first_expected(name, arguments, follows)
            or self._first_expected(name, arguments)
            or self._overtaken(name, arguments, follows)
            or self._first_expected(name, follows)
        )

    def _first_expected(self, *key: object) -> Note | None:
        notes = self._expected.get(key)
        while notes and notes[0].number in self._made:
            heappop(notes)
        return notes[0] if notes else None

    def _overtaken(self, name: str, arguments: str, follows: int | None) -> Note | None:
        """Return the note of this call, if other code has been given its number."""
        if not (notes := self._displaced.get((name, arguments))):
            return None
        before, last = set(), follows
        while last is not None:
            before.add(last)
            last = self._made[last].follows
        others = (note for note in notes if note.number not in before)
        return min(others, key=lambda note: note.follows != follows, default=None)

    def _new_number(self) -> int:
        return next(n for n in self._counter if n not in self._notes and n not in self._counted)

    def _start_over(self, *calls: Note) -> None:
        """Give up the calls' shared number, under which the wrong one may have left its result."""
        self.has_erred = True
        self._note(calls[0]._replace(name=""))  # No call has this name.
        for call in calls:
            self._note(call._replace(number=max(self._notes) + 1))

    def _note(self, note: Note) -> None:
        id, self._next_id = self._next_id, next(self._ids)
        self._notes[note.number] = self._stored[id] = note
        if self._journal:
            self._journal.add_notes({id: note})
