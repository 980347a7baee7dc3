"""What ties a subgraph to its parent's run: limits, stopping, and being known again."""

import asyncio
import threading
import time

import pytest

from surestep._langchain.context import current_attempt
from surestep._storage.ownership import owner_of
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphRecursionError, RunInterruptedError
from surestep.graph import START, StateGraph
from surestep.types import Command, TimeoutPolicy, interrupt
from tests.support.graphs import Log, chain, parallel, thread


def test_graphs_nest_a_hundred_deep_and_no_deeper():
    async def again(state):
        if state["value"]:
            # A task of its own gives each level a fresh stack.
            return await asyncio.create_task(graph.ainvoke({"value": state["value"] - 1}))

    graph = chain(again=again).compile()
    assert asyncio.run(graph.ainvoke({"value": 100}))["value"] == 0
    with pytest.raises(GraphRecursionError) as caught:
        asyncio.run(graph.ainvoke({"value": 101}))
    assert str(caught.value) == (
        "Graphs are nested more than 100 deep at node 'again'. "
        "Does a graph call itself without end?"
    )


class Crowd:
    """A sync node that waits until ``size`` of it run at once, and notes the most that did."""

    def __init__(self, size):
        self.size, self.inside, self.most = size, 0, 0
        self.lock, self.full = threading.Lock(), threading.Event()

    def __call__(self, state):
        with self.lock:
            self.inside += 1
            self.most = max(self.most, self.inside)
            if self.inside == self.size:
                self.full.set()
        assert self.full.wait(30)
        time.sleep(0.005)  # This gives one too many the time to come in.
        with self.lock:
            self.inside -= 1

    def graph(self, nodes):
        return parallel(**{f"n{number}": self for number in range(nodes)}).compile()


def test_max_concurrency_may_allow_more_sync_nodes_than_the_default():
    crowd = Crowd(65)
    asyncio.run(crowd.graph(66).ainvoke({}, {"max_concurrency": 65}))
    assert crowd.most == 65


def test_subgraphs_share_the_64_threads_of_their_event_loop():
    crowd = Crowd(64)
    asyncio.run(parallel(a=crowd.graph(40), b=crowd.graph(40)).compile().ainvoke({}))
    assert crowd.most == 64


def test_an_async_graph_in_a_sync_node_has_64_threads_of_its_own():
    crowd = Crowd(64)
    inner = crowd.graph(65)
    asyncio.run(chain(node=lambda state: asyncio.run(inner.ainvoke({}))).compile().ainvoke({}))
    assert crowd.most == 64


def test_a_subgraph_in_a_sync_node_takes_no_further_step_once_its_run_is_stopped():
    saver, reached = InMemorySaver(), []
    inner = chain(stop=lambda state: owner_of(saver, "t").stop(), next=reached.append).compile()
    with pytest.raises(RunInterruptedError):
        chain(node=lambda state: inner.invoke({})).compile(saver).invoke({}, thread())
    assert reached == []


def test_the_steps_of_a_subgraph_are_progress_for_its_idle_timeout():
    pytest.importorskip("langchain_core")

    async def fall_silent(state):
        current_attempt.get().scope.parent.attempt.watchdog.last_beat = 0

    async def listen(state):
        return {"value": current_attempt.get().scope.parent.attempt.watchdog.last_beat}

    inner = chain(fall_silent=fall_silent, listen=listen).compile()
    builder = StateGraph(Log).add_node("inner", inner, timeout=TimeoutPolicy(idle_timeout=600))
    assert asyncio.run(builder.add_edge(START, "inner").compile().ainvoke({}))["value"] > 0


@pytest.mark.parametrize("goes_back", [False, True])
@pytest.mark.parametrize("passes_on", [False, True])
def test_concurrent_calls_are_known_again_whatever_they_inherit(passes_on, goes_back):
    names = ["ann", "bob"]
    asker = chain(ask=lambda state: {"log": [interrupt(state["value"])]}).compile()

    async def node(state, config, runtime):
        inherited = {"config": config, "context": runtime.context} if passes_on else {}
        calls = [asker.ainvoke({"value": name}, **inherited) for name in names]
        outputs = await asyncio.gather(*calls, return_exceptions=True)
        for output in outputs:  # Both calls have ended, and one question is shown at a time.
            if isinstance(output, BaseException):
                raise output
        return {"value": {name: output["log"] for name, output in zip(names, outputs)}}

    graph = chain(node=node).compile(InMemorySaver())

    def run(input, request, **place):
        config = thread(request=request, **place)
        return asyncio.run(graph.ainvoke(input, config, context={"request": request}))

    def answer(output):
        return Command(resume={asked.id: asked.value.upper() for asked in output["__interrupt__"]})

    output, place = run({}, 0), {}
    if goes_back:
        place["checkpoint_id"] = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
        graph.update_state(thread(), {"log": ["moved on"]}, as_node="node")
    names.reverse()
    output = run(answer(output), 1, **place)
    output = run(answer(output), 2)
    assert output["value"] == {"ann": ["ANN"], "bob": ["BOB"]}
