"""Entrypoints and tasks."""

import asyncio
import threading

import anyio
import pytest

from surestep.cache.memory import InMemoryCache
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphRecursionError, InvalidUpdateError, NodeTimeoutError
from surestep.func import entrypoint, task
from surestep.types import CachePolicy, Command, RetryPolicy, interrupt
from tests.support.graphs import asks, chain, questions, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


@task
def square(number):
    return number * number


@task
async def negate(number):
    await anyio.sleep(0)
    return -number


@task
def ask(question):
    return interrupt(question)


@task
def fail(reason):
    raise KeyError(reason)


def test_tasks_run_at_the_same_time():
    meet = task(threading.Barrier(3, timeout=30).wait)

    @entrypoint()
    def main(count):
        return sorted(future.result() for future in [meet() for _ in range(count)])

    assert main.invoke(3) == [0, 1, 2]


async def test_async_code_awaits_tasks_of_both_kinds():
    @task
    async def both(number):
        return await negate(await square(number))

    @entrypoint()
    async def main(number):
        future = both(number)
        return await future, future.result(), future.done()

    assert [chunk async for chunk in main.astream(3)] == [
        {"square": 9},
        {"negate": -9},
        {"both": -9},
        {"main": (-9, -9, True)},
    ]


async def test_sync_entrypoint_under_ainvoke():
    assert await entrypoint()(lambda number: square(number).result()).ainvoke(3) == 9


def test_tasks_nest_deeply():
    @task
    def depth(left):
        return left and depth(left - 1).result() + 1

    main = entrypoint()(lambda left: depth(left).result())
    assert main.invoke(150) == 150
    with pytest.raises(GraphRecursionError, match="Tasks are nested more than"):
        main.invoke(-1)


def test_paused_thread_shows_its_last_result():
    main = entrypoint(InMemorySaver())(lambda number: number or interrupt("Which?"))
    main.invoke(1, thread())
    assert questions(main.invoke(0, thread())) == ["Which?"]
    assert main.get_state(thread()).values == 1


def test_tasks_error_can_be_caught_and_is_shown():
    @entrypoint()
    def main(reason):
        try:
            fail(reason).result()
        except KeyError as error:
            return error.args

    assert main.invoke("why") == ("why",)
    ended = [chunk for chunk in main.stream("why", stream_mode="tasks") if "error" in chunk]
    assert [(c["name"], type(c["error"])) for c in ended] == [
        ("fail", KeyError),
        ("main", type(None)),
    ]


async def test_finished_tasks_are_not_repeated_after_a_failure():
    calls = []

    @task
    async def charge():
        calls.append("charge")

    @entrypoint(InMemorySaver())
    async def main(_):
        await charge()
        calls.append("main")
        return await (fail("once") if len(calls) == 2 else square(2))

    with pytest.raises(KeyError):
        await main.ainvoke(0, thread())
    assert "once" in (await main.aget_state(thread())).tasks[0].error
    assert await main.ainvoke(None, thread()) == 4
    assert calls == ["charge", "main", "main"]


def test_retry_gets_a_finished_tasks_result_as_it_was_returned():
    seen = []

    @entrypoint(retry_policy=AT_ONCE)
    def main(_):
        items = task(lambda: ["first"])().result()
        seen.append(items.copy())
        items.append("changed")
        if len(seen) < 3:
            raise ConnectionError

    main.invoke(0)
    assert seen == [["first"]] * 3


def test_parallel_tasks_each_get_their_own_answer():
    @entrypoint(InMemorySaver())
    def main(topics):
        return [future.result() for future in [ask(topic) for topic in topics]]

    first, second = main.invoke(["a", "b"], thread())["__interrupt__"]
    assert questions(main.invoke(Command(resume={second.id: "B"}), thread())) == ["a"]
    assert main.get_state(thread()).interrupts == (first,)
    assert main.invoke(Command(resume="A"), thread()) == ["A", "B"]


def test_question_of_a_task_that_nobody_waits_for_still_pauses():
    @entrypoint(InMemorySaver())
    def main(topic):
        ask(topic)
        return "done"

    assert questions(main.invoke("a", thread())) == ["a"]
    assert main.invoke(Command(resume="A"), thread()) == "done"


def test_graph_inside_a_task_pauses_under_its_callers_namespace():
    inner = chain(a=asks("sure?")).compile()
    run = task(name="run")(lambda: inner.invoke({}))

    @entrypoint(InMemorySaver())
    def main(_):
        return run().result()

    namespace, _ = next(iter(main.stream(0, thread(), subgraphs=True)))
    assert [part.partition(":")[0] for part in namespace] == ["main", "run"]
    assert main.invoke(Command(resume="yes"), thread()) == {"log": ["yes"]}


