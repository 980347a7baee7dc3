"""How input becomes a run's first values, in the outermost graph and in subgraphs."""

import operator
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint
from surestep.graph import START, MessagesState, StateGraph
from surestep.graph.message import REMOVE_ALL_MESSAGES, input_message_id
from surestep.types import Command, Send, interrupt
from tests.support.graphs import Log, chain, logs, thread


def test_a_command_may_start_a_thread():
    graph = chain(a=logs("a")).add_node("b", logs("b")).compile(InMemorySaver())
    done = graph.invoke(Command(update={"log": ["given"]}, goto="b"), thread())
    assert done == {"log": ["given", "a", "b"]}


def test_a_state_that_is_one_value_takes_the_input_whole():
    graph = chain(Annotated[list, operator.add], a=lambda state: ["a"]).compile(InMemorySaver())
    assert graph.invoke(["given"], thread()) == ["given", "a"]
    *_, first = graph.checkpointer.list(thread())
    assert first.checkpoint["channel_values"]["__next__"] == {"start": [START, ["given"]]}


def test_an_entrypoint_says_that_it_is_the_input_that_is_langgraphs():
    theirs = pytest.importorskip("langgraph.types")
    with pytest.raises(TypeError, match=r"^The input is LangGraph's Command,"):
        entrypoint()(lambda value: value).invoke(theirs.Command(resume="yes"))


def test_only_the_outermost_graph_warns_of_a_key_that_it_lacks(caplog):
    inner = chain(a=logs("a")).compile()
    chain(call=lambda state: inner.invoke({"spare": 1})).compile().invoke({"lgo": []})
    assert caplog.messages == [
        "Ignoring key 'lgo' from '__start__': the state has only ['log', 'value']."
    ]


def test_tool_calls_are_closed_also_where_other_input_was_stored_and_never_run():
    graph = chain(MessagesState, tools=lambda state: None).compile(InMemorySaver())
    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    graph.invoke({"messages": call}, thread(), interrupt_before=["tools"])
    graph.update_state(thread(), {"messages": "wait"}, "__input__")
    chat = graph.invoke({"messages": "stop"}, thread())["messages"]
    assert [message.type for message in chat] == ["ai", "tool", "human"]


# The ids of its messages


def test_ids_derive_from_the_runs_id_unless_the_last_run_had_that_too():
    ids = []

    def forgets(state):
        ids.append(state["messages"][0].id)
        return {"messages": RemoveMessage(id=REMOVE_ALL_MESSAGES)}

    graph = chain(MessagesState, forgets=forgets).compile(InMemorySaver())
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    for run_id in (first, second, second):
        graph.invoke({"messages": "hi"}, thread(run_id=run_id))
    assert ids[:2] == [input_message_id(run_id, "messages", 0) for run_id in (first, second)]
    assert ids[2] not in ids[:2]


def test_a_message_given_to_a_subgraph_does_not_take_the_id_of_the_runs_own():
    inner = chain(MessagesState, a=lambda state: None).compile()
    graph = chain(MessagesState, call=lambda state: inner.invoke({"messages": "inner"})).compile()
    chat = graph.invoke({"messages": "outer"}, thread(run_id=uuid.uuid4()))["messages"]
    assert [message.content for message in chat] == ["outer", "inner"]


def test_a_command_that_is_sent_again_is_known_though_its_message_has_gained_an_id():
    class Chat(MessagesState):
        log: Annotated[list, operator.add]

    def fails(state):
        raise OSError(interrupt("Sure?"))

    message = HumanMessage("hi")
    message.id = None
    command = Command(resume="yes", update={"messages": message, "log": ["once"]})
    graph = chain(Chat, fails=fails).compile(InMemorySaver())
    graph.invoke({}, thread())
    for _ in range(2):
        with pytest.raises(OSError):
            graph.invoke(command, thread())
    assert graph.get_state(thread()).values["log"] == ["once"]


# What a subgraph that remembers starts from


class Plain(TypedDict):
    value: object


def remembering(seen, schema=Log, key="log"):
    def work(state):
        seen.append(state[key])
        return {key: [len(seen)]}

    return chain(schema, work=work).compile(checkpointer=True)


def run_twice(builder):
    graph = builder.compile(InMemorySaver())
    for _ in range(2):
        graph.invoke({"value": 0}, thread())


def test_what_a_send_gives_is_added_to_its_memory():
    seen = []
    builder = StateGraph(Log).add_node("inner", remembering(seen))
    run_twice(builder.add_conditional_edges(START, lambda state: Send("inner", {"log": ["sent"]})))
    assert seen == [["sent"], ["sent", 1, "sent"]]


@pytest.mark.parametrize("narrow", ["input_schema", "output_schema"])
def test_it_remembers_a_key_that_passes_through_its_parent_in_only_one_direction(narrow):
    seen = []
    middle = StateGraph(Log, **{narrow: Plain}).add_node("inner", remembering(seen))
    run_twice(chain(middle=middle.add_edge(START, "inner").compile()))
    assert seen == [[], [1]]


def test_it_doubles_nothing_that_its_parent_remembers_for_it():
    seen = []
    keeps = chain(inner=remembering(seen)).compile(checkpointer=True)
    run_twice(chain(Plain, forgets=chain(keeps=keeps).compile()))
    assert seen == [[], [1]]


@pytest.mark.parametrize("shared", ["left", "right"])
def test_it_remembers_a_shared_key_beside_one_of_its_own(shared):
    adding = Annotated[list, operator.add]
    seen = []
    inner = remembering(seen, TypedDict("Both", {"left": adding, "right": adding}), shared)
    run_twice(chain(Plain, middle=chain(TypedDict("One", {shared: adding}), inner=inner).compile()))
    assert seen == [[], [1]]


def test_its_history_is_not_searched_when_a_function_calls_it():
    class Unsearchable(InMemorySaver):
        def list(self, *args, **kwargs):
            pytest.fail("The history was searched.")

    seen = []
    inner = remembering(seen)
    middle = chain(a=lambda state: inner.invoke({}))
    middle.add_conditional_edges("a", lambda state: "a" if len(seen) < 2 else [])
    chain(Plain, middle=middle.compile()).compile(Unsearchable()).invoke({}, thread())
    assert seen == [[], [1]]
