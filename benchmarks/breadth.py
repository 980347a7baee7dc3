"""Every feature through every interface, at two sizes, on a shape that has a bit of everything."""

import asyncio
import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypedDict

import trio
from langchain_core.callbacks import BaseCallbackHandler
from pydantic import BaseModel

from benchmarks.engine import new_threads
from benchmarks.harness import Workload
from benchmarks.storage import open_saver, open_store


class AsDict(TypedDict):
    left: int
    notes: Annotated[list, operator.add]
    title: str


@dataclass
class AsDataclass:
    left: int
    notes: Annotated[list, operator.add] = field(default_factory=list)
    title: str = ""


class AsModel(BaseModel):
    left: int
    notes: Annotated[list, operator.add] = []
    title: str = ""


class Listener(BaseCallbackHandler):
    run_inline = True


def rounds_graph(e, schema, *, sync):
    """Each round: plan, then two branches and a Send to a subgraph, then a join and a router."""
    left = (lambda state: state["left"]) if schema is AsDict else (lambda state: state.left)

    def node(work):
        def plain(state, writer):
            writer("working")
            return work(state)

        async def awaited(state, writer):
            return plain(state, writer)

        return plain if sync else awaited

    inner = e.StateGraph(AsDict, output_schema=TypedDict("Notes", {"notes": list}))
    inner.add_node("dig", node(lambda state: {"notes": [{"depth": state["left"]}]}))
    builder = e.StateGraph(schema)
    builder.add_node("plan", node(lambda state: {"title": f"round {left(state)}"}))
    builder.add_node("east", node(lambda state: {"notes": ["east"]}))
    builder.add_node("west", node(lambda state: {"notes": ["west"]}))
    builder.add_node("deep", inner.add_edge(e.START, "dig").compile())
    builder.add_node("meet", node(lambda state: {"left": left(state) - 1}))
    builder.add_edge(e.START, "plan").add_edge("plan", "east").add_edge("plan", "west")
    builder.add_conditional_edges("plan", lambda state: e.Send("deep", {"left": left(state)}))
    builder.add_edge(["east", "west", "deep"], "meet")
    return builder.add_conditional_edges("meet", lambda state: "plan" if left(state) else e.END)


async def running(e, size, *, on="asyncio", mode=None, saver=None, schema=AsDict, callbacks=None):
    sync = on == "sync"
    graph = rounds_graph(e, schema, sync=sync).compile(await open_saver(e, saver, sync=sync))
    thread, options = new_threads(), {"durability": "sync"} if saver else {}

    def arguments():
        return {"left": size}, {**thread(), "callbacks": callbacks}

    def run_sync():
        if mode:
            return len(list(graph.stream(*arguments(), stream_mode=mode, **options)))
        return graph.invoke(*arguments(), **options)

    async def run():
        if mode:
            return len([_ async for _ in graph.astream(*arguments(), stream_mode=mode, **options)])
        return await graph.ainvoke(*arguments(), **options)

    if on == "trio":  # LangGraph cannot run on trio, so it has asyncio
        return (lambda: trio.run(run)) if e.name == "surestep" else (lambda: asyncio.run(run()))
    return run_sync if sync else run


async def call(sync, target, method, *args, **options):
    """Call a method or its async form, and list what it yields."""
    result = getattr(target, method if sync else f"a{method}")(*args, **options)
    if method == "get_state_history":
        return list(result) if sync else [item async for item in result]
    return result if sync else await result


async def approving(e, size, *, saver, sync):
    """Two short runs for each round, as two requests to a service would make."""

    def ask(state):
        return {"title": e.interrupt("title?")}

    async def aask(state):
        return ask(state)

    builder = e.StateGraph(AsDict).add_node("ask", ask if sync else aask).add_edge(e.START, "ask")
    graph, thread = builder.compile(await open_saver(e, saver, sync=sync)), new_threads()

    async def run():
        return [
            (await call(sync, graph, "invoke", given, config, durability="sync")).get("title")
            for config in [thread() for _ in range(size)]
            for given in ({"notes": ["draft"]}, e.Command(resume="final"))
        ]

    return run


async def inspecting(e, size, *, what, saver, sync):
    graph = rounds_graph(e, AsDict, sync=sync).compile(await open_saver(e, saver, sync=sync))
    thread, use = {"configurable": {"thread_id": "1"}}, partial(call, sync, graph)
    await use("invoke", {"left": size}, thread)

    async def history():
        return [snapshot.values for snapshot in await use("get_state_history", thread)]

    async def state():
        return [(await use("get_state", thread)).values for _ in range(size)]

    async def edit():
        for n in range(size):
            await use("update_state", thread, {"title": str(n)}, as_node="meet")
        return (await use("get_state", thread)).values

    return {"get_state_history": history, "get_state": state, "update_state": edit}[what]


async def remembering(e, size, *, saver, sync):
    use = partial(call, sync, await open_store(e, saver, sync=sync))

    async def run():
        found = []
        for n in range(size):
            await use("put", ("users", str(n % 5)), str(n), {"n": n, "text": "note " * 20})
            found.append((await use("get", ("users", str(n % 5)), str(n))).value)
            found.append([item.key for item in await use("search", ("users",), filter={"n": n})])
        return found

    return run


_MODES = ("values", "updates", "custom", "messages", "tasks", "debug")
_SAVERS = ("memory", "sqlite", "postgres")
_SHORT_CALLS = {
    "interrupt and resume": approving,
    **{
        what: partial(inspecting, what=what)
        for what in ("get_state", "get_state_history", "update_state")
    },
    "store put, get and search": remembering,
}
_CASES = {
    **{f"invoke, {on}": partial(running, on=on) for on in ("sync", "asyncio", "trio")},
    **{
        f"stream {mode}, {on}": partial(running, on=on, mode=mode)
        for mode in _MODES
        for on in ("sync", "asyncio")
    },
    "stream updates, trio": partial(running, on="trio", mode="updates"),
    "stream checkpoints, memory": partial(running, mode="checkpoints", saver="memory"),
    "dataclass state": partial(running, schema=AsDataclass),
    "pydantic state": partial(running, schema=AsModel),
    **{
        f"callbacks, {on}": partial(running, on=on, callbacks=[Listener()])
        for on in ("sync", "asyncio")
    },
    **{
        f"invoke, {on}, {saver}": partial(running, on=on, saver=saver)
        for saver in _SAVERS
        for on in ("sync", "asyncio")
    },
    **{
        f"stream updates, {saver}": partial(running, mode="updates", saver=saver)
        for saver in _SAVERS
    },
    **{
        f"{name}, {on}, {saver}": partial(prepare, saver=saver, sync=on == "sync")
        for name, prepare in _SHORT_CALLS.items()
        for saver in _SAVERS
        for on in ("sync", "asyncio")
    },
}
SIZES = (10, 100)
WORKLOADS = [
    Workload(f"{name} ({size})", partial(prepare, size=size), size, "round", rounds=3)
    for name, prepare in _CASES.items()
    for size in SIZES
]
