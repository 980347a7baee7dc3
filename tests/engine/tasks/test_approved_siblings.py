"""A task that has been approved, and may have acted, is not cancelled by a sibling's failure."""

import asyncio

import anyio
import pytest
from pydantic import ValidationError

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint, task
from surestep.types import Command, RetryPolicy, interrupt
from tests.support.graphs import chain, parallel, thread


@pytest.mark.parametrize("failure", ["bad answer", "error"])
@pytest.mark.parametrize("shape", ["nodes", "retried", "subgraph", "tasks"])
async def test_an_approved_task_acts_once(shape, failure):
    acts, acting = [], anyio.Event()

    async def transfer(state):
        interrupt("transfer?")
        acts.append(1)
        acting.set()
        await anyio.sleep(0.05)

    async def notify(state):
        if interrupt("notify?", response_schema=int) == 0:
            await acting.wait()
            raise OSError

    async def workflow(input):
        first, second = task(transfer)(input), task(notify)(input)
        await second
        await first

    if shape == "tasks":
        graph = entrypoint(InMemorySaver())(workflow)
    else:
        node = chain(inner=transfer).compile() if shape == "subgraph" else transfer
        builder = parallel(transfer=node, notify=notify)
        if shape == "retried":
            builder.set_node_defaults(retry_policy=RetryPolicy())
        graph = builder.compile(InMemorySaver())
    ids = {q.value: q.id for q in (await graph.ainvoke({}, thread()))["__interrupt__"]}
    answers = {ids["transfer?"]: "yes", ids["notify?"]: 0 if failure == "error" else "perhaps"}
    with pytest.raises(OSError if failure == "error" else ValidationError):
        await graph.ainvoke(Command(resume=answers), thread())
    await graph.ainvoke(Command(resume={ids["notify?"]: 1}), thread())
    assert acts == [1]
    assert not (await graph.aget_state(thread())).next


async def test_an_approved_task_is_not_cancelled_during_its_retry():
    attempts, retrying = [], anyio.Event()

    async def pay(state):
        interrupt("pay?")
        attempts.append(1)
        if len(attempts) == 1:
            raise ConnectionError
        retrying.set()
        await anyio.sleep(0.05)
        return {"log": ["paid"]}

    async def fails(state):
        interrupt("go?")
        await retrying.wait()
        raise OSError

    builder = parallel(fails=fails).add_edge("__start__", "pay")
    builder.add_node(pay, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.compile(InMemorySaver())
    asked = (await graph.ainvoke({}, thread()))["__interrupt__"]
    with pytest.raises(OSError):
        await graph.ainvoke(Command(resume={question.id: 1 for question in asked}), thread())
    assert (await graph.aget_state(thread())).values["log"] == ["paid"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("together", [False, True])
def test_subgraphs_that_a_node_calls_each_act_once(together, durability):
    acts = []

    async def act(state):
        interrupt(state["value"])
        acts.append(state["value"])
        await asyncio.sleep(0.02)

    inner = chain(act=act).compile()

    async def call(state):
        if together:
            await asyncio.gather(*(inner.ainvoke({"value": name}) for name in "ab"))
        else:
            for name in "ab":
                await inner.ainvoke({"value": name})

    async def main():
        graph = chain(call=call).compile(InMemorySaver())
        for input in ({}, Command(resume=1), Command(resume=1)):
            result = await graph.ainvoke(input, thread(), durability=durability)
        assert "__interrupt__" not in result

    asyncio.run(main())
    assert sorted(acts) == ["a", "b"]
