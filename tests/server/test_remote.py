"""surestep's RemoteGraph, and LangGraph's as another client."""

import asyncio
import operator
from typing import Annotated, TypedDict

import httpx
import pytest
from langgraph import types as their_types
from langgraph.pregel import remote as theirs
from langgraph_sdk.client import SyncLangGraphClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.pregel.remote import RemoteException, RemoteGraph
from surestep.types import Command
from tests.support.serving import EMPTY, human, new_id, until_at_gate


class Log(TypedDict):
    log: Annotated[list, operator.add]


def new_thread():
    return {"configurable": {"thread_id": new_id()}}


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("stream_mode", [None, "values", ["values", "updates"]])
def test_chunks_have_the_shapes_of_langgraphs(client, stream_mode, subgraphs, version):
    options = {"stream_mode": stream_mode, "subgraphs": subgraphs, "version": version}
    ours, expected = (
        list(kind("echo", sync_client=client).stream({"text": "a"}, **options))
        for kind in (RemoteGraph, theirs.RemoteGraph)
    )
    assert ours == expected


@pytest.mark.parametrize(
    ("kind", "command"), [(RemoteGraph, Command), (theirs.RemoteGraph, their_types.Command)]
)
def test_state_history_edit_and_answer(server, kind, command):
    async def main():
        graph, config = kind("review", url=server.url, api_key=""), new_thread()
        [asked] = (await graph.ainvoke(EMPTY, config))["__interrupt__"]
        state = await graph.aget_state(config)
        assert (state.next, state.tasks[0].interrupts[0].id) == (("approve",), asked["id"])
        out = await graph.ainvoke(command(resume="yes"), config)
        assert out == {"log": ["drafted", "yes", "sent"]}
        await graph.aupdate_state(config, {"log": ["later"]})
        history = [one.metadata["source"] async for one in graph.aget_state_history(config)]
        assert history == ["update"] + ["loop"] * 4 + ["input"]
        await graph.client.aclose()

    asyncio.run(main())


def test_a_failure_and_a_drawing(client):
    with pytest.raises(RemoteException, match="it broke"):
        RemoteGraph("boom", sync_client=client).invoke(EMPTY)
    picture = RemoteGraph("echo", sync_client=client).get_graph()
    assert set(picture.nodes) == {"__start__", "shout", "__end__"}


def test_a_cancelled_run_is_not_taken_for_a_result(client, thread, gate):
    config = {"configurable": {"thread_id": thread}}
    graph = RemoteGraph("gated", sync_client=client)
    chunks = graph.stream({"tag": "a", "gate": str(gate)}, config)
    next(chunks)
    until_at_gate(client, thread)
    client.runs.cancel_many(thread_id=thread, status="all")
    with pytest.raises(RemoteException, match="interrupted"):
        list(chunks)


@pytest.mark.filterwarnings("ignore:Reconnecting without")
def test_a_result_that_came_while_the_connection_was_down_still_arrives(server):
    class Dropping(httpx.HTTPTransport):
        def handle_request(self, request):
            reply = super().handle_request(request)
            if request.method != "POST":
                return reply

            def first_events(text):
                yield b"".join(event + b"\n\n" for event in text.split(b"\n\n")[:2])
                raise httpx.ReadError("The connection was lost.")

            return httpx.Response(200, headers=reply.headers, content=first_events(reply.read()))

    with httpx.Client(base_url=server.url, transport=Dropping(), timeout=60) as http:
        graph = RemoteGraph("review", sync_client=SyncLangGraphClient(http))
        out = graph.invoke(EMPTY, new_thread())
    assert out["log"] == ["drafted"] and out["__interrupt__"][0]["value"] == {"question": "send?"}


def test_as_a_node_its_questions_are_answered_and_its_input_is_sent_once(client):
    builder = StateGraph(Log).add_node("remote", RemoteGraph("twin", sync_client=client))
    graph, config = builder.add_edge(START, "remote").compile(InMemorySaver()), new_thread()
    input = EMPTY
    for _ in range(2):
        [asked] = graph.invoke(input, config)["__interrupt__"]
        input = Command(resume=asked.value["question"].upper())
    assert graph.invoke(input, config) == {"log": ["LEFT?", "RIGHT?"]}
    assert len(client.runs.list(config["configurable"]["thread_id"])) == 2


def test_as_a_node_its_tokens_reach_the_callers_stream(client):
    builder = StateGraph(MessagesState).add_node("remote", RemoteGraph("chat", sync_client=client))
    graph = builder.add_edge(START, "remote").compile()
    chunks = list(graph.stream(human("hi"), stream_mode="messages", subgraphs=True))
    inner = [message["content"] for namespace, (message, _) in chunks if namespace]
    assert "".join(inner) == "you said hi"


def test_as_a_node_of_a_graph_on_the_same_server(client, thread):
    [asked] = client.runs.wait(thread, "delegate", input=EMPTY)["__interrupt__"]
    assert asked["value"] == {"question": "send?"}
    out = client.runs.wait(thread, "delegate", command={"resume": "yes"})
    assert out == {"log": ["drafted", "yes", "sent"]}
