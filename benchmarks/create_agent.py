"""Prints the microseconds of one turn of a 40-turn agent, on whatever ``langgraph`` is."""

import asyncio
import statistics

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.agents import ScriptedModel, look_up
from benchmarks.engine import new_threads
from benchmarks.harness import timed

agent = create_agent(ScriptedModel(turns=40), [look_up], checkpointer=InMemorySaver())
thread = new_threads()


async def run():
    result = await agent.ainvoke({"messages": "go"}, thread())
    assert len(result["messages"]) == 82


with asyncio.Runner() as runner:
    print(statistics.median(timed(run, runner)[0] for _ in range(9)) / 40 * 1e6)
