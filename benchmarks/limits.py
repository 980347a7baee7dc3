"""How surestep scales: with nodes, with width, with runs and with time."""

import asyncio
import compileall
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import AsyncExitStack
from pathlib import Path

import surestep
from benchmarks import engine, storage
from benchmarks.harness import load

ENGINES = ("surestep", "langgraph")


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def traced(function):
    """Return the bytes that ``function`` leaves allocated, and its peak."""
    gc.collect()
    tracemalloc.start()
    try:
        function()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def step_cost():
    for length in (10, 100, 1000, 10_000):
        graph = engine.chain(load("surestep"), length, engine.bump).compile()
        repeats = range(20_000 // length)
        run = lambda: [graph.invoke({"n": 0}) for _ in repeats]  # noqa: B023, E731
        cost = statistics.median(seconds(run) for _ in range(5)) / 20_000 * 1e6
        yield f"A step of a chain of {length:,} nodes", f"{cost:.1f} µs", ""


def wide_fan_out():
    for width in (10_000, 100_000):
        run = engine.send_async(load("surestep"), width)
        took = seconds(lambda: asyncio.run(run()))  # noqa: B023
        _, peak = traced(lambda: asyncio.run(run()))  # noqa: B023
        yield f"Send to {width:,} nodes", f"{took:.2f} s, {peak / 1e6:.0f} MB", ""


def in_turns(commands, rounds):
    """Run Python commands that print figures, and return the medians of each command's."""
    env = {**os.environ, "PYTHONWARNINGS": "ignore"}
    printed = [
        [subprocess.check_output([sys.executable, *command], env=env) for command in commands]
        for _ in range(rounds)
    ]
    figures = [zip(*(map(float, line.split()) for line in lines)) for lines in zip(*printed)]
    return [[statistics.median(each) for each in command] for command in figures]


def stall():
    medians = in_turns([["-m", "benchmarks.stall", name] for name in ENGINES], 5)
    names = "Longest stall of the event loop in a 10,000-way Send", "The same, after `gc.freeze()`"
    for name, figures in zip(names, zip(*medians)):
        yield name, *(f"{figure:,.0f} ms" for figure in figures)


def memory_per_run(count=1000):
    async def hold(e):
        waiting, gate = [], asyncio.Event()

        async def wait(state):
            waiting.append(None)
            await gate.wait()

        graph = engine.chain(e, 3, wait).compile()
        tracemalloc.start()
        runs = [asyncio.ensure_future(graph.ainvoke({"n": 0})) for _ in range(count)]
        while len(waiting) < count:
            await asyncio.sleep(0.01)
        used, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        gate.set()
        await asyncio.gather(*runs)
        return f"{used / count / 1000:.1f} KB"

    yield "Memory of a run that is waiting", *(asyncio.run(hold(load(name))) for name in ENGINES)


def leaks():
    graph = engine.chain(load("surestep"), 3).compile()

    async def run(count):
        for _ in range(count):
            await graph.ainvoke({"n": 0})

    asyncio.run(run(100))
    left, _ = traced(lambda: asyncio.run(run(100_000)))
    yield "Memory left behind by 100,000 runs", f"{left / 1000:.1f} KB", ""


def chat_size():
    async def size(name, turns):
        async with AsyncExitStack() as stack:
            e, folder = load(name, stack), stack.enter_context(tempfile.TemporaryDirectory())
            async with AsyncExitStack() as e.stack:
                saver = await storage.open_saver(e, "sqlite", sync=True, place=f"{folder}/chat.db")
                storage.chat(e, saver)(range(turns))
            return f"{sum(f.stat().st_size for f in Path(folder).iterdir()) / 1e6:,.1f} MB"

    yield (
        "A 100-turn chat of 1 KB messages on SQLite",
        *(asyncio.run(size(n, 100)) for n in ENGINES),
    )
    yield "A 1,000-turn chat on SQLite", asyncio.run(size("surestep", 1000)), ""
    e = load("surestep")
    saver = e.InMemorySaver()
    left, _ = traced(lambda: storage.chat(e, saver)(range(1000)))
    yield "A 1,000-turn chat in memory", f"{left / 1e6:.1f} MB", ""


def import_time():
    # Hiding langchain-core gives surestep a bare install. LangGraph cannot do without it.
    bare = "import sys; sys.modules['langchain_core'] = None"
    compileall.compile_dir(Path(surestep.__file__).parent, quiet=1)  # as installing it would
    timer = (
        "{}\nimport time; began = time.perf_counter(); from {}.graph import StateGraph\n"
        "print((time.perf_counter() - began) * 1000)"
    )
    cases = (bare, "surestep"), ("", "surestep"), ("", "langgraph")
    medians = in_turns([["-c", timer.format(*case)] for case in cases], 7)
    alone, with_langchain, theirs = (f"{median:.0f} ms" for (median,) in medians)
    yield "Importing StateGraph, in a bare install", alone, theirs
    yield "Importing StateGraph, with langchain-core", with_langchain, theirs


def create_agent():
    command = ["-m", "benchmarks.create_agent"]
    switched = ["-m", "surestep", "run", *command]
    medians = in_turns([switched, command, [*switched, "--floors"]], 5)
    names = ("plain", "with middleware and streams", "the same, with a callback handler")
    for name, ours, theirs, floor in zip(names, *medians):
        faster = f"{ours:,.0f} µs, {theirs / ours:.1f} times faster"
        yield f"CPU time of a turn of `create_agent`: {name}", faster, f"{theirs:,.0f} µs"
        best = f"{floor:,.0f} µs, so at best {theirs / floor:.1f} times faster"
        yield "Of that, LangChain's own code, run with no engine", best, f"{floor:,.0f} µs"


MEASURES = [
    step_cost,
    wide_fan_out,
    stall,
    memory_per_run,
    leaks,
    chat_size,
    import_time,
    create_agent,
]
