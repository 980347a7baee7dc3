"""Wide steps, limits on concurrency, and where code runs."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import ParentCommand
from surestep.func import entrypoint, task
from surestep.graph import END, START, StateGraph
from surestep.nodes import drive, in_parallel
from surestep.types import Command, Send
from tests.support.graphs import Log, chain, logs, parallel, thread


def fan_out(node, width):
    builder = StateGraph(Log).add_node("work", node)
    return builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(width)])


async def test_wide_step_is_merged_in_the_order_sent():
    async def work(number):
        await anyio.sleep(0)
        return {"log": [number]}

    assert await fan_out(work, 600).compile().ainvoke({}) == {"log": list(range(600))}


def test_failure_in_a_sync_step_drops_the_tasks_that_have_not_begun():
    begun = []

    def work(number):
        begun.append(number)
        raise KeyError(number)

    with pytest.raises(KeyError):
        fan_out(work, 500).compile().invoke({}, {"max_concurrency": 2})
    assert len(begun) < 500


async def test_cancellation_reaches_tasks_that_wait_for_a_slot():
    begun = []

    async def work(number):
        begun.append(number)
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await fan_out(work, 300).compile().ainvoke({}, {"max_concurrency": 1})
    assert len(begun) == 1


def test_one_slot_is_enough_for_tasks_and_subgraphs():
    inner = parallel(a=logs("a"), b=logs("b")).compile()
    run = task(lambda: inner.invoke({}))
    main = entrypoint()(lambda count: [f.result() for f in [run() for _ in range(count)]])
    assert main.invoke(3, {"max_concurrency": 1}) == [{"log": ["a", "b"]}] * 3


async def test_only_code_that_may_block_leaves_the_event_loop():
    threads = {}

    async def on_loop(state):
        threads["async node"] = threading.get_ident()

    def router(state):
        threads["router"] = threading.get_ident()
        return END

    builder = chain(a=on_loop, b=lambda state: threads.update(node=threading.get_ident()))
    await builder.add_conditional_edges("a", router).compile().ainvoke({})
    assert [name for name in threads if threads[name] == threading.get_ident()] == ["async node"]


async def test_each_task_has_its_own_copy_of_context_variables():
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    def swap(state):
        return {"log": [variable.set("node").old_value]}

    graph = chain(a=swap, b=swap).compile()
    assert graph.invoke({}) == await graph.ainvoke({}) == {"log": ["caller", "caller"]}
    assert variable.get() == "caller"


def test_branches_of_a_node_fail_it_with_their_first_error():
    async def invert(number):
        return 1 / number

    def node(state):
        return {"log": drive(in_parallel(invert, state["value"], "ab", blocking=True))}

    graph = chain(a=node).compile()
    assert graph.invoke({"value": [1, 2]})["log"] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"value": [1, 0]})


async def test_error_that_is_falsy_is_still_an_error():
    class Problems(Exception):
        def __len__(self):
            return len(self.args)

    def fail(state):
        raise Problems

    for builder in (chain(a=fail), parallel(a=fail, b=logs("b"))):
        graph = builder.compile()
        with pytest.raises(Problems):
            list(graph.stream({}))
        with pytest.raises(Problems):
            await graph.ainvoke({})


def test_branches_hand_all_their_commands_to_the_parent():
    async def hand_up(entry):
        raise ParentCommand(Command(graph=Command.PARENT, update={"log": [entry]}))

    inner = chain(a=lambda state: drive(in_parallel(hand_up, "xy", "xy", blocking=True)))
    assert chain(inner=inner.compile()).compile().invoke({}) == {"log": ["x", "y"]}


@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_graph_that_a_node_leaves_running_finishes(saver):
    async def main():
        begun, go_on, background = asyncio.Event(), asyncio.Event(), []

        async def wait(state):
            begun.set()
            await go_on.wait()

        async def start(state):
            inner = chain(a=wait, b=logs("b")).compile()
            background.append(asyncio.create_task(inner.ainvoke({})))
            await begun.wait()

        graph = chain(start=start).compile(saver and saver())
        assert [chunk async for chunk in graph.astream({}, thread())] == [{"start": None}]
        go_on.set()
        return await background[0]

    assert asyncio.run(main()) == {"log": ["b"]}


def test_sync_nodes_that_hold_every_thread_can_wait_for_graphs_on_the_loop():
    inner, all_threads = chain(a=logs("a")).compile(), threading.Barrier(64, timeout=30)

    async def main():
        loop = asyncio.get_running_loop()

        def work(number):
            all_threads.wait()
            return asyncio.run_coroutine_threadsafe(inner.ainvoke({}), loop).result(10)

        return await fan_out(work, 64).compile().ainvoke({})

    assert asyncio.run(main()) == {"log": ["a"] * 64}
