"""Runs a node that makes calls, through retries, pauses and crashes, for CallsTrace.tla."""

import operator
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage

from spec.replay import Trace
from spec.tapping import Tap, TappedSaver
from surestep.errors import StorageError
from surestep.func import task
from surestep.graph import START, StateGraph
from surestep.prebuilt import ToolNode
from surestep.types import Command, RetryPolicy, interrupt

COUNT = 3
_CALLS = range(1, COUNT + 1)
_KINDS = ("task", "tool", "subgraph", "remembering")
_THREAD = {"configurable": {"thread_id": "thread"}}
# Results and the node's update are texts, which can be found in whatever form they are stored.
_RESULT, _UPDATE = re.compile(r"call (\d+) gave (\d+)"), re.compile(r"update with (\d+)")


class State(TypedDict):
    log: Annotated[list, operator.add]


class Inner(TypedDict):
    call: int
    result: str
    memory: Annotated[list, operator.add]


class Flaky(Exception):
    """What the node and its calls raise."""


def record(count, seed):
    return [_World(_KINDS[n % len(_KINDS)], f"{seed}/{n}").play() for n in range(count)]


def _lone(schema, node, checkpointer=None, **options):
    builder = StateGraph(schema).add_node("only", node, **options).add_edge(START, "only")
    return builder.compile(checkpointer)


class _World(Tap):
    def __init__(self, kind, seed):
        self._kind, self._seed, self._random = kind, seed, random.Random(seed)
        self._events, self._runs, self._lock = [], 0, threading.Lock()
        self._asking = {call for call in _CALLS if self._random.random() < 0.3}
        self._hands_up = self._random.random() < 0.5
        self._concurrent = kind != "tool" and self._random.random() < 0.5
        self._subgraph = _lone(Inner, self._inner_node, True if kind == "remembering" else None)
        retry = RetryPolicy(0, max_attempts=2, jitter=False, retry_on=Flaky)
        saver = TappedSaver(self)
        if self._hands_up:
            self._graph = _lone(State, _lone(State, self._node, retry_policy=retry), saver)
        else:
            self._graph = _lone(State, self._node, saver, retry_policy=retry)

    def _maybe_raise(self, error, odds):
        if self._random.random() < odds:
            raise error

    def _run(self, call, memory=()):
        if call in self._asking:
            interrupt(call)
        self._maybe_raise(Flaky, 0.15)
        with self._lock:
            self._runs += 1
            self._events.append(("Run", call, self._runs, memory))
            return f"call {call} gave {self._runs}"

    def _inner_node(self, state):
        result = self._run(state["call"], state["memory"])
        return {"result": result, "memory": [int(_RESULT.match(result)[2])]}

    def _order(self):
        """Concurrent calls that have been made before may overtake each other."""
        made = max((event[1] for event in self._events if event[0] == "Save"), default=0)
        overtaking = made if self._concurrent else 0
        return [*self._random.sample(_CALLS[:overtaking], overtaking), *_CALLS[overtaking:]]

    def _make(self, function, argument):
        if not self._concurrent:
            return function(argument)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, function, argument).result()

    def _results(self, order):
        def run(call: int) -> str:
            """Make one call."""
            return self._run(call)

        if self._kind == "task":
            return (future.result() for future in [self._make(task(run), n) for n in order])
        if self._kind == "tool":
            calls = [{"name": "run", "args": {"call": n}, "id": str(n)} for n in order]
            return (m.content for m in ToolNode([run]).invoke([AIMessage("", tool_calls=calls)]))
        return (self._make(self._subgraph.invoke, {"call": n})["result"] for n in order)

    def _node(self, state, runtime):
        self._events.append(("Attempt", runtime.execution_info.node_attempt > 1))
        order, updates = self._order(), {}
        for call, result in zip(order, self._results(order)):
            value = int(_RESULT.match(result)[2])
            self._events.append(("Give", call, value))
            updates[call] = f"update with {value}"
        self._maybe_raise(Flaky, 0.4)
        log = [updates[call] for call in _CALLS]
        return Command(graph=Command.PARENT if self._hands_up else None, update={"log": log})

    def on_writes(self, ns, task_id, writes):
        if update := _UPDATE.findall(repr(writes)):
            return "Finish", [*map(int, update)]
        if result := _RESULT.search(repr(writes)):
            return "Save", *map(int, result.groups())
        return None

    def write(self, packed, **options):
        self._maybe_raise(StorageError("The process has crashed."), 0.1)
        for row in packed:  # One at a time, as a saver with no transactions would.
            super().write([row])
            if row[1] and row[1][0] == "Finish":
                self._maybe_raise(StorageError("The process has crashed."), 0.3)

    def on_saved(self, entries):
        self._events += entries

    def play(self):
        while not (state := self._graph.get_state(_THREAD)).created_at or state.tasks:
            answers = {question.id: "yes" for question in state.interrupts}
            input = Command(resume=answers) if answers else None if state.tasks else {"log": []}
            with suppress(Flaky, StorageError):
                self._graph.invoke(input, _THREAD)
        self._events.append(("Commit", [*map(int, _UPDATE.findall(repr(state.values)))]))
        return Trace(f"Calls {self._seed} (hands up: {self._hands_up})", self._kind, self._events)
