"""Has parallel tasks write to each kind of key, through failures, for KeysTrace.tla."""

import operator
import random
from functools import partial
from typing import Annotated, TypedDict

import anyio
from langchain_core.messages import HumanMessage, RemoveMessage

from spec.replay import Trace
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import InvalidUpdateError
from surestep.graph import START, StateGraph, add_messages
from surestep.types import Overwrite

TASKS = IDS = {1, 2, 3}
_STEPS = 6
_THREAD = {"configurable": {"thread_id": "thread"}}


class State(TypedDict):
    plain: int
    list: Annotated[list, operator.add]
    chat: Annotated[list, add_messages]


class Flaky(Exception):
    """What a node raises, so that the writes of those beside it are read back from the store."""


def record(count, seed):
    return [anyio.run(_World(f"{seed}/{number}").play) for number in range(count)]


def _update(how, id, value):
    return {
        "set": {"plain": value},
        "add": {"list": [value]},
        "overwrite": {"list": Overwrite([value])},
        "put": {"chat": [HumanMessage(str(value), id=str(id))]},
        "remove": {"chat": [RemoveMessage(id=str(id))]},
    }[how]


class _World:
    def __init__(self, seed):
        self._seed, self._random, self._events = seed, random.Random(seed), []
        self._subgraphs = {task for task in TASKS if self._random.random() < 0.3}
        builder = StateGraph(State)
        for task in TASKS:
            node = partial(self._node, task)
            if task in self._subgraphs:
                node = StateGraph(State).add_node("only", node).add_edge(START, "only").compile()
            builder.add_node(f"n{task}", node).add_edge(START, f"n{task}")
        self._graph = builder.compile(InMemorySaver())

    async def _node(self, task, state):
        for _ in range(self._random.randrange(4)):
            await anyio.lowlevel.checkpoint()
        if self._random.random() < 0.15:
            raise Flaky
        self._events.append(("Finish", task, self._writes[task]))
        return _update(**self._writes[task])

    def _choose(self, step, present):
        self._writes, choose = {}, self._random.choice
        for task in TASKS:
            # A removal inside a subgraph does not reach its parent.
            removals = [] if task in self._subgraphs else ["remove"] * len(present)
            how = choose(["set", "overwrite", *["add", "put", "put"] * 2, *removals])
            id = present.pop() if how == "remove" else choose([*IDS])
            self._writes[task] = {"how": how, "id": id, "value": 10 * step + task}

    def _stored(self):
        values = self._graph.checkpointer.get(_THREAD)["channel_values"]
        chat = [{"id": int(m.id), "value": int(m.content)} for m in values.get("chat", ())]
        return {"plain": values.get("plain", 0), "list": values.get("list", ()), "chat": chat}

    async def _step(self, input):
        try:
            await self._graph.ainvoke(input, _THREAD)
        except Flaky:
            return await self._step(None)
        except InvalidUpdateError:
            return "Conflict"
        return "Commit"

    async def play(self):
        present = []
        for step in range(_STEPS):
            self._choose(step, present)
            self._events.append(
                (ending := await self._step({"list": []}), stored := self._stored())
            )
            if ending == "Conflict":
                break
            present = [message["id"] for message in stored["chat"]]
        return Trace(f"Keys {self._seed}", self._subgraphs, self._events)
