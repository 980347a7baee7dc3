"""Graphs that note what they do in the file $LEDGER, and misbehave on request."""

import asyncio
import logging
import operator
import os
import signal
import time
from pathlib import Path
from typing import Annotated

from langgraph_sdk import get_client
from typing_extensions import TypedDict

from surestep.config import get_config, get_stream_writer
from surestep.graph import START, StateGraph
from surestep.server._routes import watching

log = logging.getLogger("jobs")
log.info("The project is being imported.")
asyncio.run(asyncio.sleep(0))  # As a module that loads its tools does.
signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Only the main thread may.
watching.SILENCE = 0.5  # A thread's stream hears of another server's runs that much sooner.

STEPS, TOKENS = ("one", "two", "three"), 5


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    do: str
    gate: str
    thread_gate: str
    depth: int


def chain(**nodes):
    builder = StateGraph(State).add_sequence([*nodes.items()])
    return builder.add_edge(START, next(iter(nodes))).compile()


def note(word):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{get_config()['metadata']['run_id']} {word} {os.getpid()}\n")


def saying(word):
    async def node(state):
        note(word)
        for number in range(TOKENS):
            get_stream_writer()([word, number])
            await asyncio.sleep(0.1)
        return {"log": [word]}

    return node


talk = chain(**{word: saying(word) for word in STEPS})


def block_until(gate):
    while not Path(gate).exists():
        time.sleep(0.02)


async def block_in_task(gate):
    block_until(gate)


async def on_loop(state):
    note("began")
    log.info("An async node speaks.")
    gate = state.get("gate", ".")
    if "block the loop" in state.get("do", ""):
        await asyncio.sleep(0.2)  # The client gets its reply first.
    match state.get("do"):
        case "wait":
            while not Path(gate).exists():
                await asyncio.sleep(0.02)
        case "block the loop":
            block_until(gate)
        case "block the loop in a task":
            await asyncio.create_task(block_in_task(gate))
        case "block an executor":
            await asyncio.to_thread(block_until, gate)
        case "fail":
            raise ValueError("It broke.")
    return {"log": ["on_loop"]}


def in_thread(state):
    log.info("A sync node speaks.")
    if "thread_gate" in state:
        note("blocked")
        block_until(state["thread_gate"])
    return {"log": ["in_thread"]}


act = chain(on_loop=on_loop, in_thread=in_thread)


async def ask_child(state):
    """Each level waits for the next in another way."""
    client, depth = get_client(), state["depth"]
    input = {"depth": depth - 1}
    if depth == 0:
        return {"log": ["leaf"]}
    if depth == 1:
        result = await client.runs.wait(None, "parent", input=input)
    elif depth == 2:
        parts = [part async for part in client.runs.stream(None, "parent", input=input)]
        result = parts[-2].data
    else:
        run = await client.runs.create(None, "parent", input=input)
        result = await client.runs.join(run["thread_id"], run["run_id"])
    return {"log": [*result["log"], depth]}


parent = chain(ask_child=ask_child)
