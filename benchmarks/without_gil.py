"""How much sooner a step of two busy sync nodes ends when they run side by side.

Run ``python benchmarks/without_gil.py`` on free-threaded Python. It needs no extra.
"""

import operator
import statistics
import sys
import time
from typing import Annotated, TypedDict

from surestep.graph import START, StateGraph


class State(TypedDict):
    total: Annotated[int, operator.add]


def count(state):
    return {"total": sum(n * n for n in range(2_000_000))}


builder = StateGraph(State)
for name in "ab":
    builder.add_node(name, count).add_edge(START, name)
graph = builder.compile()


def seconds(width):
    began = time.perf_counter()
    graph.invoke({"total": 0}, {"max_concurrency": width})
    return time.perf_counter() - began


gain = statistics.median(seconds(1) / seconds(2) for _ in range(15))
has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
print(f"{gain:.2f} times faster than one at a time, {'with' if has_gil else 'without'} the GIL.")
