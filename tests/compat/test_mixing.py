"""Real LangGraph's objects in a surestep graph, without the alias, give errors that say so."""

import langgraph.graph
import langgraph.prebuilt
import langgraph.types as theirs
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint
from surestep.graph import START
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


def their_graph():
    return langgraph.graph.StateGraph(Log).add_node("b", logs("b")).add_edge(START, "b").compile()


@pytest.mark.parametrize("make", [their_graph, lambda: lambda state: theirs.interrupt("Sure?")])
def test_an_error_that_came_through_it_names_the_alias_once(make):
    graph = chain(outer=chain(a=make()).compile()).compile(InMemorySaver())
    with pytest.raises(Exception, match="came through LangGraph") as raised:
        graph.invoke({}, thread())
    assert "".join(raised.value.__notes__).count("surestep run") == 1
