"""What is stored about a task, and what is read back."""

from typing import Annotated

import pytest

from surestep._core.outcome import Outcome
from surestep._core.records import (
    Progress,
    Record,
    caller_id,
    dump_outcome,
    dump_send,
    load_outcome,
    load_progress,
)
from surestep._core.unreadable import Unreadable
from surestep.channels import UntrackedValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import SerializationError
from surestep.types import Command, Interrupt, Send
from tests.support.graphs import Log, chain, logs, thread


class Connected(Log):
    client: Annotated[object, UntrackedValue]


def two_steps(schema=Log, **options):
    builder = chain(schema, first=logs("first"))
    builder.add_node("a", logs("a"), **options).add_node("b", logs("b"))
    topology = builder.add_edge("first", "a").add_edge("a", "b").compile().topology
    return topology, topology.nodes["a"]


def read_back(writes):
    return load_progress([("task", *write) for write in writes]).records["task"]


def test_path_tells_a_node_from_a_send():
    builder = chain(a=lambda state: Command(goto=Send("b", 1)), b=logs("b"))
    graph = builder.compile(InMemorySaver(), interrupt_after=["a"])
    graph.invoke({}, thread())
    assert {task.path for task in graph.get_state(thread()).tasks} == {
        ("__pregel_pull", "b"),
        ("__pregel_push", 0, False),
    }


@pytest.mark.parametrize(
    ("writes", "goto", "stored"),
    [
        ([("value", 1)], [], [("value", 1)]),
        ([("value", 1)], ["b"], [("__route__", {"goto": ["b"]}), ("value", 1)]),
        ([], [], [("__route__", {})]),
    ],
)
def test_route_is_stored_if_there_is_one_or_nothing_else_shows_that_the_task_is_done(
    writes, goto, stored
):
    topology, node = two_steps()
    assert dump_outcome(topology, node, Outcome(node, writes, goto)) == stored
    assert read_back(stored).done
    assert read_back(stored).dump() == stored


def test_handlers_result_is_read_back_as_the_handlers():
    topology, node = two_steps(error_handler=logs("handled"))
    stored = dump_outcome(topology, node, Outcome(node.handler, [("value", 1)], []))
    assert stored == [("__route__", {"handled": True}), ("value", 1)]
    assert load_outcome(topology, node, read_back(stored)).node is node.handler


def test_result_of_a_removed_handler_still_takes_none_of_the_nodes_edges():
    topology, node = two_steps()
    found = load_outcome(topology, node, Record(route={"handled": True})).node
    assert (found.name, found.action, found.successors) == ("a", node.action, ())


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Command(update={"client": 0, "value": 1}), Command(update={"value": 1})),
        (Command(update=[("client", 0), ("value", 1)]), Command(update=[("value", 1)])),
        ([Command(update={"client": 0}, goto="b"), 1], [Command(update={}, goto="b"), 1]),
        ([[Command(update={"client": 0})]],) * 2,
        (Command(update=["an item", 1]),) * 2,
        (Command(goto="b"),) * 2,
        ("plain",) * 2,
    ],
)
def test_untracked_keys_are_taken_out_of_commands_that_are_returned_or_sent(value, stored):
    topology, node = two_steps(Connected)
    outcome = Outcome(node, [("__return__", value)], [])
    assert dump_outcome(topology, node, outcome) == [("__return__", stored)]
    assert dump_send(topology, Send("a", value)) == ["a", stored]


def test_untracked_keys_are_taken_out_of_a_sent_state():
    topology, _ = two_steps(Connected)
    assert dump_send(topology, Send("a", {"client": 0, "value": 1})) == ["a", {"value": 1}]


def test_command_that_is_a_keys_value_is_stored_whole():
    topology, node = two_steps(Connected)
    write = "value", Command(update={"client": 0})
    assert dump_outcome(topology, node, Outcome(node, [("client", 0), write], [])) == [write]


def test_unreadable_question_does_not_hide_the_other_records():
    lost = Unreadable(SerializationError("Its class is gone."))
    progress = load_progress([("a", "__interrupt__", lost), ("b", "value", 1)])
    assert progress == Progress({"b": Record([("value", 1)])}, unreadable=lost)


@pytest.mark.parametrize(
    ("ids", "has_begun"), [([], False), ([caller_id(1)], False), ([caller_id(1), "task"], True)]
)
def test_callers_commands_do_not_begin_a_step(ids, has_begun):
    assert Progress({id: Record(route={}) for id in ids}).has_begun is has_begun


def test_answered_question_is_open_again_only_after_an_error():
    first, second = asked = Interrupt("First?", "1"), Interrupt("Second?", "2")
    progress = Progress(answers={first.id: "yes"})
    assert progress.waiting(Record(interrupts=asked)) == (second,)
    assert progress.waiting(Record(interrupts=asked, error="Failed")) == asked
