"""Which question an answer reaches, and what the caller is told when it reaches none."""

import pytest

from surestep._core.answers import Questions
from surestep._core.records import Progress, Record
from surestep.errors import ThreadBusyError, UnknownInterruptError
from surestep.types import Command, Interrupt

FIRST, SECOND, STALE = "1" * 32, "2" * 32, "f" * 32


def asking(*ids, answers=()):
    records = {f"task {id}": Record(interrupts=(Interrupt("?", id),)) for id in ids}
    return Progress(records, dict(answers))


def match(command, progress, **facts):
    usual = {
        "open": progress.waiting_ids(),
        "is_head": True,
        "open_on_arrival": None,
        "at_breakpoint": False,
        "edited": False,
        "edited_among_several": False,
    }
    return Questions(thread_id="t", progress=progress, **usual | facts).match(command)


def test_bare_answer_to_several_questions_is_told_how_to_name_one():
    with pytest.raises(RuntimeError) as raised:
        match(Command(resume="yes"), asking(FIRST, SECOND))
    assert str(raised.value) == (
        "When there are multiple pending interrupts, you must specify the interrupt id when "
        "resuming. Thread 't' needs Command(resume={interrupt.id: answer})."
    )


def test_same_answer_to_an_old_checkpoint_is_refused():
    progress = asking(FIRST, SECOND, answers={FIRST: "yes"})
    with pytest.raises(UnknownInterruptError) as raised:
        match(Command(resume={FIRST: "yes"}), progress, open=progress.asked(), is_head=False)
    error = raised.value
    assert (error.reason, error.interrupt_ids, error.pending_ids) == (
        "answered",
        (FIRST,),
        (SECOND,),
    )
    assert str(error) == (
        "Thread 't' has already acted on this answer. To run this checkpoint again on purpose, "
        "first replay it with None as the input. Nothing was changed."
    )


def test_stale_answer_that_would_steer_is_refused():
    with pytest.raises(UnknownInterruptError) as raised:
        match(Command(resume={STALE: "yes"}, goto="pay"), asking(FIRST))
    error = raised.value
    assert (error.reason, error.interrupt_ids, error.pending_ids) == (
        "not_pending",
        (STALE,),
        (FIRST,),
    )
    assert str(error) == (
        "Thread 't' has no open question that this answer is for. Nothing was changed."
    )


@pytest.mark.parametrize(
    ("progress", "matched"),
    [
        (Progress(), None),
        (Progress(answers={FIRST: "yes"}), {}),
        (Progress({"task": Record(route={}, interrupts=(Interrupt("?", FIRST),))}), {}),
    ],
    ids=["nothing asked", "answered", "asked by a finished task"],
)
def test_answer_at_a_breakpoint_is_early_only_if_nothing_was_asked(progress, matched):
    assert match(Command(resume="yes"), progress, at_breakpoint=True) == matched


def test_named_answer_that_waited_needs_only_its_own_question_to_be_open():
    command = Command(resume={SECOND: "yes"})
    assert match(command, asking(SECOND), open_on_arrival=[FIRST, SECOND]) == {SECOND: "yes"}


def test_bare_answer_that_waited_does_not_reach_a_later_question():
    with pytest.raises(ThreadBusyError) as raised:
        match(Command(resume="yes"), asking(SECOND), open_on_arrival=[FIRST])
    assert raised.value.thread_id == "t"
    assert str(raised.value) == (
        "Thread 't' moved on while this answer waited its turn: the question that it was for is "
        "no longer open. Read the thread's state to see what it is waiting for now."
    )
