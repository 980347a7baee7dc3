"""How a stream's reader and its run keep pace, and who has the thread meanwhile."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
import pytest

from surestep._engine.loop.results import Reader
from surestep._engine.options import DEFAULTS
from surestep._engine.settings import PROBE
from surestep._scheduling import BLOCKING, drive
from surestep._storage.ownership import Lease, rule
from surestep._storage.ownership.owner import owner_of
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import EmptyInputError
from surestep.func import entrypoint, task
from tests.support.graphs import asks, chain, logs, parallel, thread


def test_a_step_that_cannot_speak_early_runs_in_the_readers_thread():
    graph = chain(a=lambda state: {"value": threading.get_ident()}).compile()
    assert list(graph.stream({})) == [{"a": {"value": threading.get_ident()}}]


def test_an_entrypoints_task_is_shown_while_the_entrypoint_goes_on():
    seen = threading.Event()

    @task
    def first():
        return "done"

    @entrypoint()
    def flow(_):
        first().result()
        return seen.wait(10)

    stream = flow.stream(0)
    assert next(stream) == {"first": "done"}
    seen.set()
    assert list(stream) == [{"flow": True}]


def test_a_reader_takes_all_of_a_steps_chunks_in_one_trip():
    graph = chain(a=logs("a")).compile()
    reader = Reader(graph, {"log": []}, None, BLOCKING, ["values", "updates"], DEFAULTS)
    trips = [[mode for mode, _ in drive(reader.take())] for _ in range(3)]
    assert trips == [["values"], ["updates", "values"], []]


def test_a_stream_that_cannot_open_says_why():
    with pytest.raises(EmptyInputError):
        next(chain(a=logs("a")).compile().stream(None))


def test_a_reader_that_took_nothing_has_no_run_to_end():
    actions = []

    async def probe(action, run, scheduler):
        actions.append(action)

    graph = chain(a=logs("a")).compile()
    drive(Reader(graph, {}, thread(**{PROBE: probe}), BLOCKING, "values", DEFAULTS).close())
    assert actions == []


def test_a_pause_shows_no_new_values_if_only_hidden_keys_were_written():
    graph = parallel(ask=asks("Go on?"), hidden=lambda state: {"value": 1}).compile(InMemorySaver())
    chunks = graph.stream({"log": []}, thread(), stream_mode="values", output_keys=["log"])
    assert [list(chunk) for chunk in chunks] == [["log"], ["log", "__interrupt__"]]


async def test_the_last_chunk_of_a_step_comes_only_when_the_run_is_idle():
    class Slow(InMemorySaver):
        async def aput(self, *arguments):
            for _ in range(10):
                await anyio.lowlevel.checkpoint()
            return self.put(*arguments)

    saver = Slow()
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    stream = graph.astream({}, thread(), stream_mode=["updates", "custom"], durability="async")
    async with aclosing(stream):
        assert await anext(stream) == ("updates", {"a": {"log": ["a"]}})
        assert owner_of(saver, "t").idle


def test_a_stream_that_has_been_asked_to_stop_tells_rivals_to_wait():
    saver = InMemorySaver()
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    reader = Reader(graph, {}, thread(), BLOCKING, "updates", DEFAULTS)
    drive(reader.take())
    assert not owner_of(saver, "t").stopping
    reader.ask_to_stop()
    assert owner_of(saver, "t").stopping
    drive(reader.close())


async def test_a_stream_that_rested_for_long_goes_on_if_nobody_took_its_thread(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(Lease, "may_have_lapsed", lambda self: True)
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = chain(a=logs("a"), b=logs("b")).compile(saver)
        assert [[*chunk] async for chunk in graph.astream({}, thread())] == [["a"], ["b"]]


def test_a_run_whose_coroutine_was_dropped_loses_its_thread_with_its_lease(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", 0)
    saver, hung = InMemorySaver(), []

    async def hang_once(state):
        if not hung:
            hung.append(True)
            await asyncio.Future()
        return {"log": ["done"]}

    async def main():
        graph = chain(a=hang_once).compile(saver)
        run = graph.ainvoke({}, thread())
        while not hung:
            run.send(None)
        run.close()  # This is what the garbage collector does.
        saver.lease = 0.005
        return await asyncio.wait_for(graph.ainvoke(None, thread()), 10)

    assert asyncio.run(main()) == {"log": ["done"]}


def test_the_reader_of_events_is_known_as_the_reader_of_their_run():
    pytest.importorskip("langchain_core")
    saver = InMemorySaver()

    async def wait(state):
        await asyncio.Future()

    async def main():
        graph = chain(a=logs("a"), wait=wait).compile(saver)
        async with aclosing(graph.astream_events({}, thread())) as events:
            async for event in events:
                if event["name"] == "wait":
                    return owner_of(saver, "t").activity.is_read_by_caller()

    assert asyncio.run(main())


def test_the_reader_is_known_in_a_worker_thread_through_a_runnable():
    passthrough = pytest.importorskip("langchain_core.runnables").RunnablePassthrough
    saver = InMemorySaver()
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)

    def read():
        stream = (passthrough() | graph).stream({}, thread())
        next(stream)
        is_known = owner_of(saver, "t").activity.is_read_by_caller()
        list(stream)
        return is_known

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(read).result()
