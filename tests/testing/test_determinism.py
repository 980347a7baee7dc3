"""`check_determinism`: the orders that it takes, and what it must not mistake for a race."""

import asyncio
import io
import itertools
import random
import threading
import time
import uuid
from datetime import datetime
from functools import partial

import anyio
import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from surestep.cache.memory import InMemoryCache
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import InvalidUpdateError
from surestep.func import entrypoint, task
from surestep.graph import START, MessagesState
from surestep.prebuilt import ToolNode
from surestep.testing import acheck_determinism, check_determinism, check_recovery
from surestep.types import CachePolicy, Send, interrupt
from tests.support.graphs_to_check import wire


class Orders:
    """Nodes that note the order in which they run."""

    def __init__(self):
        self.runs = []

    def reset(self):
        self.runs.append([])

    def nodes(self, names):
        return {name: lambda state, name=name: self.runs[-1].append(name) for name in names}

    @property
    def seen(self):
        return {"".join(run) for run in self.runs}


def fan_out(count, node):
    graph = wire("work>END", work=node)
    return graph.add_conditional_edges(START, lambda s: [Send("work", n) for n in range(count)])


def test_few_tasks_run_in_every_order():
    orders = Orders()
    graph = wire("START>a,b,c>d", **orders.nodes("abcd")).compile()
    report = check_determinism(graph, {}, reset=orders.reset)
    assert orders.seen == {"".join(order) + "d" for order in itertools.permutations("abc")}
    assert (report.orders, report.exhaustive) == (6, True)


@pytest.mark.parametrize("called", [False, True])
def test_the_steps_of_subgraphs_are_interleaved(called):
    orders = Orders()
    left = wire("START>a>b", **orders.nodes("ab")).compile()
    right = wire("START>x>y", **orders.nodes("xy")).compile()
    graph = wire(
        "START>left,right", left=left, right=(lambda s: right.invoke({})) if called else right
    )
    assert check_determinism(graph.compile(), {}, reset=orders.reset).exhaustive
    assert orders.seen == {"abxy", "axby", "axyb", "xaby", "xayb", "xyab"}


def test_many_orders_are_sampled_and_always_the_same():
    def sample():
        orders = Orders()
        graph = wire("START>a,b,c,d,e,f", **orders.nodes("abcdef")).compile()
        report = check_determinism(graph, {}, reset=orders.reset, max_orders=8)
        assert (report.orders, report.exhaustive) == (8, False)
        return orders.runs[1:-1]  # the first and the last are all at once

    assert sample() == sample()


def test_a_race_among_many_tasks_is_narrowed_to_two():
    seen = []

    def work(number):
        seen.append(number)
        return {"out": 17 in seen} if number == 31 else None

    graph = fan_out(50, work).compile()

    with pytest.raises(AssertionError, match=r"When work\[31\] runs before work\[17\]") as failure:
        anyio.run(partial(acheck_determinism, graph, {}, reset=seen.clear))
    assert "replay=['work[31]']" in str(failure.value)
    with pytest.raises(AssertionError, match="is False"):
        check_determinism(graph, {}, reset=seen.clear, replay=["work[31]"])
    assert check_determinism(graph, {}, reset=seen.clear, replay=["work[2]"]).orders == 2
    with pytest.raises(ValueError, match="No task is called 'wrok'"):
        check_determinism(graph, {}, reset=seen.clear, replay=["wrok"])


def test_a_race_that_needs_one_order_of_three_is_found():
    seen = []
    nodes = {name: lambda state, name=name: seen.append(name) for name in "abc"}
    graph = wire("START>a,b,c>d", d=lambda s: {"out": seen == ["b", "c", "a"]}, **nodes)
    with pytest.raises(AssertionError, match=r"replay=\['b', 'c'\]"):
        check_determinism(graph.compile(), {}, reset=seen.clear)


def test_a_graph_with_nothing_parallel_has_one_order():
    ids = itertools.count()
    graph = wire("START>a>b", a=lambda state: {"a": next(ids)}).compile()
    assert check_determinism(graph, {}).orders == 1


