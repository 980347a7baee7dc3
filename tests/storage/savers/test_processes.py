"""Real processes, killed, frozen and raced."""

import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, nullcontext

import pytest

from surestep.errors import StorageError, ThreadBusyError
from surestep.types import interrupt
from tests.storage.savers import chaos, worker
from tests.support.postgres import Cluster
from tests.support.savers import Claim, open_saver, thread

# Without langchain-core, which is most of the time that a process takes to start.
LAUNCH = f"""
import sys
sys.modules["langchain_core"] = None
from {worker.__name__} import main
main()
"""


@pytest.fixture
def spawn(pytestconfig):
    with ExitStack() as stack:

        def start(role, location, *arguments, lease=60):
            process = subprocess.Popen(
                [sys.executable, "-c", LAUNCH, role, location, str(lease), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=pytestconfig.rootpath,
            )
            stack.callback(stack.enter_context(process).kill)
            return process

        yield start


def start_together(processes):
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.stdout.read() for process in processes]
    assert [process.wait() for process in processes] == [0] * len(processes)
    return outputs


def freeze(process, saver):
    # Not in the middle of a heartbeat, which on SQLite would keep everyone else from writing.
    leases = getattr(saver._backend, "_leases", None)
    with leases._database.transaction() if leases else nullcontext():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)


def successor(saver):
    return worker.single(saver, lambda state: {"log": ["successor"]})


def test_a_run_that_is_killed_again_and_again_reaches_the_same_result(database, spawn):
    choose, lines, kills = random.Random(4), [], 0
    while ["end"] not in lines:
        process = spawn("run_rounds", database, lease=0.3)
        output = [process.stdout.readline() for _ in range(choose.randrange(12, 30))]
        time.sleep(choose.random() / 500)
        process.kill()
        assert process.wait() in (0, -signal.SIGKILL)
        lines += [line.split() for line in [*output, *process.stdout] if line]
        kills += 1
    assert kills > 1

    shown, keys = set(), defaultdict(set)
    for event, entry, *key in (line for line in lines if line != ["end"]):
        if event == "ran":
            assert entry not in shown
            keys[entry].update(key)
        else:
            shown.add(entry)
    expected = worker.rounds(None, lambda *words: None).invoke({"log": []})
    assert len(set().union(*keys.values())) == len(keys) == len(expected["log"])
    with open_saver(database) as saver:
        assert worker.rounds(saver).get_state(thread()).values == expected


@pytest.mark.parametrize("then", ["wait", "fork"])
def test_a_thread_is_busy_until_its_owner_is_killed(database, spawn, then):
    process = spawn("hold", database, then, lease=2)
    assert process.stdout.readline() == "holding\n"
    with open_saver(database) as saver:
        with pytest.raises(ThreadBusyError):
            successor(saver).invoke(None, thread())
        process.kill()
        process.wait()
        assert successor(saver).invoke(None, thread()) == {"log": ["successor"]}


@pytest.mark.timeout(60)
def test_on_sqlite_a_killed_owners_lease_is_not_waited_for(tmp_path, spawn):
    process = spawn("hold", path := str(tmp_path / "db"), "fork", lease=600)
    assert process.stdout.readline() == "holding\n"
    process.kill()
    process.wait()
    with open_saver(path) as saver:
        assert successor(saver).invoke(None, thread()) == {"log": ["successor"]}


def test_a_stream_that_is_being_read_is_not_displaced(database, spawn):
    process = spawn("keep_reading", database)
    assert process.stdout.readline() == "reading\n"
    with open_saver(database) as saver, pytest.raises(ThreadBusyError):
        successor(saver).invoke({"log": []}, thread())


def test_a_stream_that_is_not_read_is_taken_over(database, spawn):
    process = spawn("read_slowly", database, lease=1.5)
    assert process.stdout.readline() == "parked\n"
    with open_saver(database) as saver:
        assert successor(saver).invoke(None, thread()) == {"log": ["successor"]}
    assert process.communicate("read\n\n")[0] == "refused\n"


