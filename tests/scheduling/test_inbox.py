"""How worker threads wake an asyncio loop."""

import asyncio
import gc
import os

from tests.support.graphs import chain, logs


def test_threads_call_into_a_loop_through_one_descriptor_that_ends_with_it():
    graph = chain(a=logs("a"), b=logs("b")).compile()

    def descriptors():
        asyncio.run(graph.ainvoke({}))  # a thread remembers only its latest loop
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before, loops = descriptors(), [asyncio.new_event_loop() for _ in range(2)]
    opened = descriptors()
    for loop in loops * 10:
        assert loop.run_until_complete(graph.ainvoke({})) == {"log": ["a", "b"]}
    assert descriptors() <= opened + len(loops)
    for loop in loops:
        loop.close()
    assert descriptors() <= before


def test_sync_nodes_run_on_a_system_without_eventfd(monkeypatch):
    monkeypatch.delattr(os, "eventfd")
    graph = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile()
    assert asyncio.run(graph.ainvoke({})) == {"log": ["a", "b", "c"]}


def test_a_task_that_a_thread_has_woken_can_run_its_loop_anew():
    graph = chain(**{name: logs(name) for name in "abc"}).compile()

    async def main():  # as nest_asyncio does
        await graph.ainvoke({})
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        inner = loop.create_task(graph.ainvoke({}))
        asyncio._leave_task(loop, task)
        try:
            deadline = loop.time() + 10
            while not inner.done() and loop.time() < deadline:
                loop._run_once()
        finally:
            asyncio._enter_task(loop, task)
        return inner.result()

    assert asyncio.run(main()) == {"log": ["a", "b", "c"]}
