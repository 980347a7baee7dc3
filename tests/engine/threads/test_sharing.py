"""How subgraphs share their parent's thread: who waits for whom, and what is stored first."""

import asyncio

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError
from surestep.graph import START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support.graphs import Log, chain, logs, parallel, thread

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def test_parallel_calls_of_a_subgraph_that_remembers_take_turns():
    async def count(state):
        await anyio.wait_all_tasks_blocked()
        return {"log": [len(state["log"])]}

    async def call(state):
        return {"log": [(await counter.ainvoke({}))["log"]]}

    counter = chain(count=count).compile(checkpointer=True)
    builder = StateGraph(Log).add_node(call)
    builder.add_conditional_edges(START, lambda state: [Send("call", n) for n in range(3)])
    with anyio.fail_after(10):
        result = await builder.compile(InMemorySaver()).ainvoke({}, thread())
    assert sorted(result["log"]) == [[0], [0, 1], [0, 1, 2]]


async def test_different_subgraphs_that_remember_run_side_by_side():
    def meeting(own, other):
        async def meet(state):
            own.set()
            await other.wait()

        return chain(meet=meet).compile(checkpointer=True)

    a, b = anyio.Event(), anyio.Event()
    graph = parallel(a=meeting(a, b), b=meeting(b, a)).compile(InMemorySaver())
    with anyio.fail_after(10):
        await graph.ainvoke({}, thread())


class SlowForTheOutermost(InMemorySaver):
    def __init__(self, wait):
        super().__init__()
        self.wait = wait

    async def aput(self, config, *arguments):
        if not config["configurable"]["checkpoint_ns"]:
            await self.wait()
        return await super().aput(config, *arguments)


@on_asyncio
async def test_every_graph_around_a_subgraph_that_remembers_is_stored_before_it(anyio_backend):
    async def look(state):
        return {"value": graph.get_state(thread()).next}

    async def many_turns():
        for _ in range(200):
            await anyio.sleep(0)

    middle = chain(inner=chain(look=look).compile(checkpointer=True)).compile()
    graph = chain(middle=middle).compile(SlowForTheOutermost(many_turns))
    assert (await graph.ainvoke({}, thread(), durability="async"))["value"] == ("middle",)


@on_asyncio
async def test_sync_subgraph_does_not_wait_for_a_save_that_needs_the_loop_it_holds(anyio_backend):
    loop, has_run = asyncio.get_running_loop(), asyncio.Event()
    inner = chain(a=logs("a")).compile(checkpointer=True)

    async def hold_the_loop(state):
        result = inner.invoke({})
        has_run.set()
        return result

    def in_a_thread(state):
        middle = chain(hold=hold_the_loop).compile()
        return asyncio.run_coroutine_threadsafe(middle.ainvoke({}), loop).result()

    graph = chain(outer=in_a_thread).compile(SlowForTheOutermost(has_run.wait))
    assert await graph.ainvoke({}, thread(), durability="async") == {"log": ["a"]}


def test_subgraph_that_cannot_start_says_why():
    inner = chain(a=logs("a")).compile()
    graph = chain(outer=lambda state: inner.invoke(None)).compile(InMemorySaver())
    with pytest.raises(EmptyInputError):
        graph.invoke({}, thread())


async def test_approved_node_that_fails_does_not_wait_for_a_stream_that_it_has_left():
    streams = []

    async def node(state):
        interrupt("ok?")
        streams.append(chain(a=logs("a"), b=logs("b")).compile().astream({}))
        await anext(streams[0])
        raise KeyError

    graph = chain(node=node).compile(InMemorySaver())
    await graph.ainvoke({}, thread())
    with anyio.fail_after(10), pytest.raises(KeyError):
        await graph.ainvoke(Command(resume="yes"), thread())
    await streams[0].aclose()


class Background:
    """A node that leaves a graph running, whose second step has ``nodes``."""

    def __init__(self, **nodes):
        self.has_begun, self.go_on = asyncio.Event(), asyncio.Event()
        builder = chain(wait=self.wait)
        for name, node in nodes.items():
            builder.add_node(name, node).add_edge("wait", name)
        self.graph = builder.compile()

    async def wait(self, state):
        self.has_begun.set()
        await self.go_on.wait()

    async def __call__(self, state):
        self.run = asyncio.create_task(self.graph.ainvoke({}))
        await self.has_begun.wait()

    async def finish(self):
        self.go_on.set()
        return await self.run


@on_asyncio
async def test_cancellation_does_not_wait_for_a_graph_that_an_approved_node_began(anyio_backend):
    background = Background(a=logs("a"))

    async def node(state):
        interrupt("ok?")
        await background(state)
        await background.go_on.wait()

    graph = chain(node=node).compile(InMemorySaver())
    await graph.ainvoke({}, thread())
    run = asyncio.create_task(graph.ainvoke(Command(resume="yes"), thread()))
    await background.has_begun.wait()
    await anyio.wait_all_tasks_blocked()
    run.cancel()
    await asyncio.wait([run], timeout=10)
    assert run.cancelled()
    assert await background.finish() == {"log": ["a"]}


@on_asyncio
async def test_graph_that_outlives_its_parent_stores_nothing_and_keeps_its_error(anyio_backend):
    async def write(state):
        return {"log": ["a"]}

    async def fail(state):
        raise KeyError

    saver, background = InMemorySaver(), Background(a=write, b=fail)
    await chain(node=background).compile(saver).ainvoke({}, thread())
    stored = list(saver.list(None))
    with pytest.raises(KeyError):
        await background.finish()
    assert list(saver.list(None)) == stored
