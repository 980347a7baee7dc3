"""Workloads whose nodes do next to nothing, so that all the time is the engine's."""

import asyncio
import itertools
import operator
from functools import partial
from typing import Annotated, TypedDict

from pydantic import BaseModel

from benchmarks.harness import Workload


class Counter(TypedDict):
    n: int


class Gathered(TypedDict):
    results: Annotated[list, operator.add]


def bump(state):
    return {"n": state["n"] + 1}


async def abump(state):
    return {"n": state["n"] + 1}


def runs(graph, input, *, sync, config=dict):
    async def run():
        return await graph.ainvoke(input, config())

    return (lambda: graph.invoke(input, config())) if sync else run


def new_threads():
    ids = itertools.count()
    return lambda: {"configurable": {"thread_id": str(next(ids))}}


def loop(e, node, steps, schema=Counter):
    builder = e.StateGraph(schema).add_node("step", node).add_edge(e.START, "step")
    return builder.add_conditional_edges("step", lambda s: "step" if s["n"] < steps else "__end__")


def chain(e, length, node=abump):
    builder = e.StateGraph(Counter).add_sequence([(f"n{i}", node) for i in range(length)])
    return builder.add_edge(e.START, "n0")


def fan_out(e, node, width):
    send = e.Send
    builder = e.StateGraph(Gathered).add_node("work", node)
    return builder.add_conditional_edges(
        e.START, lambda s: [send("work", {"n": n}) for n in range(width)]
    )


def conditional_loop(e, *, node, sync, steps=1000):
    return runs(loop(e, node, steps).compile(), {"n": 0}, sync=sync)


def streamed_chain(e, length=500):
    graph = chain(e, length).compile()

    async def run():
        return [chunk async for chunk in graph.astream({"n": 0})]

    return run


def many_calls(e, calls=300):
    graph = chain(e, 3).compile()

    async def run():
        return [await graph.ainvoke({"n": n}) for n in range(calls)]

    return run


def wide_state(e, keys=60, written=10, steps=500):
    """Each step writes ``written`` of the reducer keys."""
    names = [f"k{i}" for i in range(keys)]
    schema = TypedDict("Wide", {"n": int, **dict.fromkeys(names, Annotated[int, operator.add])})
    updates = [dict.fromkeys(names[i : i + written], 1) for i in range(0, keys, written)]

    async def step(state):
        return {"n": state["n"] + 1, **updates[state["n"] % len(updates)]}

    return runs(loop(e, step, steps, schema).compile(), {"n": 0}, sync=False)


def send_async(e, width=1000):
    async def work(job):
        await asyncio.sleep(0)
        return {"results": [job["n"]]}

    return runs(fan_out(e, work, width).compile(), {}, sync=False)


def send_sync(e, width=1000):
    return runs(fan_out(e, lambda job: {"results": [job["n"]]}, width).compile(), {}, sync=True)


def send_to_subgraphs(e, width=200):
    class Job(Counter, Gathered):
        pass

    async def report(state):
        return {"results": [state["n"]]}

    inner = e.StateGraph(Job, output_schema=Gathered)
    inner.add_sequence([("a", abump), ("b", abump), ("report", report)]).add_edge(e.START, "a")
    return runs(fan_out(e, inner.compile(), width).compile(), {}, sync=False)


def concurrent_runs(e, count=300):
    async def step(state):
        await asyncio.sleep(0)
        return {"n": state["n"] + 1}

    graph = chain(e, 5, step).compile()

    async def run():
        return await asyncio.gather(*(graph.ainvoke({"n": n}) for n in range(count)))

    return run


def build_and_compile(e, nodes=200):
    async def step(state: Counter) -> Counter:
        return state

    return lambda: len(chain(e, nodes, step).compile().nodes)


def saved_loop(e, *, sync, steps=500):
    graph = loop(e, bump if sync else abump, steps).compile(e.InMemorySaver())
    return runs(graph, {"n": 0}, sync=sync, config=new_threads())


def interrupt_and_resume(e, *, sync, cycles=100):
    def ask(state):
        return {"n": state["n"] + e.interrupt("how many?")}

    async def aask(state):
        return ask(state)

    nodes = zip("abc", (bump, ask, bump) if sync else (abump, aask, abump))
    builder = e.StateGraph(Counter).add_sequence(list(nodes))
    graph, thread = builder.add_edge(e.START, "a").compile(e.InMemorySaver()), new_threads()

    def calls():
        for config in (thread() for _ in range(cycles)):
            yield {"n": 0}, config
            yield e.Command(resume=5), config

    async def run():
        return [(await graph.ainvoke(*call))["n"] for call in calls()]

    return (lambda: [graph.invoke(*call)["n"] for call in calls()]) if sync else run


class Profile(BaseModel):
    name: str = "a"
    tags: list[str] = ["x", "y"]


class Validated(BaseModel):
    n: int
    profile: Profile = Profile()
    notes: Annotated[list[str], operator.add] = []


def pydantic_loop(e, steps=500):
    async def step(state: Validated):
        return {"n": state.n + 1, "notes": ["seen"] * (state.n % 50 == 0)}

    builder = e.StateGraph(Validated).add_node(step).add_edge(e.START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state.n < steps else "__end__")
    return runs(builder.compile(), {"n": 0, "profile": Profile()}, sync=False)


MEAN_TARGET = 20


def row(name, prepare, units, unit="step", target=5):
    return Workload(name, prepare, units, unit, target)


WORKLOADS = [
    row("Conditional loop, async", partial(conditional_loop, node=abump, sync=False), 1000),
    row("Conditional loop, sync", partial(conditional_loop, node=bump, sync=True), 1000),
    row("Chain of 500 under astream", streamed_chain, 500),
    row("Many calls of a 3-node graph", many_calls, 300, "call"),
    row("Loop over 60 reducer keys, 10 written", wide_state, 500),
    row("Loop over 60 reducer keys, all written", partial(wide_state, written=60), 500),
    row("Sync nodes under ainvoke", partial(conditional_loop, node=bump, sync=False), 1000),
    row("Send to 1,000 async nodes that suspend", send_async, 1000, "task"),
    row("Send to 1,000 sync nodes under invoke", send_sync, 1000, "task"),
    row("Fan-out into 200 subgraphs", send_to_subgraphs, 200, "subgraph"),
    row("300 concurrent runs", concurrent_runs, 300, "run"),
    row("Loop over a pydantic state", pydantic_loop, 500),
    row("Build and compile", build_and_compile, 200, "node"),
    row("Loop with InMemorySaver, async", partial(saved_loop, sync=False), 500),
    row("Loop with InMemorySaver, sync", partial(saved_loop, sync=True), 500),
    row("Interrupt and resume, async", partial(interrupt_and_resume, sync=False), 100, "cycle", 8),
    row("Interrupt and resume, sync", partial(interrupt_and_resume, sync=True), 100, "cycle", 8),
]
