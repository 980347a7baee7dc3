"""Graphs for a fleet whose processes are killed."""

import asyncio
import operator
import os
import time
from pathlib import Path
from typing import Annotated

from typing_extensions import TypedDict

from surestep.config import get_stream_writer
from surestep.graph import START, StateGraph
from surestep.types import interrupt

TOKENS = 12


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    gate: str


def chain(**nodes):
    return StateGraph(State).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes)))


def talk(topic):
    async def node(state):
        for number in range(TOKENS):
            get_stream_writer()(number)
            await asyncio.sleep(0.08)
        return {"log": [topic]}

    return node


async def approve(state, runtime):
    answer = interrupt("go on?")
    with open(Path(os.environ["FLEET_FOLDER"], "effects"), "a") as file:
        file.write(f"{answer} {runtime.execution_info.task_id}\n")
    return {"log": [answer]}


# An answer that acted twice would answer the second question too.
order = chain(quote=talk("quote"), buy=approve, pack=talk("pack"), send=approve, bye=talk("bye"))


async def wait(state):
    get_stream_writer()(os.getpid())
    while not Path(state["gate"]).exists():
        await asyncio.sleep(0.02)
        while Path(state["gate"]).with_name("block").exists():
            time.sleep(0.02)
    get_stream_writer()("through")
    return {"log": ["through"]}


gated = chain(
    first=lambda state: {"log": ["first"]}, wait=wait, last=lambda state: {"log": ["last"]}
)


async def die(state):
    await asyncio.sleep(0.3)
    os._exit(1)


crash = chain(die=die)
