"""The private reducer that deepagents imports gives what LangGraph's gives."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langgraph.graph.message import _messages_delta_reducer as theirs

from surestep.graph.message import REMOVE_ALL_MESSAGES
from surestep.graph.message import _messages_delta_reducer as ours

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
