"""What the loop does around a step's tasks, and what it tells those who watch it."""

from typing import Annotated, TypedDict
from uuid import uuid4

import anyio
import pytest

from surestep._engine.loop.run import Run
from surestep._engine.settings import PROBE
from surestep._scheduling import BLOCKING, drive
from surestep.callbacks import GraphCallbackHandler
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphInterrupt, InvalidUpdateError, SerializationError
from surestep.graph import END, START
from surestep.types import Command, Send, interrupt
from tests.support.graphs import asks, chain, logs, parallel, thread


async def test_a_lone_node_runs_in_the_callers_own_task():
    async def node(state):
        return {"value": anyio.get_current_task().id}

    assert (await chain(a=node).compile().ainvoke({}))["value"] == anyio.get_current_task().id


def test_a_lone_node_whose_result_was_stored_does_not_run_again():
    ran, failures = [], [OSError()]

    def flaky_sum(total, more):
        if failures:
            raise failures.pop()
        return total + more

    def node(state):
        ran.append("a")
        return {"total": 2}

    class Total(TypedDict):
        total: Annotated[int, flaky_sum]

    graph = chain(Total, a=node).compile(InMemorySaver())
    with pytest.raises(OSError):
        graph.invoke({}, thread())
    assert graph.invoke(None, thread())["total"] == 2
    assert ran == ["a"]


def extend_the_first(pages, more):
    """A reducer that works in place, at a depth that a shallow copy does not guard."""
    if not pages:
        return [more]
    pages[0].extend(more)
    return pages


class InPlace(TypedDict):
    log: Annotated[list, extend_the_first]


def test_routers_in_parallel_do_not_apply_a_write_twice():
    builder = parallel(InPlace, a=logs("a"), b=logs("b"))
    for name in "ab":
        builder.add_conditional_edges(name, lambda state: END)
    assert builder.compile().invoke({"log": ["input"]}) == {"log": [["input", "a", "b"]]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_write_is_not_stored_if_its_router_fails(durability):
    builder = chain(InPlace, a=logs("a")).add_conditional_edges("a", lambda state: 1 / 0)
    graph = builder.compile(InMemorySaver())
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"log": ["input"]}, thread(), durability=durability)
    assert graph.get_state(thread()).values == {"log": [["input"]]}


def test_a_merged_value_that_cannot_be_stored_is_reported_as_that():
    class Spoilt(TypedDict):
        log: Annotated[list, lambda old, new: [object()]]

    graph = chain(Spoilt, a=logs("a")).compile(InMemorySaver())
    with pytest.raises(SerializationError, match="log"):
        graph.invoke({}, thread())


def sends_beside(*targets):
    builder = parallel(fan=logs("fan"))
    for name in ("plain", "sent", "also_sent"):
        builder.add_node(name, logs(name))
    builder.add_node("after_plain", logs("after")).add_edge("plain", "after_plain")
    builder.add_node("after_sent", logs("after")).add_edge("sent", "after_sent")
    builder.add_conditional_edges("fan", lambda state: list(targets))
    graph = builder.compile(InMemorySaver(), interrupt_before=["after_plain", "after_sent"])
    graph.invoke({}, thread())
    return graph


@pytest.mark.parametrize(
    ("targets", "due"),
    [
        (["plain", Send("sent", {})], "after_plain"),
        ([Send("sent", {}), Send("sent", {})], "after_sent"),
    ],
)
def test_an_edit_speaks_for_the_last_plain_node_or_else_for_the_sends(targets, due):
    graph = sends_beside(*targets)
    graph.update_state(thread(), {"log": ["edit"]})
    assert graph.get_state(thread()).next == (due,)


def test_an_edit_after_sends_to_several_nodes_is_ambiguous():
    graph = sends_beside(Send("sent", {}), Send("also_sent", {}))
    with pytest.raises(InvalidUpdateError, match=r"\['also_sent', 'sent'\] ran last"):
        graph.update_state(thread(), {"log": ["edit"]})