def test_ids_clocks_and_chance_are_no_race():
    def noisy(state):
        now = datetime.now()
        entry = [uuid.uuid4(), f"done at {now}", now, time.time_ns(), int(time.time())]
        return {"log": [*entry, {uuid.uuid4().hex: 1}, {uuid.uuid4(), uuid.uuid4()}, object()]}

    def rolls(state):
        return {"out": random.Random().randrange(1000)}

    report = check_determinism(wire("START>a,b,c", a=noisy, b=noisy, c=rolls).compile(), {})
    assert {"state['log'][0]", "state['out']"} <= set(report.ignored)


def test_a_value_that_changes_once_is_no_race():
    calls = itertools.count()
    graph = wire("START>a,b", a=lambda state: {"a": f"minute {int(next(calls) > 2)}"})
    assert check_determinism(graph.compile(), {}).ignored == ("state['a']",)


def test_a_check_that_compared_nothing_does_not_pass():
    graph = wire("START>a,b", a=lambda state: {"a": uuid.uuid4().hex}).compile()
    for check in (check_determinism, check_recovery):
        with pytest.raises(AssertionError, match=r"(?s)compared nothing.*ignore=\['a'\]"):
            check(graph, {"kind": "input"})
        check(graph, {"kind": "input"}, ignore=["a"])


def test_a_race_that_shows_in_undisturbed_runs_is_not_taken_for_noise():
    def collect(state):
        found = random.SystemRandom().sample("abcdefgh", 8)  # as if in the order of finishing
        return {"out": {"id": uuid.uuid4(), "found": found}}

    with pytest.raises(AssertionError, match="the same values in different places"):
        check_determinism(wire("START>a,b", a=collect).compile(), {})


def test_ignored_keys_may_differ():
    numbers = itertools.count()
    graph = wire("START>a,b", a=lambda s: {"a": next(numbers)}, b=lambda s: {"b": next(numbers)})
    assert check_determinism(graph.compile(), {}, ignore=["a", "b"]).exhaustive


def test_a_race_after_an_answer_is_found():
    def grab(state):
        return {"log": [state["items"].pop()]}

    graph = wire("START>ask>a,b", ask=lambda s: {"items": interrupt("Which?")}, a=grab, b=grab)
    with pytest.raises(AssertionError, match="When b runs before a"):
        check_determinism(graph.compile(), {}, answers=[[1, 2]])


def test_the_graphs_own_saver_and_cache_are_left_alone():
    numbers = []

    def take(state):
        numbers.append(1)
        return {"log": [len(numbers)]}

    saver, cached = InMemorySaver(), (take, {"cache_policy": CachePolicy()})
    graph = wire("START>a,b", a=cached, b=cached).compile(saver, cache=InMemoryCache())
    with pytest.raises(AssertionError, match="depends on the order"):
        check_determinism(graph, {}, reset=numbers.clear)
    assert list(saver.list(None)) == []


def test_values_that_cannot_be_stored_or_copied_are_allowed_without_a_saver():
    input = {"a": threading.Lock(), "items": [1]}
    graph = wire("START>a,b>c", c=lambda state: state["items"].append(2)).compile()
    assert check_determinism(graph, input).exhaustive
    assert input["items"] == [1]


def test_an_error_in_every_order_is_raised_as_it_is():
    graph = wire("START>a,b", a=lambda s: {"out": 1}, b=lambda s: {"out": 2}).compile()
    with pytest.raises(InvalidUpdateError):
        check_determinism(graph, {})


def test_plain_data_of_the_nodes_is_put_back_before_each_run():
    class Desk:
        def __init__(self):
            self.queues = {"open": ["t1", "t2"]}

        def take(self, state):
            return {"log": [self.queues["open"].pop()]}

    desk = Desk()
    with pytest.raises(AssertionError, match=r"(?s)When b runs before a.*A run changes `Desk`"):
        check_determinism(wire("START>a,b", a=desk.take, b=desk.take).compile(), {})


