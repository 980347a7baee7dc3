"""A thread that is stopped anywhere, or taken back to anywhere, ends as if it never had been."""

import asyncio
import threading
from contextlib import suppress
from itertools import count

import anyio
from hypothesis import assume, given
from hypothesis import strategies as st

from surestep.errors import GraphDrained
from surestep.runtime import RunControl
from tests.support.building import INPUT, Flaky
from tests.support.driving import Crash, Thread, examples, ways
from tests.support.model import Model
from tests.support.programs import programs

moments = st.lists(st.integers(0, 25), min_size=1, max_size=3)


def assert_recovers(thread, program):
    """The next turn is part of the check, since it shows what subgraphs remember."""
    first, second = Model(program).turns(2)
    assert thread.finish() == first[-1].values
    if thread.way.durability != "exit":
        assert thread.steps() == [(point.values, sorted(point.next)) for point in first]
    thread.send(INPUT)
    assert thread.finish() == second[-1].values


@examples(40)
@given(programs(), ways(), moments)
def test_a_crash_at_any_save_loses_and_repeats_no_update(program, way, moments):
    # Under "exit", a subgraph that remembers saves its turn before its parent does.
    assume(way.durability != "exit" or not any(graph.checkpointer for graph in program.walk()))
    Model(program).turns(2)
    with Thread(program, way) as thread:
        for saves in moments:
            thread.fuse.left = saves
            with suppress(Crash):
                thread.finish()
        thread.fuse.left = None
        assert_recovers(thread, program)


@examples(25)
@given(programs(without={"unsaved"}), ways(durability="sync"), moments)
def test_a_task_that_was_reported_done_never_starts_again(program, way, moments):
    Model(program).turns(1)
    done, repeated = set(), []

    def watch(action, task):
        if action == "Report" and task.outcome:
            done.add(task.id)
        elif action == "Start" and task.id in done:
            repeated.append(task.ns)

    with Thread(program, way) as thread:
        thread.watcher = watch
        for saves in [*moments, None]:
            thread.fuse.left = saves
            with suppress(Crash):
                thread.finish()
    assert done
    assert not repeated


@examples(30)
@given(programs(), ways(loop="asyncio") | ways(loop="trio"), moments, st.booleans())
def test_cancelling_at_any_moment_loses_and_repeats_no_update(program, way, moments, natively):
    Model(program).turns(2)

    async def cancel_at(moment):
        actions, home = count(), threading.current_thread()

        def watch(action, task):
            if threading.current_thread() is home and next(actions) == moment:
                cancel()

        thread.watcher = watch
        with anyio.CancelScope() as scope, suppress(Flaky):
            native = natively and way.loop == "asyncio"
            cancel = asyncio.current_task().cancel if native else scope.cancel
            await thread.graph.ainvoke(thread.next_input(), **thread.options())

    with Thread(program, way) as thread:
        for moment in moments:
            with suppress(asyncio.CancelledError):
                thread.wait(lambda moment=moment: cancel_at(moment))
        thread.watcher = None
        assert_recovers(thread, program)


@examples(25)
@given(programs(), ways(), moments, st.sampled_from(["updates", "custom", "values", "debug"]))
def test_closing_a_stream_early_loses_and_repeats_no_update(program, way, moments, mode):
    Model(program).turns(2)
    with Thread(program, way) as thread:
        for chunks in moments:
            with suppress(Flaky):
                limit = chunks // 2 + 1
                thread.stream(thread.next_input(), limit=limit, stream_mode=mode, subgraphs=True)
        assert_recovers(thread, program)


@examples(20)
@given(programs(), ways(), moments)
def test_draining_at_any_moment_loses_and_repeats_no_update(program, way, moments):
    Model(program).turns(2)

    def drain_at(moment):
        actions, thread.control = count(), RunControl()
        thread.watcher = lambda *_: next(actions) == moment and thread.control.request_drain()
        with suppress(GraphDrained):
            thread.finish()

    with Thread(program, way) as thread:
        for moment in moments:
            drain_at(moment)
        thread.watcher = thread.control = None
        assert_recovers(thread, program)


def replayable(saver):
    """Under "exit", a subgraph may have stopped in a step of its parent that was never stored."""
    every = list(saver.list(None))[::-1]
    ids = {saved.checkpoint["id"] for saved in every}
    return [saved for saved in every if ids.issuperset(saved.metadata["parents"].values())]


@examples(40)
@given(programs(), ways(), st.lists(st.integers(0, 60), min_size=1, max_size=2), st.booleans())
def test_replay_from_any_checkpoint_ends_the_same(program, way, choices, nested):
    first, second = Model(program).turns(2)
    with Thread(program, way) as thread:
        thread.finish()
        for choice in choices:
            past = thread.history()
            saved = [s.config for s in (replayable(thread.saver) if nested else past)]
            thread.send(None, at=saved[choice % len(saved)])
            assert thread.finish() == first[-1].values
            assert thread.history()[: len(past)] == past
        thread.send(INPUT)
        assert thread.finish() == second[-1].values
