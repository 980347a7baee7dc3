"""What a subgraph that is a node gives to its parent."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.types import Command, Overwrite, Send, interrupt
from tests.support.graphs import Log, chain, logs, parallel, thread


def test_parent_merges_only_what_the_subgraph_wrote():
    graph = chain(inner=chain(a=logs("a"), b=logs("b")).compile()).compile()
    assert list(graph.stream({"log": [0]}, stream_mode=["updates", "values"]))[1:] == [
        ("updates", {"inner": {"log": ["a", "b"]}}),
        ("values", {"log": [0, "a", "b"]}),
    ]


def test_any_shared_reducer_sees_each_write_once_and_the_stream_shows_one():
    class State(TypedDict):
        path: Annotated[str, lambda path, part: f"{path}/{part}"]

    inner = chain(State, a=lambda state: {"path": "a"}, b=lambda state: {"path": "b"}).compile()
    graph = chain(State, inner=inner).compile()
    assert graph.invoke({"path": "root"}) == {"path": "/root/a/b"}
    assert list(graph.stream({"path": "root"})) == [{"inner": {"path": "/a/b"}}]


def test_overwrite_reaches_the_parent():
    inner = chain(a=lambda state: {"log": Overwrite(["new"])}, b=logs("b")).compile()
    assert chain(inner=inner).compile().invoke({"log": ["old"]}) == {"log": ["new", "b"]}


def test_key_that_was_only_read_yields_to_a_siblings_write():
    graph = parallel(inner=chain(a=logs("a")).compile(), z=lambda state: {"value": 2}).compile()
    assert graph.invoke({"value": 1}) == {"log": ["a"], "value": 2}


@pytest.mark.parametrize(("update", "log"), [(None, [0]), ({"log": [1]}, [0, 1])])
def test_plain_key_under_the_parents_reducer_counts_only_if_written(update, log):
    class Plain(TypedDict):
        log: list
        private: int

    inner = chain(Plain, a=lambda state: update, b=lambda state: {"private": 1}).compile()
    assert chain(inner=inner).compile().invoke({"log": [0]}) == {"log": log}


def test_subgraph_that_was_sent_its_input_hands_back_all_of_it():
    builder = StateGraph(Log).add_node("inner", chain(a=logs("a")).compile())
    builder.add_conditional_edges(START, lambda state: Send("inner", {"log": ["sent"]}))
    assert builder.compile().invoke({"log": [0]}) == {"log": [0, "sent", "a"]}


def test_subgraph_that_remembers_does_not_repeat_earlier_turns():
    graph = chain(inner=chain(a=logs("a")).compile(True)).compile(InMemorySaver())
    graph.invoke({"log": [1]}, thread())
    assert graph.invoke({"log": [2]}, thread()) == {"log": [1, "a", 2, "a"]}


def test_root_values():
    root = Annotated[list, operator.add]
    inner = chain(root, a=lambda log: ["a"]).compile()
    assert chain(root, inner=inner).compile().invoke([0]) == [0, "a"]


def test_command_for_the_parent_ends_the_subgraph():
    up = Command(graph=Command.PARENT, update={"log": ["up"]}, goto=Send("z", 1))
    inner = chain(a=lambda state: up, b=logs("never")).compile()
    graph = chain(inner=inner).add_node("z", logs("z")).compile(InMemorySaver())
    assert graph.invoke({}, thread()) == {"log": ["up", "z"]}


@pytest.mark.parametrize(("outer", "inner"), [(Log, dict), (dict, Log)])
def test_root_value_meets_keys(outer, inner):
    child = chain(inner, a=lambda state: {"value": state["value"] + 1}).compile()
    assert chain(outer, child=child).compile().invoke({"value": 1})["value"] == 2


def test_key_that_was_only_read_still_yields_after_a_pause():
    def ask(state):
        return {"value": interrupt("Which?")}

    graph = parallel(inner=chain(a=logs("a")).compile(), z=ask).compile(InMemorySaver())
    graph.invoke({"value": 1}, thread())
    assert graph.invoke(Command(resume=2), thread()) == {"log": ["a"], "value": 2}


def test_router_sees_the_keys_that_only_its_subgraph_has():
    class Review(Log):
        verdict: str

    builder = chain(review=chain(Review, a=lambda state: {"verdict": "ship"}).compile())
    builder.add_node("ship", logs("shipped")).add_conditional_edges(
        "review", lambda s: s["verdict"]
    )
    assert builder.compile().invoke({}) == {"log": ["shipped"]}


@pytest.mark.parametrize(
    ("edit", "chat"),
    [(HumanMessage("redacted", id="1"), ["redacted", "hi"]), (RemoveMessage(id="1"), ["hi"])],
)
def test_messages_that_were_only_read_yield_to_a_siblings_edit(edit, chat):
    inner = chain(MessagesState, x=lambda state: {"messages": "hi"}).compile()
    graph = parallel(MessagesState, a=lambda state: {"messages": edit}, inner=inner).compile()
    result = graph.invoke({"messages": HumanMessage("card", id="1")})
    assert [message.content for message in result["messages"]] == chat
