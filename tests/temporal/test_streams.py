"""Every stream mode leaves the worker, through Redis."""

import asyncio
import threading

import pytest
import redis as redis_py
from langchain_core.language_models import GenericFakeChatModel

from surestep._runs.records import Run
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.config import get_stream_writer
from surestep.func import entrypoint
from surestep.temporal import _live
from surestep.types import Command, interrupt
from tests.support.fleet_graphs import asks, collect, in_sequence, logs, until

IN = {"log": ["in"]}


def writes(*chunks):
    async def node(state):
        for chunk in chunks:
            get_stream_writer()(chunk)
            await asyncio.sleep(0)

    return node


def outline(value):
    """Leave out the ids, which differ from thread to thread."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(outline, value))
    return value.partition(":")[0] if isinstance(value, str) else getattr(value, "value", value)


@entrypoint()
def asker(number):
    return number + interrupt("plus?")


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("modes", ["values", ["updates", "custom", "values"]], ids=str)
async def test_chunks_and_results_are_the_graphs_own(modes, subgraphs, fleet_of, redis, config):
    inner = in_sequence(x=writes((1, {2})), y=logs("y")).compile()
    builder = in_sequence(a=writes("hi"), sub=inner, b=asks("?"), c=logs("c"))
    stories = [
        (builder.compile(interrupt_before=["c"]), [IN, Command(resume="yes"), None, None]),
        (asker, [1, Command(resume=2)]),
    ]
    options = {"stream_mode": modes, "subgraphs": subgraphs}
    for number, (graph, inputs) in enumerate(stories):
        config = {"thread_id": f"{config}{number}"}
        streamed, invoked = (graph.copy({"checkpointer": InMemorySaver()}) for _ in "12")
        fleet = fleet_of(graph, redis=redis.url)
        async with fleet.worker():
            for input in inputs:
                run = await fleet.start(input, config, **options)
                expected = await collect(streamed.astream(input, config, **options))
                assert outline(await collect(run.stream(**options))) == outline(expected)
                assert outline(await run.result()) == outline(await invoked.ainvoke(input, config))


async def test_tokens_and_the_other_modes(fleet_of, redis, config):
    async def talk(state):
        return {"log": [(await GenericFakeChatModel(messages=iter(["a b"])).ainvoke("hi")).text]}

    graph = in_sequence(talk=talk).compile(checkpointer=InMemorySaver())
    fleet, modes = fleet_of(graph, redis=redis.url), ["messages", "tasks", "checkpoints", "debug"]
    async with fleet.worker():
        chunks = await collect(fleet.astream(IN, config, stream_mode=modes))
    expected = await collect(graph.astream(IN, config, stream_mode=modes))
    assert [mode for mode, _ in chunks] == [mode for mode, _ in expected]
    tokens = [chunk for mode, chunk in chunks if mode == "messages"]
    assert "".join(token.text for token, _ in tokens) == "a b"
    assert tokens[0][1]["langgraph_node"] == "talk"


async def test_a_caller_is_told_of_a_new_attempt(fleet_of, redis, config):
    entries = []

    async def slow(state):
        get_stream_writer()("token")
        entries.append(state)
        if len(entries) == 1:
            await asyncio.Event().wait()

    fleet, modes = fleet_of(in_sequence(slow=slow).compile(), redis=redis.url), ["fleet", "custom"]
    async with fleet.worker(grace=0):
        await fleet.start(IN, config, stream_mode="custom")
        await until(lambda: entries)
    async with fleet.worker():
        chunks = await collect((await fleet.attach(config)).stream(modes))
    first, second = (("fleet", {"event": "attempt", "attempt": number}) for number in (1, 2))
    assert chunks == [first, ("custom", "token"), second, ("custom", "token")]


@pytest.mark.parametrize("loss", ["too much", "unsendable", "no Redis"])
async def test_lost_chunks_cost_a_gap_and_not_the_run(loss, fleet_of, redis, config):
    lost = ["x" * 2**20] * 20 if loss == "too much" else [threading.Lock()]
    url = redis.url + ("/99999" if loss == "no Redis" else "")
    fleet = fleet_of(in_sequence(a=writes(*lost, "last"), b=logs("b")).compile(), redis=url)
    async with fleet.worker():
        run = await fleet.start(IN, config, stream_mode="custom")
        assert await run.result() == {"log": ["in", "b"]}
    chunks = await collect(run.stream(["fleet", "custom"]))
    assert chunks.count(("fleet", {"event": "gap"})) == 1
    assert (("custom", "last") in chunks) == (loss != "no Redis")
    assert len(chunks) < len(lost) or loss != "too much"


async def test_events_expire_and_are_encrypted_with_the_state(fleet_of, redis, config, name):
    saver = InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    fleet = fleet_of(in_sequence(a=writes("secret")).compile(saver), redis=redis.url)
    async with fleet.worker():
        assert await collect(fleet.astream(IN, config, stream_mode="custom")) == ["secret"]
    with redis_py.Redis.from_url(redis.url) as stored:
        [key] = stored.keys(f"*{name}")
        assert 0 < stored.ttl(key) <= _live.FOR_REPLAY
        assert "secret" not in repr(stored.xrange(key))


async def test_a_worker_that_wakes_late_is_not_heard(redis, name):
    live = _live.Live(redis.url, "test:", None, bytes)
    for attempt, text in [(1, b"a"), (2, b"b"), (1, b"late"), (2, b"c")]:
        run = Run(run_id="run", thread_id=name, graph_id="", attempt=attempt)
        live.publish(name, run, "metadata", text)
    await live.flush(name)
    entries = await (await live.listen(name, "run", bool, "0")).take(0)
    await live.close()
    assert [entry.data for entry in entries] == [b"a", b"b", b"c"]


async def test_modes_that_cannot_arrive_are_refused(fleet_of, redis, config):
    graph = in_sequence(a=logs("a")).compile()
    plain, fleet = fleet_of(graph), fleet_of(graph, redis=redis.url)
    with pytest.raises(ValueError, match="redis="):
        await plain.start(IN, config, stream_mode="values")
    with pytest.raises(ValueError, match="Unknown stream mode 'tokens'"):
        await fleet.start(IN, config, stream_mode="tokens")
    async with plain.worker():
        with pytest.raises(ValueError, match="--redis"):
            await collect(fleet.astream(IN, config, stream_mode="values"))
    async with fleet.worker():
        run = await fleet.start(IN, config)
        with pytest.raises(ValueError, match=r"in start\(\)"):
            await collect(run.stream("values"))
        await run.result()
