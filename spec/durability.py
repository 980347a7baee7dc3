"""Runs a loop under each durability on a slow saver, as the events of DurabilityTrace.tla.

No probe is attached. The node, the stream's reader and the session say what they see.
"""

import random
import time
from contextlib import aclosing, closing
from typing import TypedDict

import anyio

from spec.replay import Trace
from spec.tapping import Tap, TappedSaver
from surestep._keys import RESUME
from surestep.errors import StorageError
from surestep.graph import END, START, StateGraph
from surestep.types import Command, interrupt

STEPS = 8
_THREAD = {"configurable": {"thread_id": "thread"}}


class State(TypedDict):
    count: int


class Flaky(Exception):
    """What the node raises."""


def record(count, seed):
    return [_World(f"{seed}/{number}").play() for number in range(count)]


class _World(Tap):
    def __init__(self, seed):
        self._seed, self._random, self._events = seed, random.Random(seed), []
        self._asking = self._random.sample(range(STEPS), 2)
        self._faults = 0
        builder = StateGraph(State).add_node("work", self._work).add_edge(START, "work")
        builder.add_conditional_edges("work", lambda s: "work" if s["count"] < STEPS else END)
        self._graph = builder.compile(TappedSaver(self, blocking=True))

    def _note(self, *event):
        self._events.append(event)

    def _work(self, state):
        self._note("Start", state["count"])
        if state["count"] in self._asking:
            interrupt("Go on?")
            self._note("Use")
        if self._random.random() < self._faults:
            raise Flaky
        return {"count": state["count"] + 1}

    def on_checkpoint(self, ns, values, metadata):
        return "Save", values.get("count")

    def on_writes(self, ns, task_id, writes):
        return ("SaveAnswer",) if RESUME in dict(writes) else None

    def write(self, packed, **options):
        time.sleep(0.001)  # Long enough for a run that does not wait to get ahead.
        if self._random.random() < self._faults:
            raise StorageError("The process has crashed.")
        super().write(packed, **options)

    def on_saved(self, entries):
        self._events += entries

    def play(self):
        self._graph.invoke({"count": 0}, _THREAD, interrupt_before=["work"])
        self._events, self._faults = [], self._random.choice([0, 0.1])
        while (state := self._graph.get_state(_THREAD)).next:
            durability = self._random.choice(["sync", "async", "exit"])
            self._note("Open", durability, bool(state.interrupts), state.values["count"])
            input = Command(resume="yes") if state.interrupts else None
            way = self._random.choice([self._graph.invoke, self._ainvoke, self._read, self._aread])
            try:
                way(input, _THREAD, durability=durability)
            except StorageError:
                self._note("Crash")
                continue
            except Flaky:
                pass
            self._note("Return")
        return Trace(f"Durability {self._seed}", (), self._events)

    def _ainvoke(self, *args, **kwargs):
        anyio.run(lambda: self._graph.ainvoke(*args, **kwargs))

    def _see(self, chunk):
        if "work" in chunk:
            self._note("Show", chunk["work"]["count"])

    def _read(self, *args, **kwargs):
        with closing(self._graph.stream(*args, **kwargs)) as stream:
            for chunk in stream:
                self._see(chunk)

    def _aread(self, *args, **kwargs):
        async def read():
            async with aclosing(self._graph.astream(*args, **kwargs)) as stream:
                async for chunk in stream:
                    self._see(chunk)

        anyio.run(read, backend=self._random.choice(["asyncio", "trio"]))