def test_interrupt_stops_a_run_in_another_process_and_keeps_its_steps(database, spawn):
    process = spawn("think", database)
    assert process.stdout.readline() == "thinking\n"
    with open_saver(database, if_busy="interrupt") as saver:
        assert successor(saver).invoke({"log": []}, thread()) == {"log": ["first", "successor"]}
    assert process.stdout.readline() == "interrupted\n"


def test_a_fork_in_the_middle_of_calls_leaves_nothing_busy(database, spawn):
    assert spawn("fork_in_a_node", database).communicate()[0] == "child ended with 0\n" * 3
    with open_saver(database) as saver:
        assert successor(saver).get_state(thread()).values == {"log": ["parent", "child"] * 3}


def test_the_thread_of_a_closed_event_loop_is_freed_before_its_lease_lapses(database, spawn):
    assert spawn("close_the_loop", database, lease=600).stdout.readline() == "closed\n"
    with open_saver(database) as saver:
        assert successor(saver).invoke(None, thread()) == {"log": ["successor"]}


def test_a_process_ends_quietly_with_a_stream_left_open(database, spawn):
    process = spawn("leave_open", database)
    assert process.communicate(timeout=30)[0] == "left\n"
    assert process.returncode == 0
    with open_saver(database) as saver:
        Claim(saver).release()  # Its lease is not left to run out.


def test_processes_that_start_at_once_on_a_new_database_lose_no_update(database, spawn):
    start_together([spawn("race", database, name) for name in "abc"])
    with open_saver(database) as saver:
        log = successor(saver).get_state(thread()).values["log"]
    assert sorted(log) == [f"{name}{n}" for name in "abc" for n in range(10)]


def test_an_approval_submitted_twice_acts_once(database, spawn):
    with open_saver(database) as saver:
        graph = worker.single(saver, lambda state: interrupt("ok?"))
        graph.invoke({"log": []}, thread())
        outputs = start_together([spawn("approve", database) for _ in range(2)])
        assert "".join(outputs).count("acted") == 1
        assert graph.get_state(thread()).values == {"log": ["yes"]}


def test_a_frozen_owner_is_taken_over_and_does_no_harm_when_thawed(database, spawn):
    process = spawn("hold", database, lease=1)
    assert process.stdout.readline() == "holding\n"
    with open_saver(database) as saver:
        freeze(process, saver)
        successor(saver).invoke(None, thread())
        history = list(saver.list(thread()))
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n")[0] == "refused\n"
        assert list(saver.list(thread())) == history
        assert successor(saver).get_state(thread()).values == {"log": ["successor"]}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_short_chaos_run(kind, request):
    if kind == "postgres":
        request.getfixturevalue("pooler")  # Only so as to skip without it.
    tally = chaos.run(kind, processes=3, threads=4, rounds=1, lease=0.6)
    assert tally["ordered"] and tally["answered"]


def test_deleting_the_lock_file_does_not_let_two_runs_write(tmp_path, spawn):
    process = spawn("hold", path := str(tmp_path / "db"))
    assert process.stdout.readline() == "holding\n"
    os.remove(f"{path}-locks")
    with open_saver(path) as saver:
        successor(saver).invoke(None, thread())
        assert process.communicate("\n")[0] == "refused\n"
        assert successor(saver).get_state(thread()).values == {"log": ["successor"]}


def test_a_full_disk_under_sqlite(tmp_path, spawn):
    error, counts, after = spawn("fill_disk", tmp_path / "db").communicate()[0].splitlines()
    assert "db failed" in error and "disk" in error
    shown, stored = map(int, counts.split())
    assert 0 < shown == stored == int(after) - 1
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_full_disk_under_postgres(postgres):
    def limit_files():  # To the size of a segment of its log, so that a table meets the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, 2**24))

    with Cluster() as cluster, open_saver(cluster.url()) as saver:
        cluster.stop("fast")
        cluster.start(preexec_fn=limit_files)
        graph, shown = worker.single(saver, lambda state: {"log": [os.urandom(2**20)]}), []
        with pytest.raises(StorageError, match="could not extend file"):
            for n in range(30):
                shown.append(graph.invoke({"log": []}, thread(n)))
        cluster.restart()
        assert [graph.get_state(thread(n)).values for n in range(len(shown))] == shown
        assert len(graph.invoke(None, thread(len(shown)))["log"]) == 1
