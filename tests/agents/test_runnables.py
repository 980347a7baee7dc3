"""Graphs as LangChain Runnables, and Runnables in graphs, compared with LangGraph."""

import asyncio
from typing import TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda
from typing_extensions import TypedDict as CheckedDict

from surestep._langchain.runnables import RunnableCallable


class Word(TypedDict):
    word: str


def one_node(engine, action, schema=Word):
    return engine.StateGraph(schema).add_node("say", action).add_edge("__start__", "say").compile()


def shout(state):
    return {"word": state["word"].upper()}


@pytest.fixture(autouse=True)
def echo(api):
    api.play(lambda request: f"heard {request.last}")


def test_a_graph_in_a_pipe(alike):
    def program(engine):
        chain = (lambda word: {"word": word}) | one_node(engine, shout) | RunnableLambda(str)
        return chain.invoke("a"), chain.batch(["b", "c"]), asyncio.run(chain.ainvoke("d"))

    assert alike(program)[1] == ["{'word': 'B'}", "{'word': 'C'}"]


def test_a_chain_as_a_node_and_as_a_router(alike, llm):
    ask = ChatPromptTemplate([("user", "{word}")]) | llm | StrOutputParser()

    def program(engine):
        builder = engine.StateGraph(Word).add_node("ask", {"word": ask}).add_node(shout)
        builder.add_edge("__start__", "ask")
        builder.add_conditional_edges("ask", ask, {"heard heard hi": "shout"})
        graph = builder.compile()
        return graph.invoke({"word": "hi"}), asyncio.run(graph.ainvoke({"word": "hi"}))

    assert alike(program) == ({"word": "HEARD HI"},) * 2


def test_config_reaches_a_model_that_is_not_passed_it(alike, api, llm):
    model = llm.configurable_fields(model_name=ConfigurableField(id="size"))

    def program(engine):
        graph = one_node(engine, lambda state: {"word": model.invoke("hi").text})
        bound = graph.with_config(configurable={"size": "large"})
        for runnable, config in [
            (graph, {}),
            (bound, {}),
            (bound, {"configurable": {"size": "s"}}),
        ]:
            runnable.invoke({"word": ""}, config)
        return [request.body["model"] for request in api.requests[-3:]], type(bound) is type(graph)

    assert alike(program) == (["gpt-4o-mini", "large", "s"], True)


@pytest.mark.filterwarnings("ignore:.*beta")
def test_a_graph_as_a_tool(alike):
    class Input(CheckedDict):
        word: str

    def program(engine):
        tool = one_node(engine, shout, Input).as_tool(name="shout", description="Shouts.")
        return list(tool.args), tool.invoke({"word": "hi"})

    assert alike(program) == (["word"], {"word": "HI"})


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.paths, self.models, self.ended = {None: ()}, [], []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, name, **_):
        self.paths[run_id] = (*self.paths[parent_run_id], name)

    def on_chain_end(self, outputs, *, run_id, **_):
        self.ended.append(self.paths[run_id])

    def on_chat_model_start(self, serialized, messages, *, parent_run_id, tags, metadata, **_):
        labels = metadata["langgraph_node"], metadata["user"], "mine" in tags
        self.models.append((self.paths[parent_run_id], *labels))


@pytest.mark.parametrize("passes_config", [False, True])
@pytest.mark.parametrize("style", ["sync", "sync node", "async node"])
def test_callbacks_tags_and_metadata_reach_a_model_in_a_subgraph(alike, llm, style, passes_config):
    model = llm.bind(seed=1)

    def ask(state, config):
        return {"word": model.invoke("hi", config if passes_config else None).text}

    async def aask(state, config):
        return {"word": (await model.ainvoke("hi", config if passes_config else None)).text}

    def program(engine):
        graph = one_node(engine, one_node(engine, aask if style == "async node" else ask))
        seen = Recorder()
        config = {"callbacks": [seen], "tags": ["mine"], "metadata": {"user": 7}, "run_name": "top"}
        if style == "sync":
            graph.invoke({"word": ""}, config)
        else:
            asyncio.run(graph.ainvoke({"word": ""}, config))
        return seen.models, seen.ended

    models, ended = alike(program)

    assert models == [(("top", "say", "LangGraph", "say"), "say", 7, True)]
    assert ended[-1] == ("top",)


def test_usage_is_counted_around_a_run(alike, llm):
    def program(engine):
        graph = one_node(engine, lambda state: {"word": llm.invoke("one two").text})
        with get_usage_metadata_callback() as counter:
            graph.invoke({"word": ""})
        return counter.usage_metadata["gpt-4o-mini"]["total_tokens"]

    assert alike(program) == 5


def test_astream_events(alike, llm):
    async def ask(state):
        return {"word": (await llm.ainvoke(state["word"])).text}

    def summary(event):
        data = {key: getattr(value, "content", value) for key, value in event["data"].items()}
        if event["event"].startswith("on_chat_model"):
            data.pop("input", None)
        node = event["metadata"].get("langgraph_node")
        return event["event"], event["name"], node, len(event["parent_ids"]), data

    def program(engine):
        async def read():
            graph = one_node(engine, one_node(engine, ask))
            return [summary(event) async for event in graph.astream_events({"word": "hi"})]

        return asyncio.run(read())

    events = alike(program)

    assert "".join(e[4]["chunk"] for e in events if e[0] == "on_chat_model_stream") == "heard hi"
    assert events[-1] == ("on_chain_end", "LangGraph", None, 0, {"output": {"word": "heard hi"}})


@pytest.mark.parametrize("recurse", [True, False])
def test_a_runnable_that_a_function_returns_is_invoked(recurse):
    double = RunnableLambda(lambda n: n * 2)

    async def choose(n):
        return double

    runnable = RunnableCallable(lambda n: double, choose, recurse=recurse)
    expected = 6 if recurse else double
    assert runnable.invoke(3) == asyncio.run(runnable.ainvoke(3)) == expected
