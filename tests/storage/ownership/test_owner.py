"""How a call of this process gets a thread, and loses it."""

from types import SimpleNamespace

import pytest

from surestep._scheduling import BLOCKING, drive
from surestep._storage.ownership import Owner, owner_of
from surestep.errors import RunInterruptedError, StorageError, ThreadBusyError
from tests.storage.ownership.simulation import Saver, on_loop

REASON = ThreadBusyError("t", "is wanted")
CANCELLED = "cancelled: Thread 't' is wanted."


def in_the_way_of(run):
    return drive(run.owner.try_to_own(BLOCKING))


def evict(run, **options):
    drive(run.owner.evict(BLOCKING, REASON, **options))


def test_savers_share_threads_only_if_they_have_one_scope(run):
    scope = object()
    original, copy = SimpleNamespace(ownership_scope=scope), SimpleNamespace(ownership_scope=scope)
    plain, another = object(), object()
    first, second = run(saver=original).start().owner, run(saver=plain).start().owner
    found = [owner_of(saver, "t") for saver in (original, copy, plain, another)]
    assert found == [first, first, second, None]


@pytest.mark.parametrize(("blocking", "trips"), [(True, 2), (False, 0)])
def test_only_a_saver_that_blocks_is_called_off_the_event_loop(run, database, blocking, trips):
    only = run(saver=Saver(database, blocking=blocking)).start()
    only.end()
    assert only.scheduler.trips == trips


@pytest.mark.parametrize("how", ["by itself", "cancelled", "stopped"])
def test_only_a_run_that_ends_by_itself_is_recorded_as_finished(run, database, how):
    only = run().start()
    only.cancelled = how == "cancelled"
    if how == "stopped":
        only.owner.stop()
    only.end()
    finished = only.owner.token if how == "by itself" else None
    assert (database["t"].token, database["t"].finished) == (None, finished)


def test_free_thread_is_kept_for_the_first_in_line(run):
    first, second, newcomer = run().queue(), run().queue(), run()
    assert [in_the_way_of(each) for each in (newcomer, second, first)] == [
        first.owner,
        first.owner,
        None,
    ]


def test_waiter_whose_event_loop_has_closed_is_passed_over(run, runner):
    on_loop(runner, run).queue()
    runner.close()
    assert in_the_way_of(run()) is None


def test_call_that_has_left_the_line_does_not_rejoin_it_by_losing_its_place(run):
    gone, waiter = run().queue().owner, run().queue().owner
    gone.leave_line()
    gone.lose_place()
    waiter.leave_line()
    waiter.lose_place()
    assert in_the_way_of(run()) is None


def test_next_in_line_is_woken_when_the_owner_or_a_waiter_leaves(run):
    present, line = run().start(), [run().queue().owner for _ in range(3)]
    present.end()
    assert [each.wakeup.is_set for each in line] == [True, False, False]
    line[0].leave_line()
    assert [each.wakeup.is_set for each in line] == [True, True, False]


def test_executing_run_is_stopped_once_and_frees_its_thread_itself(run, clock):
    executing = run().start()
    executing.owner.stop(REASON)
    executing.owner.stop()
    clock.sleep(1)
    assert executing.events == [CANCELLED]
    assert executing.owns
    with pytest.raises(ThreadBusyError, match="is wanted"):
        executing.rest()


def test_idle_stream_that_is_stopped_is_saved_and_freed_in_the_background(run, clock, database):
    stream = run().start().rest()
    stream.owner.stop()
    assert stream.events == []

    clock.sleep(0)
    assert (stream.events, stream.owns, database["t"].token) == (["saved"], False, None)
    with pytest.raises(RunInterruptedError, match="Thread 't' was taken"):
        stream.wake()


def test_idle_stream_is_evicted_once_and_may_write_no_more(run):
    stream = run().start().rest()

    async def save(scheduler):
        stream.events.append(f"saved while stopping: {stream.owner.stopping}")
        evict(stream)

    stream.save = save
    evict(stream)
    assert (stream.events, stream.owns) == (["saved while stopping: True"], False)
    assert not stream.owner.begin_release()


def test_executing_run_is_evicted_only_by_force_and_is_not_saved(run):
    executing = run().start()
    evict(executing)
    assert (executing.events, executing.owns) == ([], True)
    evict(executing, force=True)
    assert (executing.events, executing.owns) == ([CANCELLED], False)


def test_stream_that_is_ending_is_left_to_free_its_thread(run):
    stream = run().start().rest()
    assert stream.owner.begin_release()
    evict(stream)
    assert (stream.events, stream.owns) == ([], True)


def test_owner_that_stands_for_no_run_can_be_evicted(saver):
    owner = Owner(saver, "t")
    drive(owner.try_to_own(BLOCKING))
    drive(owner.evict(BLOCKING, REASON, force=True))
    assert owner_of(saver, "t") is None


def test_failure_to_save_an_evicted_stream_is_told_to_its_reader(run):
    async def save(scheduler):
        raise StorageError("The disk is full.")

    stream = run().start().rest()
    stream.save = save
    evict(stream)
    assert not stream.owns
    with pytest.raises(StorageError, match="The disk is full"):
        stream.wake()


def test_child_of_a_fork_neither_continues_nor_ends_its_parents_runs(run, process, database):
    stream = run().start().rest()
    process.become_child()
    with pytest.raises(ThreadBusyError) as caught:
        stream.wake()
    assert str(caught.value) == "Thread 't' is owned by the process that forked this."

    stream.end()
    assert database["t"].token == stream.owner.token


def test_child_of_a_fork_does_not_wait_for_its_parents_calls(run, process):
    saver = object()
    run(saver=saver).start()
    waiter = run(saver=saver).queue()
    process.become_child()
    assert in_the_way_of(run(saver=saver)) is None
    waiter.owner.leave_line()
