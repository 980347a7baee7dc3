"""Real worker processes that are stopped, frozen and killed."""

import asyncio
import itertools
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time

import pytest

from surestep.cli import main
from surestep.errors import ThreadBusyError
from surestep.types import Command
from tests.support.fleet_graphs import gated, order, starts, until
from tests.support.savers import Claim
from tests.support.temporal import ROOT

GATED, ORDER = "tests.support.fleet_graphs:gated", "tests.support.fleet_graphs:order"
RUNS = int(os.environ.get("SURESTEP_CHAOS_RUNS", "20"))


def by(**processes):
    return [f"{node} by {process.pid}" for node, process in processes.items()]


@pytest.fixture
async def midway(fleet_of, workers, config, tmp_path):
    """A fleet, its run, the worker that is inside the run's second node, and an idle worker."""
    fleet, first = fleet_of(gated.compile(), heartbeat_timeout=3), workers.start(GATED)
    (tmp_path / "a").touch()
    (tmp_path / "c").touch()
    run = await fleet.start({"log": []}, config)
    await until(lambda: len(starts(tmp_path)) == 2)
    return fleet, run, first, workers.start(GATED)


async def test_sigterm_finishes_the_step_and_hands_the_run_on(midway, tmp_path):
    _, run, first, second = midway
    first.terminate()
    await asyncio.sleep(4)  # longer than the heartbeat timeout, which must not end the step
    (tmp_path / "b").touch()
    assert await run.result() == {"log": by(a=first, b=first, c=second)}
    assert first.wait(30) == 0
    assert len(starts(tmp_path)) == 3


async def test_a_killed_workers_run_finishes_on_another(midway, config, tmp_path):
    fleet, run, first, second = midway
    first.kill()
    first.wait()
    (tmp_path / "b").touch()
    assert await run.result() == {"log": by(a=first, b=second, c=second)}

    # That is no reason to evict a later run from outside the fleet.
    outside = Claim(fleet.graph.checkpointer, run.thread_id)
    with pytest.raises(ThreadBusyError):
        await fleet.ainvoke({"log": []}, config)
    outside.confirm()
    outside.release()


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_frozen_worker_neither_blocks_nor_corrupts(cancelled, midway, config, tmp_path):
    fleet, run, first, second = midway
    first.send_signal(signal.SIGSTOP)
    os.waitpid(first.pid, os.WUNTRACED)
    (tmp_path / "b").touch()
    if cancelled:
        await run.cancel(patience=0)
        run = await fleet.start(None, config)
    result = await run.result()
    assert result == {"log": by(a=first, b=second, c=second)}
    history = [state async for state in fleet.graph.aget_state_history(config)]

    first.send_signal(signal.SIGCONT)
    second.terminate()
    second.wait(30)
    # A worker has one attempt at a thread at a time, so by now it has given up the frozen one.
    later = await fleet.ainvoke({"log": []}, config)
    assert later["log"] == result["log"] + by(a=first, b=first, c=first)
    states = [state async for state in fleet.graph.aget_state_history(config)]
    assert states[5:] == history
    assert await run.result() == result


@pytest.mark.timeout(600)
async def test_many_runs_on_workers_that_keep_dying(fleet_of, workers, name, tmp_path):
    fleet, chance = fleet_of(order.compile(), heartbeat_timeout=3), random.Random(8)
    processes = [workers.start(ORDER) for _ in range(3)]
    reported, room, over = {}, asyncio.Semaphore(100), asyncio.Event()

    async def place_order(n):
        thread_id, shown = f"{name}-{n}", []
        approval = Command(resume=n, update={"log": ["note"]})
        async with room:
            for input in ({"log": [n]}, approval):
                run = await fleet.start(input, {"thread_id": thread_id})
                async for chunk in run.stream():
                    for update in () if "__interrupt__" in chunk else chunk.values():
                        shown += update["log"]
                        reported[thread_id, shown[-1]] = time.monotonic()
            work = ["plan", "part0", "part1", "part2", f"approve:{n}", "ship"]
            assert await run.result() == {"log": [n, *work[:4], "note", *work[4:]]}
            assert sorted(shown) == sorted(work)

    async def kill_and_replace():
        for kills in itertools.count():
            if over.is_set():
                return kills
            if kills:
                await asyncio.sleep(chance.uniform(0.5, 3))
                victim = chance.choice(processes)
            else:  # The first is sure to be inside a node.
                await until(lambda: starts(tmp_path))
                [victim] = [one for one in processes if one.pid == starts(tmp_path)[-1][2]]
            victim.kill()
            processes.remove(victim)
            processes.append(await asyncio.to_thread(workers.start, ORDER))

    killer = asyncio.create_task(kill_and_replace())
    try:
        async with asyncio.TaskGroup() as orders:
            for n in range(RUNS):
                orders.create_task(place_order(n))
    finally:
        over.set()
        kills = await killer
    began = starts(tmp_path)
    print(f"{RUNS} threads, {kills} kills, {len(began) - len(reported)} nodes begun again")
    assert len(began) > len(reported) == 6 * RUNS, "no kill landed in a node"
    assert [start for start in began if start[3] > reported[start[:2]]] == []


def test_mistakes_on_the_command_line_get_one_line(temporal, postgres, capsys):
    with socket.socket() as unused:  # ours, and not listening
        unused.bind(("127.0.0.1", 0))
        mistakes = {
            f"--temporal 127.0.0.1:{unused.getsockname()[1]}": "Cannot reach Temporal",
            f"--temporal {temporal.address}": "Postgres",
            f"--temporal {temporal.address} --db {postgres.url('absent')}": "absent",
            f"--temporal {temporal.address} --db {postgres.url()} --namespace nowhere": "nowhere",
        }
        for options, message in mistakes.items():
            assert main(["worker", GATED, *options.split()]) == 2
            assert message in capsys.readouterr().err


def test_the_manuals_programs_run(temporal, redis, postgres_url, tmp_path):
    page = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
    for code, file in re.findall(r"```python\n(# (\S+)\n.*?)```", page, re.S):
        (tmp_path / file).write_text(code, encoding="utf-8")
    env = os.environ | {"TEMPORAL_ADDRESS": temporal.address, "POSTGRES_URL": postgres_url}
    env["REDIS_URL"] = redis.url
    subprocess.run([sys.executable, "caller.py"], cwd=tmp_path, env=env, check=True)
