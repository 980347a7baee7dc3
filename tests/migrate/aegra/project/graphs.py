"""Graphs that both Aegra and surestep serve."""

import asyncio
import operator
import os
from typing import Annotated, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class Context(TypedDict, total=False):
    tier: str
    tone: str


async def reply(state, config, runtime):
    text, user = state["messages"][-1].content, config["configurable"]["user_id"]
    if text == "fail":
        raise ValueError("Out of stock.")
    if text.startswith("pay"):
        text = f"paid: {interrupt('Pay?')}"
    if text == "remember":
        await runtime.store.aput(("users", user, "notes"), "by the graph", {"text": text})
    return {"messages": [("ai", f"{text} for {user}, {sorted((runtime.context or {}).items())}")]}


shop = StateGraph(MessagesState, Context).add_node(reply).add_edge(START, "reply").compile()


class Count(TypedDict):
    tag: str
    steps: int
    log: Annotated[list, operator.add]


async def count(state, config):
    """Each step also adds a line to a file, which shows whether any step ran twice."""
    tag = state["tag"]
    number = sum(entry.startswith(f"{tag} ") for entry in state["log"])
    with open(os.environ["EFFECTS"], "a") as effects:
        effects.write(f"{config['configurable']['run_id']} {tag} {number}\n")
    get_stream_writer()(number)
    await asyncio.sleep(0.1)
    return {"log": [f"{tag} {number}"], "steps": state["steps"] - 1}


builder = StateGraph(Count).add_node(count).add_edge(START, "count")
counter = builder.add_conditional_edges("count", lambda s: "count" if s["steps"] else []).compile()
