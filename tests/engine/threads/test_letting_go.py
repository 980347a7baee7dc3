"""What a run stores as it lets go of its thread, and who hears if that fails."""

import asyncio
import operator
import threading
from contextlib import suppress
from typing import Annotated, TypedDict

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import ThreadBusyError
from surestep.graph import START, StateGraph
from surestep.types import Command, Overwrite, Send, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread


class Breakable(InMemorySaver):
    """Raises ``error`` at each write, while there is one."""

    error = None

    def put(self, *arguments):
        self.check()
        return super().put(*arguments)

    def put_writes(self, *arguments):
        self.check()
        return super().put_writes(*arguments)

    def check(self):
        if self.error:
            raise self.error


@pytest.mark.parametrize("ending", ["pause", "cancellation"])
async def test_change_in_place_by_a_finished_task_outlives_its_unfinished_step(tmp_path, ending):
    has_changed = anyio.Event()

    async def change(state):
        state["log"][0]["seen"] = state["value"]["seen"] = True
        has_changed.set()
        return {"log": ["changed"], "value": "replaced"}

    async def stop(state):
        await has_changed.wait()
        if ending == "cancellation":
            scope.cancel()
            await anyio.sleep_forever()
        return asks("ok?")(state)

    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = parallel(change=change, stop=stop).compile(saver)
        with anyio.CancelScope() as scope:
            await graph.ainvoke({"log": [{}], "value": {}}, thread())
        values = graph.get_state(thread()).values
    assert values == {"log": [{"seen": True}, "changed"], "value": "replaced"}


def test_change_in_place_to_an_array_outlives_its_unfinished_step():
    numpy = pytest.importorskip("numpy")

    class State(TypedDict):
        totals: Annotated[numpy.ndarray, operator.add]

    def change(state):
        state["totals"][0] = 10
        return {"totals": 1}

    def ask(state):
        interrupt("ok?")

    builder = parallel(State, change=change, ask=ask)
    graph = builder.compile(InMemorySaver())
    graph.invoke({"totals": numpy.array([0, 0])}, thread())
    assert graph.invoke(Command(resume="yes"), thread())["totals"].tolist() == [11, 1]


def test_call_that_another_has_overtaken_does_not_mistake_the_others_values_for_a_change():
    inner = parallel(write=asks("write?"), wait=asks("go on?")).compile(checkpointer=True)
    saver = InMemorySaver()
    builder = StateGraph(Log).add_node("call", lambda name: inner.invoke({"log": [name]}))
    builder.add_conditional_edges(START, lambda state: [Send("call", name) for name in "ab"])
    graph = builder.compile(saver)
    asked = graph.invoke({}, thread())["__interrupt__"]
    graph.invoke(Command(resume={q.id: "yes" for q in asked if q.value == "write?"}), thread())
    writes = [value for saved in saver.list(None) for _, _, value in saved.pending_writes]
    assert writes.count(["yes"]) == 2
    assert not any(isinstance(value, Overwrite) for value in writes)


def test_update_of_a_subgraph_that_could_not_be_saved_is_not_shown():
    saver, chunks = Breakable(), []

    def break_the_saver(state):
        saver.error = OSError("disk full")

    graph = chain(inner=chain(a=break_the_saver).compile()).compile(saver)
    with pytest.raises(OSError, match="disk full"):
        chunks.extend(graph.stream({}, thread(), subgraphs=True))
    assert chunks == []


@pytest.mark.parametrize(
    ("then", "raised"),
    [(logs("b"), OSError), (asks("ok?"), OSError), (lambda state: {}["key"], KeyError)],
    ids=["finishes", "pauses", "fails"],
)
def test_failed_save_that_a_node_hides_ends_the_run_unless_the_node_fails_too(then, raised):
    saver = Breakable()

    def hide(state):
        saver.error = OSError("disk full")
        with suppress(OSError):
            chain(a=logs("a")).compile().invoke({})
        saver.error = None
        return then(state)

    with pytest.raises(raised):
        chain(hide=hide).compile(saver).invoke({}, thread())


def test_thread_that_turns_out_to_be_lost_is_news_only_to_a_caller_who_is_still_there():
    saver = Breakable()
    saver.error = ThreadBusyError("t")
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    with pytest.raises(ThreadBusyError):
        graph.invoke({}, thread(), durability="exit")
    stream = graph.stream({}, thread(), durability="exit")
    next(stream)
    stream.close()


def test_closed_stream_that_has_lost_its_thread_does_not_print_its_last_update(capsys):
    saver, go_on = Breakable(), threading.Event()

    def slow(state, writer):
        writer("begun")
        assert go_on.wait(10)
        saver.error = ThreadBusyError("t")

    async def main():
        graph = chain(slow=slow).compile(saver)
        stream = graph.astream({}, thread(), stream_mode="custom", print_mode="updates")
        await anext(stream)
        closing = asyncio.ensure_future(stream.aclose())
        await anyio.wait_all_tasks_blocked()
        go_on.set()
        await closing

    asyncio.run(main())
    assert capsys.readouterr().out == ""
