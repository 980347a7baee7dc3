"""Prints the CPU microseconds of one turn of LangChain's agent, on whatever ``langgraph`` is.

A turn is a call of the model and of a tool. The figures are for a plain agent; for one with
middleware whose messages and updates are streamed; and for that with a callback handler.
With ``--floors``, they are for LangChain's part of the same turns, with no engine.
"""

import asyncio
import statistics
import sys
import time

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelCallLimitMiddleware
from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from benchmarks.agents import Deaf, ScriptedModel, look_up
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


async def call_tool(request):
    return await request.tool.ainvoke(request.tool_call)


async def call_node(node, state, runtime):
    """Return a node's update. The tool node is an engine's code, so only its wrapper is used."""
    if hasattr(node, "tools_by_name"):
        request = ToolCallRequest(state["messages"][-1].tool_calls[0], look_up, state, runtime)
        wrap = node._awrap_tool_call
        return {"messages": [await (wrap(request, call_tool) if wrap else call_tool(request))]}
    result = await node.afunc(state, runtime)
    return result[0].update if isinstance(result, list) else result or {}


async def with_no_engine(agent, handlers=(), *, reports_nodes=False):
    """Call the agent's nodes and routers from a bare loop, which saves and streams nothing."""
    builder, runtime = agent.builder, Runtime()
    nodes = {name: spec.runnable for name, spec in builder.nodes.items()}
    routers = {name: b.path.func for name, some in builder.branches.items() for b in some.values()}
    edges, callbacks = dict(builder.edges), AsyncCallbackManager.configure([*handlers])
    state, name = {"messages": [HumanMessage("go")]}, edges[START]
    while name != END:
        run = reports_nodes and await callbacks.on_chain_start(None, state, name=name)
        token = var_child_runnable_config.set({"callbacks": run.get_child() if run else callbacks})
        update = await call_node(nodes[name], state, runtime)
        var_child_runnable_config.reset(token)
        if run:
            run.get_sync().on_chain_end(update)  # The async form would start a task.
        state = state | update | {"messages": state["messages"] + update.get("messages", [])}
        target = routers[name](state) if name in routers else edges[name]
        name = target if isinstance(target, str) else target[0].node
    assert len(state["messages"]) == 2 * TURNS + 2


async def invoked_bare():
    await with_no_engine(plain)


async def streamed_bare():
    await with_no_engine(guarded, [Deaf()])  # An engine needs a handler to hear the model.


async def with_handler_bare():
    await with_no_engine(guarded, [Deaf(), Counter()], reports_nodes=True)


async def cpu_time(run):
    began = time.process_time()
    await run()
    return time.process_time() - began


async def main():
    floors = invoked_bare, streamed_bare, with_handler_bare
    for run in floors if "--floors" in sys.argv else (invoked, streamed, with_handler):
        print(statistics.median([await cpu_time(run) for _ in range(9)]) / TURNS * 1e6)


if __name__ == "__main__":
    asyncio.run(main())
