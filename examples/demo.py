"""A release pipeline that shows surestep at work. It needs no key, network or extra.

Three services are built and tested at once, each in a subgraph. The run then waits for an
approval, and a new graph takes it up from the database, as after a restart.
"""

import asyncio
import operator
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, TypedDict

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, StateGraph
from surestep.types import Command, RetryPolicy, Send, interrupt

BEAT = 0.3 if sys.stdout.isatty() else 0.01  # seconds; slow enough for a person to follow
SERVICES = {"api": (2, 212), "web": (4, 96), "worker": (1, 57)}  # beats to build, tests to run


class Passed(TypedDict):
    passed: Annotated[list[str], operator.add]


class Check(Passed):
    service: str


class Release(Passed):
    version: str
    shipped: list[str]


async def build(state, writer):
    service = state["service"]
    writer((service, "building"))
    await asyncio.sleep(SERVICES[service][0] * BEAT)


async def test(state, runtime):
    service = state["service"]
    runtime.stream_writer((service, "testing"))
    await asyncio.sleep(2 * BEAT)
    if service == "worker" and runtime.execution_info.node_attempt == 1:
        runtime.stream_writer((service, "lost its connection; only this node will be retried"))
        raise ConnectionError
    runtime.stream_writer((service, f"{SERVICES[service][1]} tests passed"))
    return {"passed": [service]}


def fan_out(state):
    return [Send("check", {"service": service}) for service in SERVICES]


def approve(state):
    approved = interrupt(f"Ship {state['version']} of {', '.join(state['passed'])}?")
    return Command(goto="ship") if approved else None


async def ship(state, writer):
    for service in state["passed"]:
        await asyncio.sleep(BEAT)
        writer((service, f"{state['version']} is live"))
    return {"shipped": state["passed"]}


def build_graph(checkpointer=None):
    check = StateGraph(Check, output_schema=Passed)
    check.add_node(build)
    check.add_node(test, retry_policy=RetryPolicy(initial_interval=BEAT, jitter=False))
    check.add_edge(START, "build").add_edge("build", "test")

    release = StateGraph(Release)
    release.add_node("check", check.compile())
    release.add_node(approve, destinations=("ship",))
    release.add_node(ship)
    release.add_conditional_edges(START, fan_out, ["check"])
    release.add_edge("check", "approve")
    return release.compile(checkpointer)


def styled(text, code):
    return f"\x1b[{code}m{text}\x1b[0m" if sys.stdout.isatty() else text


async def heading(text):
    await asyncio.sleep(3 * BEAT)
    print(f"\n{styled(text, 1)}")


async def watch(graph, input, config):
    """Run the graph, print its progress as it comes, and return how many lines that was."""
    start, lines = time.monotonic(), 0
    stream = graph.astream(input, config, stream_mode="custom", subgraphs=True)
    async for _, (service, news) in stream:
        clock = styled(f"{time.monotonic() - start:4.1f}s", 2)
        name = styled(f"{service:<7}", 34 + list(SERVICES).index(service))
        print(f"  {clock}  {name} {news}")
        lines += 1
    return lines


async def main(database):
    config = {"configurable": {"thread_id": "release-2.0"}}

    print(styled("1. Three subgraphs run at once, and stream their progress", 1))
    async with SqliteSaver.from_conn_string(database) as saver:
        await watch(build_graph(saver), {"version": "2.0"}, config)

    await heading("2. The run has stopped to ask. A new graph finds its question in SQLite")
    async with SqliteSaver.from_conn_string(database) as saver:
        graph = build_graph(saver)
        [question] = (await graph.aget_state(config)).interrupts
        print(f"  {styled(question.value, 33)}")

        await heading("3. We say yes. Nothing is built or tested again")
        yes = Command(resume={question.id: True})
        await watch(graph, yes, config)

        await heading("4. The same answer comes again, as from a double click")
        print(f"  {await watch(graph, yes, config)} services were shipped a second time")

        await heading("5. Every step was saved, so the run can be read back or forked")
        for step in reversed([step async for step in graph.aget_state_history(config)]):
            due = ", ".join(step.next) or f"nothing; shipped {', '.join(step.values['shipped'])}"
            print(f"  step {step.metadata['step']:>2}  next: {due}")

    print(f"\nThe code is in {styled('examples/demo.py', 4)}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(str(Path(folder, "demo.db"))))
