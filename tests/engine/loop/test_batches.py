"""`batch` runs its inputs side by side, each under its own config."""

import threading

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from tests.support.graphs import chain, logs, thread


def test_each_input_has_its_own_config():
    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.batch([{"value": 1}, {"value": 2}], [thread("one"), thread("two")])
    assert [graph.get_state(thread(name)).values["value"] for name in ("one", "two")] == [1, 2]


@pytest.mark.parametrize("count", [0, 1])
def test_a_batch_may_be_tiny(count):
    assert chain(a=logs("a")).compile().batch([{}] * count) == [{"log": ["a"]}] * count


@pytest.mark.parametrize(("limit", "expected"), [(None, 5), (1, 1), (2, 2)])
async def test_max_concurrency_limits_the_inputs_in_progress(limit, expected):
    running, counts = set(), []

    async def node(state):
        running.add(state["value"])
        counts.append(len(running))
        for _ in range(20):
            await anyio.lowlevel.checkpoint()
        running.remove(state["value"])

    inputs = [{"value": n} for n in range(5)]
    await chain(a=node).compile().abatch(inputs, {"max_concurrency": limit})
    assert max(counts) == expected


def test_max_concurrency_may_ask_for_more_threads_than_usual():
    everyone = threading.Barrier(40, timeout=10)
    graph = chain(meet=lambda state: {"value": everyone.wait()}).compile()
    results = graph.batch([{}] * 40, {"max_concurrency": 40})
    assert sorted(result["value"] for result in results) == list(range(40))
