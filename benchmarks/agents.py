"""Workloads with LangChain's models, tools and messages, whose own cost both engines pay."""

import asyncio
import warnings
from functools import partial

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool

from benchmarks.engine import new_threads
from benchmarks.harness import Workload

TOKENS = 2000


class ScriptedModel(BaseChatModel):
    """Calls a tool ``turns`` times, and then answers."""

    turns: int = 0
    latency: float = 0
    _llm_type = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        turn = len(messages) // 2
        calls = [{"name": "look_up", "args": {"n": turn}, "id": f"call-{turn}"}]
        message = AIMessage("", tool_calls=calls) if turn < self.turns else AIMessage("done")
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        if self.latency:
            await asyncio.sleep(self.latency)
        return self._generate(messages)


class TalkingModel(ScriptedModel):
    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for _ in range(TOKENS):
            await asyncio.sleep(0)  # tokens come from a network one at a time
            yield ChatGenerationChunk(message=AIMessageChunk("word "))


@tool
async def look_up(n: int) -> str:
    """Look a number up."""
    return f"entry {n}: " + "text " * 40


@tool("look_up")
def look_up_sync(n: int) -> str:
    """Look a number up."""
    return f"entry {n}: " + "text " * 40


def react_agent(e, model, *, sync=False):
    with warnings.catch_warnings(action="ignore"):  # LangGraph calls it deprecated
        create = e.module("prebuilt").create_react_agent
        return create(model, [look_up_sync if sync else look_up], checkpointer=e.InMemorySaver())


def texts(result):
    return [message.content for message in result["messages"]]


def tool_loop(e, *, sync):
    agent, thread = react_agent(e, ScriptedModel(turns=40), sync=sync), new_threads()

    async def run():
        return texts(await agent.ainvoke({"messages": "go"}, thread()))

    return (lambda: texts(agent.invoke({"messages": "go"}, thread()))) if sync else run


async def bare_tool_loop():
    model, messages = ScriptedModel(turns=40), [HumanMessage("go")]
    while (reply := await model.ainvoke(messages)).tool_calls:
        messages += [reply, await look_up.ainvoke(reply.tool_calls[0])]


def streamed_tokens(e):
    model = TalkingModel()

    async def talk(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = e.StateGraph(e.MessagesState).add_node(talk).add_edge(e.START, "talk").compile()

    async def run():
        stream = graph.astream({"messages": "go"}, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in stream])

    return run


class Deaf(BaseCallbackHandler):
    run_inline = True


async def bare_tokens(handlers=()):
    return await TalkingModel().ainvoke("go", {"callbacks": [*handlers]}, stream=True)


def task_calls(e, *, sync, calls=300):
    @e.task
    def double(n):
        return 2 * n

    @e.task
    async def adouble(n):
        return 2 * n

    @e.entrypoint()
    def flow(count):
        return [double(n).result() for n in range(count)]

    @e.entrypoint()
    async def aflow(count):
        return [await adouble(n) for n in range(count)]

    async def run():
        return await aflow.ainvoke(calls)

    return (lambda: flow.invoke(calls)) if sync else run


def agents_at_once(e, count):
    agent, thread = react_agent(e, ScriptedModel(turns=3, latency=0.5)), new_threads()

    async def run():
        runs = (agent.ainvoke({"messages": "go"}, thread()) for _ in range(count))
        return [texts(result) for result in await asyncio.gather(*runs)]

    return run


WORKLOADS = [
    Workload("40-turn tool loop with a saver, async", partial(tool_loop, sync=False), 40, "turn"),
    Workload("40-turn tool loop with a saver, sync", partial(tool_loop, sync=True), 40, "turn"),
    Workload(
        "The async loop, less the model's and the tool's own time",
        partial(tool_loop, sync=False),
        40,
        "turn",
        floor=bare_tool_loop,
    ),
    Workload(
        "Streamed token, less the model's own time",
        streamed_tokens,
        TOKENS,
        "token",
        floor=bare_tokens,
    ),
    Workload(
        "The same, less LangChain's call of a handler too",
        streamed_tokens,
        TOKENS,
        "token",
        floor=partial(bare_tokens, [Deaf()]),
    ),
    Workload("@task calls, async", partial(task_calls, sync=False), 300, "call"),
    Workload("@task calls, sync", partial(task_calls, sync=True), 300, "call"),
    Workload(
        "1 agent, 4 model calls of 0.5 s", partial(agents_at_once, count=1), 1, "batch", rounds=1
    ),
    Workload(
        "1,000 such agents at once", partial(agents_at_once, count=1000), 1, "batch", rounds=1
    ),
]
