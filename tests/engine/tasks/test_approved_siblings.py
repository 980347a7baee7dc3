"""A task that has been approved, and may have acted, is not cancelled by a sibling's failure."""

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
