"""How a task ends, what that does to the tasks around it, and what is kept of it."""

import asyncio
import threading
from contextvars import copy_context
from dataclasses import dataclass

import anyio
import pytest

from surestep._engine.settings import PROBE
from surestep._scheduling import current_scheduler
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import NodeCancelledError
from surestep.func import entrypoint, task
from surestep.graph import END, START, StateGraph
from surestep.types import Command, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def idle(state):
    pass


def fail(state):
    raise KeyError("key")


async def test_probe_hears_each_task_start_finish_and_be_reported():
    heard = {"a": [], "b": []}

    async def probe(action, subject, scheduler):
        assert scheduler is current_scheduler()
        if node := getattr(subject, "node", None):
            heard.get(node.name, []).append(action)

    await parallel(a=idle, b=idle).compile().ainvoke({}, {"configurable": {PROBE: probe}})
    assert heard["a"] == heard["b"] == ["Start", "Finish", "Report"]


async def test_only_the_last_task_of_a_step_is_saved_with_the_next_checkpoint():
    graph = parallel(a=idle, b=idle, c=idle).compile(InMemorySaver())
    finished, step_when_reported = [], {}

    async def probe(action, subject, scheduler):
        if action == "Finish":
            finished.append(subject.node.name)
        elif action == "Report":
            step_when_reported[subject.node.name] = graph.get_state(thread()).metadata["step"]

    await graph.ainvoke({}, thread(**{PROBE: probe}))
    assert [step_when_reported[name] for name in finished[-3:]] == [0, 0, 1]


def test_stored_result_is_the_nodes_own_and_not_its_handlers():
    builder = parallel(ask=asks("ok?")).add_edge(START, "a")
    graph = builder.add_node("a", logs("a"), error_handler=logs("handled")).compile(InMemorySaver())
    graph.invoke({}, thread())
    repeated, _ = graph.stream(Command(resume="yes"), thread())
    assert repeated == {"a": {"log": ["a"]}, "__metadata__": {"cached": True}}


def test_error_that_takes_no_notes_comes_out_as_it_is():
    @dataclass(frozen=True)
    class Declined(Exception):
        reason: str

    def pay(state):
        raise Declined("no funds")

    with pytest.raises(Declined):
        chain(pay=pay).compile().invoke({})


@on_asyncio
async def test_node_that_raises_a_cancellation_of_its_own_is_named(anyio_backend):
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError) as raised:
        await chain(a=node).compile().ainvoke({})
    assert raised.value.node == "a"


def test_task_that_fails_and_then_pauses_no_longer_has_an_error():
    saver = InMemorySaver()
    with pytest.raises(KeyError):
        chain(a=fail).compile(saver).invoke({}, thread())
    mended = chain(a=asks("ok?")).compile(saver)
    mended.invoke(None, thread())
    (paused,) = mended.get_state(thread()).tasks
    assert (paused.error, paused.interrupts[0].value) == (None, "ok?")


def test_failure_later_in_a_subgraph_does_not_reopen_its_question():
    graph = chain(inner=chain(ask=asks("ok?"), fail=fail).compile()).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(KeyError):
        graph.invoke(Command(resume="yes"), thread())
    assert graph.get_state(thread()).interrupts == ()


@pytest.mark.parametrize("approved_task", ["returns", "asks again", "is acting"])
async def test_failure_spares_its_siblings_only_while_an_approved_one_is_acting(approved_task):
    has_begun, has_failed, finished = anyio.Event(), anyio.Event(), []

    async def approved(state):
        interrupt("ok?")
        has_begun.set()
        if approved_task == "asks again":
            interrupt("sure?")
        elif approved_task == "is acting":
            await bystander(state)

    async def bystander(state):
        await has_failed.wait()
        await anyio.wait_all_tasks_blocked()
        finished.append(1)

    async def failing(state):
        await has_begun.wait()
        has_failed.set()
        raise KeyError

    saver, unanswered = InMemorySaver(), asks("never answered")
    first = parallel(approved=approved, bystander=unanswered, failing=unanswered).compile(saver)
    asked, *_ = (await first.ainvoke({}, thread()))["__interrupt__"]
    graph = parallel(approved=approved, bystander=bystander, failing=failing).compile(saver)
    with pytest.raises(KeyError):
        await graph.ainvoke(Command(resume={asked.id: "yes"}), thread())
    assert len(finished) == (2 if approved_task == "is acting" else 0)


async def test_failure_of_a_node_cancels_its_calls():
    @task
    async def endless():
        await anyio.sleep_forever()

    async def node(state):
        endless()
        raise KeyError

    with anyio.fail_after(10), pytest.raises(KeyError):
        await chain(a=node).compile().ainvoke({})


def test_task_cannot_be_called_once_its_node_has_ended():
    contexts = []
    chain(a=lambda state: contexts.append(copy_context())).compile().invoke({})
    with pytest.raises(RuntimeError, match="only inside an entrypoint, a node or a task"):
        contexts[0].run(task(lambda: None))


def test_keyword_that_the_caller_gives_a_task_is_not_filled_in():
    sign = task(lambda text, writer: f"{text}, by {writer}")
    main = entrypoint()(lambda text: sign(text, writer="Ann").result())
    assert main.invoke("Poems") == "Poems, by Ann"


async def cancel_in_a_sync_node(build, result, **options):
    """Cancel a run of ``build(node)`` while the node is in its thread."""
    loop, has_begun, go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def node(state):
        loop.call_soon_threadsafe(has_begun.set)
        assert go_on.wait(10)
        return result

    graph = build(node).compile(InMemorySaver())
    run = asyncio.create_task(graph.ainvoke({}, thread(), **options))
    await has_begun.wait()
    run.cancel()
    await anyio.wait_all_tasks_blocked()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await run
    return graph


@on_asyncio
async def test_cancelled_sync_node_is_routed_saved_and_shown(anyio_backend, capsys):
    async def router(state):
        return state["value"]

    def build(node):
        return chain(a=node).add_node("b", logs("b")).add_conditional_edges("a", router)

    graph = await cancel_in_a_sync_node(build, {"value": "b"}, print_mode="updates")
    assert "{'a': {'value': 'b'}}" in capsys.readouterr().out
    assert await graph.ainvoke(None, thread()) == {"log": ["b"], "value": "b"}


@on_asyncio
async def test_cancelled_sync_node_that_leaves_for_the_parent_is_not_routed(anyio_backend):
    routed = []

    async def router(state):
        routed.append(state)
        return END

    def build(node):
        inner = StateGraph(Log).add_node("a", node).add_edge(START, "a")
        return chain(inner=inner.add_conditional_edges("a", router).compile())

    leave = Command(graph=Command.PARENT, update={"log": ["left"]})
    graph = await cancel_in_a_sync_node(build, leave)
    assert await graph.ainvoke(None, thread()) == {"log": ["left"]}
    assert routed == []