def test_a_fake_that_runs_out_does_not_pass_in_silence():
    replies = io.StringIO("1\n1\n")
    graph = wire("START>a,b", a=lambda state: {"a": int(replies.readline())}).compile()
    with pytest.raises(AssertionError, match="use something up"):
        check_determinism(graph, {})


@pytest.mark.parametrize("limit", [1, 2])
async def test_max_concurrency_is_kept_and_cannot_deadlock(limit):
    running, peak = set(), []

    async def work(state, runtime):
        running.add(id := runtime.execution_info.task_id)
        await anyio.sleep(0)
        peak.append(len(running))
        running.remove(id)

    inner = wire("START>x,y", x=work, y=work).compile()
    graph = wire("START>a,b,c", a=inner, b=inner, c=work).compile()
    await acheck_determinism(graph, {}, config={"max_concurrency": limit}, max_orders=4)
    assert max(peak) <= limit


@pytest.mark.parametrize("config", [None, {"max_concurrency": 2}])
def test_more_tasks_than_threads(config):
    graph = fan_out(40, lambda number: {"log": [number]}).compile()
    assert check_determinism(graph, {}, config=config, max_orders=2).orders == 2


def test_threads_that_wait_for_each_other():
    barrier = threading.Barrier(2, timeout=30)

    def meet(state):
        barrier.wait()

    assert check_determinism(wire("START>a,b", a=meet, b=meet).compile(), {}).exhaustive


async def test_tasks_that_wait_for_each_other():
    def build():
        ready = anyio.Event()

        async def produce(state):
            ready.set()

        async def consume(state):
            await ready.wait()

        return wire("START>a,b", a=produce, b=consume).compile()

    assert (await acheck_determinism(build, {})).orders == 2


def test_a_sync_subgraph_that_blocks_the_event_loop():
    inner = wire("START>x,y").compile()

    async def blocking(state):
        inner.invoke({})

    async def other(state):
        await asyncio.sleep(0)

    graph = wire("START>a,b", a=blocking, b=other).compile()
    assert check_determinism(graph, {}, max_orders=2).orders == 2


async def test_the_sync_check_works_inside_an_async_test():
    async def take(state):
        await asyncio.sleep(0)
        return {"log": [state["items"].pop()]}

    with pytest.raises(AssertionError, match="When b runs before a"):
        check_determinism(wire("START>a,b", a=take, b=take).compile(), {"items": [1, 2]})


def test_parallel_calls_of_an_async_tool_are_reordered():
    seats = ["1A", "1B"]

    @tool
    async def book(name: str) -> str:
        """Book a seat."""
        return seats.pop()

    calls = [{"name": "book", "args": {"name": name}, "id": name} for name in ("Ana", "Ben")]
    graph = wire("START>tools", MessagesState, tools=ToolNode([book])).compile()
    with pytest.raises(AssertionError, match=r"(?s)tools\[1\] runs before.*`seats`"):
        check_determinism(graph, {"messages": [AIMessage("", tool_calls=calls)]})


async def test_async_tasks_of_an_entrypoint_are_reordered():
    arrivals = []

    @task
    async def visit(name):
        arrivals.append(name)

    @entrypoint()
    async def tour(names):
        for future in [visit(name) for name in names]:
            await future
        return list(arrivals)

    with pytest.raises(AssertionError, match=r"tour/visit\[1\] runs before tour/visit\[0\]"):
        await acheck_determinism(tour, "ab", reset=arrivals.clear)


@pytest.mark.parametrize(
    ("graph", "options", "phrase"),
    [
        (wire("START>a"), {}, r"Call its compile\(\) first"),
        (lambda: None, {}, "Expected a compiled graph"),
        (wire("START>a").compile(), {"answers": "yes"}, r"such as \['yes'\]"),
        (wire("START>a").compile(), {"answers": ["yes"]}, "asked 0 question"),
        (wire("START>a").compile(), {"ignore": "log"}, r"such as \['log'\]"),
        (wire("START>a").compile(), {"max_orders": 1}, "at least 2"),
    ],
)
def test_bad_arguments(graph, options, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        check_determinism(graph, {}, **options)
