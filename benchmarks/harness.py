"""Times one program on both engines, in turns, and checks that they agree."""

import asyncio
import gc
import importlib
import inspect
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import langchain_core.runnables  # noqa: F401  (real agents have it imported, so we do)

_NAMES = {
    "graph": "END START MessagesState StateGraph add_messages",
    "types": "Command Send interrupt",
    "func": "entrypoint task",
    "checkpoint.memory": "InMemorySaver",
}


def load(package):
    """Return an engine's everyday names, and ``module(path)`` for the rest."""

    def module(path):
        return importlib.import_module(f"{package}.{path}")

    names = {n: getattr(module(path), n) for path, some in _NAMES.items() for n in some.split()}
    return SimpleNamespace(name=package, module=module, **names)


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable
    """Takes an engine, and returns the function to time, which may be async."""
    units: int
    """How many steps, tasks or calls one run of that function makes."""
    unit: str = "step"
    target: float | None = None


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


def timed(function, runner):
    async def time_async():
        began = time.perf_counter()
        result = await function()
        return time.perf_counter() - began, result

    if inspect.iscoroutinefunction(function):
        return runner.run(time_async())
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def compare(workload, rounds=5):
    """Return the median time of each engine, after one round to warm up."""
    functions = {name: workload.prepare(load(name)) for name in ("surestep", "langgraph")}
    times = {name: [] for name in functions}
    with asyncio.Runner() as runner:
        for _ in range(rounds + 1):
            results = {}
            for name, function in functions.items():
                gc.collect()  # neither engine pays for the other's garbage
                seconds, results[name] = timed(function, runner)
                times[name].append(seconds)
            if results["surestep"] != results["langgraph"] or results["surestep"] is None:
                raise AssertionError(f"{workload.name}: the engines disagree: {results}")
    each = {name: statistics.median(t[1:]) / workload.units * 1e6 for name, t in times.items()}
    return Result(workload.name, workload.unit, **each, target=workload.target)
