"""However an attempt is cut short, the run ends as if it had not been."""

import asyncio
import collections
import threading

import pytest
from temporalio import activity

from surestep._storage.savers.postgres import PostgresBackend
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import StorageError, ThreadBusyError
from surestep.func import entrypoint
from surestep.temporal import RunCancelledError, _attempt, _holding
from surestep.temporal._tickets import Tickets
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

    def failing(method, position):
        def call(*args):
            thread_id = args[position]
            writes[thread_id] += 1
            if thread_id != f"{name}-{writes[thread_id]}":
                return method(*args)
            failed.add(writes[thread_id])
            if stored:
                method(*args)
            raise StorageError("The connection dropped.")

        return call

    monkeypatch.setattr(PostgresBackend, "add", failing(PostgresBackend.add, 1))
    monkeypatch.setattr(Tickets, "end", failing(Tickets.end, 2))

    async def tell(thread_id):
        """In the thread numbered n, the nth write of every run fails."""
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


async def test_a_run_that_is_always_cut_short_is_given_up(fleet_of, config, monkeypatch):
    def refuse(*args):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(PostgresBackend, "add", refuse)
    monkeypatch.setattr(_attempt, "MAX_LOST_ATTEMPTS", 2)
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    async with fleet.worker():
        with pytest.raises(RuntimeError, match="cut short 2 times"):
            await fleet.ainvoke(IN, config)


async def test_a_run_that_is_cancelled_as_its_attempt_begins(fleet_of, config, monkeypatch):
    confirm = _holding.confirm_current

    async def cancel_first():
        await run._workflow.cancel()
        while True:
            await confirm()
            await asyncio.sleep(0.02)

    monkeypatch.setattr(_holding, "confirm_current", cancel_first)
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    run = await fleet.start(IN, config)
    async with fleet.worker():
        with pytest.raises(RunCancelledError):
            await run.result()
    assert await fleet.graph.ainvoke({"log": []}, config) == {"log": ["a"]}


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("before", [(Tickets, "decode"), (Tickets, "fix_start")])
async def test_an_attempt_that_wakes_after_later_runs_changes_nothing(
    before, cancelled, fleet_of, config, monkeypatch
):
    frozen, thaw, method = threading.Event(), threading.Event(), getattr(*before)

    def freezing(*args):
        if not frozen.is_set():
            frozen.set()
            thaw.wait(60)
        return method(*args)

    def heartbeat(beat=activity.heartbeat):
        if activity.info().attempt > 1:
            beat()

    monkeypatch.setattr(*before, freezing)
    monkeypatch.setattr(activity, "heartbeat", heartbeat)
    graph = in_sequence(a=logs("a")).compile()
    fleet = fleet_of(graph, heartbeat_timeout=30 if cancelled else 2)
    async with fleet.worker():
        run = await fleet.start(IN, config)
        await until(frozen.is_set)
        await (run.cancel(patience=0) if cancelled else run.result())
        later = await fleet.ainvoke({"log": ["later"]}, config)
        thaw.set()
        await until(lambda: not fleet._tickets.lost_attempts(run.id))
    assert later == {"log": ["in", "a"] * (not cancelled) + ["later", "a"]}
    assert (await fleet.aget_state(config)).values == later
