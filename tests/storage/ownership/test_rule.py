"""What a call does when its thread has an owner: "One run for each thread" in docs/embedding.md."""

from types import SimpleNamespace

import pytest

from surestep._storage.ownership import if_busy_of, rule
from surestep.errors import RunInterruptedError, ThreadBusyError
from tests.storage.ownership.simulation import Remote, Saver, on_loop

BUSY = str(ThreadBusyError("t"))
INTERRUPTED = str(RunInterruptedError("t"))
TAKEN_OVER = (
    "Thread 't' was taken over by another call while this stream was not being read. "
    "Start a new stream to continue it."
)
NEEDS_LOOP = (
    "Thread 't' is busy with a run that needs this event loop, so a sync call cannot wait for it. "
    "Use the async form of the call."
)


def refusal(call, *args, **options):
    with pytest.raises(ThreadBusyError) as caught:
        call(*args, **options)
    return str(caught.value)


def at_next_poll(time):
    return pytest.approx(time + 0.05, abs=0.051)


def own(stream):
    stream.read_by_caller = True
    return stream


def test_if_busy_is_the_calls_or_else_the_savers_or_else_the_processs(monkeypatch):
    monkeypatch.delenv("SURESTEP_IF_BUSY", raising=False)
    assert if_busy_of(object()) == "raise"
    monkeypatch.setenv("SURESTEP_IF_BUSY", "wait")
    assert if_busy_of(object()) == "wait"
    saver = SimpleNamespace(if_busy="interrupt")
    assert (if_busy_of(saver), if_busy_of(saver, "raise")) == ("interrupt", "raise")


def test_free_thread_is_taken_at_once_and_from_nobody(run, clock):
    call = run()
    assert (call.acquire(), call.owns, clock.now) == (False, True, 0)


# The owner is in this process.


def test_live_owner_is_watched_for_a_second_before_a_call_is_refused(run, clock):
    present = run().start()
    assert refusal(run().acquire) == BUSY
    assert (clock.now, present.events) == (at_next_poll(1), [])


def test_call_is_refused_as_soon_as_the_owner_finishes(run, clock, database):
    present, call = run().start(), run()
    clock.at(0.3, present.end)
    assert (refusal(call.acquire), clock.now) == (BUSY, 0.3)

    call.end()
    assert database["t"].finished == present.owner.token


def test_call_that_waits_goes_ahead_as_soon_as_the_owner_finishes(run, clock, saver):
    saver.if_busy = "wait"
    present = run().start()
    clock.at(60, present.end)
    assert (run().acquire(), clock.now, present.events) == (False, 60, [])


def test_owner_that_was_cancelled_is_waited_for(run, clock):
    present = run().start()
    clock.at(0.9, lambda: setattr(present, "cancelled", True))
    clock.at(60, present.end)
    run().acquire()
    assert clock.now == 60


def test_call_that_interrupts_waits_for_the_owner_to_stop(run, clock):
    present = run().start()
    clock.at(60, present.end)
    assert (run().acquire("interrupt"), clock.now) == (False, 60)
    assert present.events == [f"cancelled: {INTERRUPTED}"]


def test_call_that_would_change_nothing_interrupts_nobody(run):
    present = run().start()
    assert refusal(run().acquire, "interrupt", changes_thread=False) == BUSY
    assert present.events == []


@pytest.mark.parametrize(
    ("saver", "lease"), [(SimpleNamespace(lease=3), 3), (object(), 10)], ids=["set", "default"]
)
def test_stream_that_nobody_reads_is_taken_over_when_its_lease_is_up(run, clock, saver, lease):
    stream = run(saver=saver).start().rest()
    run(saver=saver).acquire()
    assert (clock.now, stream.events) == (at_next_poll(lease), ["saved"])
    assert refusal(stream.wake) == TAKEN_OVER


@pytest.mark.parametrize(
    ("pause", "if_busy", "message"), [(10, "raise", TAKEN_OVER), (0, "interrupt", INTERRUPTED)]
)
def test_stream_of_another_saver_on_the_database_is_evicted_without_a_wait(
    run, clock, database, pause, if_busy, message
):
    stream = run(saver=Saver(database)).start().rest()
    clock.sleep(pause)
    run().acquire(if_busy)
    assert (clock.now, stream.events, refusal(stream.wake)) == (pause, ["saved"], message)


def test_run_whose_event_loop_has_closed_is_taken_over_at_once(run, runner, clock):
    stranded = on_loop(runner, run).start()
    runner.close()
    run().acquire()
    assert (clock.now, stranded.events) == (0, [f"cancelled: {TAKEN_OVER}"])


def test_call_waits_while_another_is_evicting_the_owner(run, clock):
    stream, call = run().start().rest(), run()

    class SlowDisk:
        def __await__(self):
            yield

    stream.save = lambda scheduler: SlowDisk()
    evicting = stream.owner.evict(stream.scheduler, RunInterruptedError("t"))
    evicting.send(None)
    clock.at(60, lambda: next(evicting.__await__(), None))
    call.acquire()
    assert clock.now == 60


def test_change_of_owner_is_a_sign_of_life(run, runner, clock):
    present, waiter = run().start(), on_loop(runner, run).queue()
    present.cancelled = True
    clock.at(0.5, present.end)
    clock.at(0.5, waiter.start)
    assert (refusal(run().acquire), clock.now) == (BUSY, at_next_poll(1))


# The owner is a stream that the caller is reading.


def test_reader_takes_over_from_its_stream_at_once_and_before_those_who_wait(run, clock):
    stream, call = own(run().start().rest()), run()
    run().queue()
    assert (call.acquire(), call.owns, clock.now) == (True, True, 0)
    assert refusal(stream.wake) == TAKEN_OVER


