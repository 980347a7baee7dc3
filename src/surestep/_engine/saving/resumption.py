"""How the caller asked to continue. A run and its subgraphs share this for one outermost step."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from surestep._core.lineage import Lineage
from surestep._core.records import Progress, caller_id
from surestep._engine.saving.journal import Journal
from surestep._keys import RESUME
from surestep.channels.base import MISSING

_ANSWERS = caller_id(0)


class Resumption:
    answering = False
    rewound: frozenset[str] = frozenset()
    """The ids of old questions that are being answered again."""
    gone_back_at = ""
    """If an earlier run began to go back, the id of its copy of the outermost checkpoint."""

    def __init__(self, journal: Journal | None, progress: Progress) -> None:
        self.journal, self.progress = journal, progress
        """The outermost graph's journal and progress, which hold the answers."""
        self.named: dict[str, str] = {}
        """The checkpoints to go back to, by namespace.

        Each run removes the entry for its namespace.
        """
        self.early: list[Any] = []
        """An answer that has come before its question."""
        self.spent: set[str] = set()
        """The questions whose tasks or calls have finished with their answers."""

    def go_on_back(self, checkpoint_id: str, lineage: Lineage) -> None:
        """Finish going back, in case an earlier run stopped before it reached the subgraph."""
        if (lineage.named or lineage.rewound) and not self.named:
            self.named, self.rewound = dict(lineage.named), frozenset(lineage.rewound)
            self.answering |= bool(self.rewound)
            self.gone_back_at = checkpoint_id

    def has_gone_back(self, head_id: str) -> bool:
        """Tell from a subgraph's newest checkpoint whether the earlier run got that far."""
        return bool(self.gone_back_at) and head_id > self.gone_back_at

    def give(self, answers: dict[str, Any]) -> None:
        earlier = self.progress.answers.items()
        self.progress.answers = {id: old for id, old in earlier if id not in answers} | answers
        if self.journal:
            self.journal.add_writes(_ANSWERS, [(RESUME, dict(self.progress.answers))])

    def find(self, question: str) -> Any:
        """Return the answer to a question, or `MISSING`."""
        if self.early and question not in self.progress.answers:
            with suppress(IndexError):  # If tasks race, only one gets the answer.
                self.give({question: self.early.pop()})
        return self.progress.answers.get(question, MISSING)
