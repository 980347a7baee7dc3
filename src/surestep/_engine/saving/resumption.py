"""How the caller asked to continue. A run shares it with its subgraphs, for one outermost step."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from surestep._core.records import Progress, caller_id
from surestep._engine.saving.journal import Journal
from surestep._keys import RESUME
from surestep.channels.base import MISSING

_ANSWERS = caller_id(0)


class Resumption:
    answering = False
    rewound: frozenset[str] = frozenset()
    """Questions from the past that are being answered anew."""

    def __init__(self, journal: Journal | None, progress: Progress) -> None:
        self.journal, self.progress = journal, progress
        """The outermost graph's, which hold the answers."""
        self.named: dict[str, str] = {}
        """The checkpoints to go back to, by namespace. Each is taken by the run that it is for."""
        self.early: list[Any] = []
        """An answer that has come before its question."""
        self.failures: list[tuple[BaseException, Sequence[str]]] = []
        """Each error, with the questions whose answers the task that raised it had used."""

    def give(self, answers: dict[str, Any]) -> None:
        self.progress.answers |= answers
        if self.journal:
            self.journal.add_writes(_ANSWERS, [(RESUME, dict(self.progress.answers))])

    def find(self, question: str) -> Any:
        """Return the answer to a question, or `MISSING`."""
        if self.early and question not in self.progress.answers:
            with suppress(IndexError):  # Of tasks in parallel threads, only one gets to pop it.
                self.give({question: self.early.pop()})
        return self.progress.answers.get(question, MISSING)
