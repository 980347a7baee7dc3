"""Gives a task's calls the numbers by which a rerun finds their results, questions and subgraphs.

Calls that a node makes by itself come in the same order each time, so they are just counted. Those
from other async tasks or threads, as under `asyncio.gather`, may overtake each other. Each of them
leaves a `Note` of its arguments, and in a rerun the call with those arguments gets its number.

A call whose arguments are in no note takes the first free number. Arguments may well hold a time or
a fresh id, and such a call must still find its answer.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from itertools import count

from surestep._core.records import Note
from surestep._engine.saving.journal import Journal
from surestep._ids import task_id


class Numbering:
    """Serves one kind of call, in one attempt of a task."""

    def __init__(
        self, anchor: str, counter: Iterator[int], stored: dict[str, Note], journal: Journal
    ) -> None:
        """``stored`` has the step's notes. The ids of this task's own derive from ``anchor``."""
        self._counter, self._stored, self._journal = counter, stored, journal
        self._lock = threading.Lock()
        self._ids = (task_id(anchor, "note", index) for index in count())
        self.notes: dict[int, Note] = {}
        """The latest for each number."""
        while note := stored.get(id := next(self._ids)):
            self.notes[note.number] = note
        self._next_id = id
        self._awaited: dict[tuple[str, str], deque[int]] = {}
        """The numbers of earlier attempts' calls that have yet to be made again."""
        for number, name, arguments in self.notes.values():
            self._awaited.setdefault((name, arguments), deque()).append(number)
        self._taken: dict[int, Note] = {}

    def take(self, name: str, arguments: str) -> int | None:
        """Return the number of a call. With a digest of its ``arguments``, it is also noted.

        Return None if another call has been taken for this one. Both then count as never made.
        """
        with self._lock:
            awaited = self._awaited.get((name, arguments))
            call = Note(awaited.popleft() if awaited else self._first_free(name), name, arguments)
            if other := self._taken.get(call.number):
                self._start_over(call, other)
                return None
            self._taken[call.number] = call
            if arguments and call.number not in self.notes:
                self._note(call)
            return call.number

    def _first_free(self, name: str) -> int:
        for number in self._counter:
            note = self.notes.get(number)
            if number not in self._taken and (note is None or note.name == name):
                break
        return number

    def _start_over(self, *calls: Note) -> None:
        """Give up the calls' shared number, under which the wrong one may have left its result."""
        self._note(Note(calls[0].number, name="", arguments=""))
        for call in calls:
            number = max(*self._taken, *self.notes) + 1
            self._taken[number] = call._replace(number=number)
            self._note(self._taken[number])

    def _note(self, note: Note) -> None:
        id, self._next_id = self._next_id, next(self._ids)
        self.notes[note.number] = self._stored[id] = note
        self._journal.add_writes(id, note.dump())
