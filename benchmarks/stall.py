"""Prints the event loop's longest stall in a 10,000-way Send, and again after ``gc.freeze()``.

It has a process to itself, since a full collection visits all that the process has imported.
"""

import asyncio
import gc
import sys
import time

from benchmarks.engine import send_async
from benchmarks.harness import load


async def longest_stall(run):
    running, longest = asyncio.ensure_future(run()), 0
    while not running.done():
        began = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - began)
    assert len(running.result()["results"]) == 10_000
    return longest * 1000


fan_out = send_async(load(sys.argv[1]), 10_000)
print(asyncio.run(longest_stall(fan_out)))
gc.freeze()
print(asyncio.run(longest_stall(fan_out)))
