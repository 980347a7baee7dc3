"""Savers of other makes: sync only, slow, or failing."""

import threading
import time
from enum import StrEnum

import anyio
import pytest

from surestep.checkpoint.base import BaseCheckpointSaver
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import SerializationError
from surestep.graph import START, StateGraph
from surestep.types import Command, Overwrite, RetryPolicy
from tests.support.graphs import Log, asks, chain, logs, parallel, thread

DURABILITIES = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


class SyncOnly(BaseCheckpointSaver):
    """Speaks only the sync protocol, and calls ``before_write`` ahead of each write."""

    def __init__(self, before_write=lambda: None):
        super().__init__()
        self.inner, self.before_write = InMemorySaver(), before_write

    def get_tuple(self, config):
        return self.inner.get_tuple(config)

    def list(self, config, **options):
        return self.inner.list(config, **options)

    def put(self, *arguments):
        self.before_write()
        return self.inner.put(*arguments)

    def put_writes(self, *arguments):
        self.before_write()
        self.inner.put_writes(*arguments)


@DURABILITIES
async def test_sync_saver_serves_async_runs_off_the_event_loop(durability):
    threads = set()
    saver = SyncOnly(lambda: threads.add(threading.get_ident()))
    inner = chain(b=logs("b"), c=asks("Sure?")).compile()
    graph = parallel(a=logs("a"), inner=inner).compile(saver)
    await graph.ainvoke({}, thread(), durability=durability)
    chunks = graph.astream(Command(resume="c"), thread(), durability=durability)
    assert [chunk async for chunk in chunks][-1] == {"inner": {"log": ["b", "c"]}}
    latest, *_ = [snapshot async for snapshot in graph.aget_state_history(thread())]
    assert latest.values == {"log": ["a", "b", "c"]}
    assert threads and threading.get_ident() not in threads


@DURABILITIES
@pytest.mark.parametrize("failing_write", range(9))
def test_whichever_write_fails_the_error_comes_out_and_the_thread_recovers(
    durability, failing_write
):
    writes = []

    def flaky():
        writes.append(1)
        if len(writes) == failing_write + 1:
            raise OSError("disk full")

    graph = chain(a=logs("a"), inner=chain(b=logs("b")).compile()).compile(SyncOnly(flaky))
    try:
        graph.invoke({}, thread(), durability=durability)
    except OSError:
        assert len(writes) == failing_write + 1, "something was written after the failure"
        graph.invoke(None if graph.get_state(thread()).created_at else {}, thread())
    else:
        assert len(writes) <= failing_write, "the failure was swallowed"
    assert graph.get_state(thread()).values == {"log": ["a", "b"]}


def test_failed_save_inside_a_subgraph_is_not_for_the_nodes_policies():
    saver, handled = SyncOnly(), []

    def break_the_saver(state):
        saver.before_write = lambda: 1 / 0

    builder = StateGraph(Log).add_edge(START, "inner")
    builder.add_node(
        "inner",
        chain(a=break_the_saver).compile(),
        retry_policy=RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception),
        error_handler=handled.append,
    )
    with pytest.raises(ZeroDivisionError):
        builder.compile(saver).invoke({}, thread())
    assert handled == []


def test_update_that_could_not_be_saved_is_not_shown():
    saver = SyncOnly()

    def break_the_saver(state):
        saver.before_write = lambda: 1 / 0

    chunks = chain(a=break_the_saver).compile(saver).stream({}, thread())
    with pytest.raises(ZeroDivisionError):
        next(chunks)


@DURABILITIES
async def test_cancellation_during_a_save_waits_for_it(durability):
    ran, saving, go_on = [], threading.Event(), threading.Event()

    def slow():
        if ran:
            saving.set()
            go_on.wait(30)

    def node(state):
        ran.append("a")
        return {"log": ["a"]}

    graph = chain(a=node, b=logs("b")).compile(SyncOnly(slow))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: graph.ainvoke({}, thread(), durability=durability))
        await anyio.to_thread.run_sync(saving.wait, 30)
        group.cancel_scope.cancel()
        threading.Timer(0.02, go_on.set).start()
    assert go_on.is_set()
    assert await graph.ainvoke(None, thread()) == {"log": ["a", "b"]}
    assert ran == ["a"]


