"""What retries, timeouts and error handlers apply to, and what they say."""

import logging
from types import SimpleNamespace

import anyio
import pytest

from surestep._engine.tasks import policies
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import NodeTimeoutError, StorageError
from surestep.graph import START, StateGraph
from surestep.nodes import drive, in_parallel
from surestep.types import Command, RetryPolicy, TimeoutPolicy
from tests.support.graphs import Log, asks, chain, logs, thread

TWICE = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=Exception)
TICK = 2**-9
"""A short time, which floats add without rounding."""


def guarded(node, **options):
    return StateGraph(Log).add_node("a", node, **options).add_edge(START, "a")


def fails_once(error):
    errors = [error]

    def node(state):
        if errors:
            raise errors.pop()
        return {"log": ["recovered"]}

    return node


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(policies, "monotonic", lambda: clock.now)
    return clock


def test_retry_is_logged_with_the_wait_that_the_server_asked_for(caplog):
    error = ConnectionError("busy")
    error.headers = {"Retry-After": "0.01"}
    with caplog.at_level(logging.INFO, "surestep"):
        guarded(fails_once(error), retry_policy=TWICE).compile().invoke({})
    assert caplog.messages == ["Retrying 'a' in 0.01 s after ConnectionError('busy')."]


def test_policy_of_a_graph_retries_a_node_and_not_each_of_its_branches_too():
    tried = []

    async def work(item):
        tried.append(item)
        return 1 / item

    graph = chain(a=lambda state: drive(in_parallel(work, [0, 1], "xy", blocking=True))).compile()
    graph.retry_policy = (TWICE,)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({})
    assert tried.count(0) == 2


def test_storage_error_of_the_nodes_own_is_retried():
    builder = guarded(fails_once(StorageError("the store is down")), retry_policy=TWICE)
    assert builder.compile(InMemorySaver()).invoke({}, thread()) == {"log": ["recovered"]}


def test_storage_error_of_the_runs_saver_is_not_retried():
    class Full(InMemorySaver):
        def put(self, config, *arguments):
            if config["configurable"]["checkpoint_ns"]:
                raise StorageError("disk full")
            return super().put(config, *arguments)

    attempts, inner = [], chain(b=logs("b")).compile()

    def node(state):
        attempts.append(1)
        return inner.invoke({})

    with pytest.raises(StorageError, match="disk full"):
        guarded(node, retry_policy=TWICE).compile(Full()).invoke({}, thread())
    assert attempts == [1]


def test_failure_is_stored_before_its_handler_runs(tmp_path):
    def handler(state):
        return {"log": [graph.get_state(thread()).tasks[0].error]}

    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = guarded(fails_once(KeyError("key")), error_handler=handler).compile(saver)
        assert graph.invoke({}, thread()) == {"log": ["KeyError('key')"]}


def test_handler_that_pauses_again_is_still_told_of_the_error():
    def handler(state, error):
        asks("sure?")(state)
        asks("quite sure?")(state)
        return {"log": [str(error.error)]}

    graph = guarded(fails_once(KeyError("key")), error_handler=handler).compile(InMemorySaver())
    for input in ({}, Command(resume="yes"), Command(resume="yes")):
        result = graph.invoke(input, thread())
    assert result == {"log": ["KeyError('key')"]}


def test_node_runs_again_if_a_deploy_has_removed_the_handler_that_had_its_error():
    node, saver = fails_once(KeyError()), InMemorySaver()
    guarded(node, error_handler=asks("give up?")).compile(saver).invoke({}, thread())
    deployed = guarded(node, retry_policy=TWICE).compile(saver)
    assert deployed.invoke(None, thread()) == {"log": ["recovered"]}


def test_timeout_in_a_sync_run_is_refused_with_advice():
    async def node(state):
        pass

    with pytest.raises(ValueError) as raised:
        guarded(node, timeout=60).compile().invoke({})
    assert str(raised.value) == (
        "Node timeouts are only supported for async nodes, since a thread cannot be stopped. "
        "Make 'a' async and run it with ainvoke or astream, or remove its timeout."
    )


@pytest.mark.parametrize(
    ("run", "idle", "kind"),
    [(TICK, 2 * TICK, "run"), (TICK, TICK, "run"), (2 * TICK, TICK, "idle")],
)
async def test_node_is_heard_until_the_first_of_its_limits_is_reached(clock, run, idle, kind):
    async def node(state, writer):
        writer("in time")
        clock.now += TICK
        try:
            await anyio.sleep_forever()
        finally:
            writer("too late")

    limits = TimeoutPolicy(run_timeout=run, idle_timeout=idle, refresh_on="heartbeat")
    heard = []
    with pytest.raises(NodeTimeoutError) as raised:
        async for chunk in (
            guarded(node, timeout=limits).compile().astream({}, stream_mode="custom")
        ):
            heard.append(chunk)
    assert (heard, raised.value.kind, raised.value.elapsed) == (["in time"], kind, TICK)


async def test_step_timeout_names_a_node_that_is_waiting_for_its_next_attempt():
    async def node(state):
        await anyio.sleep_forever()

    patient = RetryPolicy(initial_interval=100, retry_on=Exception)
    graph = guarded(node, timeout=0.001, retry_policy=patient).compile()
    graph.step_timeout = 0.3
    with pytest.raises(TimeoutError, match=r"in \['a'\]"):
        await graph.ainvoke({})
