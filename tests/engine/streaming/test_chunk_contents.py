"""The whole of what updates, values, tasks and printed lines say, in the less usual cases."""

import dataclasses
import operator
from datetime import datetime
from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, StateGraph
from surestep.managed import RemainingSteps
from tests.support.graphs import asks, chain, logs, parallel, thread


def test_a_state_without_keys_is_shown_as_a_bare_value():
    graph = chain(Annotated[list, operator.add], a=lambda state: ["a"]).compile(InMemorySaver())
    assert list(graph.stream([], thread())) == [{"a": ["a"]}]
    _, before, _ = graph.get_state_history(thread())
    assert [task.result for task in before.tasks] == [["a"]]


def test_the_update_is_none_if_the_only_key_that_is_shown_was_not_written():
    assert list(chain(a=logs("a")).compile().stream({}, output_keys="value")) == [{"a": None}]


def test_a_subgraphs_writes_to_a_key_are_one_result():
    class Shared(TypedDict):
        log: Annotated[list, lambda old, new: old + new]

    inner = chain(Shared, a=logs("a"), b=logs("b")).compile()
    graph = chain(Shared, inner=inner).compile(InMemorySaver())
    graph.invoke({}, thread())
    _, before, _ = graph.get_state_history(thread())
    assert [task.result for task in before.tasks] == [{"log": ["a", "b"]}]


def test_the_result_of_a_node_that_the_graph_no_longer_has_is_still_shown():
    saver = InMemorySaver()
    chain(old=logs("old")).compile(saver).invoke({}, thread())
    _, before, _ = chain(new=logs("new")).compile(saver).get_state_history(thread())
    assert [(task.name, task.result) for task in before.tasks] == [("old", {"log": ["old"]})]


@dataclasses.dataclass
class State:
    first: int
    second: int


class Private(TypedDict):
    scratch: int


@pytest.mark.parametrize(
    ("output_keys", "data"),
    [(None, State(1, 2)), (["first", "second"], State(1, 2)), (["first"], {"first": 1})],
)
def test_version_2_gives_an_instance_unless_other_keys_are_asked_for(output_keys, data):
    builder = StateGraph(State).add_node("a", lambda state: None, input_schema=Private)
    graph = builder.add_edge(START, "a").compile()
    (part,) = graph.stream(State(1, 2), stream_mode="values", version="v2", output_keys=output_keys)
    assert part == {"type": "values", "ns": (), "data": data, "interrupts": ()}


def test_an_instance_in_a_stream_counts_down_its_remaining_steps():
    @dataclasses.dataclass
    class Counted:
        value: int
        left: RemainingSteps = 0

    graph = chain(Counted, a=lambda state: {"value": 1}).compile()
    first, second = graph.stream({"value": 0}, stream_mode="values", version="v2")
    assert first["data"].left - second["data"].left == 1


def test_a_task_is_announced_and_then_reported_under_one_id():
    graph = chain(a=logs("a"), b=asks("Sure?")).compile(InMemorySaver())
    chunks = list(graph.stream({}, thread(), stream_mode="tasks"))
    paused, before, _ = graph.get_state_history(thread())
    a = {"id": before.tasks[0].id, "name": "a"}
    b = {"id": paused.tasks[0].id, "name": "b"}
    (question,) = chunks[-1].pop("interrupts")
    assert (question["id"], question["value"]) == (paused.interrupts[0].id, "Sure?")
    assert chunks == [
        {**a, "input": {"log": []}, "triggers": ("branch:to:a",)},
        {**a, "error": None, "result": {"log": ["a"]}, "interrupts": []},
        {**b, "input": {"log": ["a"]}, "triggers": ("branch:to:b",)},
        {**b, "error": None, "result": {}},
    ]


def test_a_debug_event_has_a_time_with_a_zone():
    event, _ = chain(a=logs("a")).compile().stream({}, stream_mode="debug")
    assert datetime.fromisoformat(event["timestamp"]).tzinfo


@pytest.mark.parametrize(("width", "separator"), [(120, " "), (121, "\n ")])
def test_printing_keeps_the_order_of_keys_and_wraps_past_120_columns(capsys, width, separator):
    class Wide(TypedDict):
        z: str
        a: int

    text = "x" * (width - len("{'z': '', 'a': 1}"))
    graph = parallel(Wide, node=lambda state: None).compile()
    graph.invoke({"z": text, "a": 1}, print_mode="values")
    assert capsys.readouterr().out == f"[values] {{'z': '{text}',{separator}'a': 1}}\n"
