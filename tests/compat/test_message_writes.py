"""The private reducer that deepagents imports gives what LangGraph's gives."""

from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langgraph.graph.message import _messages_delta_reducer as theirs

from surestep.channels import DeltaChannel
from surestep.checkpoint.memory import InMemorySaver
from surestep.graph.message import REMOVE_ALL_MESSAGES
from surestep.graph.message import _messages_delta_reducer as ours
from tests.support.graphs import chain, thread

ids, texts = st.sampled_from(["1", "2", "3"]), st.sampled_from("abc")
messages = st.one_of(
    st.builds(lambda text, id: AIMessage(text, id=id), texts, id=ids | st.none()),
    st.builds(lambda text, id: AIMessageChunk(text, id=id), texts, id=ids),
)
items = st.one_of(
    messages,
    texts,
    st.tuples(st.just("user"), texts),
    st.fixed_dictionaries({"role": st.just("user"), "content": texts}, optional={"id": ids}),
    (ids | st.just(REMOVE_ALL_MESSAGES)).map(RemoveMessage),
)
writes = st.lists(items | st.lists(items, max_size=4), max_size=4)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(messages, max_size=4), writes)
def test_the_reducers_agree_and_leave_the_state_alone(state, writes):
    before = list(state)
    assert ours(state, writes) == theirs(state, writes)
    assert state == before


@pytest.mark.parametrize("message", ["Hi", ("user", "Hi"), {"role": "user", "content": "Hi"}])
@pytest.mark.parametrize("wrap", [lambda message: message, lambda message: [message]])
def test_every_form_of_message_gets_an_id_that_lasts(message, wrap):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(ours)]

    update = {"messages": wrap(message)}
    graph = chain(State, a=lambda state: update).compile(InMemorySaver())
    returned = graph.invoke(update, thread())["messages"]
    graph.update_state(thread(), update)
    stored = graph.get_state(thread()).values["messages"]
    assert stored[:2] == returned and len({message.id for message in stored} - {None}) == 3
