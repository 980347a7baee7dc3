"""A fleet gives what the graph itself would. Here the worker is in the test's own process."""

import asyncio
import dataclasses
import sys
import threading
from typing import TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import (
    EmptyInputError,
    GraphRecursionError,
    SerializationError,
    StorageError,
    ThreadBusyError,
)
from surestep.func import entrypoint, task
from surestep.graph import START, StateGraph
from surestep.temporal import Fleet, RemoteError, RunCancelledError, RunNotFoundError
from surestep.temporal._workflow import workflow_id
from surestep.types import Command, interrupt
from tests.support.fleet_graphs import Log, asks, collect, in_sequence, logs, until

IN = {"log": ["in"]}


def sql(fleet, statement):
    return fleet.graph.checkpointer._database.execute(statement)


class Gate:
    """A node that waits to be let through."""

    def __init__(self):
        self.open, self.inside, self.entries = asyncio.Event(), 0, 0

    async def __call__(self, state):
        self.inside += 1
        self.entries += 1
        try:
            await self.open.wait()
        finally:
            self.inside -= 1
        return {"log": ["gate"]}


async def test_a_run_pauses_and_resumes(fleet_of, config):
    fleet = fleet_of(in_sequence(a=logs("a"), b=asks("ok?")).compile())
    async with fleet.worker():
        paused = await fleet.ainvoke(IN, config)
    assert (paused["log"], paused["__interrupt__"][0].value) == (["in", "a"], "ok?")
    assert (await fleet.aget_state(config)).next == ("b",)
    run = await fleet.start(Command(resume="yes"), config)  # with no worker yet
    async with fleet.worker():
        assert await run.result() == {"log": ["in", "a", "yes"]}
    assert (await fleet.aget_state(config)).metadata["run_id"] == run.id


async def test_streams_are_those_of_the_graph_itself(fleet_of, config):
    inner = in_sequence(x=logs("x"), y=logs("y")).compile()
    builder = in_sequence(a=logs("a"), sub=inner, quiet=lambda state: None, b=asks("?"), c=logs(3))
    local = builder.compile(checkpointer=InMemorySaver(), interrupt_before=["c"])
    fleet = fleet_of(local)

    def plain(chunks):
        return [
            [i.value for i in c["__interrupt__"]] if "__interrupt__" in c else c for c in chunks
        ]

    async with fleet.worker():
        for input in (IN, Command(resume="yes"), None, None, IN):
            expected = plain(await collect(local.astream(input, config)))
            assert plain(await collect(fleet.astream(input, config))) == expected


async def test_a_caller_can_leave_and_attach_again(fleet_of, config):
    gate = Gate()
    graph = in_sequence(a=logs("a"), gate=gate).compile()
    fleet = fleet_of(graph)
    async with fleet.worker():
        stream = fleet.astream(IN, config)
        assert await anext(stream) == {"a": {"log": ["a"]}}
        await stream.aclose()
        run = await fleet_of(graph).attach(config)
        gate.open.set()
        assert await collect(run.stream()) == [{"a": {"log": ["a"]}}, {"gate": {"log": ["gate"]}}]
        assert await run.result() == {"log": ["in", "a", "gate"]}


async def test_an_old_run_keeps_its_own_result_and_updates(fleet_of, config):
    builder = in_sequence(ask=asks("?")).add_node("beside", logs("b")).add_edge(START, "beside")
    fleet = fleet_of(builder.compile())
    async with fleet.worker():
        first = await fleet.start(IN, config)
        paused = await first.result()
        second = await collect(fleet.astream(Command(resume="yes"), config))
    again = await fleet.attach(config, first.id)
    assert await again.result() == paused
    assert [next(iter(c)) for c in await collect(again.stream())] == ["beside", "__interrupt__"]
    assert second == [{"ask": {"log": ["yes"]}}]
    with pytest.raises(RunNotFoundError):
        await fleet.attach(config, "another")
    with pytest.raises(RunNotFoundError):
        await fleet.attach({"configurable": {"thread_id": "never used"}})


async def test_a_thread_has_one_run_at_a_time(fleet_of, config):
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    tries = await asyncio.gather(*(fleet.start(IN, config) for _ in "123"), return_exceptions=True)
    (run,) = [tried for tried in tries if not isinstance(tried, ThreadBusyError)]
    async with fleet.worker():
        assert await run.result() == {"log": ["in", "a"]}
    assert sql(fleet, "SELECT run_id FROM surestep_fleet_runs") == [(run.id,)]