def test_the_callers_config_overrides_that_of_a_graph_which_is_a_node():
    def read(state, config):
        return {"log": [config["configurable"][key] for key in ("both", "own")]}

    inner = chain(read=read).compile().with_config(configurable={"both": "inner", "own": "inner"})
    result = chain(inner=inner).compile().invoke({}, {"configurable": {"both": "caller"}})
    assert result == {"log": ["caller", "inner"]}


async def test_concurrent_subgraphs_are_known_by_their_input_when_they_come_in_another_order():
    inner = chain(ask=lambda state: {"log": [interrupt(state["value"])]}).compile()
    orders, results = [["x", "y"], ["y", "x"]], {}

    async def call(value, pauses):
        try:
            results[value] = await inner.ainvoke({"value": value})
        except GraphInterrupt as pause:
            pauses.append(pause)

    async def node(state):
        pauses = []
        for value in orders.pop(0):
            async with anyio.create_task_group() as group:
                group.start_soon(call, value, pauses)
        if pauses:
            raise ExceptionGroup("paused", pauses)

    graph = chain(node=node).compile(InMemorySaver())
    asked = (await graph.ainvoke({}, thread()))["__interrupt__"]
    await graph.ainvoke(Command(resume={q.id: f"for {q.value}" for q in asked}), thread())
    assert results == {v: {"value": v, "log": [f"for {v}"]} for v in "xy"}


class Probe:
    def __init__(self):
        self.actions, self.schedulers = [], set()

    async def __call__(self, action, subject, scheduler):
        about = subject.error if isinstance(subject, Run) else subject.node.name
        self.actions.append((action, about))
        self.schedulers.add(scheduler)


def test_a_probe_hears_of_each_action_and_of_how_the_run_ended():
    probe, error = Probe(), KeyError()

    def fail(state):
        raise error

    with pytest.raises(KeyError):
        chain(fail=fail).compile().invoke({}, thread(**{PROBE: probe}))
    assert probe.actions == [
        ("Open", None),
        ("Start", START),
        ("Finish", START),
        ("Report", START),
        ("Commit", None),
        ("Start", "fail"),
        ("Report", "fail"),
        ("Close", error),
    ]
    assert probe.schedulers == {BLOCKING}


def test_a_run_that_is_over_takes_no_pause_for_its_own():
    run = Run(chain(a=logs("a")).compile(), {}, None, BLOCKING)
    drive(run.proceed())
    assert drive(run.close(GraphInterrupt())) is False


class Listener(GraphCallbackHandler):
    def __init__(self):
        self.runs, self.events = [], []

    def on_chain_start(self, serialized, inputs, *, run_id, **details):
        self.runs.append(run_id)

    def on_interrupt(self, event):
        self.events.append(("pause", event.status))

    def on_resume(self, event):
        self.events.append(("resume", event.status))


@pytest.fixture
def listener():
    pytest.importorskip("langchain_core")
    return Listener()


def test_the_run_id_is_given_to_the_outermost_span_alone(listener):
    run_id = uuid4()
    graph = chain(inner=chain(a=logs("a")).compile()).compile()
    graph.invoke({}, {"run_id": run_id, "callbacks": [listener]})
    assert listener.runs[0] == run_id
    assert run_id not in listener.runs[1:]


def test_callbacks_are_told_which_kind_of_pause_it_is(listener):
    builder = chain(a=logs("a"), ask=asks("Go on?"), z=logs("z"))
    graph = builder.compile(InMemorySaver(), interrupt_after=["a"], interrupt_before=["z"])
    for input in ({}, None, Command(resume="yes")):
        graph.invoke(input, thread() | {"callbacks": [listener]})
    assert listener.events == [
        ("pause", "interrupt_after"),
        ("resume", "pending"),
        ("pause", "pending"),
        ("resume", "pending"),
        ("pause", "interrupt_before"),
    ]
