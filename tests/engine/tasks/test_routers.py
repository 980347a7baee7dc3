"""What a node's routers are given, how often they are asked, and what they may return."""

from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END, START, StateGraph
from surestep.nodes import RunnableCallable
from surestep.types import Command, RetryPolicy
from tests.support.graphs import chain, logs, thread


async def only_async(state):
    return END


def test_targets_of_a_command_and_of_each_router_all_run():
    builder = chain(a=lambda state: Command(goto="x"))
    for name in "xyz":
        builder.add_node(name, logs(name))

    def to_y(state):
        return "y"

    def to_z(state):
        return "z"

    builder.add_conditional_edges("a", to_y).add_conditional_edges("a", to_z)
    assert builder.compile().invoke({}) == {"log": ["x", "y", "z"]}


def test_router_is_given_the_same_state_as_the_next_node():
    seen = []

    def look(state):
        seen.append(list(state.items()))

    builder = chain(a=lambda state: {"value": 1, "log": ["a"]}).add_node(look)
    builder.add_conditional_edges("a", lambda state: look(state) or "look").compile().invoke({})
    assert seen == [[("log", ["a"]), ("value", 1)]] * 2


def test_runnable_that_a_router_returns_chooses_from_the_same_state():
    chooser = RunnableCallable(lambda state: state["value"])
    builder = chain(a=logs("a")).add_node("b", logs("b"))
    graph = builder.add_conditional_edges("a", lambda state: chooser).compile()
    assert graph.invoke({"value": "b"})["log"] == ["a", "b"]


def defer(state):
    return RunnableCallable(only_async)


@pytest.mark.parametrize(
    ("node", "router", "blamed"),
    [
        (only_async, defer, "a"),
        (defer, defer, "a"),
        (logs("a"), only_async, "only_async"),
        (logs("a"), defer, "defer"),
    ],
)
def test_async_code_in_a_sync_run_is_refused_by_name(node, router, blamed):
    with pytest.raises(TypeError) as raised:
        chain(a=node).add_conditional_edges("a", router).compile().invoke({})
    assert str(raised.value) == (
        f'No synchronous function provided to "{blamed}": it is async. '
        "Run the graph with ainvoke or astream."
    )


async def test_router_that_fails_is_asked_only_once():
    asked = []

    async def router(state):
        asked.append(state)
        raise KeyError

    graph = chain(a=logs("a")).add_conditional_edges("a", router).compile(InMemorySaver())
    with pytest.raises(KeyError):
        await graph.ainvoke({}, thread())
    assert asked == [{"log": ["a"]}]


@pytest.mark.parametrize(("input", "writes"), [({}, [["a"]]), ({"log": []}, [[], ["a"]])])
def test_write_of_a_lone_node_is_merged_once_for_its_router_and_its_step(input, writes):
    merged = []

    def add(old, new):
        merged.append(new)
        return old + new

    class State(TypedDict):
        log: Annotated[list, add]

    chain(State, a=logs("a")).add_conditional_edges("a", lambda state: END).compile().invoke(input)
    assert merged == writes


def test_attempt_whose_router_fails_leaves_no_trace_in_a_value_that_is_merged_in_place():
    errors = [ConnectionError()]

    def extend_first(old, new):
        if not old:
            return new
        old[0].extend(new)
        return old

    class State(TypedDict):
        log: Annotated[list, extend_first]

    def router(state):
        if errors:
            raise errors.pop()
        return END

    builder = StateGraph(State).add_edge(START, "a")
    builder.add_node("a", logs("a"), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.add_conditional_edges("a", router).compile()
    assert graph.invoke({"log": [["hi"]]}) == {"log": [["hi", "a"]]}
