"""The default retry rule, on the errors that a real model client raises."""

import asyncio

import openai
import pytest

from surestep.graph import START, MessagesState, StateGraph
from surestep.types import RetryPolicy
from tests.support.fake_services import Reply


@pytest.fixture(params=["sync", "async"])
def ask(request, llm):
    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    talk = (lambda state: state["messages"]) | llm | (lambda reply: {"messages": [reply]})
    builder = StateGraph(MessagesState).add_node("talk", talk, retry_policy=policy)
    graph, input = builder.add_edge(START, "talk").compile(), {"messages": ["hi"]}
    if request.param == "sync":
        return lambda: graph.invoke(input)
    return lambda: asyncio.run(graph.ainvoke(input))


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_failure_is_retried(api, ask, status):
    api.play([Reply(status=status), Reply(status=status), "hello"])

    assert [message.text for message in ask()["messages"]] == ["hi", "hello"]
    assert len(api.requests) == 3


@pytest.mark.parametrize("status, attempts", [(400, 1), (401, 1), (404, 1), (429, 3)])
def test_the_clients_own_error_ends_the_run(api, ask, status, attempts):
    api.play(lambda request: Reply(status=status))

    with pytest.raises(openai.APIStatusError) as caught:
        ask()

    assert (caught.value.status_code, len(api.requests)) == (status, attempts)
