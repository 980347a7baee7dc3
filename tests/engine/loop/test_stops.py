"""Breakpoints and the recursion limit."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphRecursionError
from surestep.func import entrypoint
from surestep.graph import START
from surestep.managed import RemainingSteps
from surestep.recovery import RETRYING
from surestep.types import Command, Send
from tests.support.graphs import asks, chain, logs, parallel, thread

BETWEEN_A_AND_B = pytest.mark.parametrize(
    "stop", [{"interrupt_after": ["a"]}, {"interrupt_before": ["b"]}], ids=["after", "before"]
)


def a_then_b():
    return chain(a=logs("a"), b=logs("b"))


@BETWEEN_A_AND_B
def test_a_breakpoint_of_one_call_is_stored_among_the_callers_own_writes(stop):
    saver = InMemorySaver()
    graph = a_then_b().compile(saver)
    assert graph.invoke({}, thread(), **stop) == {"log": ["a"]}
    caller = "00000000-0000-0000-0000-000000000000"
    assert saver.get_tuple(thread()).pending_writes == [(caller, "__interrupt__", [])]
    assert graph.invoke(None, thread(), **stop) == {"log": ["a", "b"]}


@BETWEEN_A_AND_B
def test_a_breakpoint_needs_no_saver(stop):
    assert a_then_b().compile().invoke({}, **stop) == {"log": ["a"]}
    assert a_then_b().compile(**stop).invoke({}) == {"log": ["a"]}


def test_new_input_does_not_stop_for_the_node_that_ran_last():
    graph = a_then_b().compile(InMemorySaver(), interrupt_after=["a"])
    graph.invoke({}, thread())
    assert graph.invoke({}, thread()) == {"log": ["a", "a"]}


def test_a_breakpoint_follows_a_send_that_ran_beside_other_nodes():
    builder = a_then_b().add_node("sent", logs("sent"))
    builder.add_conditional_edges(START, lambda state: Send("sent", {}))
    graph = builder.compile(InMemorySaver(), interrupt_after=["sent"])
    assert graph.invoke({}, thread()) == {"log": ["a", "sent"]}


def test_a_breakpoint_may_come_before_an_entrypoint():
    @entrypoint(InMemorySaver())
    def double(number):
        return 2 * number

    assert double.invoke(2, thread(), interrupt_before=["double"]) is None
    assert double.invoke(None, thread()) == 4


def attempt(run_id, *, retrying=False):
    return thread(run_id=run_id, **{RETRYING: retrying}) | {"metadata": {"run_id": run_id}}


@BETWEEN_A_AND_B
@pytest.mark.parametrize(
    ("config", "log"),
    [
        pytest.param(attempt("first", retrying=True), ["a"], id="retry of the run that stopped"),
        pytest.param(attempt("second", retrying=True), ["a", "b"], id="retry of a later run"),
        pytest.param(attempt("first"), ["a", "b"], id="same id, but no retry"),
    ],
)
def test_only_a_retry_of_the_same_run_stops_at_its_breakpoint_again(stop, config, log):
    graph = a_then_b().compile(InMemorySaver(), **stop)
    graph.invoke({}, attempt("first"))
    assert graph.invoke(None, config) == {"log": log}


@BETWEEN_A_AND_B
def test_a_retry_passes_a_breakpoint_at_an_edit_that_has_its_id(stop):
    graph = a_then_b().compile(InMemorySaver(), **stop)
    graph.update_state(attempt("first"), {"log": ["edit"]}, as_node="a")
    assert graph.invoke(None, attempt("first", retrying=True)) == {"log": ["edit", "b"]}


def test_the_recursion_limit_says_what_to_do():
    graph = chain(spin=logs("x")).add_edge("spin", "spin").compile()
    with pytest.raises(GraphRecursionError) as raised:
        graph.invoke({}, {"recursion_limit": 3})
    assert str(raised.value).splitlines()[0] == (
        "Recursion limit of 3 reached without hitting a stop condition. "
        "Check that each cycle has a way out, or raise `recursion_limit` in the config."
    )


TEN_STEPS = thread() | {"recursion_limit": 10}


class Counted(TypedDict):
    log: Annotated[list, operator.add]
    left: RemainingSteps


@dataclass
class Countdown:
    log: Annotated[list, operator.add]
    left: RemainingSteps


def test_a_resumed_step_does_not_count_against_the_limit_again():
    def note(state: Counted):
        return {"log": [state["left"]]}

    graph = chain(Counted, before=note, ask=asks("Go on?"), after=note).compile(InMemorySaver())
    graph.invoke({"log": []}, TEN_STEPS)
    assert graph.invoke(Command(resume="yes"), TEN_STEPS) == {"log": [9, "yes", 10]}


def test_typed_values_count_down_with_each_finished_step():
    graph = parallel(Countdown, a=logs("a"), ask=asks("Go on?")).compile(InMemorySaver())

    def shown(input):
        parts = graph.stream(input, TEN_STEPS, stream_mode="values", version="v2")
        return [part["data"] for part in parts]

    assert shown({"log": []}) == [Countdown([], 10), Countdown([], 10), Countdown(["a"], 10)]
    assert shown(Command(resume="yes")) == [Countdown([], 12), Countdown(["a", "yes"], 11)]


@pytest.mark.parametrize(
    ("schema", "expected"), [(Countdown, Countdown(["a"], 9)), (Counted, {"log": ["a"]})]
)
def test_a_result_has_the_remaining_steps_only_if_its_class_needs_them(schema, expected):
    graph = chain(schema, a=logs("a")).compile()
    assert graph.invoke({"log": []}, TEN_STEPS, version="v2").value == expected
