"""Retries, timeouts, error handlers, caching and draining."""

import logging

import anyio
import pytest

from surestep.cache.memory import InMemoryCache
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphDrained, NodeError, NodeTimeoutError
from surestep.func import task
from surestep.graph import END, START, StateGraph
from surestep.runtime import RunControl
from surestep.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, questions, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def single(node, **policies):
    return StateGraph(Log).add_node("a", node, **policies).add_edge(START, "a")


def failing(*errors):
    """Return a node that raises each error in turn, and then logs which attempt it is."""
    left = list(errors)

    def node(state, runtime):
        if left:
            raise left.pop(0)
        return {"log": [runtime.execution_info.node_attempt]}

    return node


async def hang(state):
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    "retry_on", [KeyError, [OSError, KeyError], lambda error: error.args == ("again",)]
)
async def test_retries_stop_at_success_at_the_limit_or_at_another_error(retry_on):
    def run(*errors):
        policies = [AT_ONCE._replace(retry_on=EOFError), AT_ONCE._replace(retry_on=retry_on)]
        return single(failing(*errors), retry_policy=policies).compile().ainvoke({})

    again = KeyError("again")
    assert await run(again, again) == {"log": [3]}
    with pytest.raises(KeyError):
        await run(again, again, again)
    with pytest.raises(ValueError):
        await run(ValueError())


