"""What nodes and routers may return."""

from typing import TypedDict

import pytest

from surestep.errors import InvalidUpdateError
from surestep.graph import END, START
from surestep.types import Command, Send
from tests.support.graphs import chain, logs


def returning(result):
    return chain(a=lambda state: result).add_node("b", lambda arg: {"log": ["b"]})


@pytest.mark.parametrize(
    ("result", "log"),
    [
        (None, []),
        (Command(update=[("log", [1]), ("log", [2])]), [1, 2]),
        ([Command(update={"log": [1]}, goto="b"), {"log": [2]}, None], [1, 2, "b"]),
        (Command(goto=("b", END)), ["b"]),
        (Send("b", 1), ["b"]),
    ],
)
def test_results(result, log):
    assert returning(result).compile().invoke({"log": []}) == {"log": log}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("text", "Expected dict, got 'text'. The result of node 'a'"),
        ([{"log": [1]}], "Expected dict"),
        (Command(graph="other"), "Use Command.PARENT"),
        (Command(goto="c"), r"'c', which is not a node.*\['a', 'b'\]"),
        (Command(goto=Send(END, 1)), "Cannot send a packet to the END node"),
    ],
)
def test_bad_results(result, message):
    with pytest.raises(InvalidUpdateError, match=message):
        returning(result).compile().invoke({})


def test_coroutine_that_was_not_awaited_is_pointed_out():
    async def work(): ...

    coroutine = work()
    with pytest.raises(InvalidUpdateError, match="It is a coroutine"):
        returning(coroutine).compile().invoke({})
    coroutine.close()


def test_bad_input():
    with pytest.raises(InvalidUpdateError, match="The input must be a dict"):
        returning(None).compile().invoke("text")


@pytest.mark.parametrize("choice", [None, START])
def test_router_must_choose_a_node(choice):
    with pytest.raises(ValueError, match="did not return a valid destination: node 'a'"):
        returning(None).add_conditional_edges("a", lambda state: choice).compile().invoke({})


@pytest.mark.parametrize(
    ("choice", "path_map", "log"),
    [
        (True, {True: "b", False: END}, ["b"]),
        (["go", Send("b", 1)], {"go": "b"}, ["b", "b"]),
        ("b", ["b"], ["b"]),
        ("b", {}, ["b"]),
        (END, ("b",), []),
        ([], None, []),
    ],
)
def test_path_maps(choice, path_map, log):
    builder = returning(None).add_conditional_edges("a", lambda state: choice, path_map)
    assert builder.compile().invoke({"log": []}) == {"log": log}


def test_unknown_keys_are_warned_of_once_and_not_without_end(caplog):
    graph = chain(a=lambda state: {state["value"]: 1}, b=logs("b")).compile()
    for key in ["lgo", "lgo", *range(200)]:
        assert graph.invoke({"value": key})["log"] == ["b"]
    assert caplog.text.count("'lgo' from 'a'") == 1
    assert len(caplog.records) == 100


def test_router_without_a_schema_sees_all_that_its_node_returned():
    class Narrow(TypedDict):
        value: int

    def decide(state: Narrow):
        return {"log": ["a"], "next": END}

    def typed(state: Narrow):
        seen.append(state)
        return END

    seen = []
    builder = chain(a=decide).add_conditional_edges("a", typed)
    builder.add_conditional_edges("a", lambda state: seen.append(state) or state["next"])
    assert builder.compile().invoke({"value": 1}) == {"log": ["a"], "value": 1}
    assert seen == [{"value": 1}, {"value": 1, "log": ["a"], "next": END}]


def test_object_that_has_no_state_key_is_warned_of(caplog):
    class Reply:
        text: str = "hello"

    returning(Reply()).compile().invoke({})
    assert "'text' from 'a'" in caplog.text


def test_choice_that_the_path_map_lacks_is_noted_with_the_choices():
    builder = returning(None).add_conditional_edges("a", lambda state: "stop", {"go": "b"})
    with pytest.raises(KeyError) as raised:
        builder.compile().invoke({})
    assert "has only ['go']" in raised.value.__notes__[0]
