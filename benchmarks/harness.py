"""Times one program on both engines, in turns, and checks that they agree."""

import asyncio
import gc
import importlib
import inspect
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import zip_longest
from types import SimpleNamespace

import langchain_core.runnables  # noqa: F401  (real agents have it imported, so we do)

_NAMES = {
    "graph": "END START MessagesState StateGraph add_messages",
    "types": "Command Send interrupt",
    "func": "entrypoint task",
    "checkpoint.memory": "InMemorySaver",
}


def load(package, stack=None, **settings):
    """Return an engine's everyday names, ``module(path)`` for others, and a ``stack`` of exits."""

    def module(path):
        return importlib.import_module(f"{package}.{path}")

    names = {n: getattr(module(path), n) for path, some in _NAMES.items() for n in some.split()}
    return SimpleNamespace(name=package, module=module, stack=stack, **names, **settings)


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable
    """Takes an engine, and returns the function to time. Either may be async."""
    units: int
    """How many steps, tasks or calls one run of that function makes."""
    unit: str = "step"
    target: float | None = None
    rounds: int | None = None
    floor: Callable | None = None
    """The same work with no engine. Its time is taken from both engines'."""


@dataclass(frozen=True)
class Result:
    name: str
    unit: str
    surestep: float
    """Microseconds for one unit."""
    langgraph: float
    target: float | None

    @property
    def ratio(self):
        return self.langgraph / self.surestep

    @property
    def missed(self):
        return self.target is not None and self.ratio < self.target


def timed(function, runner, clock=time.perf_counter):
    async def time_async():
        began = clock()
        result = await function()
        return clock() - began, result

    if inspect.iscoroutinefunction(function):
        return runner.run(time_async())
    began = clock()
    result = function()
    return clock() - began, result


def rounds(workload):
    """Count one round to warm up, and then go on for long enough to outlast a noisy moment."""
    yield 0
    began = time.perf_counter()
    for done in range(workload.rounds or 25):
        if done >= 5 and time.perf_counter() - began > 4:
            return
        yield done + 1


def compare(workload, clock=time.perf_counter, **settings):
    """Return the round with the median ratio: a slow moment of the machine slows both engines.

    The workload finds ``settings`` as attributes of the engine that it is given.
    """
    times = {"surestep": [], "langgraph": [], "floor": []}
    stack = AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            functions = {}
            for name in ("surestep", "langgraph"):
                prepared = workload.prepare(load(name, stack, **settings))
                functions[name] = (
                    runner.run(prepared) if inspect.iscoroutine(prepared) else prepared
                )
            if workload.floor:
                functions["floor"] = workload.floor
            for _ in rounds(workload):
                results = {}
                for name, function in functions.items():
                    gc.collect()  # neither engine pays for the other's garbage
                    seconds, results[name] = timed(function, runner, clock)
                    times[name].append(seconds / workload.units * 1e6)
                if results["surestep"] != results["langgraph"] or results["surestep"] is None:
                    raise AssertionError(f"{workload.name}: the engines disagree: {results}")
        finally:
            runner.run(stack.aclose())
    timings = list(zip_longest(*times.values(), fillvalue=0))[1:]
    timings.sort(key=lambda t: (t[0] - t[2]) / (t[1] - t[2]))
    ours, theirs, floor = timings[len(timings) // 2]
    return Result(workload.name, workload.unit, ours - floor, theirs - floor, workload.target)
