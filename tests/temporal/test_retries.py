"""However an attempt is cut short, the run ends as if it had not been."""

import asyncio
import collections

import pytest
from temporalio import activity

from surestep._runs.worker import Worker
from surestep._storage.rows import overtaken
from surestep._storage.savers.postgres import PostgresBackend
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import StorageError, ThreadBusyError
from surestep.func import entrypoint
from surestep.temporal import RunCancelledError
from surestep.types import Command, interrupt
from tests.support.fleet_graphs import asks, collect, in_sequence, logs, until

IN = {"log": ["in"]}


def asks_twice(state):
    return {"log": [interrupt("first?"), interrupt("second?")]}


@entrypoint()
def total(n, *, previous):
    return n + (previous or 0)


def story(name):
    """Return a graph, and the inputs of its thread's runs."""
    if name == "answers":
        graph = in_sequence(a=logs("a"), twice=asks_twice, once=asks("third?")).compile()
        edit = Command(resume=2, update={"log": ["edit"]})
        return graph, [IN, Command(resume=1), edit, Command(resume=3), IN]
    if name == "breakpoints":
        inner = in_sequence(x=logs("x"), y=logs("y")).compile(interrupt_before=["y"])
        builder = in_sequence(a=logs("a"), sub=inner, b=logs("b"), ask=asks("?"))
        graph = builder.compile(interrupt_after=["a"], interrupt_before=["ask"])
        early = Command(resume="early", update={"log": ["edit"]})
        return graph, [IN, Command(update={"log": ["note"]}), None, early]
    return total, [1, 10]


def plain(value):
    """Leave out the ids of questions, which differ from thread to thread."""
    if isinstance(value, dict) and "__interrupt__" in value:
        return value | {"__interrupt__": [question.value for question in value["__interrupt__"]]}
    return value


@pytest.mark.parametrize("stored", [True, False], ids=["reply lost", "write lost"])
@pytest.mark.parametrize("tale", ["answers", "breakpoints", "entrypoint"])
async def test_a_failure_at_any_write(tale, stored, fleet_of, redis, name, monkeypatch):
    graph, inputs = story(tale)
    local, config = graph.copy({"checkpointer": InMemorySaver()}), {"thread_id": name}
    expected = [plain(await local.ainvoke(input, config)) for input in inputs]
    writes, failed, longest = collections.Counter(), set(), 8

    def failing(backend, thread_id, *args, add=PostgresBackend.add):
        writes[thread_id] += 1
        if thread_id != f"{name}-{writes[thread_id]}":
            return add(backend, thread_id, *args)
        failed.add(writes[thread_id])
        if stored:
            add(backend, thread_id, *args)
        backend.evict(thread_id)
        raise overtaken(thread_id)

    monkeypatch.setattr(PostgresBackend, "add", failing)

    async def tell(thread_id):
        """In the thread numbered n, every run loses its lease at its nth write."""
        results, chunks = [], []
        for input in inputs:
            writes[thread_id] = 0
            # A worker that streams comes by the result in another way, so both are tried.
            mode = "updates" if stored else "values"
            run = await fleet.start(input, {"thread_id": thread_id}, stream_mode=mode)
            chunks += [plain(chunk) async for chunk in run.stream()]
            results.append(plain(await run.result()))
        return results, chunks

    fleet = fleet_of(graph, redis=redis.url)
    async with fleet.worker():
        told = await asyncio.gather(*(tell(f"{name}-{n}") for n in range(1, longest + 1)))
    assert 2 <= max(failed) < longest
    assert told == [(expected, told[-1][1])] * longest


