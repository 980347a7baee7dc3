"""The graph whose threads are in fixtures/. It must go on fitting them."""

import asyncio
import operator
import os
from typing import Annotated

from typing_extensions import TypedDict

from surestep.graph import START, StateGraph
from surestep.types import interrupt


class State(TypedDict):
    log: Annotated[list, operator.add]


def approve(state):
    if state["log"][-1] == "nothing":
        raise ValueError("The order is empty.")
    return {"log": [interrupt("Pay?")]}


async def pay(state, config):
    if "WRITING_FIXTURE" in os.environ:
        await asyncio.Event().wait()
    user = config["configurable"].get("langgraph_auth_user")
    return {"log": [f"paid by {user.identity} on {user['plan']}" if user else "paid"]}


order = StateGraph(State).add_sequence([approve, pay]).add_edge(START, "approve").compile()
