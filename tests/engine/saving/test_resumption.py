"""An answer that has come before its question goes to one question, and only if that has none."""

from surestep._core.records import Progress
from surestep._engine.saving.resumption import Resumption
from surestep.channels.base import MISSING


def test_an_early_answer_goes_to_the_first_question_that_has_no_answer():
    resumption = Resumption(None, Progress())
    resumption.give({"old": "earlier"})
    resumption.early.append("early")
    found = [resumption.find(question) for question in ("old", "new", "new", "other")]
    assert found == ["earlier", "early", "early", MISSING]


def test_a_task_that_loses_the_race_for_an_early_answer_gets_none():
    class Contested(list):
        def pop(self):
            self.clear()  # A task in another thread gets there first.
            return super().pop()

    resumption = Resumption(None, Progress())
    resumption.early = Contested(["early"])
    assert resumption.find("question") is MISSING
