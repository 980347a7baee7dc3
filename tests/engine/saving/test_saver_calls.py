"""The calls that the engine makes of a saver that it knows only by the protocol."""

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.types import Command
from tests.support.graphs import asks, chain, logs, parallel, thread


class Noting(InMemorySaver):
    """To override a method is to have every run call it."""

    def __init__(self):
        super().__init__()
        self.addresses, self.paths, self.limits = [], [], []

    def put(self, config, *arguments):
        self.addresses.append(config["configurable"])
        return super().put(config, *arguments)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.paths.append((writes[0][0], task_path))
        super().put_writes(config, writes, task_id, task_path)

    def list(self, config, **options):
        self.limits.append(options["limit"])
        return super().list(config, **options)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_saver_gets_the_callers_settings_with_the_address_of_the_parent(durability):
    saver = Noting()
    config = thread(tenant="acme", checkpoint_map={"": "stale"})
    chain(a=logs("a")).compile(saver).invoke({}, config, durability=durability)
    assert saver.addresses[0] == {"thread_id": "t", "checkpoint_ns": "", "tenant": "acme"}


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_tasks_writes_have_its_path_and_the_callers_have_none(durability):
    saver = Noting()
    graph = parallel(a=asks("A?"), b=asks("B?")).compile(saver)
    first, _ = graph.invoke({}, thread())["__interrupt__"]
    saver.paths.clear()
    graph.invoke(Command(resume={first.id: "yes"}), thread(), durability=durability)
    assert sorted(saver.paths) == [
        ("__interrupt__", "~__pregel_pull, b"),
        ("__resume__", ""),
        ("log", "~__pregel_pull, a"),
    ]


async def test_writes_are_made_one_at_a_time():
    writing, counts = [], []

    class Slow(InMemorySaver):
        async def aput_writes(self, *arguments):
            writing.append(arguments)
            counts.append(len(writing))
            for _ in range(10):
                await anyio.lowlevel.checkpoint()
            self.put_writes(*arguments)
            writing.remove(arguments)

    async def node(state):
        return {"log": ["done"]}

    graph = parallel(a=node, b=node, c=node).compile(Slow())
    assert await graph.ainvoke({}, thread()) == {"log": ["done"] * 3}
    assert max(counts) == 1


async def test_a_paused_subgraph_is_found_in_its_own_namespace():
    ran = []
    inner = chain(a=lambda state: ran.append("a"), ask=asks("Go on?")).compile()
    graph = chain(inner=inner).compile(Noting())
    await graph.ainvoke({}, thread())
    assert await graph.ainvoke(Command(resume="yes"), thread()) == {"log": ["yes"]}
    assert ran == ["a"]


def test_a_stream_that_loses_its_thread_first_stores_what_it_held_back():
    graph = chain(a=logs("a"), b=logs("b")).compile(Noting())
    stream = graph.stream({}, thread(), durability="exit")
    next(stream)
    graph.update_state(thread(), {"log": ["edit"]})
    stream.close()
    assert graph.get_state(thread()).values == {"log": ["a", "edit"]}


def long_thread(steps):
    saver = Noting()
    builder = chain(spin=logs("x"))
    builder.add_conditional_edges("spin", lambda s: "spin" if len(s["log"]) < steps else [])
    graph = builder.compile(saver)
    graph.invoke({}, thread())
    return graph, saver


def test_history_is_read_in_pages_that_grow():
    graph, saver = long_thread(90)
    assert [s.metadata["step"] for s in graph.get_state_history(thread())] == [*range(90, -2, -1)]
    assert saver.limits == [1, 16, 64, 64]


def test_the_history_of_one_checkpoint_is_one_page():
    graph, saver = long_thread(2)
    head = graph.get_state(thread())
    assert list(graph.get_state_history(head.config)) == [head]
    assert saver.limits == [1]


async def test_async_history_passes_on_its_filter_and_its_bounds():
    graph, _ = long_thread(4)
    head = await graph.aget_state(thread())

    async def steps(**options):
        return [s.metadata["step"] async for s in graph.aget_state_history(thread(), **options)]

    assert await steps(before=head.config, limit=2) == [3, 2]
    assert await steps(filter={"source": "input"}, limit=2) == [-1]