async def test_a_run_outside_the_fleet_keeps_its_thread(fleet_of, config):
    gate = Gate()
    fleet = fleet_of(in_sequence(gate=gate).compile())
    outside = asyncio.create_task(fleet.graph.ainvoke(IN, config))
    await until(lambda: gate.inside)
    async with fleet.worker():
        with pytest.raises(ThreadBusyError):
            await fleet.ainvoke({"log": ["late"]}, config)
    gate.open.set()
    assert await outside == {"log": ["in", "gate"]}


async def test_cancelling_stops_the_node_and_the_thread_can_continue(fleet_of, config):
    gate = Gate()
    fleet = fleet_of(in_sequence(a=logs("a"), gate=gate).compile(), heartbeat_timeout=5)
    async with fleet.worker():
        run = await fleet.start(IN, config)
        await until(lambda: gate.inside)
        await run.cancel()
        assert not gate.inside
        with pytest.raises(RunCancelledError):
            await run.result()
        later = await fleet.start(None, config)
        await run.cancel()
        gate.open.set()
        assert await later.result() == {"log": ["in", "a", "gate"]}


async def test_a_run_that_is_cancelled_in_the_queue_changes_nothing(fleet_of, config):
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    run = await fleet.start(IN, config)
    await run.cancel(patience=0.1)
    with pytest.raises(RunCancelledError):
        await collect(run.stream())
    async with fleet.worker():
        assert await fleet.ainvoke({"log": []}, config) == {"log": ["a"]}


async def test_a_worker_keeps_to_its_concurrency(fleet_of, name):
    gate = Gate()
    fleet = fleet_of(in_sequence(gate=gate).compile())
    runs = [await fleet.start(IN, {"thread_id": f"{name}{n}"}) for n in range(5)]
    async with fleet.worker(concurrency=2):
        await until(lambda: gate.inside >= 2)
        await asyncio.sleep(0.5)
        assert gate.inside == 2
        gate.open.set()
        await asyncio.gather(*(run.result() for run in runs))
    assert gate.entries == 5


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


