"""Puts another package's saver and store to work: ``foreign.py BASE PACKAGE PLACE``.

The graphs are surestep's. Under ``surestep run`` the saver extends surestep's base class and uses
its serializer. Otherwise it has LangGraph's.
"""

import asyncio
import sys
import threading
from contextlib import contextmanager
from importlib import import_module
from typing import TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import StorageError
from surestep.graph import START, StateGraph
from surestep.types import Command
from tests.support.building import INPUT, answer, build, plain
from tests.support.programs import Edge, Goto, Join, Node, Program, Route

INNER = Program(
    (Node("c", writes=("log", "chat")), Node("a", writes=("log", "mix"), asks=2)),
    (Edge(START, "c"), Edge("c", "a")),
    shares=("log", "chat"),
)
REMEMBERING = Program((Node("c", writes=("log",), asks=1),), (Edge(START, "c"),), checkpointer=True)
PROGRAM = Program(
    (
        Node("c", writes=("log", "chat", "last")),
        Node("a", writes=("log", "mix"), asks=1),
        Node("e", graph=INNER),
        Node("b", writes=("log",), calls=(REMEMBERING,)),
        Node("d", writes=("chat",), overwrites=("mix",)),
        Node("f", writes=("log",), defer=True),
    ),
    (
        *(Edge(START, "c"), Goto("c", "a", sends=3), Edge("c", "e"), Route("e", "b")),
        *(Join(("b", "c"), "d"), Edge("c", "f")),
    ),
    before=("d",),
)


def exercise(saver, wait=None):
    """Return all that two turns, an edit and a fork show. ``wait`` runs a coroutine."""
    graph = build(PROGRAM, checkpointer=saver, asynchronous=bool(wait))
    thread = {"configurable": {"thread_id": "t"}}
    shown = []

    def do(method, *arguments, **options):
        if wait:
            return wait(getattr(graph, f"a{method}")(*arguments, **options))
        return getattr(graph, method)(*arguments, **options)

    def finish(input, config, durability):
        do("invoke", input, config, durability=durability)
        while (state := do("get_state", thread)).next:
            shown.append((plain(state.values), state.next, [i.value for i in state.interrupts]))
            answers = {i.id: answer(i.value) for i in state.interrupts[-1:]}
            do(
                "invoke",
                Command(resume=answers) if answers else None,
                thread,
                durability=durability,
            )
        shown.append(plain(state.values))

    finish(INPUT, thread, "sync")
    finish(INPUT, thread, "async")
    [*_, past] = (state for state in graph.get_state_history(thread) if state.next == ("b",))
    finish(None, do("update_state", past.config, {"log": ["edit"]}, as_node="e"), "sync")
    finish(INPUT, thread, "exit")
    history = graph.get_state_history(thread)
    return shown, [(plain(state.values), state.next, state.metadata["step"]) for state in history]


def refuses_langgraphs_threads(saver):
    config = {"configurable": {"thread_id": "old"}}
    build(REMEMBERING, "langgraph", checkpointer=saver).invoke(INPUT, config)
    with pytest.raises(StorageError, match="LangGraph"):
        build(REMEMBERING, checkpointer=saver).get_state(config)


def remember(store):
    class State(TypedDict):
        seen: list

    def node(state, runtime):
        runtime.store.put(("users", "ann"), "likes", {"tea": True})
        return {"seen": [item.value for item in runtime.store.search(("users",))]}

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(store=store)
    return graph.invoke({"seen": []})["seen"]


@contextmanager
def loop_in_a_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def main(base, package, place):
    expected = exercise(InMemorySaver())
    assert len(expected[0]) > 20
    with loop_in_a_thread() as wait:
        if package == "mongodb":
            opener = import_module("langgraph.checkpoint.mongodb").MongoDBSaver.from_conn_string
            for name, way in (("sync", None), ("async", wait)):
                with opener(place, db_name=f"{base}_{name}") as saver:
                    assert exercise(saver, way) == expected
        else:
            opener = import_module(f"langgraph.checkpoint.{package}").SqliteSaver.from_conn_string
            with opener(f"{place}/sync.db") as saver:
                assert exercise(saver) == expected
                if base == "langgraph":
                    refuses_langgraphs_threads(saver)
            aio = import_module(f"langgraph.checkpoint.{package}.aio")
            opening = aio.AsyncSqliteSaver.from_conn_string(f"{place}/async.db")
            saver = wait(opening.__aenter__())
            try:
                assert exercise(saver, wait) == expected
            finally:
                wait(opening.__aexit__(None, None, None))
            opener = import_module(f"langgraph.store.{package}").SqliteStore.from_conn_string
            with opener(f"{place}/store.db") as store:
                store.setup()
                assert remember(store) == [{"tea": True}]
    assert type(saver).__module__.startswith("langgraph.")
    assert type(saver.serde).__module__.startswith(f"{base}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
