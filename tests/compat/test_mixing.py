"""Real LangGraph's objects in a surestep graph, without the alias, work or say why not."""

import operator
from importlib import import_module
from typing import Annotated, NotRequired, TypedDict

import langgraph.channels
import langgraph.graph
import langgraph.managed.base
import langgraph.prebuilt
import langgraph.types as theirs
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint
from surestep.graph import START, StateGraph
from surestep.prebuilt import ToolNode
from tests.support.graphs import Log, asks, chain, logs, thread


def test_its_command_as_an_answer_is_refused_and_the_question_stays_open():
    graph = chain(a=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    paused = graph.get_state(thread())
    with pytest.raises(TypeError, match=r"The input is LangGraph's Command.*surestep run"):
        graph.invoke(theirs.Command(resume="yes"), thread())
    assert graph.get_state(thread()) == paused


def test_its_command_is_no_input_for_an_entrypoint():
    with pytest.raises(TypeError, match="LangGraph's Command"):
        entrypoint()(lambda value: value).invoke(theirs.Command(resume="yes"))


def test_its_command_as_a_result_is_refused():
    with pytest.raises(TypeError, match="node 'a' is LangGraph's Command"):
        chain(a=lambda state: theirs.Command(update={"value": 1})).compile().invoke({})


@pytest.mark.parametrize("path_map", [None, ["a"]])
def test_its_send_is_refused(path_map):
    builder = chain(a=logs("a"))
    builder.add_conditional_edges(START, lambda state: [theirs.Send("a", 1)], path_map)
    with pytest.raises(TypeError, match="LangGraph's Send"):
        builder.compile().invoke({})


def test_its_injections_are_refused():
    def look(runtime: langgraph.prebuilt.ToolRuntime) -> str:
        """Look around."""

    with pytest.raises(TypeError, match="in tool 'look' is LangGraph's ToolRuntime"):
        ToolNode([look])


def history_with_marks_of(package):
    channels, managed = import_module(f"{package}.channels"), import_module(f"{package}.managed")

    class State(TypedDict):
        secret: Annotated[str, channels.UntrackedValue]
        shared: NotRequired[Annotated[str, channels.UntrackedValue(str, guard=False)]]
        brief: Annotated[str, channels.EphemeralValue]
        any: Annotated[str, channels.AnyValue]
        last: Annotated[str, channels.LastValue(str)]
        topic: Annotated[list, channels.Topic(str, accumulate=True)]
        total: Annotated[str, channels.BinaryOperatorAggregate(str, operator.add)]
        delta: Annotated[str, channels.DeltaChannel(lambda text, writes: text + "".join(writes))]
        left: managed.RemainingSteps
        is_last: managed.IsLastStep

    seen = []
    both = dict.fromkeys(["shared", "any", "topic", "total", "delta"], "x")
    builder = chain(State, a=lambda state: {**both, "secret": "s", "brief": "b", "last": "l"})
    builder.add_node("b", lambda state: both).add_edge(START, "b")
    builder.add_sequence([("c", seen.append), ("d", seen.append)]).add_edge("a", "c")
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, {**thread(), "recursion_limit": 4})
    return seen, [state.values for state in graph.get_state_history(thread())]


def test_its_channels_and_managed_values_work():
    seen, stored = history_with_marks_of("langgraph")
    assert (seen, stored) == history_with_marks_of("surestep")
    assert (seen[0]["secret"], seen[0]["left"]) == ("s", 2)
    assert not any("secret" in values for values in stored)


class Secret(langgraph.channels.UntrackedValue): ...


class Step(langgraph.managed.base.ManagedValue): ...


@pytest.mark.parametrize("mark", [Secret, Secret(str), Step, langgraph.channels.NamedBarrierValue])
def test_its_other_marks_are_refused(mark):
    with pytest.raises(TypeError, match=r"Key 'key' is marked with \w+, which is built on LangG"):
        StateGraph(TypedDict("State", {"key": Annotated[str, mark]}))


@pytest.mark.parametrize(
    "option",
    [
        {"retry_policy": theirs.RetryPolicy()},
        {"timeout": theirs.TimeoutPolicy(run_timeout=1)},
    ],
)
def test_its_policies_are_refused(option):
    with pytest.raises(TypeError, match=r"is LangGraph's \w+Policy"):
        StateGraph(Log).add_node("a", logs("a"), **option)


def their_graph():
    return langgraph.graph.StateGraph(Log).add_node("b", logs("b")).add_edge(START, "b").compile()


@pytest.mark.parametrize("make", [their_graph, lambda: lambda state: theirs.interrupt("Sure?")])
def test_an_error_that_came_through_it_names_the_alias_once(make):
    graph = chain(outer=chain(a=make()).compile()).compile(InMemorySaver())
    with pytest.raises(Exception, match="came through LangGraph") as raised:
        graph.invoke({}, thread())
    assert "".join(raised.value.__notes__).count("surestep run") == 1
