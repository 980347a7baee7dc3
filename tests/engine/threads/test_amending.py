"""``as_node="__amend__"`` changes the values, and keeps what is due."""

import operator
from itertools import cycle
from typing import Annotated, TypedDict

import pytest

from surestep.channels import EphemeralValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import InvalidUpdateError
from surestep.graph import END, START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support.graphs import logs, thread


class State(TypedDict, total=False):
    to: list
    once: Annotated[str, EphemeralValue]
    log: Annotated[list, operator.add]


def paused_after(first, *, router=None, edges=(), deferred=(), input=None):
    """Return a graph that has run ``first``, which are nodes by name, beside each other."""
    builder = StateGraph(State)
    for name, action in first.items():
        builder.add_node(name, action).add_edge(START, name)
    for name in "xyz":
        builder.add_node(name, logs(name), defer=name in deferred)
    for edge in edges:
        builder.add_edge(*edge)
    if router:
        builder.add_conditional_edges("a", router)
    graph = builder.compile(InMemorySaver())
    graph.invoke(input or {"to": ["x"]}, thread(), interrupt_after=list(first))
    return graph


def amended(graph, values):
    graph.update_state(thread(), values, as_node="__amend__")
    return graph.get_state(thread()).next


def route(state):
    return state["to"] or END


ONE, TWO = {"a": logs("a")}, {"a": logs("a"), "b": logs("b")}
COMMANDING = {"a": lambda state: Command(goto=["z", Send("z", {})])}


@pytest.mark.parametrize(
    ("first", "options", "to", "due"),
    [
        (COMMANDING, {}, ["y"], "zz"),
        (COMMANDING, {"router": route}, ["y"], "zyz"),
        (TWO, {"edges": [("a", "x"), ("b", "z")]}, [], "xz"),
        (TWO, {"router": route, "edges": [("b", "x")]}, ["y"], "xy"),
        (TWO, {"router": route, "edges": [(["a", "b"], "x")]}, [], "x"),
        (ONE, {"router": route}, [], ""),
        (ONE, {"router": route, "input": {"to": []}}, ["y"], "y"),
        (ONE, {"router": route, "deferred": "x"}, ["y"], "y"),
        (ONE, {"router": route, "edges": [("a", "z")], "deferred": "z"}, [], "z"),
    ],
)
def test_only_what_a_router_chooses_differently_changes(first, options, to, due):
    assert amended(paused_after(first, **options), {"to": to}) == tuple(due)


def test_a_router_whose_choice_cannot_be_repeated_keeps_it():
    choices = cycle("xyz")
    assert amended(paused_after(ONE, router=lambda state: next(choices)), {}) == ("x",)


def test_a_router_still_sees_a_value_that_lasts_one_step():
    graph = paused_after({"a": lambda state: {"once": "x"}}, router=lambda s: s.get("once", END))
    assert amended(graph, {"to": []}) == ("x",)
    assert amended(graph, {"once": "y"}) == ("y",)


def test_a_finished_task_runs_again_only_if_it_is_sent_something_else():
    ran = []

    def work(item):
        ran.append(item)
        return {"log": [interrupt("?") if item == "ask" else item]}

    builder = StateGraph(State).add_node(work)
    builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in state["to"]])
    graph = builder.compile(InMemorySaver())
    graph.invoke({"to": ["ask", "kept", "old"]}, thread())
    ran.clear()
    amended(graph, {"to": ["kept", "new"]})
    assert (graph.invoke(None, thread())["log"], ran) == (["kept", "new"], ["new"])


def test_a_thread_without_a_checkpoint_is_refused():
    with pytest.raises(InvalidUpdateError, match="Cannot amend: thread 'new' has no checkpoint"):
        paused_after(ONE).update_state(thread("new"), {}, as_node="__amend__")
