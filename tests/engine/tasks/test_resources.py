"""The threads, tasks and turns of the event loop that a run takes, and those that it does not."""

import asyncio
import threading
from collections import Counter

import pytest

from surestep._engine.settings import PROBE
from surestep._scheduling import ThreadPool
from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END, START, StateGraph
from surestep.types import Send
from tests.support.graphs import Log, chain, thread


async def idle(state):
    pass


def fan_out(node, width):
    builder = StateGraph(Log).add_node("work", node)
    return builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(width)])


@pytest.mark.parametrize("where", ["node of a sync run", "node", "router"])
def test_max_concurrency_can_allow_more_threads_than_usual(where):
    width = 65
    everyone, config = threading.Barrier(width, timeout=30), {"max_concurrency": width}

    def meet(state):
        everyone.wait()
        return END if where == "router" else None

    if where == "router":
        graph = fan_out(idle, width).add_conditional_edges("work", meet).compile()
    else:
        graph = fan_out(meet, width).compile()
    if where == "node of a sync run":
        graph.invoke({}, config)
    else:
        asyncio.run(graph.ainvoke({}, config))


def test_wide_step_is_started_in_batches_between_turns_of_the_event_loop():
    turn, started = 0, Counter()

    def count_turns():
        nonlocal turn
        turn += 1
        asyncio.get_running_loop().call_soon(count_turns)

    async def work(number):
        started[turn] += 1

    async def main():
        count_turns()
        await fan_out(work, 300).compile().ainvoke({})

    asyncio.run(main())
    assert list(started.values()) == [128, 128, 44]


async def test_router_that_only_compares_plain_values_takes_no_thread(monkeypatch):
    def router(state):
        return "a" if state["value"] == "again" else END

    monkeypatch.setattr(ThreadPool, "submit", lambda *_: pytest.fail("A thread was asked for."))
    await chain(a=idle).add_conditional_edges("a", router).compile().ainvoke({"value": "once"})


def test_chain_that_is_saved_in_memory_starts_no_task():
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(lambda *_, **__: pytest.fail("A task was started."))
        try:
            await chain(a=idle, b=idle).compile(InMemorySaver()).ainvoke({}, thread())
        finally:
            loop.set_task_factory(None)

    asyncio.run(main())


async def test_node_that_asks_only_for_its_state_is_built_no_id_config_or_runtime():
    built = set()

    async def probe(action, subject, scheduler):
        if action == "Finish":
            built.update(vars(subject))

    await chain(a=idle).compile().ainvoke({}, {"configurable": {PROBE: probe}})
    assert "outcome" in built
    assert built.isdisjoint({"id", "config", "runtime"})
