"""Kills front ends, workers and Redis at random while clients stream runs and answer questions.

``python -m tests.fleet.chaos [THREADS [SEED]]``. Each thread has three runs. The default is 100.
"""

import asyncio
import json
import random
import sys
import tempfile
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx

from tests.fleet.project.orders import TOKENS
from tests.support.fleet import ServedFleet
from tests.support.postgres import Cluster
from tests.support.temporal import Server

CONFIG = Path(__file__).parent / "project" / "langgraph.json"
AT_ONCE = 12


async def events_of(reply):
    fields = {}
    async for line in reply.aiter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "event" in fields:
            yield fields["event"], json.loads(fields["data"]), fields.get("id")
            fields = {}


class Customer:
    """A client that comes back after any failure, and checks every token that it is shown."""

    def __init__(self, http, seen):
        self._http, self._seen, self.id = http, seen, str(uuid.uuid4())
        self._path = f"/threads/{self.id}"

    async def _get(self, path):
        while True:
            with suppress(httpx.TransportError):
                return (await self._http.get(self._path + path)).raise_for_status().json()
            await asyncio.sleep(0.2)

    async def order(self):
        answers = [f"{self.id}/buy", f"{self.id}/send"]
        await self._run(0, {"input": {"log": ["order"]}, "if_not_exists": "create"})
        for number, answer in enumerate(answers, 1):
            assert (await self._get(""))["status"] == "interrupted"
            await self._run(number, {"command": {"resume": answer}})
        state = await self._get("/state")
        expected = ["order", "quote", answers[0], "pack", answers[1], "bye"]
        assert (state["values"], state["next"]) == ({"log": expected}, []), state
        assert [run["status"] for run in await self._get("/runs")] == ["success"] * 3

    async def _find(self, number):
        """Return the id of a run whose request got no reply, if it was stored."""
        await asyncio.sleep(1)
        try:
            runs = await self._get("/runs")
        except httpx.HTTPStatusError as error:
            assert (error.response.status_code, number) == (404, 0)
            return None
        return next((run["run_id"] for run in runs if run["metadata"]["number"] == number), None)

    async def _run(self, number, body):
        body |= {"assistant_id": "order", "stream_mode": "custom", "stream_resumable": True}
        body |= {"metadata": {"number": number}, "on_disconnect": "continue"}
        self._last_id, self._attempt, self._next, self._after_gap = "-1", 0, 0, False
        run, status = None, None
        while status is None:
            if run:
                headers = {"Last-Event-ID": self._last_id}
                request = self._http.stream(
                    "GET", f"{self._path}/runs/{run}/stream", headers=headers
                )
            else:
                request = self._http.stream("POST", f"{self._path}/runs/stream", json=body)
            try:
                async with request as reply:
                    run = reply.raise_for_status().headers["content-location"].rpartition("/")[2]
                    async for event in events_of(reply):
                        status = self._take(*event)
            except httpx.TransportError:
                self._seen["reconnections"] += 1
                await asyncio.sleep(0.2)
                run = run or await self._find(number)
        assert status == "success"
        # An attempt that finds the node done has no tokens to send.
        complete = self._next == TOKENS or (self._attempt > 1 and self._next == 0)
        assert complete or self._after_gap, "tokens are missing, and nothing said so"
        self._seen["runs"] += 1

    def _take(self, name, data, id):
        self._last_id = id or self._last_id
        if name == "metadata":
            assert data["attempt"] > self._attempt
            self._seen["later attempts"] += data["attempt"] > 1
            self._attempt, self._next = data["attempt"], 0
        elif name == "gap":
            self._seen["gaps"] += 1
            self._after_gap = True
        elif name == "custom":
            assert data >= self._next, "a token was shown twice"
            assert data == self._next or self._after_gap, "a token is missing, and nothing said so"
            self._seen["tokens"] += 1
            self._next, self._after_gap = data + 1, False
        else:
            assert name == "end", (name, data)
            return data["status"]
        return None


async def keep_killing(fleet, kind, chance, seen, over):
    programs = {"front ends": fleet.front_ends, "workers": fleet.workers, "Redis": [fleet.redis]}
    while not seen["tokens"] and not over.is_set():
        await asyncio.sleep(0.05)
    while not over.is_set():
        victim = chance.choice(programs[kind])
        await asyncio.sleep(chance.uniform(0, 1))
        victim.kill()
        seen[f"kills of {kind}"] += 1
        await asyncio.sleep(chance.uniform(0, 1))
        await asyncio.to_thread(victim.launch().ready)
        with suppress(TimeoutError):  # Redis is back at once, and the others take seconds.
            await asyncio.wait_for(over.wait(), chance.uniform(1, 25 if kind == "Redis" else 4))


async def run(fleet, folder, threads, seed):
    """Return counts of what happened. The fleet's FLEET_FOLDER must be ``folder``."""
    seen, over, room = Counter(), asyncio.Event(), asyncio.Semaphore(AT_ONCE)

    async def order(customer):
        async with room:
            await customer.order()

    async with httpx.AsyncClient(base_url=fleet.url, timeout=120) as http:
        customers = [Customer(http, seen) for _ in range(threads)]
        killers = [
            asyncio.create_task(
                keep_killing(fleet, kind, random.Random(f"{seed}{kind}"), seen, over)
            )
            for kind in ("front ends", "workers", "Redis")
        ]
        try:
            async with asyncio.TaskGroup() as orders:
                for customer in customers:
                    orders.create_task(order(customer))
        finally:
            over.set()
            await asyncio.gather(*killers)
    # A node that is cut short runs again, but as the same task, whose id is its idempotency key.
    effects = Path(folder, "effects").read_text().splitlines()
    assert len(set(effects)) == len({line.split()[0] for line in effects}) == 2 * threads
    seen["approving nodes run again"] = len(effects) - 2 * threads
    return seen


def main(threads=100, seed=1):
    with Cluster() as postgres, Server() as temporal, tempfile.TemporaryDirectory() as folder:
        arguments = CONFIG, temporal.address, postgres.create_database(), "--heartbeat-timeout", 3
        with ServedFleet(*arguments, FLEET_FOLDER=folder) as fleet:
            for what, count in sorted(asyncio.run(run(fleet, folder, threads, seed)).items()):
                print(f"{count:7} {what}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
