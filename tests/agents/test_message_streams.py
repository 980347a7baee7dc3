"""Tokens, pushed messages, UI messages and tool events, compared with LangGraph."""

import asyncio
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage

from tests.support.fake_services import call, words

HELLO = {"messages": [("user", "hello")]}


def one_node(engine, name, action, schema=None):
    builder = engine.StateGraph(schema or engine.MessagesState).add_node(name, action)
    return builder.add_edge("__start__", name).compile()


def read(graph, style, **options):
    async def collect():
        return [chunk async for chunk in graph.astream(HELLO, **options)]

    return list(graph.stream(HELLO, **options)) if style == "sync" else asyncio.run(collect())


@pytest.mark.parametrize("passes_config", [False, True])
@pytest.mark.parametrize("style", ["sync", "sync node", "async node"])
def test_each_token_of_a_subgraph_comes_once(alike, api, llm, style, passes_config):
    api.play(lambda request: "one two three")
    model = llm.bind(seed=1)

    def talk(state, config):
        return {"messages": [model.invoke("hi", config if passes_config else None)]}

    async def atalk(state, config):
        return {"messages": [await model.ainvoke("hi", config if passes_config else None)]}

    def program(engine):
        inner = one_node(engine, "talk", atalk if style == "async node" else talk)
        graph = one_node(engine, "outer", inner)
        deep = read(graph, style, stream_mode="messages", subgraphs=True)
        shallow = read(graph, style, stream_mode="messages")
        return (
            [(len(ns), about["langgraph_node"], chunk.text) for ns, (chunk, about) in deep],
            [(about["langgraph_node"], message.text) for message, about in shallow],
        )

    deep, shallow = alike(program)

    assert [token for token in deep if token[2]] == [(1, "talk", w) for w in words("one two three")]
    assert shallow == [("outer", "one two three")]


def test_a_model_tagged_nostream_is_not_heard(alike, api, llm):
    api.play(lambda request: request.last)

    def talk(state):
        llm.with_config(tags=["nostream"]).invoke("private")
        return {"messages": [llm.invoke("public")]}

    def program(engine):
        chunks = read(one_node(engine, "talk", talk), "sync", stream_mode="messages")
        return "".join(chunk.text for chunk, _ in chunks)

    assert alike(program) == "public"


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_pushed_message_is_streamed_and_kept(alike, style):
    def program(engine):
        def work(state):
            engine.push_message(AIMessage("working", id="1"))
            engine.push_message(AIMessage("unkept", id="2"), state_key=None)
            return {"messages": [AIMessage("done")]}

        chunks = read(one_node(engine, "work", work), style, stream_mode=["messages", "values"])
        streamed = [data[0].text for mode, data in chunks if mode == "messages"]
        return streamed, [message.text for message in chunks[-1][1]["messages"]]

    assert alike(program) == (["working", "unkept", "done"], ["hello", "working", "done"])


def test_ui_messages_are_streamed_merged_and_deleted(alike):
    def program(engine):
        class State(engine.MessagesState):
            ui: Annotated[list, engine.ui_message_reducer]

        def show(state):
            engine.push_ui_message("bar", {"done": 0, "of": 2}, id="bar")
            engine.push_ui_message("spinner", {}, id="spinner")
            engine.push_ui_message("bar", {"done": 2}, id="bar", merge=True)
            engine.delete_ui_message("spinner")

        graph = one_node(engine, "show", show, State)
        chunks = read(graph, "sync", stream_mode=["custom", "values"])
        streamed = [(data["type"], data["id"]) for mode, data in chunks if mode == "custom"]
        return streamed, [(shown["name"], shown["props"]) for shown in chunks[-1][1]["ui"]]

    streamed, kept = alike(program)

    assert streamed[-1] == ("remove-ui", "spinner")
    assert kept == [("bar", {"done": 2, "of": 2})]


@pytest.mark.filterwarnings("ignore:.*create_react_agent")
@pytest.mark.parametrize("style", ["sync", "async"])
def test_an_agent_streams_its_tokens_and_its_tools(alike, api, llm, style):
    api.play(lambda request: "all done" if "tool" in request.roles else call("count", to=2))

    def program(engine):
        def count(to: int, runtime: engine.ToolRuntime):
            """Count."""
            for number in range(to):
                runtime.emit_output_delta(number)
            return "counted"

        agent = engine.create_react_agent(llm, [count])
        chunks = read(agent, style, stream_mode=["messages", "tools"])
        ids = {data["tool_call_id"] for mode, data in chunks if mode == "tools"}
        return len(ids), [
            data[0].text if mode == "messages" else (data["event"], data.get("delta"), sorted(data))
            for mode, data in chunks
        ]

    calls, events = alike(program)

    assert calls == 1
    assert [event[:2] if type(event) is tuple else event for event in events if event] == [
        ("tool-started", None),
        ("tool-output-delta", 0),
        ("tool-output-delta", 1),
        ("tool-finished", None),
        "counted",
        "all ",
        "done",
    ]