def test_items_that_a_node_changes_or_replaces_are_saved_anew():
    def tick(state):
        state["log"][0]["done"] = True
        return {"log": [state["log"][0]]}

    builder = chain(tick=tick, reverse=lambda state: {"log": Overwrite(state["log"][::-1])})
    graph = builder.compile(InMemorySaver())
    graph.invoke({"log": [{"done": False}, "other"]}, thread())
    done = {"done": True}
    assert [s.values["log"] for s in graph.get_state_history(thread(), limit=3)] == [
        [done, "other", done],
        [done, "other", done],
        [{"done": False}, "other"],
    ]


def test_value_that_cannot_be_stored_leaves_the_thread_usable():
    values = iter([object(), "storable"])
    inner = chain(a=lambda state: {"value": next(values)}).compile()
    graph = chain(inner=inner).compile(InMemorySaver())
    with pytest.raises(SerializationError, match="value"):
        graph.invoke({}, thread())
    assert graph.invoke(None, thread())["value"] == "storable"


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
async def test_a_subgraph_remembers_nothing_before_the_step_that_called_it_is_stored(method):
    class Lagging(SyncOnly):
        def put(self, config, checkpoint, metadata, versions):
            if config["configurable"]["checkpoint_ns"] == "middle|inner":
                for ns, id in metadata["parents"].items():
                    parents.append(self.get_tuple(thread(checkpoint_ns=ns, checkpoint_id=id)))
            else:
                time.sleep(0.02)
            return super().put(config, checkpoint, metadata, versions)

    parents = []
    middle = chain(inner=chain(a=logs("a")).compile(True)).compile()
    graph = chain(first=logs("first"), middle=middle).compile(Lagging())
    result = getattr(graph, method)({}, thread(), durability="async")
    assert (result if method == "invoke" else await result) == {"log": ["first", "a"]}
    assert parents and all(parents)


@pytest.mark.parametrize("make", [SyncOnly, lambda: SqliteSaver.from_conn_string(":memory:")])
async def test_an_async_node_may_block_on_a_subgraph_that_remembers_while_a_save_lags(make):
    middle = parallel(a=logs("a"), inner=chain(b=logs("b")).compile(True)).compile()

    async def blocks(state):
        await anyio.lowlevel.checkpoint()  # The save of the step before has now begun.
        return middle.invoke({})

    graph = chain(blocks=blocks).compile(make())
    assert await graph.ainvoke({}, thread(), durability="async") == {"log": ["a", "b"]}


async def test_a_builtin_saver_stores_the_calling_step_first_even_while_the_loop_is_blocked():
    saver = SqliteSaver.from_conn_string(":memory:")
    inner = chain(look=lambda state: {"log": [saver.get_tuple(thread()).metadata["step"]]})
    inner = inner.compile(True)

    async def blocks(state):
        return inner.invoke({}, durability="sync")

    graph = chain(blocks=blocks).compile(saver)
    assert await graph.ainvoke({}, thread(), durability="async") == {"log": [0]}


def test_a_label_may_be_named_by_an_enum():
    tenant = StrEnum("Label", "tenant").tenant
    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.invoke({}, {**thread(), "metadata": {tenant: "acme"}})
    assert graph.get_state(thread()).metadata["tenant"] == "acme"


def test_a_call_that_a_subgraph_remembers_is_not_made_again_under_exit():
    ran = []
    middle = chain(inner=chain(a=lambda state: ran.append("a")).compile(True)).compile()

    def call_and_ask(state):
        middle.invoke({})
        return asks("Sure?")(state)

    graph = chain(ask=call_and_ask).compile(InMemorySaver())
    graph.invoke({}, thread(), durability="exit")
    graph.invoke(Command(resume="yes"), thread(), durability="exit")
    assert ran == ["a"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_change_in_place_beside_a_question_outlives_the_pause(durability):
    def redact(state):
        state["log"][0]["text"] = "redacted"
        return {"log": ["done"]}

    graph = parallel(ask=asks("ok?"), redact=redact).compile(InMemorySaver())
    graph.invoke({"log": [{"text": "card"}]}, thread(), durability=durability)
    assert graph.get_state(thread()).values["log"] == [{"text": "redacted"}, "done"]
    resumed = graph.invoke(Command(resume="yes"), thread(), durability=durability)
    assert resumed["log"] == [{"text": "redacted"}, "yes", "done"]