@pytest.mark.parametrize("input", [None, IN, Command(resume="again")], ids=str)
async def test_a_run_from_a_past_checkpoint_goes_back_once(input, fleet_of, config):
    entries = []

    async def slow(state):
        entries.append(state)
        if len(entries) == 2:
            await asyncio.Event().wait()
        return {"log": ["slow"]}

    async def past_of(graph):
        await graph.ainvoke(IN, config)
        await graph.ainvoke(Command(resume="yes"), config)
        return await anext(
            s.config async for s in graph.aget_state_history(config) if "ask" in s.next
        )

    stops = {"ask": asks("?") if isinstance(input, Command) else logs("ask")}
    fleet = fleet_of(in_sequence(a=logs("a"), **stops, slow=slow).compile())
    past = await past_of(fleet.graph)
    async with fleet.worker(grace=0):
        run = await fleet.start(input, past)
        await until(lambda: len(entries) == 2)
    async with fleet.worker():
        chunks, result = await collect(run.stream()), await run.result()
    local = fleet.graph.copy({"checkpointer": InMemorySaver()})
    assert chunks == await collect(local.astream(input, await past_of(local)))
    assert result == (await local.aget_state(config)).values
    sources = [s.metadata["source"] async for s in fleet.graph.aget_state_history(config)]
    assert sources == [s.metadata["source"] async for s in local.aget_state_history(config)]


async def test_a_run_outlasts_a_crash_of_postgres(fleet_of, config, postgres):
    crashes = [postgres.restart]

    def crash(state):
        if crashes:
            crashes.pop()()
        return {"log": ["crash"]}

    fleet = fleet_of(in_sequence(a=logs("a"), crash=crash).compile())
    async with fleet.worker():
        assert await fleet.ainvoke(IN, config) == {"log": ["in", "a", "crash"]}


async def test_a_step_that_outlasts_the_grace_moves_to_another_worker(fleet_of, config):
    entries = []

    async def slow(state):
        entries.append(state)
        if len(entries) == 1:
            await asyncio.Event().wait()
        return {"log": ["slow"]}

    fleet = fleet_of(in_sequence(a=logs("a"), slow=slow).compile())
    async with fleet.worker(grace=0):
        run = await fleet.start(IN, config)
        await until(lambda: entries)
    async with fleet.worker():
        assert await run.result() == {"log": ["in", "a", "slow"]}


async def test_a_thread_that_is_edited_between_attempts_fails_the_run(fleet_of, config):
    entered = asyncio.Event()

    async def hang(state):
        entered.set()
        await asyncio.Event().wait()

    fleet = fleet_of(in_sequence(a=logs("a"), hang=hang).compile())
    async with fleet.worker(grace=0):
        run = await fleet.start(IN, config)
        await entered.wait()
    await fleet.graph.aupdate_state(config, {"log": ["edit"]})
    async with fleet.worker():
        with pytest.raises(ThreadBusyError, match="changed by another caller"):
            await run.result()
    assert (await fleet.aget_state(config)).values == {"log": ["in", "a", "edit"]}


async def test_a_write_that_cannot_succeed_ends_the_run(fleet_of, config, monkeypatch):
    def refuse(*args):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(PostgresBackend, "add", refuse)
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    async with fleet.worker():
        with pytest.raises(StorageError, match="disk is full"):
            await fleet.ainvoke(IN, config)


@pytest.mark.parametrize("how", ["cancel", "terminate"])
async def test_a_workflow_that_is_stopped_in_temporal_cancels_its_run(how, fleet_of, client, name):
    entered = asyncio.Event()

    async def hang(state):
        entered.set()
        await asyncio.Event().wait()

    fleet = fleet_of(in_sequence(hang=hang).compile(), heartbeat_timeout=2)
    async with fleet.worker():
        run = await fleet.start(IN, {"thread_id": name})
        await entered.wait()
        await getattr(client.get_workflow_handle(f"surestep:{name}"), how)()
        with pytest.raises(RunCancelledError):
            await run.result()


async def test_a_worker_whose_heartbeats_stop_keeps_its_run(fleet_of, config, monkeypatch):
    """So it is when a node blocks the event loop: Temporal gives up, but the lease is renewed."""
    entries = []

    async def slow(state):
        entries.append(state)
        await until(lambda: max(attempts) > 1)
        return {"log": ["slow"]}

    def take_turn(*args, turn=Worker.take_turn, **options):
        attempts.append(activity.info().attempt)
        return turn(*args, **options)

    attempts = []
    monkeypatch.setattr(Worker, "take_turn", take_turn)
    monkeypatch.setattr(activity, "heartbeat", lambda: None)
    fleet = fleet_of(in_sequence(slow=slow).compile(), heartbeat_timeout=1)
    async with fleet.worker():
        assert await fleet.ainvoke(IN, config) == {"log": ["in", "slow"]}
    assert len(entries) == 1