@pytest.mark.parametrize(("pausing", "events"), [(False, [f"cancelled: {TAKEN_OVER}"]), (True, [])])
def test_readers_stream_is_cancelled_in_mid_step_unless_it_is_pausing(run, clock, pausing, events):
    stream = own(run().start())
    stream.pausing = pausing
    clock.at(60, stream.end)
    assert (run().acquire(), clock.now, stream.events) == (True, 60, events)


@pytest.mark.parametrize("if_busy", ["raise", "wait", "interrupt"])
def test_reader_that_would_change_nothing_does_not_wait_for_itself(
    run, monkeypatch, clock, if_busy
):
    monkeypatch.setattr(rule, "GRACE", 0)
    stream = own(run().start().rest())
    assert refusal(run().acquire, if_busy, changes_thread=False) == BUSY
    assert (clock.now, stream.events) == (0, [])


def test_reader_that_would_change_nothing_may_wait_for_its_stream_to_end(run, clock):
    stream, successor = own(run().start()), run().queue()
    stream.cancelled = True

    def hand_over():
        stream.end()
        successor.owner.leave_line()
        successor.owner.join_line(successor.owner.wakeup, at_front=True)
        successor.start().owner.leave_line()

    clock.at(30, hand_over)
    clock.at(60, successor.end)
    assert (run().acquire("wait", changes_thread=False), clock.now) == (False, 60)


# The call is sync, and holds up the event loop that the owner needs.


@pytest.mark.parametrize("if_busy", ["raise", "wait"])
async def test_sync_call_cannot_wait_for_a_run_on_its_event_loop(run, clock, if_busy):
    run().start()
    assert (refusal(run().acquire, if_busy), clock.now) == (NEEDS_LOOP, 0)


@pytest.mark.parametrize(("if_busy", "cancelled"), [("interrupt", False), ("raise", True)])
async def test_sync_call_evicts_a_run_on_its_event_loop_that_is_to_stop(run, if_busy, cancelled):
    present, call = run().start(), run()
    present.cancelled = cancelled
    call.acquire(if_busy)
    assert (call.owns, present.events) == (True, [f"cancelled: {INTERRUPTED}"])


# The thread is free, but another call is ahead in line.


def test_waiter_that_can_run_keeps_its_place(run, clock):
    waiter = run().queue()
    clock.at(60, waiter.owner.leave_line)
    run().acquire("interrupt")
    assert clock.now == 60


def test_waiter_whose_event_loop_stands_still_goes_to_the_back_after_a_lease(run, runner, clock):
    waiter, call = on_loop(runner, run).queue(), run()
    call.acquire()
    assert clock.now == at_next_poll(10)

    call.end()
    assert waiter.owner.wakeup.is_set


@pytest.mark.parametrize("if_busy", ["raise", "wait"])
async def test_sync_call_cannot_wait_behind_a_call_on_its_event_loop(run, clock, if_busy):
    run().queue()
    assert (refusal(run().acquire, if_busy), clock.now) == (NEEDS_LOOP, 0)


@pytest.mark.parametrize(("if_busy", "cancelled"), [("interrupt", False), ("raise", True)])
async def test_sync_call_passes_a_waiter_on_its_event_loop_if_it_interrupts_or_that_is_cancelled(
    run, clock, if_busy, cancelled
):
    waiter, call = run().queue(), run()
    waiter.cancelled = cancelled
    call.acquire(if_busy)
    assert (call.owns, clock.now, waiter.events) == (True, 0, [])


# The owner is in another process.


def test_refused_call_claims_soon_and_then_every_tenth_of_a_second(run, clock, database):
    clock.at(0.4, Remote(database).finish)
    database.claims.clear()
    run().acquire("wait")
    assert database.claims == [0, 0.002, 0.006, 0.014, 0.03, 0.062, 0.126, 0.226, 0.326, 0.426]


def test_remote_owner_that_renews_keeps_its_thread(run, clock, database):
    Remote(database)
    assert refusal(run().acquire) == BUSY
    assert (clock.now, database.requests) == (at_next_poll(1), [])


def test_remote_owner_that_is_frozen_loses_its_thread_with_its_lease(run, clock, database):
    Remote(database, frozen=True)
    run().acquire()
    assert clock.now == at_next_poll(10)


def test_remote_owner_that_is_stopping_is_waited_for(run, clock, database):
    clock.at(60, Remote(database, stopping=True).stop)
    run().acquire()
    assert clock.now == at_next_poll(60)


def test_each_remote_owner_is_asked_once_to_stop(run, clock, database):
    owners = [Remote(database)]
    clock.at(5, owners[0].stop)
    clock.at(5, lambda: owners.append(Remote(database)))
    clock.at(9, lambda: owners[1].finish())
    run().acquire("interrupt")
    assert database.requests == [("t", each.token) for each in owners]
    assert clock.now == at_next_poll(9)


@pytest.mark.parametrize(
    ("first", "last", "is_refused"),
    [("finish", "stop", True), ("stop", "finish", True), ("stop", "stop", False)],
)
def test_call_is_refused_if_a_remote_owner_that_it_met_has_finished(
    run, clock, database, first, last, is_refused
):
    clock.at(0.3, getattr(Remote(database), first))
    clock.at(0.3, lambda: clock.at(0.6, getattr(Remote(database), last)))
    if is_refused:
        assert refusal(run().acquire) == BUSY
    else:
        run().acquire()
    assert clock.now == at_next_poll(0.6)
