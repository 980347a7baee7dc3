"""One agent that touches each part of langchain-core that surestep uses.

It needs no other LangChain package, so it can also be run on the oldest supported release.
"""

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.prebuilt import ToolRuntime, create_react_agent
from surestep.types import Command, interrupt
from tests.support.graphs import thread
from tests.support.scripted import Scripted, call, said

PAY = {"messages": [{"role": "user", "content": "Pay"}]}


def pay(amount: int, runtime: ToolRuntime) -> str:
    """Pay, once a person agrees."""
    return f"{interrupt(amount)} to {runtime.tool_call_id}"


def agent(saver=None):
    model = Scripted(turns=[[call("pay", "bill", amount=5)]])
    return create_react_agent(model, [pay], prompt="Be brief", checkpointer=saver)


@pytest.fixture
def paused(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = agent(saver)
        assert [asked.value for asked in graph.invoke(PAY, thread())["__interrupt__"]] == [5]
        yield graph


def test_messages_come_back_from_storage_as_they_were(paused):
    result = paused.invoke(Command(resume="yes"), thread())
    assert said(result) == ["Pay", "", "yes to bill", "done"]
    assert paused.get_state(thread()).values == result


def test_the_messages_stream(paused):
    chunks = paused.stream(Command(resume="yes"), thread(), stream_mode="messages")
    heard = [(metadata["langgraph_node"], message.content) for message, metadata in chunks]
    assert heard == [("tools", "yes to bill"), ("agent", "done")]


def test_a_tracer_sees_the_nodes_inside_the_graph(paused):
    tracer = RunCollectorCallbackHandler()
    paused.invoke(Command(resume="yes"), {**thread(), "callbacks": [tracer]})
    (root,) = tracer.traced_runs
    assert [run.name for run in root.child_runs] == ["tools", "agent"]
    assert [run.name for run in root.child_runs[0].child_runs] == ["pay"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_events(paused, anyio_backend):
    events = [e["event"] async for e in paused.astream_events(Command(resume="yes"), thread())]
    assert [event for event in events if not event.startswith("on_chain")] == [
        "on_tool_start",
        "on_tool_end",
        "on_chat_model_start",
        "on_chat_model_end",
    ]


def test_pictures_and_schemas():
    graph = agent()
    assert "tools --> agent" in graph.get_graph().draw_mermaid()
    assert "messages" in graph.get_input_jsonschema()["properties"]
