"""The calls of one message run at once, and each keeps its own questions and its result."""

import threading
from typing import TypedDict

import anyio
import pytest
from langchain_core.runnables import RunnableConfig

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.prebuilt import ToolNode, ToolRuntime
from surestep.types import Command, RetryPolicy, interrupt
from tests.support.scripted import asking, call, said

THREAD = {"configurable": {"thread_id": "1"}}


def graph_of(action, schema=MessagesState, saver=None, **options):
    builder = StateGraph(schema).add_node("tools", action, **options)
    return builder.add_edge(START, "tools").compile(saver)


def asked(result):
    return {question.value: question.id for question in result["__interrupt__"]}


class Payment(TypedDict):
    to: str


async def test_sync_and_async_tools_all_run_at_once():
    meeting, arrived = threading.Barrier(3, timeout=20), anyio.Event()
    loop_thread = threading.current_thread()

    def block():
        """Block."""
        meeting.wait()
        return "blocked"

    async def wait():
        """Wait."""
        await arrived.wait()
        return "waited"

    async def meet(runtime: ToolRuntime):
        """Meet."""
        assert threading.current_thread() is loop_thread
        await anyio.to_thread.run_sync(meeting.wait)
        arrived.set()
        return runtime.tool_call_id

    input = asking(call("wait", "1"), call("block", "2"), call("block", "3"), call("meet", "4"))

    result = await graph_of(ToolNode([block, wait, meet])).ainvoke(input)

    assert said(result)[1:] == ["waited", "blocked", "blocked", "4"]


@pytest.mark.parametrize("kind", ["sync", "async", "sync subgraph", "subgraph with config"])
async def test_each_answer_reaches_the_call_that_asked_and_nothing_is_paid_twice(kind):
    paid = []

    def settle(state):
        paid.append((state["to"], state["to"] == "nobody" or interrupt(state["to"])))

    subgraph = graph_of(settle, Payment)

    def pay(to: str, config: RunnableConfig):
        """Pay."""
        if kind == "sync":
            settle({"to": to})
        else:
            subgraph.invoke({"to": to}, config if "config" in kind else None)
        return to

    async def apay(to: str):
        """Pay."""
        settle({"to": to})
        return to

    tool = apay if kind == "async" else pay
    graph = graph_of(ToolNode([tool]), saver=InMemorySaver())
    calls = [call(tool.__name__, to, to=to) for to in ("ana", "nobody", "ben")]

    first = asked(await graph.ainvoke(asking(*calls), THREAD))
    second = asked(await graph.ainvoke(Command(resume={first["ben"]: "no"}), THREAD))
    result = await graph.ainvoke(Command(resume="yes"), THREAD)

    assert list(first) == ["ana", "ben"] and second == {"ana": first["ana"]}
    assert paid == [("nobody", True), ("ben", "no"), ("ana", "yes")]
    assert said(result)[1:] == ["ana", "nobody", "ben"]


@pytest.mark.parametrize("by", ["retry", "resume"])
def test_only_the_call_that_failed_runs_again(by):
    ran = []

    def fetch(page: int):
        """Fetch."""
        ran.append(page)
        if page == 2 and ran.count(2) == 1:
            raise ConnectionError
        return Command(update=None) if page == 0 else page

    input = asking(*(call("fetch", str(page), page=page) for page in range(3)))
    if by == "retry":
        policy = RetryPolicy(initial_interval=0, jitter=False)
        result = graph_of(ToolNode([fetch]), retry_policy=policy).invoke(input)
    else:
        graph = graph_of(ToolNode([fetch]), saver=InMemorySaver())
        with pytest.raises(ConnectionError):
            graph.invoke(input, THREAD)
        result = graph.invoke(None, THREAD)

    assert sorted(ran) == [0, 1, 2, 2]
    assert said(result)[1:] == ["1", "2"]


def test_a_node_that_invokes_a_tool_node_passes_its_own_config_on():
    def whose(config: RunnableConfig):
        """Say."""
        return config["configurable"]["user"]

    tools = ToolNode([whose])
    graph = graph_of(lambda state: tools.invoke(state, {"configurable": {"user": "ana"}}))

    assert said(graph.invoke(asking(call("whose", "1"), call("whose", "2"))))[1:] == ["ana"] * 2


async def test_a_tool_node_works_outside_a_graph():
    def double(n: int):
        """Double."""
        return n * 2

    calls = [call("double", "1", n=1), call("double", "2", n=2)]

    assert said(await ToolNode([double]).ainvoke(calls)) == ["2", "4"]


async def test_cancelling_a_run_cancels_its_async_tools():
    started, ended = anyio.Event(), []

    async def hang():
        """Hang."""
        started.set()
        try:
            await anyio.sleep(10)
        except anyio.get_cancelled_exc_class():
            ended.append("cancelled")
            raise

    async with anyio.create_task_group() as group:
        group.start_soon(graph_of(ToolNode([hang])).ainvoke, asking(call("hang")))
        await started.wait()
        group.cancel_scope.cancel()

    assert ended == ["cancelled"]


WAYS = {
    "invoke": lambda graph, input: graph.invoke(input, THREAD),
    "ainvoke": lambda graph, input: anyio.run(graph.ainvoke, input, THREAD),
}


@pytest.mark.parametrize("people", [["ann"], ["ann", "bob"]], ids=["one", "two"])
@pytest.mark.parametrize("resume", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("pause", WAYS.values(), ids=WAYS)
def test_answers_arrive_through_either_interface(pause, resume, people):
    def pay(to: str) -> str:
        """Pay."""
        return interrupt(f"Pay {to}?") + interrupt(f"Really {to}?")

    graph = graph_of(ToolNode([pay]), saver=InMemorySaver())
    result = pause(graph, asking(*(call("pay", to, to=to) for to in people)))
    for way in resume, pause:
        result = way(graph, Command(resume={id: text for text, id in asked(result).items()}))
    assert said(result)[1:] == [f"Pay {to}?Really {to}?" for to in people]
