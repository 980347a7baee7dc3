"""How the caller asked to continue. A run shares it with its subgraphs, for one outermost step."""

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
    """Questions from the past that are being answered anew."""
    gone_back_at = ""
    """If an earlier run began to go back: the id of the copy that it made of the outermost step."""

    def __init__(self, journal: Journal | None, progress: Progress) -> None:
        self.journal, self.progress = journal, progress
        """The outermost graph's, which hold the answers."""
        self.named: dict[str, str] = {}
        """The checkpoints to go back to, by namespace. Each is taken by the run that it is for."""
        self.early: list[Any] = []
        """An answer that has come before its question."""
        self.spent: set[str] = set()
        """The questions whose tasks or calls have finished with their answers."""

    def go_on_back(self, checkpoint_id: str, lineage: Lineage) -> None:
        """Finish going back, in case the run that began it was cut short on its way inwards."""
        if (lineage.named or lineage.rewound) and not self.named:
            self.named, self.rewound = dict(lineage.named), frozenset(lineage.rewound)
            self.answering |= bool(self.rewound)
            self.gone_back_at = checkpoint_id

    def has_gone_back(self, head_id: str) -> bool:
        """Tell, by its newest checkpoint, whether the earlier run did reach a subgraph."""
        return bool(self.gone_back_at) and head_id > self.gone_back_at

    def give(self, answers: dict[str, Any]) -> None:
        earlier = self.progress.answers.items()
        self.progress.answers = {id: old for id, old in earlier if id not in answers} | answers
        if self.journal:
            self.journal.add_writes(_ANSWERS, [(RESUME, dict(self.progress.answers))])

    def find(self, question: str) -> Any:
        """Return the answer to a question, or `MISSING`."""
        if self.early and question not in self.progress.answers:
            with suppress(IndexError):  # Of tasks in parallel threads, only one gets to pop it.
                self.give({question: self.early.pop()})
        return self.progress.answers.get(question, MISSING)