def test_previous_is_what_was_saved_and_can_be_edited():
    @entrypoint(InMemorySaver())
    def total(number, *, previous):
        return entrypoint.final(value=previous, save=(previous or 0) + number)

    assert [total.invoke(number, thread()) for number in (1, 2, 3)] == [None, 1, 3]
    assert total.get_state(thread()).values == 3
    total.update_state(thread(), 50)
    assert total.invoke(1, thread()) == 50


def test_nodes_call_tasks_and_entrypoints_are_nodes():
    inner = entrypoint()(lambda state: {"value": square(state["value"]).result()})
    graph = chain(a=lambda state: {"value": square(2).result()}, b=inner).compile()
    assert list(graph.stream({})) == [{"square": 4}, {"a": {"value": 4}}, {"b": {"value": 16}}]


def test_entrypoint_steers_its_parent():
    inner = entrypoint()(lambda state: Command(graph=Command.PARENT, update={"value": 1}))
    assert chain(a=inner).compile().invoke({})["value"] == 1


def test_methods_are_tasks_and_given_arguments_beat_injected_ones():
    class Shop:
        @task
        def where(self, store, runtime):
            return store, runtime.context

    main = entrypoint()(lambda name: Shop().where(name).result())
    assert main.invoke("corner", context="town") == ("corner", "town")


def test_cached_task():
    calls, cache = [], InMemoryCache()

    @task(cache_policy=CachePolicy())
    def look_up(word):
        calls.append(word)
        return word.upper()

    main = entrypoint(cache=cache)(lambda words: [look_up(word).result() for word in words])
    assert main.invoke("aba") == ["A", "B", "A"]
    look_up.clear_cache(cache)
    main.invoke("a")
    assert calls == ["a", "b", "a"]


async def test_tasks_timeout_and_retries():
    attempts = []

    @task(timeout=0.01, retry_policy=AT_ONCE)
    async def hang():
        attempts.append(1)
        await anyio.sleep_forever()

    @entrypoint()
    async def main(_):
        await hang()

    with pytest.raises(NodeTimeoutError, match="'hang'"):
        await main.ainvoke(0)
    assert 1 <= len(attempts) <= 3  # an attempt may time out before it has begun


def test_futures_work_with_asyncio_and_cancelling_one_stops_its_task():
    @task
    async def hang():
        await asyncio.Event().wait()

    @entrypoint()
    async def main(_):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang(), 0.01)
        hang().cancel()
        return await asyncio.gather(negate(1), square(2))

    assert asyncio.run(asyncio.wait_for(main.ainvoke(0), 10)) == [-1, 4]


def test_mistakes():
    def generator(_):
        yield

    with pytest.raises(RuntimeError, match="'square' can be called only inside"):
        square(2)
    with pytest.raises(TypeError, match="'negate' is async"):
        entrypoint()(lambda number: negate(number).result()).invoke(1)
    with pytest.raises(InvalidUpdateError, match="Expected dict"):
        chain(a=lambda state: square(2)).compile().invoke({})
    with pytest.raises(TypeError, match="with parentheses"):
        entrypoint(generator)
    with pytest.raises(NotImplementedError, match="Generators"):
        entrypoint()(generator)
    with pytest.raises(ValueError, match="at least one parameter"):
        entrypoint()(lambda: None)
    with pytest.raises(ValueError, match="only supported for async"):
        task(timeout=1)(lambda: None)


async def test_a_sync_entrypoint_can_call_async_tasks_in_an_async_run():
    ended = []

    @task
    async def inner(n):
        await anyio.sleep(0.01)
        ended.append(n)
        return 2 * n

    @task
    async def outer(n):
        return await inner(n) + 1

    @entrypoint()
    def flow(n):
        inner(0)
        return outer(n).result()

    assert await flow.ainvoke(3) == 7
    assert sorted(ended) == [0, 3]


@pytest.mark.parametrize("delays", [(0, 0), (0.05, 0), (0, 0.05)])
def test_concurrent_chains_of_tasks_get_their_own_results_again(delays):
    @task
    async def shout(text, delay):
        await asyncio.sleep(delay)
        return text + "!"

    async def thrice(text, delay):
        for _ in range(3):
            text = await shout(text, delay)
        return text

    @entrypoint(InMemorySaver())
    async def flow(input):
        results = await asyncio.gather(*map(thrice, "ab", delays))
        interrupt("go on?")
        return results

    config = {"configurable": {"thread_id": "1"}}
    asyncio.run(flow.ainvoke({}, config))
    assert asyncio.run(flow.ainvoke(Command(resume=1), config)) == ["a!!!", "b!!!"]


async def test_a_sync_task_does_not_wait_for_the_thread_of_its_caller():
    @task
    async def outer(n):
        return await task(lambda n: n + 1)(n)

    flow = entrypoint()(lambda n: outer(n).result())
    assert await flow.ainvoke(1, {"max_concurrency": 1}) == 2
