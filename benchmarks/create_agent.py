"""Prints the CPU microseconds of one turn of LangChain's agent, on whatever ``langgraph`` is.

A turn is a call of the model and of a tool. The figures are for a plain agent; for one with
middleware whose messages and updates are streamed; and for that with a callback handler.
"""

import asyncio
import statistics
import time

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelCallLimitMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.agents import ScriptedModel, look_up
from benchmarks.engine import new_threads

TURNS = 20


class Audit(AgentMiddleware):
    async def awrap_model_call(self, request, handler):
        return await handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)


class Counter(BaseCallbackHandler):
    run_inline = True
    events = 0

    def on_chain_start(self, *args, **kwargs):
        self.events += 1

    on_chain_end = on_chat_model_start = on_llm_end = on_tool_start = on_tool_end = on_chain_start


def agent_with(*middleware):
    model = ScriptedModel(turns=TURNS)
    return create_agent(model, [look_up], middleware=middleware, checkpointer=InMemorySaver())


plain = agent_with()
guarded = agent_with(ModelCallLimitMiddleware(run_limit=2 * TURNS), Audit())
thread = new_threads()


async def invoked():
    result = await plain.ainvoke({"messages": "go"}, thread())
    assert len(result["messages"]) == 2 * TURNS + 2


async def streamed(*callbacks):
    config = {**thread(), "callbacks": [*callbacks]}
    stream = guarded.astream({"messages": "go"}, config, stream_mode=["messages", "updates"])
    assert [mode async for mode, _ in stream].count("messages") == 2 * TURNS + 1


async def with_handler():
    await streamed(Counter())


async def cpu_time(run):
    began = time.process_time()
    await run()
    return time.process_time() - began


async def main():
    for run in (invoked, streamed, with_handler):
        print(statistics.median([await cpu_time(run) for _ in range(9)]) / TURNS * 1e6)


if __name__ == "__main__":
    asyncio.run(main())
