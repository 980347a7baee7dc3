"""Graphs for the fleet's tests. Worker processes import them from here."""

import asyncio
import operator
import os
import time
from pathlib import Path
from typing import Annotated, TypedDict

from surestep.config import get_config
from surestep.graph import START, StateGraph
from surestep.types import Send, interrupt


class Log(TypedDict):
    log: Annotated[list, operator.add]


def in_sequence(**nodes):
    return StateGraph(Log).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes)))


def logs(entry):
    return lambda state: {"log": [entry]}


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


async def collect(chunks):
    return [chunk async for chunk in chunks]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def _folder():
    return Path(os.environ["FLEET_FOLDER"])


def _note_start(label):
    thread_id = get_config()["configurable"]["thread_id"]
    with open(_folder() / "starts", "a") as file:
        file.write(f"{thread_id} {label} {os.getpid()} {time.monotonic()}\n")


def starts(folder):
    """Return the thread, the label, the process and the time of each start of a node."""
    path = folder / "starts"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(thread_id, label, int(pid), float(at)) for thread_id, label, pid, at in rows]


def _gated(label):
    async def node(state):
        _note_start(label)
        await until((_folder() / label).exists)
        return {"log": [f"{label} by {os.getpid()}"]}

    return node


gated = in_sequence(a=_gated("a"), b=_gated("b"), c=_gated("c"))
"""Each node waits for a file of its name."""


def _works(name):
    async def node(state):
        label = f"{name}{state.get('part', '')}"
        _note_start(label)
        await asyncio.sleep(0.4 * (1 + state.get("part", 0)))
        return {"log": [label]}

    return node


def _approve(state):
    label = f"approve:{interrupt('ship it?')}"
    _note_start(label)
    return {"log": [label]}


order = StateGraph(Log)
order.add_node("plan", _works("plan")).add_node("part", _works("part"))
order.add_node("approve", _approve).add_node("ship", _works("ship"))
order.add_edge(START, "plan").add_edge("part", "approve").add_edge("approve", "ship")
order.add_conditional_edges("plan", lambda state: [Send("part", {"part": n}) for n in range(3)])
