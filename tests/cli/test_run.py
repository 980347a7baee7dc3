"""``surestep run --if-busy``."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, sys
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

async def node(state):
    if state["first"]:
        began.set()
        await asyncio.Event().wait()

async def main():
    graph = StateGraph(dict).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    first = asyncio.create_task(graph.ainvoke({"first": True}, config))
    await began.wait()
    second = graph.ainvoke({"first": False}, config)
    outcomes = await asyncio.gather(first, second, return_exceptions=True)
    print(*[type(outcome).__name__ for outcome in outcomes], *sys.argv[1:])

began = asyncio.Event()
asyncio.run(main())
"""


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]])
def test_if_busy_is_the_programs_default(tmp_path, program):
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "surestep", "run", "--if-busy", "interrupt", *program]
    done = subprocess.run([*command, "--its-own"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "RunInterruptedError dict --its-own\n", done.stderr
