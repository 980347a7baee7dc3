"""Cancellation, concurrency and memory. Each docstring is a promise."""

import asyncio
import gc
import weakref

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END
from surestep.types import Command
from tests.support.promises import Box, Log, in_sequence, logs, run, thread


def test_repeated_cancellation_stops_running_nodes():
    """Cancelling a stream stops its nodes, even when cancellation repeats during clean-up."""
    ticks = []

    async def main():
        started = asyncio.Event()

        async def poll(state):
            started.set()
            for _ in range(200):
                ticks.append(None)
                await asyncio.sleep(0.005)

        graph = in_sequence(Log, child=in_sequence(Log, poll=poll).compile()).compile()

        async def consume():
            async for _ in graph.astream({}, subgraphs=True):
                pass

        consumer = asyncio.create_task(consume())
        await started.wait()
        while not consumer.done():  # as a web server's cancel scope does on disconnect
            consumer.cancel()
            await asyncio.sleep(0)
        await asyncio.sleep(0.05)
        settled = len(ticks)
        await asyncio.sleep(0.1)
        assert len(ticks) == settled < 200

    run(main())


def test_cancelled_run_keeps_its_finished_steps():
    """After a cancellation, finished steps stay saved and a resume runs only the rest."""

    async def main():
        started = asyncio.Event()

        async def upload(state):
            if not started.is_set():
                started.set()
                await asyncio.sleep(5)
            return {"log": ["upload"]}

        graph = in_sequence(Log, render=logs("render"), upload=upload).compile(InMemorySaver())
        running = asyncio.create_task(graph.ainvoke({}, thread()))
        await started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

        snapshot = await graph.aget_state(thread())
        assert (snapshot.values, snapshot.next) == ({"log": ["render"]}, ("upload",))
        assert await graph.ainvoke(None, thread()) == {"log": ["render", "upload"]}

    run(main())


def test_overlapping_runs_on_one_thread_lose_nothing():
    """Overlapping runs or resumes on one thread act as if made in turn, or the extra one fails."""

    async def reply(state):
        await asyncio.sleep(0.05)
        return {"log": [f"re: {state['log'][-1]}"]}

    graph = in_sequence(Log, reply=reply).compile(InMemorySaver())

    async def main():
        runs = [graph.ainvoke({"log": [text]}, thread()) for text in ("hello", "again")]
        results = await asyncio.gather(*runs, return_exceptions=True)
        return results, (await graph.aget_state(thread())).values["log"]

    results, saved = run(main())
    accepted = [t for t, r in zip(("hello", "again"), results) if not isinstance(r, BaseException)]
    assert accepted
    assert sorted(saved) == sorted(accepted + [f"re: {text}" for text in accepted])


def test_unsaved_checkpoints_do_not_pile_up():
    """With a slow checkpointer, a run gets only a bounded number of steps ahead of it."""
    saved_steps, leads = [0], []

    class SlowSaver(InMemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            saved_steps.append(metadata["step"])
            return super().put(config, checkpoint, metadata, new_versions)

        async def aput(self, config, checkpoint, metadata, new_versions):
            await asyncio.sleep(0.006)
            return self.put(config, checkpoint, metadata, new_versions)

    async def count(state):
        leads.append(state["value"] - max(saved_steps))
        done = state["value"] == 100
        return Command(update={"value": state["value"] + 1}, goto=END if done else "count")

    graph = in_sequence(Box, count=count).compile(SlowSaver())
    assert run(graph.ainvoke({"value": 1}, {**thread(), "recursion_limit": 200})) == {"value": 101}
    assert max(leads) <= 32


def test_finished_run_does_not_keep_its_state_alive():
    """A graph without a checkpointer holds on to nothing from its finished runs."""

    class Payload:
        pass

    graph = in_sequence(Box, echo=lambda state: {"value": state["value"]}).compile()
    references = []
    for _ in range(5):
        payload = Payload()
        references.append(weakref.ref(payload))
        graph.invoke({"value": payload})
    del payload
    gc.collect()

    assert [reference() for reference in references] == [None] * 5
