import asyncio
from contextlib import ExitStack

import pytest

from surestep._runs.admission import MAX_LOST_ATTEMPTS, Admission


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("neighbours", [10, 500])
async def test_only_the_run_that_crashes_its_worker_runs_out_of_attempts(neighbours, anyio_backend):
    """The healthy runs take longer than the culprit, so each that is beside it is lost with it."""
    lost, rounds = {f"run {number}": 0 for number in range(neighbours)} | {"culprit": 0}, 0

    async def attempt(run_id):
        with ExitStack() as place:
            await admission.enter(run_id, lost[run_id], place)
            lost[run_id] += 1
            await ended.wait()
            del lost[run_id]

    while lost["culprit"] < MAX_LOST_ATTEMPTS:
        admission, ended, before = Admission(None), asyncio.Event(), lost["culprit"]
        tasks = [asyncio.create_task(attempt(run_id)) for run_id in lost]
        await asyncio.sleep(0)
        while lost["culprit"] == before:
            rounds, finishing, ended = rounds + 1, ended, asyncio.Event()
            finishing.set()
            for _ in range(3):
                await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(count < MAX_LOST_ATTEMPTS - 1 for id, count in lost.items() if id != "culprit")
    assert rounds < 15  # One at a time would take a round for each neighbour.
