"""What a graph takes of new input, and what it keeps of the step that the input abandons."""

import dataclasses
import operator
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage

from surestep.channels import EphemeralValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.func import task
from surestep.graph import START, MessagesState, StateGraph
from surestep.graph.message import add_messages, input_message_id
from surestep.types import Command, Overwrite, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread

RUN = uuid.UUID(int=1)


def idle(state):
    return None


def test_key_that_is_not_in_the_input_schema_is_dropped():
    class Given(TypedDict):
        value: int

    builder = StateGraph(Log, input_schema=Given).add_node(idle).add_edge(START, "idle")
    assert builder.compile().invoke({"value": 1, "log": ["forged"]}) == {"log": [], "value": 1}


@pytest.mark.parametrize(
    ("new", "is_derived"),
    [("one", True), (["one"], True), (["one", "two"], False)],
)
def test_ids_derive_from_the_runs_unless_one_of_them_is_taken(new, is_derived):
    graph = chain(MessagesState, a=idle).compile(InMemorySaver())
    old = HumanMessage("old", id=input_message_id(RUN, "messages", 1))
    graph.invoke({"messages": old}, thread())
    kept, first, *_ = graph.invoke({"messages": new}, thread(run_id=RUN))["messages"]
    assert kept == old
    assert (first.id == input_message_id(RUN, "messages", 0)) == is_derived


@pytest.mark.parametrize("value", [5, ["no message"]])
def test_other_keys_have_no_say_in_those_ids(value):
    class State(MessagesState):
        value: object

    graph = chain(State, a=idle).compile(InMemorySaver())
    graph.invoke({"value": value}, thread())
    (message,) = graph.invoke({"value": value, "messages": "hi"}, thread(run_id=RUN))["messages"]
    assert message.id == input_message_id(RUN, "messages", 0)


def abandon(graph, input):
    """Give a paused thread new input, and return the values that the input finds there."""
    graph.invoke(input, thread())
    history = graph.get_state_history(thread())
    return next(state.values for state in history if state.metadata["source"] == "input")


def paused_beside(schema, **nodes):
    graph = parallel(schema, **nodes, waits=asks("ok?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    return graph


def test_finished_tasks_are_merged_as_one_step():
    graph = paused_beside(Log, a=lambda state: {"log": Overwrite(["a"])}, b=logs("b"))
    assert graph.get_state(thread()).values == {"log": ["a"]}
    assert abandon(graph, {}) == {"log": ["a"]}


def test_write_that_its_reducer_refuses_is_the_only_one_lost():
    class State(Log):
        hint: Annotated[str, EphemeralValue]

    def spoils(state):
        return {"log": "no list"}

    graph = paused_beside(State, a=lambda state: {"hint": "a"}, b=spoils, c=logs("c"))
    assert abandon(graph, {}) == {"log": ["c"], "hint": "a"}


class Chat(TypedDict):
    notes: Annotated[list, operator.add]
    messages: Annotated[list, add_messages]
    hint: Annotated[str, EphemeralValue]


def result(call):
    return ToolMessage("done", tool_call_id=call)


def calling(*ids, schema=Chat, finished=()):
    """Return a graph whose model asks for calls, and whose tools pause once some are finished."""

    def model(state):
        calls = [{"name": "tool", "args": {}, "id": id} for id in ids]
        return {"messages": [AIMessage("calls", tool_calls=calls)], "hint": "hurry"}

    @task
    def call(index):
        return finished[index]

    def tools(state):
        for index in range(len(finished)):
            call(index).result()
        interrupt("ok?")

    graph = chain(schema, model=model, tools=tools).compile(InMemorySaver())
    graph.invoke({}, thread())
    return graph


def summary(values):
    return [
        (m.tool_call_id, m.status) if m.type == "tool" else m.content for m in values["messages"]
    ]


def test_closing_a_call_leaves_the_other_keys_alone():
    values = abandon(calling("x"), {})
    assert summary(values) == ["calls", ("x", "error")]
    assert (values["notes"], values["hint"]) == ([], "hurry")


def test_result_that_comes_with_other_messages_goes_after_the_rest():
    talks = Command(update={"messages": [result("x"), HumanMessage("by the way")]})
    notes = [Command(update={"notes": ["taken"]}), Command(update={"messages": [result("y")]})]
    values = abandon(calling("x", "y", "z", finished=[talks, notes]), {})
    assert summary(values) == [
        "calls",
        ("y", "success"),
        ("z", "error"),
        ("x", "success"),
        "by the way",
    ]
    assert values["notes"] == ["taken"]


def test_input_that_cannot_be_merged_fails_with_its_own_error():
    with pytest.raises(ValueError, match="absent"):
        calling("x").invoke({"messages": [RemoveMessage(id="absent")]}, thread())


def test_looking_for_an_answer_in_the_input_does_not_use_it_up():
    def move(chat, new):
        while new:
            chat.append(new.pop(0))
        return chat

    class State(TypedDict):
        messages: Annotated[list, move]
        hint: str

    values = calling("x", schema=State).invoke({"messages": [result("x")]}, thread())
    assert summary(values) == ["calls", ("x", "success"), "calls"]


def test_answer_in_the_input_is_seen_after_a_deploy_has_added_a_default():
    @dataclasses.dataclass
    class Newer:
        messages: Annotated[list, add_messages]
        credits: Annotated[int, operator.add] = 10

    graph = chain(Newer, model=idle, tools=idle).compile(calling("x").checkpointer)
    values = graph.invoke({"messages": [result("x")]}, thread())
    assert summary(values) == ["calls", ("x", "success")]
