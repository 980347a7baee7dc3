"""Workloads on real databases, with every step on disk before the next, in both engines."""

import atexit
import functools
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.engine import abump, bump, loop, new_threads
from benchmarks.harness import Workload
from tests.support.postgres import Cluster

TEXT = "".join(chr(97 + n * n % 26) for n in range(1000))
_servers = ExitStack()
atexit.register(_servers.close)


@functools.cache
def cluster():
    return _servers.enter_context(Cluster(fsync="on"))


def new_database(e, kind):
    if kind == "postgres":
        return cluster().create_database()
    return str(Path(e.stack.enter_context(tempfile.TemporaryDirectory())) / "threads.db")


async def _open(e, package, kind, noun, place, sync):
    name = f"{kind.title()}{noun}"
    if sync:
        opening = getattr(e.module(f"{package}.{kind}"), name).from_conn_string(place)
        opened = e.stack.enter_context(opening)
        opened.setup()
    else:
        opening = getattr(e.module(f"{package}.{kind}.aio"), f"Async{name}").from_conn_string(place)
        opened = await e.stack.enter_async_context(opening)
        await opened.setup()
    return opened


async def open_saver(e, kind, *, sync, place=None):
    if kind in (None, "memory"):
        return kind and e.InMemorySaver()
    return await _open(e, "checkpoint", kind, "Saver", place or new_database(e, kind), sync)


async def open_store(e, kind, *, sync):
    if kind == "memory":
        return e.module("store.memory").InMemoryStore()
    return await _open(e, "store", kind, "Store", new_database(e, kind), sync)


async def saved_steps(e, kind, *, sync, steps=200):
    graph = loop(e, bump if sync else abump, steps).compile(await open_saver(e, kind, sync=sync))
    thread = new_threads()

    async def run():
        return await graph.ainvoke({"n": 0}, thread(), durability="sync")

    return (lambda: graph.invoke({"n": 0}, thread(), durability="sync")) if sync else run


def chat(e, saver):
    """Return a function that plays turns of one chat, with 1 KB messages that all differ."""

    def reply(state):
        return {"messages": [("ai", f"{len(state['messages'])} {TEXT}")]}

    graph = e.StateGraph(e.MessagesState).add_node(reply).add_edge(e.START, "reply").compile(saver)
    thread = {"configurable": {"thread_id": "chat"}}

    def play(turns):
        for turn in turns:
            result = graph.invoke({"messages": [f"{turn} {TEXT}"]}, thread, durability="sync")
        return [message.content for message in result["messages"]]

    return play


async def long_chat(e, kind, history=300, turns=10):
    play = chat(e, await open_saver(e, kind, sync=True))
    play(range(history))
    return lambda: play(range(turns))


WORKLOADS = [
    *(
        Workload(
            f"Steps on {name}, {'sync' if sync else 'async'}",
            partial(saved_steps, kind=kind, sync=sync),
            200,
        )
        for kind, name in [("sqlite", "SQLite"), ("postgres", "Postgres")]
        for sync in (True, False)
    ),
    *(
        Workload(
            f"Chat after 300 turns, {name}", partial(long_chat, kind=kind), 10, "turn", rounds=7
        )
        for kind, name in [
            ("memory", "in memory"),
            ("sqlite", "on SQLite"),
            ("postgres", "on Postgres"),
        ]
    ),
]
