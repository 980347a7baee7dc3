"""What a step's writes do to the values, and what a caller or a deploy does to the frontier."""

import dataclasses
import operator
from typing import Annotated, Any, TypedDict

import attrs
import pytest

from surestep._core.outcome import read_result
from surestep._core.step import (
    State,
    begin,
    commit,
    forget_missing_nodes,
    merge,
    new_state,
    preview,
    steer,
)
from surestep.channels import BaseChannel, EphemeralValue
from surestep.channels.base import MISSING
from surestep.errors import EmptyChannelError
from surestep.graph import START
from surestep.types import Command, Send
from tests.support.graphs import Log, chain, logs, parallel


def topology_of(schema=Log):
    builder = parallel(schema, a=logs("a"), b=logs("b"))
    builder.add_node("late", logs("late"), defer=True).add_node("last", logs("last"), defer=True)
    return builder.compile().topology


def outcome(topology, name, result=None):
    return read_result(topology, topology.nodes[name], result)


def test_reducer_with_no_empty_value_starts_from_the_first_write():
    class Sum(TypedDict):
        total: Annotated[Any, operator.add]

    assert merge(topology_of(Sum), {}, [("total", 1), ("total", 2)])[0] == {"total": 3}


def test_channel_of_ones_own_has_no_value_until_it_is_written():
    class Latch(BaseChannel):
        ValueType = UpdateType = object
        held = MISSING

        def from_checkpoint(self, checkpoint):
            twin = Latch(self.typ)
            twin.held = checkpoint
            return twin

        def get(self):
            if self.held is MISSING:
                raise EmptyChannelError
            return self.held

        def update(self, values):
            self.held = values[0] if values else self.held
            return bool(values)

    class Latched(Log):
        latch: Annotated[object, Latch]

    assert chain(Latched, a=logs("a")).compile().invoke({}) == {"log": ["a"]}


def test_new_key_takes_its_place_in_the_schemas_order():
    class Pair(TypedDict):
        first: int
        second: int

    assert list(merge(topology_of(Pair), {"second": 2}, [("first", 1)])[0]) == ["first", "second"]


@dataclasses.dataclass
class Defaults:
    log: Annotated[list, operator.add] = dataclasses.field(default_factory=lambda: ["default"])
    total: Annotated[int, operator.add] = 10


def test_router_at_the_start_sees_the_input_in_place_of_a_default():
    seen = []
    builder = chain(Defaults, a=lambda state: None)
    builder.add_conditional_edges(START, lambda state: seen.append(state) or "a")
    assert builder.compile().invoke({"log": ["given"]}) == {"log": ["given"], "total": 10}
    assert seen == [Defaults(["given"], 10)]


def test_steering_settles_only_the_defaults_that_it_writes_to():
    topology = topology_of(Defaults)
    state = new_state(topology)
    steer(topology, state, outcome(topology, START, {"total": 1}))
    commit(topology, state, [outcome(topology, START, {"log": ["given"], "total": 1})])
    assert state.values == {"log": ["given"], "total": 12}


def test_first_step_takes_the_input_and_settles_every_default():
    topology = topology_of(Defaults)
    state = new_state(topology)
    begin(topology, state, {})
    commit(topology, state, [outcome(topology, START)])
    values = {"log": ["default"], "total": 10}
    written = dict.fromkeys(values)
    expected = State(values, step=0, nodes=["a", "b"], sends=[], writes=[], written=written)
    assert attrs.asdict(state) == attrs.asdict(expected)


def test_routers_preview_copies_only_what_a_reducer_might_change():
    def newest_first(old, new):
        new.extend(old)
        return new

    class Feed(Log):
        feed: Annotated[list, newest_first]

    topology, log = topology_of(Feed), ["large"]
    update = {"feed": ["new"], "value": ["large"]}
    state = State({"log": log, "feed": ["old"]})
    seen = preview(topology, state, outcome(topology, "a", update), alone=False)
    assert (seen["feed"], update["feed"]) == (["new", "old"], ["new"])
    assert seen["log"] is log
    assert seen["value"] is update["value"]


def test_steering_is_no_step_so_nothing_fades():
    class Hinted(Log):
        hint: Annotated[str, EphemeralValue]

    topology, state = topology_of(Hinted), State({"hint": "for a"}, nodes=["a"])
    steer(topology, state, outcome(topology, START, {"value": 1}))
    assert state.values == {"value": 1, "hint": "for a"}


def test_steering_to_a_deferred_node_keeps_those_that_were_waiting():
    topology, state = topology_of(), State({}, nodes=["a"], deferred=frozenset({"late"}))
    steer(topology, state, outcome(topology, START, Command(goto="last")))
    assert (state.nodes, state.deferred) == (["a"], {"late", "last"})


@pytest.mark.parametrize(("seen", "kept"), [("a", True), ("ab", False)])
def test_releasing_deferred_nodes_starts_only_the_complete_joins_over(seen, kept):
    builder = parallel(a=logs("a"), b=logs("b"), c=logs("c"))
    builder.add_node("last", logs("last"), defer=True).add_edge(["a", "b"], "last")
    topology, joins = builder.compile().topology, {"join:a+b:last": frozenset(seen)}
    state = State({}, nodes=["c"], joins=joins, deferred=frozenset({"last"}))
    commit(topology, state, [outcome(topology, "c")])
    assert (state.nodes, state.joins) == (["last"], joins if kept else {})


def test_removed_node_is_forgotten_however_it_was_due():
    sends = [Send("removed", 1), Send("b", 2)]
    state = State({}, nodes=["a", "removed"], sends=sends, deferred=frozenset({"last", "removed"}))
    forget_missing_nodes(topology_of(), state)
    assert (state.nodes, state.sends, state.deferred) == (["a"], [Send("b", 2)], {"last"})
