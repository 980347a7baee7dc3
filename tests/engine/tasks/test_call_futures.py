"""The futures of ``@task`` calls, and what becomes of calls when their caller ends."""

import asyncio
import contextvars
import gc
import threading

import anyio
import pytest

from surestep._engine.settings import PROBE
from surestep._engine.tasks.calls import MAX_DEPTH, branch_out
from surestep._scheduling import BLOCKING, drive
from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_config
from surestep.errors import GraphRecursionError
from surestep.func import entrypoint, task
from surestep.nodes import in_parallel
from surestep.types import Command, RetryPolicy, interrupt
from tests.support.graphs import chain, questions, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
PATIENCE = 60


@task
def echo(value):
    return value


@task
async def async_echo(value):
    return value


def run(flow, input=0, config=None):
    return asyncio.run(flow.ainvoke(input, config))


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


def test_an_async_task_in_a_sync_run_is_refused():
    with pytest.raises(TypeError) as raised:
        entrypoint()(lambda input: async_echo(input)).invoke(0)
    assert str(raised.value) == (
        "In a sync context async tasks cannot be called, and 'async_echo' is async. "
        "Run the graph with ainvoke or astream."
    )


def test_a_branch_needs_a_running_task():
    with pytest.raises(RuntimeError, match=r"^A branch can be called only inside an entrypoint"):
        drive(branch_out(BLOCKING, None, [], []))


def test_tasks_nest_up_to_the_limit_and_no_deeper():
    @task
    async def descend(levels):
        return await descend(levels - 1) if levels > 1 else "bottom"

    @entrypoint()
    async def flow(levels):
        return await descend(levels)

    assert run(flow, MAX_DEPTH) == "bottom"
    with pytest.raises(GraphRecursionError) as raised:
        run(flow, MAX_DEPTH + 1)
    assert str(raised.value).startswith(
        "Tasks are nested more than 300 deep at 'descend'. Does it call itself without end?"
    )


def test_a_sync_run_inside_an_event_loop_gives_blocking_futures():
    async def main():
        return entrypoint()(lambda input: echo(input).result()).invoke("here")

    assert asyncio.run(main()) == "here"


def test_a_waiter_does_a_call_that_has_no_thread_unless_it_has_a_timeout():
    released = threading.Event()
    hold, whose = task(lambda: released.wait(PATIENCE)), task(lambda: threading.get_ident())

    @entrypoint()
    def flow(threads):
        for _ in range(threads):
            hold()
        waiting = whose()
        try:
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0)
            return waiting.result() == threading.get_ident()
        finally:
            released.set()

    assert flow.invoke(32) is True


def test_max_concurrency_can_give_calls_more_threads_than_usual():
    everyone = threading.Barrier(40, timeout=PATIENCE)
    meet = task(lambda: everyone.wait())

    @entrypoint()
    def flow(count):
        return sorted(future.result() for future in [meet() for _ in range(count)])

    assert flow.invoke(40, {"max_concurrency": 40}) == [*range(40)]


def test_on_trio_asking_for_a_result_too_early_does_not_block_the_loop():
    pytest.importorskip("trio")

    @entrypoint()
    async def flow(input):
        future = async_echo(input)
        with pytest.raises(TimeoutError):
            future.result()
        return await future, future.result()

    assert anyio.run(flow.ainvoke, 1, backend="trio") == (1, 1)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_async_task_sees_the_context_of_its_sync_caller(backend):
    pytest.importorskip(backend)
    user = contextvars.ContextVar("user", default=None)

    @task
    async def whoami():
        return user.get()

    @entrypoint()
    def flow(name):
        user.set(name)
        return whoami().result()

    assert anyio.run(flow.ainvoke, "ann", backend=backend) == "ann"


def test_a_sync_caller_can_cancel_an_async_task():
    began, stopped = threading.Event(), threading.Event()

    @task
    async def forever():
        try:
            began.set()
            await anyio.sleep_forever()
        finally:
            stopped.set()

    @entrypoint()
    def flow(input):
        future = forever()
        return began.wait(PATIENCE) and future.cancel() and stopped.wait(PATIENCE)

    assert run(flow) is True


def finishes_when_its_caller_raises(error, end):
    """Tell whether a call that is under way is left to finish, when ``end`` raises ``error``."""
    runs, finished = [], []

    @task
    async def slow():
        await turns()
        finished.append(True)

    @entrypoint(InMemorySaver())
    async def flow(input):
        if runs:
            slow()
        runs.append(None)
        end()

    run(flow, 0, thread())
    with pytest.raises(error):
        run(flow, Command(resume="not a number"), thread())
    return bool(finished)