@pytest.mark.parametrize(
    "error",
    [
        Declined(code=402),
        KeyError("key"),
        FileNotFoundError(2, "No such file", "a.txt"),
        StorageError("the node's own database"),
        ThreadBusyError("another thread"),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_a_nodes_error_reaches_the_caller_and_is_not_retried(error, fleet_of, config):
    calls = []

    def fail(state):
        calls.append(state)
        raise error

    fleet = fleet_of(in_sequence(fail=fail).compile())
    async with fleet.worker():
        with pytest.raises(type(error)) as raised:
            await fleet.ainvoke(IN, config)
    assert (str(raised.value), vars(raised.value), len(calls)) == (str(error), vars(error), 1)
    assert "in fail\n" in str(raised.value.__cause__)


async def test_an_error_that_cannot_be_rebuilt_arrives_as_text(fleet_of, config):
    def fail(state):
        raise Declined(code=threading.Lock())

    fleet = fleet_of(in_sequence(fail=fail).compile())
    async with fleet.worker():
        with pytest.raises(RemoteError, match="Declined: declined with"):
            await fleet.ainvoke(IN, config)


async def test_a_node_that_exits_fails_only_its_run(fleet_of, config):
    fleet = fleet_of(in_sequence(quit=lambda state: sys.exit(3)).compile())
    async with fleet.worker():
        with pytest.raises(RemoteError, match="SystemExit: 3"):
            await fleet.ainvoke(IN, config)


async def test_the_engines_errors_reach_the_caller(fleet_of, config):
    fleet = fleet_of(in_sequence(a=logs("a")).add_edge("a", "a").compile())
    async with fleet.worker():
        with pytest.raises(EmptyInputError):
            await fleet.ainvoke(None, config)
        with pytest.raises(GraphRecursionError):
            await fleet.ainvoke(IN, config | {"recursion_limit": 3})


async def test_values_far_past_temporals_limits_never_reach_it(fleet_of, client, name):
    big, config = "secret " * 1_000_000, {"configurable": {"thread_id": name * 100}}
    fleet = fleet_of(in_sequence(a=lambda state: {"log": [interrupt(big)]}).compile())
    async with fleet.worker():
        assert (await fleet.ainvoke({"log": [big]}, config))["__interrupt__"][0].value == big
        run = await fleet.start(Command(resume=big), config)
        assert await run.result() == {"log": [big, big]}
    assert (
        len(
            (
                await run._client.get_workflow_handle(workflow_id(run.thread_id)).fetch_history()
            ).to_json()
        )
        < 20_000
    )


async def test_context_config_and_typed_state_travel(fleet_of, config):
    @dataclasses.dataclass
    class User:
        name: str

    @dataclasses.dataclass
    class Context:
        greeting: str

    class State(TypedDict):
        user: User

    def greet(state, config, runtime):
        mark = config["configurable"]["mark"]
        return {"user": User(f"{runtime.context.greeting} {state['user'].name}{mark}")}

    builder = StateGraph(State, context_schema=Context).add_node(greet).add_edge(START, "greet")
    fleet = fleet_of(builder.compile())
    async with fleet.worker():
        run = await fleet.start(
            {"user": User("Ann")}, config | {"mark": "!"}, context=Context("Hi")
        )
        assert await run.result() == {"user": User("Hi Ann!")}


async def test_an_entrypoint_runs(fleet_of, config):
    @task
    def double(n):
        return 2 * n

    @entrypoint()
    def main(n):
        return double(n).result() + interrupt("plus?")

    fleet = fleet_of(main)
    async with fleet.worker():
        await fleet.ainvoke(2, config)
        assert await collect(fleet.astream(Command(resume=1), config)) == [{"main": 5}]


async def test_the_graphs_encryption_covers_requests_and_results(fleet_of, config):
    saver = InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    fleet = fleet_of(in_sequence(a=logs("a")).compile(checkpointer=saver))
    run = await fleet.start({"log": ["secret"]}, config)
    stored = sql(fleet, "SELECT COALESCE(options, result) FROM surestep_fleet_runs")
    async with fleet.worker():
        assert await run.result() == {"log": ["secret", "a"]}
    stored += sql(fleet, "SELECT COALESCE(options, result) FROM surestep_fleet_runs")
    assert [b"secret" in data for (data,) in stored] == [False, False]


async def test_records_of_runs_expire_and_go_with_their_thread(fleet_of, config, name):
    fleet = fleet_of(in_sequence(a=logs("a")).compile())
    async with fleet.worker():
        await fleet.ainvoke(IN, config)
        sql(fleet, "UPDATE surestep_fleet_runs SET updated_at = '2000'")
        run = await fleet.start(IN, config)
        await run.result()
    assert sql(fleet, "SELECT run_id FROM surestep_fleet_runs") == [(run.id,)]
    await fleet.graph.checkpointer.adelete_thread(name)
    with pytest.raises(RunNotFoundError):
        await run.result()


async def test_a_worker_on_another_database_says_so(fleet_of, client, postgres, name, config):
    graph = in_sequence(a=logs("a")).compile()
    astray = Fleet(graph, client, postgres.create_database(), task_queue=name)
    async with astray.graph.checkpointer, astray.worker():
        with pytest.raises(RuntimeError, match="same database"):
            await fleet_of(graph).ainvoke(IN, config)


async def test_what_cannot_work_is_refused_before_it_is_queued(fleet_of, client, config):
    graph = in_sequence(a=logs("a")).compile()
    with pytest.raises(ValueError, match="Postgres"):
        Fleet(graph, client)
    fleet = fleet_of(graph)
    with pytest.raises(ValueError, match="thread_id"):
        await fleet.start(IN, {})
    for key, value in {"callbacks": [object()], "checkpoint_ns": "1", "if_busy": "wait"}.items():
        with pytest.raises(ValueError, match=key):
            await fleet.start(IN, config | {key: value})
    with pytest.raises(SerializationError):
        await fleet.start({"log": [threading.Lock()]}, config)
    with pytest.raises(RunNotFoundError):
        await fleet.attach(config)


async def test_going_back_by_an_edit(fleet_of, config):
    fleet = fleet_of(in_sequence(a=logs("a"), b=logs("b")).compile())
    async with fleet.worker():
        await fleet.ainvoke(IN, config)
        (past,) = [s async for s in fleet.graph.aget_state_history(config) if s.next == ("b",)]
        await fleet.graph.aupdate_state(past.config, None)
        assert await collect(fleet.astream(None, config)) == [{"b": {"log": ["b"]}}]


async def test_different_graphs_have_different_queues(client, postgres_url):
    def queue(node, **options):
        graph = StateGraph(Log).add_node(node, logs(1)).add_edge(START, node).compile(**options)
        return Fleet(graph, client, postgres_url).task_queue

    assert queue("a") == queue("a") != queue("b")
    assert queue("a", name="shop") == queue("b", name="shop") == "surestep-shop"
