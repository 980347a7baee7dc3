"""The conditional loop, async, on other graph libraries and on none."""

import asyncio
import statistics
from dataclasses import dataclass

from burr.core import ApplicationBuilder, State, action, default, expr
from pydantic_graph import BaseNode, End, GraphBuilder

from benchmarks import engine
from benchmarks.harness import load, timed

STEPS = 1000


async def bare():
    state = {"n": 0}
    while state["n"] < STEPS:
        state = state | await engine.abump(state)
    return state


@action(reads=["n"], writes=["n"])
async def step(state: State) -> State:
    return state.update(n=state["n"] + 1)


@action(reads=[], writes=[])
async def done(state: State) -> State:
    return state


async def burr():
    builder = ApplicationBuilder().with_actions(step=step, done=done).with_state(n=0)
    builder.with_transitions(("step", "step", expr(f"n < {STEPS}")), ("step", "done", default))
    _, _, state = await builder.with_entrypoint("step").build().arun(halt_after=["done"])
    return {"n": state["n"]}


@dataclass
class Step(BaseNode[None, None, int]):
    n: int

    async def run(self, ctx) -> "Step | End[int]":
        return Step(self.n + 1) if self.n + 1 < STEPS else End(self.n + 1)


def pydantic_graph():
    builder = GraphBuilder(input_type=Step, output_type=int, auto_instrument=False)
    builder.add(builder.node(Step), builder.edge_from(builder.start_node).to(Step))
    graph = builder.build()

    async def run():
        return {"n": await graph.run(inputs=Step(0))}

    return run


def measure():
    """Return the microseconds of a step, by library."""
    loop = {"node": engine.abump, "sync": False, "steps": STEPS}
    functions = {
        "A bare while loop": bare,
        "surestep": engine.conditional_loop(load("surestep"), **loop),
        "Burr": burr,
        "pydantic-graph": pydantic_graph(),
        "LangGraph": engine.conditional_loop(load("langgraph"), **loop),
    }
    times = {name: [] for name in functions}
    with asyncio.Runner() as runner:
        for _ in range(7):
            for name, function in functions.items():
                seconds, result = timed(function, runner)
                assert result == {"n": STEPS}, (name, result)
                times[name].append(seconds / STEPS * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}
