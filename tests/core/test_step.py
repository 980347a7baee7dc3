"""The superstep machine, driven by hand: no engine, saver or event loop."""

import dataclasses
import operator
from typing import Annotated, TypedDict

import pytest

from surestep._core.outcome import read_result
from surestep._core.step import begin, commit, new_state, plan, preview, steer, values_so_far
from surestep.errors import InvalidUpdateError
from surestep.graph import START
from surestep.types import Command, Send
from tests.support.graphs import Log, parallel


def unused(state):
    raise AssertionError("The core runs no node.")


class Machine:
    def __init__(self, builder, input=None):
        self.topology = builder.compile().topology
        self.state = new_state(self.topology)
        begin(self.topology, self.state, None)
        self.step(**{START: input})

    def outcome(self, name, result):
        return read_result(self.topology, self.topology.nodes[name], result)

    def step(self, **results):
        """Commit what is due with these results, and return what is due next."""
        outcomes = [self.outcome(name, results.get(name)) for name in self.due]
        commit(self.topology, self.state, outcomes)
        return self.due

    @property
    def due(self):
        return [name for name, _, _ in plan(self.state)]


def started(*names, schema=Log):
    return parallel(schema, **dict.fromkeys(names, unused))


def test_nodes_are_planned_by_name_and_sends_as_they_were_sent():
    machine = Machine(started("a", "B"))
    assert machine.due == ["B", "a"]
    goto = [Send("a", 1), "a", Send("B", 2), "a"]
    assert machine.step(a=Command(goto=goto)) == ["a", "a", "B"]
    assert [send and send.arg for _, _, send in plan(machine.state)] == [None, 1, 2]


def test_refused_step_changes_nothing():
    machine = Machine(started("a", "b"), {"log": [0]})
    clash = {"a": {"log": [1], "value": 1}, "b": {"value": 2}}
    with pytest.raises(InvalidUpdateError, match="'value'"):
        machine.step(**clash)
    assert (machine.state.values, machine.due) == ({"log": [0]}, ["a", "b"])
    outcomes = [machine.outcome(*pair) for pair in clash.items()]
    assert values_so_far(machine.topology, machine.state, outcomes)[0] == {"log": [0]}


def test_failing_reducer_is_noted_with_its_key():
    with pytest.raises(TypeError) as raised:
        Machine(started("a")).step(a={"log": None})
    assert "'log'" in raised.value.__notes__[0]


def test_join_waits_across_steps_and_then_starts_over():
    builder = started("a").add_node("b", unused).add_node("c", unused).add_edge(["a", "b"], "c")
    machine = Machine(builder)
    assert machine.step(a=Command(goto="b")) == ["b"]
    assert machine.step() == ["c"]
    assert machine.step(c=Command(goto="b")) == ["b"]
    assert machine.step() == []


def test_deferred_node_runs_once_after_all_else():
    builder = started("a", "b").add_node("last", unused, defer=True).add_edge(["a", "b"], "last")
    machine = Machine(builder.add_edge("a", "last"))
    assert machine.step(b=Command(goto=Send("a", 1))) == ["a"]
    assert machine.step() == ["last"]
    assert machine.step() == []


def test_steering_adds_to_the_step_that_is_due():
    machine = Machine(started("b").add_node("a", unused).add_node("last", unused, defer=True))
    command = Command(update={"log": [1]}, goto=["a", "last", Send("b", 1)])
    steer(machine.topology, machine.state, machine.outcome(START, command))
    assert (machine.state.values, machine.due) == ({"log": [1]}, ["a", "b", "b"])
    assert machine.step() == ["last"]
    assert machine.step() == []
    steer(machine.topology, machine.state, machine.outcome(START, Command(goto="a")))
    assert machine.due == ["a"]


@dataclasses.dataclass
class Tally:
    counts: dict
    tags: set


def count_in_place(tally, word):
    if isinstance(word, Tally):
        return word
    tally.counts["words"].append(word)
    tally.tags.add(word)
    return tally


def test_routers_preview_leaves_the_state_whole_under_an_in_place_reducer():
    class State(TypedDict):
        tally: Annotated[Tally, count_in_place]
        total: Annotated[int, operator.add]

    words = []
    tally = Tally({"words": words, "the same list": words}, set())
    machine = Machine(started("a", "b", schema=State), {"tally": tally})
    outcome = machine.outcome("a", {"tally": "x", "total": 1})
    seen = preview(machine.topology, machine.state, outcome, alone=False)
    assert seen == {"tally": Tally({"words": ["x"], "the same list": ["x"]}, {"x"}), "total": 1}
    assert tally == Tally({"words": [], "the same list": []}, set())
