"""What is stored by when, under each durability, and in how many transactions."""

import sqlite3
import threading
from contextlib import closing
from typing import Annotated, TypedDict

import anyio
import pytest

from surestep._scheduling import current_scheduler
from surestep._storage.savers.row_session import RowSession
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import entrypoint
from surestep.graph import START
from surestep.types import Command, Send, interrupt
from tests.support.graphs import asks, chain, logs, thread

DURABILITIES = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


def history(graph):
    return list(graph.get_state_history(thread()))[::-1]


@pytest.fixture
def transactions(monkeypatch):
    """Notes each write of a built-in saver. An error that is put in ``failures`` fails the next."""

    class Transactions(list):
        failures = []

    made, write = Transactions(), RowSession.write

    def noting(session, rows):
        made.append(rows)
        if made.failures:
            raise made.failures.pop()
        write(session, rows)

    monkeypatch.setattr(RowSession, "write", noting)
    return made


def test_a_step_of_one_task_is_one_transaction_and_input_needs_none(transactions):
    graph = chain(a=logs("a"), b=logs("b")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert [s.metadata["source"] for s in history(graph)] == ["input", "loop", "loop", "loop"]
    assert len(transactions) == 3


def test_input_is_stored_before_it_is_shown():
    saver = InMemorySaver()
    for chunk in chain(a=logs("a")).compile(saver).stream({}, thread(), stream_mode="checkpoints"):
        assert saver.get_tuple(chunk["config"])


def test_input_is_stored_before_any_code_runs_on_it():
    saver = InMemorySaver()

    @entrypoint(saver)
    def flow(_):
        return [saved.metadata["source"] for saved in saver.list(thread())]

    assert flow.invoke(0, thread()) == ["input"]


def test_an_answer_is_stored_before_its_node_runs():
    saver = InMemorySaver()

    def ask(state):
        interrupt("Go on?")
        return {"log": [key for _, key, _ in saver.get_tuple(thread()).pending_writes]}

    graph = chain(ask=ask).compile(saver)
    graph.invoke({}, thread())
    assert "__resume__" in graph.invoke(Command(resume="yes"), thread())["log"]


def test_nothing_is_written_after_a_failed_write_even_if_a_node_swallows_it(transactions):
    inner = chain(a=logs("a")).compile()

    def careless(state):
        transactions.clear()
        transactions.failures.append(OSError("disk full"))
        with pytest.raises(OSError):
            inner.invoke({})

    with pytest.raises(OSError, match="disk full"):
        chain(careless=careless, b=logs("b")).compile(InMemorySaver()).invoke({}, thread())
    assert len(transactions) == 1


def test_a_subgraph_that_outlives_its_run_goes_on_unsaved(transactions):
    inner, streams = chain(a=logs("a"), b=logs("b")).compile(), []

    def leave_open(state):
        streams.append(inner.stream({}, stream_mode="updates"))
        next(streams[0])

    chain(leave_open=leave_open).compile(InMemorySaver()).invoke({}, thread())
    transactions.clear()
    assert list(streams[0]) == [{"b": {"log": ["b"]}}]
    assert transactions == []


@DURABILITIES
async def test_saving_in_memory_needs_no_worker_thread(durability, monkeypatch):
    async def node(state):
        return {"log": ["a"]}

    monkeypatch.setattr(type(current_scheduler()), "io", lambda *_: pytest.fail("It took a thread"))
    graph = chain(a=node).compile(InMemorySaver())
    await graph.ainvoke({}, thread(), durability=durability)
    assert await graph.ainvoke({}, thread(), durability=durability) == {"log": ["a", "a"]}


@pytest.mark.parametrize("streamed", [False, True])
def test_under_async_a_step_is_stored_as_it_was_while_the_next_one_runs(streamed):
    saving, merged, overlapped = threading.Event(), threading.Event(), []

    def extend_in_place(pages, more):
        if not pages:
            return [more]
        pages[0].extend(more)
        if more == ["b"]:
            merged.set()
        return pages

    class Late(InMemorySaver):
        def put(self, config, checkpoint, metadata, versions):
            if metadata["step"] == 0:
                saving.set()
            if metadata["step"] == 1:
                overlapped.append(merged.wait(10))
            return super().put(config, checkpoint, metadata, versions)

    class InPlace(TypedDict):
        log: Annotated[list, extend_in_place]

    def a(state):
        assert saving.wait(10)  # Otherwise this step could join the save of the one before.
        return {"log": ["a"]}

    graph = chain(InPlace, a=a, b=logs("b")).compile(Late())
    # A stream with nothing to show has no reason to rest between steps.
    mode = "custom" if streamed else "values"
    graph.invoke({}, thread(), durability="async", stream_mode=mode)
    assert overlapped == [True]
    assert [s.values["log"] for s in history(graph)[-2:]] == [[["a"]], [["a", "b"]]]


async def test_under_sync_a_step_is_stored_before_the_next_one_runs():
    class Slow(InMemorySaver):
        async def aput(self, *arguments):
            await anyio.lowlevel.checkpoint()
            return self.put(*arguments)

    async def look(state):
        saved = saver.get_tuple(thread())
        return {"value": saved and saved.metadata["step"]}

    saver = Slow()
    graph = chain(a=logs("a"), look=look).compile(saver)
    assert (await graph.ainvoke({}, thread(), durability="sync"))["value"] == 1


def test_under_exit_a_failed_subgraph_keeps_its_finished_steps():
    ran, failures = [], [OSError()]

    def flaky(state):
        if failures:
            raise failures.pop()

    inner = chain(a=lambda state: ran.append("a"), flaky=flaky).compile()
    graph = chain(inner=inner).compile(InMemorySaver())
    with pytest.raises(OSError):
        graph.invoke({}, thread(), durability="exit")
    graph.invoke(None, thread(), durability="exit")
    assert ran == ["a"]


def test_under_exit_no_checkpoint_has_a_parent_that_was_dropped():
    graph = chain(a=logs("a")).compile(InMemorySaver())
    chunks = graph.stream({}, thread(), stream_mode="checkpoints", durability="exit")
    shown = [(chunk["metadata"]["source"], chunk["parent_config"]) for chunk in chunks]
    assert shown == [("input", None), ("loop", None), ("loop", None)]
    assert [(s.metadata["source"], s.parent_config) for s in history(graph)] == [("loop", None)]


def test_under_exit_a_first_checkpoint_is_stored_with_a_null_parent(tmp_path):
    path = str(tmp_path / "threads.db")
    with SqliteSaver.from_conn_string(path) as saver:
        chain(a=logs("a")).compile(saver).invoke({}, thread(), durability="exit")
    with closing(sqlite3.connect(path)) as database:
        assert list(database.execute("SELECT parent_id FROM surestep_checkpoints")) == [(None,)]


def document():
    """Return a value so large that it is stored apart, and shared among checkpoints."""
    return {"text": "given", "body": [f"line {n:050}" for n in range(200)]}


def scribble(state):
    state["value"]["text"] = "changed"


@pytest.mark.parametrize("then", ["b", Send("b", {})], ids=["node", "send"])
def test_a_change_that_was_never_written_is_in_the_next_checkpoint(then):
    builder = chain(scribble=scribble).add_node("b", logs("b"))
    graph = builder.add_conditional_edges("scribble", lambda state: then).compile(InMemorySaver())
    graph.invoke({"value": document()}, thread())
    assert [s.values["value"]["text"] for s in history(graph)[1:]] == [
        "given",
        "changed",
        "changed",
    ]


@DURABILITIES
def test_a_change_that_was_never_written_is_stored_by_a_later_run_too(durability):
    graph = chain(scribble=scribble).compile(InMemorySaver())
    graph.update_state(thread(), {"value": document()}, as_node=START)
    graph.invoke(None, thread(), durability=durability)
    assert graph.get_state(thread()).values["value"]["text"] == "changed"


@DURABILITIES
def test_a_commands_update_counts_as_written_in_the_next_checkpoint(durability):
    saver = InMemorySaver()
    graph = chain(ask=asks("Go on?")).compile(saver)
    graph.invoke({}, thread())
    graph.invoke(Command(resume="yes", update={"value": 1}), thread(), durability=durability)
    assert sorted(saver.get(thread())["updated_channels"]) == ["log", "value"]
