"""Gives a task's calls the numbers by which a rerun finds their results, questions and subgraphs.

Calls that a node makes by itself come in the same order each time, so they are just counted. Those
from other async tasks or threads, as under `asyncio.gather`, may overtake each other. From the
first such call on, each leaves a `Note` of its arguments, and of the call that it *follows*: the
last one that the same code made, as a context variable tells.

In a rerun, a noted call is *expected* once the call that it follows has been made. A call gets the
number of an expected one with the same arguments. Arguments may well hold a time or a fresh id, so
failing that it gets the number of the first that follows the same call. Otherwise it is new.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import count

from surestep._core.records import Note
from surestep._engine.saving.journal import Journal
from surestep._ids import task_id


class Numbering:
    """Serves one kind of call, in one attempt of a task."""

    has_erred = False
    """Whether a new call has been taken for an earlier one, which has then come as well."""

    def __init__(
        self, anchor: str, counter: Iterator[int], stored: dict[str, Note], journal: Journal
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
        self._unnoted = min(self._notes, default=None)
        """How many of the calls that came before the first note have yet to be made again."""
        self._by_arguments: dict[tuple[str, str], list[Note]] = defaultdict(list)
        self._by_place: dict[tuple[str, int | None], list[Note]] = defaultdict(list)
        for note in self._notes.values():
            self._by_arguments[note.name, note.arguments].append(note)
            self._by_place[note.name, note.follows].append(note)
        self._made: dict[int, Note] = {}

    def take_unnoted(self) -> int | None:
        """Return the number of a node's own call, if it comes before any that is noted."""
        with self._lock:
            if self._unnoted:
                self._unnoted -= 1
            elif self._notes:
                return None
            return self._new_number()

    def take(self, name: str, arguments: str) -> int:
        """Return the number of a call, given a digest of its ``arguments``."""
        follows = self._last.get()
        with self._lock:
            earlier = self._find(name, arguments, follows)
            call = Note(earlier.number if earlier else self._new_number(), name, arguments, follows)
            if other := self._made.get(call.number):
                self._start_over(call, other)
            elif not earlier:
                self._note(call)
            self._made[call.number] = call
        self._last.set(call.number)
        return call.number

    def _find(self, name: str, arguments: str, follows: int | None) -> Note | None:
        made = self._made
        # One whose number has gone to a call with other arguments is still expected.
        alike = [
            note
            for note in self._by_arguments.get((name, arguments), ())
            if note.follows is None or note.follows in made
            if note.number not in made or made[note.number].arguments != arguments
        ]
        if alike:
            return min(alike, key=lambda note: (note.number in made, note.follows != follows))
        in_place = self._by_place.get((name, follows), ())
        return next((note for note in in_place if note.number not in made), None)

    def _new_number(self) -> int:
        return next(number for number in self._counter if number not in self._notes)

    def _start_over(self, *calls: Note) -> None:
        """Give up the calls' shared number, under which the wrong one may have left its result."""
        self.has_erred = True
        self._note(calls[0]._replace(name=""))  # No call has this name.
        for call in calls:
            self._note(call._replace(number=max(self._notes) + 1))

    def _note(self, note: Note) -> None:
        id, self._next_id = self._next_id, next(self._ids)
        self._notes[note.number] = self._stored[id] = note
        self._journal.add_notes({id: note})
