"""What is stored about a run that failed."""

import pytest

from surestep._inspection.sources import RowSource
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import GraphRecursionError, InvalidUpdateError
from surestep.graph import START, StateGraph
from surestep.types import interrupt
from tests.inspection.failing import PaymentError, State, charge, side_by_side
from tests.support.savers import thread


@pytest.fixture
def saver():
    with SqliteSaver(":memory:") as saver:
        yield saver


def newest(saver):
    return RowSource(saver._backend, "t").step("")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_an_error_keeps_its_message_and_the_programs_own_frames(saver, durability):
    graph = side_by_side(charge=charge).compile(saver)
    with pytest.raises(PaymentError):
        graph.invoke({}, thread(), durability=durability)
    assert graph.get_state(thread()).tasks[0].error == "PaymentError: card declined"
    step = newest(saver)
    [task] = step.tasks
    assert step.errors == ["PaymentError: card declined"]
    assert '{}["card"]' in task.traceback and "raise PaymentError" in task.traceback
    assert task.traceback.count("  File ") == 2


def test_an_error_in_the_state_keeps_its_message(saver):
    errors = [PaymentError(reason="lost \udc80"), ValueError("it's\nplain"), KeyError("k")]
    graph = side_by_side(keep=lambda state: {"value": errors}).compile(saver)
    graph.invoke({}, thread())
    stored = graph.get_state(thread()).values["value"]
    assert stored == [r"PaymentError: card lost \udc80", *map(repr, errors[1:])]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(
    ("result", "kind"), [({"log": "no list"}, TypeError), ({"value": 1}, InvalidUpdateError)]
)
def test_results_that_cannot_be_merged_fail_their_step(saver, result, kind, durability):
    graph = side_by_side(a=lambda state: result, b=lambda state: result).compile(saver)
    with pytest.raises(kind):
        graph.invoke({"log": ["first"]}, thread(), durability=durability)
    step = newest(saver)
    assert step.status == "failed" and step.error.startswith(kind.__name__)
    assert [(task.name, task.status) for task in step.tasks] == [("a", "done"), ("b", "done")]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_the_recursion_limit_is_an_error_until_the_thread_is_continued(saver, durability):
    steps = [("a", lambda state: None), ("b", lambda state: interrupt("Go on?"))]
    graph = StateGraph(State).add_sequence(steps).add_edge(START, "a").compile(saver)
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, thread() | {"recursion_limit": 1}, durability=durability)
    assert "Recursion limit of 1" in newest(saver).errors[0]
    assert [task.error for task in graph.get_state(thread()).tasks] == [None]
    graph.invoke(None, thread(), durability=durability)
    assert newest(saver).status == "waiting"


def test_the_error_of_a_handler_stands_beside_that_of_its_node(saver):
    builder = StateGraph(State).add_node(charge, error_handler=lambda state: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        builder.add_edge(START, "charge").compile(saver).invoke({}, thread())
    step = newest(saver)
    assert [error.split("Error")[0] for error in step.errors] == ["ZeroDivision", "Payment"]
    assert "1 / 0" in step.traceback and "raise PaymentError" in step.tasks[0].traceback


def test_failures_open_as_each_release_has_stored_them(saver):
    graph = side_by_side(charge=charge).compile(saver)
    graph.invoke({}, thread(), interrupt_before=["charge"])
    state = graph.get_state(thread())
    [task] = state.tasks
    saver.put_writes(state.config, [("__error__", "PaymentError()")], task.id)  # Up to 0.2.0.
    assert (newest(saver).errors, newest(saver).tasks[0].traceback) == (["PaymentError()"], None)
    run = "00000000-0000-0000-0000-ffffffffffff"
    stored = {"error": "TimeoutError()", "tracebacks": {run: "of the run", task.id: "of the task"}}
    saver.put_writes(state.config, [("__error__", stored)], run)
    step = newest(saver)
    assert (step.error, step.traceback) == ("TimeoutError()", "of the run")
    assert [task.traceback for task in step.tasks] == ["of the task"]