def test_a_callers_failure_cancels_its_calls():
    assert not finishes_when_its_caller_raises(ValueError, lambda: int(interrupt("age?")))


def test_an_answer_of_the_wrong_type_lets_the_calls_finish():
    error = pytest.importorskip("pydantic").ValidationError
    assert finishes_when_its_caller_raises(error, lambda: interrupt("age?", response_schema=int))


def test_asyncio_does_not_warn_of_pauses_and_branch_errors_that_were_dealt_with():
    warnings = []

    async def fail(item):
        raise KeyError(item)

    async def node(state):
        with pytest.raises(KeyError):
            await in_parallel(fail, "ab", "ab", blocking=False)
        task(interrupt)("unawaited")

    async def main():
        gc.collect()
        asyncio.get_running_loop().set_exception_handler(lambda _, about: warnings.append(about))
        asked = questions(await chain(node=node).compile().ainvoke({}))
        await turns()
        gc.collect()
        return asked

    assert asyncio.run(main()) == ["unawaited"]
    assert warnings == []


def test_all_of_a_calls_early_writes_reach_the_state_though_it_is_not_repeated():
    @task
    def write():
        get_config()["configurable"]["__pregel_send"]([("log", [1]), ("log", [2])])

    def node(state):
        write().result()
        interrupt("?")

    graph = chain(node=node).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume=1), thread()) == {"log": [1, 2]}


@pytest.mark.parametrize("again_by", ["resume", "retry"])
def test_results_come_again_promptly_and_in_the_order_in_which_their_calls_ended(again_by):
    orders, quick_is_done = [], asyncio.Event()

    @task
    async def slow():
        await quick_is_done.wait()
        return "slow"

    @entrypoint(InMemorySaver(), retry_policy=AT_ONCE)
    async def flow(input):
        orders.append(order := [])
        futures = [slow(), async_echo("quick")]
        for future in futures:
            future.add_done_callback(lambda done: order.append(done.result()))
        if len(orders) > 1:
            await turns()
            return [*order]
        await futures[1]
        quick_is_done.set()
        await futures[0]
        if again_by == "retry":
            raise ConnectionError
        interrupt("?")

    result = run(flow, 0, thread())
    if again_by == "resume":
        result = run(flow, Command(resume=1), thread())
    assert result == orders[0] == ["quick", "slow"]


def test_each_stored_result_has_woken_its_waiter_before_the_next_is_given():
    @entrypoint(InMemorySaver())
    async def flow(input):
        first, second = async_echo(1), async_echo(2)
        await asyncio.wait_for(asyncio.gather(first), PATIENCE)
        was_done = second.done()
        interrupt("?")
        return was_done

    run(flow, 0, thread())
    assert run(flow, Command(resume=1), thread()) is False


def test_sync_code_has_a_stored_result_at_once():
    @entrypoint(InMemorySaver())
    def flow(input):
        was_done = echo(input).done()
        interrupt("?")
        return was_done

    flow.invoke(0, thread())
    assert flow.invoke(Command(resume=1), thread()) is True


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_result_is_stored_as_it_was_returned(durability):
    @entrypoint(InMemorySaver())
    def flow(input):
        items = task(lambda: ["made"])().result()
        items.append("added")
        interrupt("?")
        return items

    flow.invoke(0, thread(), durability=durability)
    assert flow.invoke(Command(resume=1), thread(), durability=durability) == ["made", "added"]


def test_a_tasks_retry_gets_a_result_as_it_was_returned():
    seen = []

    @task(retry_policy=AT_ONCE)
    def flaky():
        items = task(lambda: ["made"])().result()
        seen.append([*items])
        items.append("added")
        if len(seen) == 1:
            raise ConnectionError

    entrypoint()(lambda input: flaky().result()).invoke(0)
    assert seen == [["made"], ["made"]]


def test_a_probe_hears_of_a_failed_call_on_the_calls_scheduler():
    heard = []

    async def probe(action, subject, scheduler):
        if action == "Report" and subject.error:
            heard.append((subject.node.name, scheduler))

    fail = task(name="fail")(lambda: 1 / 0)
    flow = entrypoint()(lambda input: fail().exception() and None)
    flow.invoke(0, {"configurable": {PROBE: probe}})
    assert heard == [("fail", BLOCKING)]