def test_waits_grow_up_to_their_limit(caplog, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    caplog.set_level(logging.INFO, "surestep")
    policy = RetryPolicy(1.0, 1e200, max_interval=9, max_attempts=4, jitter=False)
    single(failing(*[ConnectionError()] * 3), retry_policy=policy).compile().invoke({})
    assert waits == [1, 9, 9]
    assert "Retrying 'a' in 9.00 s" in caplog.text


def test_retry_after_a_failed_router_applies_the_update_once():
    router = failing(ConnectionError())
    builder = single(logs("a"), retry_policy=AT_ONCE)
    builder.add_conditional_edges("a", lambda state, runtime: router(state, runtime) and END)
    assert builder.compile().invoke({}) == {"log": ["a"]}


def test_retry_calls_a_finished_subgraph_again():
    replies = iter(["bad", "good"])
    inner = chain(reply=lambda state: {"value": next(replies)}).compile()

    def check(state):
        if (output := inner.invoke({}))["value"] == "bad":
            raise ConnectionError
        return output

    graph = single(check, retry_policy=AT_ONCE).compile(InMemorySaver())
    assert graph.invoke({}, thread())["value"] == "good"


def test_questions_and_bad_answers_are_not_retried_or_handled():
    attempts = []

    def ask(state):
        attempts.append(1)
        return {"value": interrupt("How many?", response_schema=int)}

    builder = single(ask, retry_policy=AT_ONCE._replace(retry_on=Exception), error_handler=logs(0))
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(ValueError, match="valid integer"):
        graph.invoke(Command(resume="many"), thread())
    assert graph.invoke(Command(resume="2"), thread()) == {"log": [], "value": 2}
    assert len(attempts) == 3


@pytest.mark.parametrize(
    ("timeout", "kind"), [(0.01, "run"), (TimeoutPolicy(run_timeout=60, idle_timeout=0.01), "idle")]
)
async def test_timeouts(timeout, kind):
    with pytest.raises(NodeTimeoutError) as raised:
        await single(hang, timeout=timeout).compile().ainvoke({})
    assert (raised.value.node, raised.value.kind) == ("a", kind)


@task
async def small_job(): ...


async def beat(runtime, config):
    runtime.heartbeat()


async def speak(runtime, config):
    runtime.stream_writer("working")


async def write(runtime, config):
    config["configurable"]["__pregel_send"]([("log", [1])])


async def call(runtime, config):
    await small_job()


@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.parametrize(
    ("sign", "refresh_on", "kind"),
    [
        (beat, "heartbeat", "run"),
        (speak, "heartbeat", "idle"),
        (speak, "auto", "run"),
        (write, "auto", "run"),
        (call, "auto", "run"),
    ],
)
async def test_signs_of_life_put_off_only_the_idle_timeout(sign, refresh_on, kind, anyio_backend):
    async def busy(state, runtime, config):
        while True:
            await sign(runtime, config)
            await anyio.sleep(0.001)

    timeout = TimeoutPolicy(run_timeout=0.5, idle_timeout=0.4, refresh_on=refresh_on)
    with pytest.raises(NodeTimeoutError) as raised:
        await single(busy, timeout=timeout).compile().ainvoke({})
    assert raised.value.kind == kind


async def test_attempt_that_has_timed_out_is_heard_no_more():
    async def linger(state, writer):
        try:
            await anyio.sleep_forever()
        finally:
            writer("late")

    graph = single(linger, timeout=0.05, error_handler=logs("handled")).compile()
    assert [chunk async for chunk in graph.astream({}, stream_mode="custom")] == []


async def test_send_brings_its_own_timeout_across_a_pause():
    builder = StateGraph(Log).add_node("a", hang)
    builder.add_conditional_edges(START, lambda state: Send("a", 1, timeout=0.01))
    graph = builder.compile(InMemorySaver(), interrupt_before=["a"])
    await graph.ainvoke({}, thread())
    with pytest.raises(NodeTimeoutError):
        await graph.ainvoke(None, thread())
    with pytest.raises(ValueError, match="only supported for async"):
        graph.invoke(None, thread())


async def test_error_within_the_time_limit_comes_out_as_it_is():
    async def fail(state):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await single(fail, timeout=60).compile().ainvoke({})


async def test_step_timeout_names_the_late_nodes():
    graph = parallel(late=hang).compile().copy({"step_timeout": 0.05})
    with pytest.raises(TimeoutError, match=r"in \['late'\]"):
        await graph.ainvoke({})


def test_handler_runs_in_place_of_the_node_and_its_edges():
    def handle(state, error: NodeError):
        return Command(update={"log": [(error.node, error.error.args)]}, goto="plan_b")

    builder = single(failing(KeyError("k")), error_handler=handle).add_edge("a", "plan_a")
    builder.add_node("plan_a", logs("A")).add_node("plan_b", logs("B"))
    chunks = list(builder.compile().stream({}, stream_mode=["updates", "tasks"]))
    assert [data for mode, data in chunks if mode == "updates"] == [
        {"__error_handler__a": {"log": [("a", ("k",))]}},
        {"plan_b": {"log": ["B"]}},
    ]
    assert [data["name"] for mode, data in chunks if data.get("error")] == ["a"]


def test_thread_resumes_in_the_handler_and_not_in_the_node():
    flaky = failing(OSError("handler"))

    def handle(state, runtime, error: NodeError):
        answer = interrupt("Give up?")
        flaky(state, runtime)
        return {"log": [answer, str(error.error)]}

    builder = single(failing(KeyError("node")), error_handler=handle)
    graph = builder.add_node("b", asks("b?")).add_edge(START, "b").compile(InMemorySaver())
    first, second = graph.invoke({}, thread())["__interrupt__"]
    with pytest.raises(OSError, match="handler"):
        graph.invoke(Command(resume={first.id: "yes"}), thread())
    assert questions(graph.invoke(None, thread())) == ["b?"]
    output = graph.invoke(Command(resume={second.id: "b"}), thread())
    assert output == {"log": ["yes", "KeyError('node')", "b"]}


def test_defaults_apply_to_nodes_without_policies_of_their_own():
    builder = single(failing(ConnectionError())).add_edge("a", "b")
    builder.add_node("b", failing(ConnectionError()), retry_policy=RetryPolicy(max_attempts=1))
    builder.set_node_defaults(retry_policy=AT_ONCE).set_node_defaults(error_handler=logs("handled"))
    assert builder.compile().invoke({}) == {"log": [2, "handled"]}


async def test_cache_gives_back_writes_and_routing_until_it_is_cleared():
    calls = []

    def node(state):
        calls.append(state["value"])
        return Command(update={"log": ["a"]}, goto="b")

    builder = single(node, cache_policy=CachePolicy()).add_node("b", logs("b"))
    graph = builder.compile(cache=InMemoryCache())
    for value in (1, 2):
        await graph.ainvoke({"value": value})
    assert [chunk async for chunk in graph.astream({"value": 1})] == [
        {"a": {"log": ["a"]}, "__metadata__": {"cached": True}},
        {"b": {"log": ["b"]}},
    ]
    assert calls == [1, 2]
    await graph.aclear_cache(["a"])
    await graph.ainvoke({"value": 1})
    assert calls == [1, 2, 1]


def test_one_threads_answer_is_not_cached_for_another():
    builder = single(asks("Sure?"), cache_policy=CachePolicy())
    graph = builder.compile(InMemorySaver(), cache=InMemoryCache())
    graph.invoke({}, thread(1))
    graph.invoke(Command(resume="yes"), thread(1))
    assert questions(graph.invoke({}, thread(2))) == ["Sure?"]


def drains(state, runtime):
    runtime.control.request_drain("deploy")
    return {"log": ["drains"]}


@pytest.mark.parametrize(("durability", "stops_inside"), [("sync", True), ("exit", False)])
def test_drain_stops_a_subgraph_only_if_it_can_continue(durability, stops_inside):
    inner = chain(a=drains, b=logs("b")).compile()
    graph = chain(inner=inner, c=logs("c")).compile(InMemorySaver())
    with pytest.raises(GraphDrained, match="deploy"):
        graph.invoke({}, thread(), control=RunControl(), durability=durability)
    assert graph.get_state(thread()).next == (("inner",) if stops_inside else ("c",))
    assert graph.invoke(None, thread()) == {"log": ["drains", "b", "c"]}


def test_drain_in_the_last_step_lets_the_run_end():
    assert single(drains).compile().invoke({}) == {"log": ["drains"]}


def test_drain_of_a_graph_inside_a_task_reaches_the_caller():
    inner = chain(a=drains, b=logs("b")).compile()
    run = task(lambda: inner.invoke({}))
    graph = single(lambda state: run().result()).compile(InMemorySaver())
    with pytest.raises(GraphDrained):
        graph.invoke({}, thread())
    assert graph.invoke(None, thread()) == {"log": ["drains", "b"]}
