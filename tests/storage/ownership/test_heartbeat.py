"""How a process keeps its leases, and gives them up."""

from contextvars import copy_context

import pytest

from surestep._storage.ownership import let_lapse
from surestep.errors import RunInterruptedError, StorageError, ThreadBusyError
from tests.storage.ownership.simulation import Database, Remote, Saver, on_loop, tenant

INTERRUPTED = f"cancelled: {RunInterruptedError('t')}"


@pytest.fixture
def beat_until(process, clock):
    """Lets the heartbeat work until some runs end, and it with them."""

    def beat_until(time, *runs):
        for each in runs:
            clock.at(time, each.end)
        process.beat()

    return beat_until


@pytest.mark.parametrize(
    ("lease", "runs", "beats"),
    [
        pytest.param(10, 2, [0.5, 1, 1.5], id="each half second"),
        pytest.param(1, 2, [0.25, 0.5, 0.75, 1, 1.25, 1.5], id="four times in a short lease"),
        pytest.param(10, 4000, [0.8, 1.6], id="a second for every 5,000 leases"),
    ],
)
def test_each_beat_renews_all_leases_at_once(run, database, beat_until, lease, runs, beats):
    saver, threads = Saver(database, lease), sorted(map(str, range(runs)))
    beat_until(1.7, *(run(thread_id, saver).start() for thread_id in threads))
    assert database.renewals == [(time, threads) for time in beats]


def test_run_that_is_over_within_a_beat_is_never_renewed(run, database, beat_until):
    beat_until(0.4, run().start())
    assert database.renewals == []


def test_heartbeat_starts_again_after_it_has_ended(run, database, beat_until):
    beat_until(0.7, run("a").start())
    beat_until(1.7, run("b").start())
    assert database.renewals == [(0.5, ["a"]), (1.5, ["b"])]


def test_each_database_and_length_of_lease_has_one_heartbeat(run, process, clock, database):
    savers = Saver(database), Saver(database), Saver(database, 5), Saver(Database(clock))
    counts = []
    for number, saver in enumerate(savers):
        run(str(number), saver).start()
        counts.append(len(process.heartbeats))
    assert counts == [1, 1, 2, 3]


def test_heartbeat_is_named_and_does_not_keep_the_process_alive(run, process):
    run().start()
    assert [(each.name, each.daemon) for each in process.heartbeats] == [
        ("surestep heartbeat", True)
    ]


def test_heartbeat_outlives_a_failure(run, clock, database, beat_until):
    database.failure = OSError("The network is down.")
    clock.at(0.7, lambda: setattr(database, "failure", None))
    beat_until(1.2, run().start())
    assert database["t"].sign == 1


def test_idle_stream_gains_no_time_and_is_left_out_once_its_lease_is_up(run, database, beat_until):
    beat_until(5, run(saver=Saver(database, 2)).start().rest())
    assert [time for time, _ in database.renewals] == [0.5, 1, 1.5]
    assert database["t"].sign == 0


def test_other_processes_are_told_of_a_run_that_is_ending(run, database, beat_until):
    ending, staying = run("ending").start(), run("staying").start()
    ending.cancelled = True
    beat_until(0.7, ending, staying)
    assert (database["ending"].stopping, database["staying"].stopping) == (True, False)


def test_run_hears_that_another_process_has_asked_it_to_stop(run, database, beat_until):
    asked, other = run().start(), run("other").start()
    database.ask_to_stop("t", asked.owner.token)
    beat_until(1.7, asked, other)
    assert (asked.events, other.events) == ([INTERRUPTED], [])


def test_locked_row_holds_up_no_other_lease(run, database, beat_until):
    database["locked"].locked = True
    beat_until(0.7, run("locked").start(), run("free").start())
    assert (database["locked"].sign, database["free"].sign) == (0, 0.5)


def test_lease_that_was_lost_is_tried_once_in_a_beat(run, database, beat_until):
    lost = run().start()
    database["t"].token = None
    beat_until(1.2, lost)
    assert database.renewals == [(0.5, ["t"]), (1, ["t"])]


def test_each_tenants_leases_are_renewed_in_its_own_tables(run, process, clock, database):
    rows = []
    for name in "ab":
        context = copy_context()
        context.run(tenant.set, name)
        for thread_id in name + "1", name + "2":
            started = context.run(run(thread_id).start)
            clock.at(0.7, started.end)
            rows.append(context.run(database.__getitem__, thread_id))
    process.beat()
    assert [row.sign for row in rows] == [0.5] * 4
    assert [len(threads) for _, threads in database.renewals] == [4, 2]


def test_run_whose_event_loop_has_closed_is_evicted(run, runner, process, database):
    stranded = on_loop(runner, run).start()
    runner.close()
    process.beat()
    assert (stranded.events, database["t"].token) == ([INTERRUPTED], None)


def test_idle_stream_may_be_read_on_after_its_event_loop_has_closed(
    run, runner, clock, database, beat_until
):
    stream = on_loop(runner, run).start().rest()
    runner.close()
    clock.at(3, stream.wake)
    beat_until(4.1, stream)
    assert (stream.events, database["t"].sign) == ([], 4)


@pytest.mark.parametrize(("pause", "renewals"), [(0, []), (5, []), (5.5, [(5.5, ["t"])])])
def test_stream_renews_at_once_if_over_half_its_lease_is_gone(
    run, clock, database, pause, renewals
):
    stream = run().start().rest()
    clock.sleep(pause)
    stream.wake()
    stream.rest().wake()
    assert database.renewals == renewals


def test_stream_that_renews_at_once_waits_for_a_locked_row(run, clock, database):
    stream = run().start().rest()
    database["t"].locked = True
    clock.sleep(60)
    stream.wake()
    assert database["t"].sign == 60


def test_stream_fails_if_another_process_took_its_thread(run, clock, database):
    stream = run().start().rest()
    clock.sleep(11)
    Remote(database)
    with pytest.raises(ThreadBusyError):
        stream.wake()


def test_chosen_leases_lapse_at_once_and_stay_so(run, database, beat_until):
    chosen, other = run("chosen").start().rest(), run("other").start().rest()
    let_lapse(lambda lease: lease.owner is chosen.owner)
    assert (database.has_lapsed("chosen"), database.has_lapsed("other")) == (True, False)

    beat_until(0.7, chosen, other)
    assert database.renewals == [(0, ["chosen"]), (0.5, ["other"])]


def test_database_that_is_down_keeps_no_other_lease_from_lapsing(run, clock, database):
    down = Database(clock)
    down.failure = StorageError("The database is down.")
    run(saver=Saver(down)).start()
    run().start()
    let_lapse(lambda lease: True)
    assert database.has_lapsed("t")


def test_exit_makes_all_leases_lapse_for_good(run, process, database):
    run("executing").start()
    run("idle").start().rest()
    process.exit()
    process.beat()
    assert database.has_lapsed("executing") and database.has_lapsed("idle")


def test_leases_lapse_once_at_exit_before_connections_close(run, process, database, beat_until):
    beat_until(0.1, run().start())
    process.register(lambda: setattr(database, "failure", StorageError("The pool is closed.")))
    run().start()
    assert len(process.exit_handlers) == 2

    process.exit()
    assert database.has_lapsed("t")


def test_child_of_a_fork_renews_only_its_own_leases(run, process, database, beat_until):
    run("parent's").start()
    process.become_child()
    beat_until(0.7, run("child's").start())
    assert database.renewals == [(0.5, ["child's"])]
