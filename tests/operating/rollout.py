"""Rolling deploys under load, in which no client may see an error, and nothing may happen twice.

``python -m tests.operating.rollout [DEPLOYS [CLIENTS [OPTION...]]]``. The default is 10 and 24.
The options go to each server.
"""

import asyncio
import itertools
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from datetime import datetime

from langgraph_sdk import get_client

from tests.operating.parts import Balancer, Receiver, Served
from tests.support.postgres import Cluster
from tests.support.serving import PATIENCE, until

STEPS, TOKENS = ["one", "two", "three"], 5
CRON_PERIOD = 2


class Customer:
    """Uses one thread through the real SDK, with no retries of its own."""

    def __init__(self, client, webhook, seen):
        self._runs, self._threads, self._seen = client.runs, client.threads, seen
        self._options = {"input": {"log": []}, "webhook": webhook}

    async def keep_going(self, first, over):
        self.thread, self._log = (await self._threads.create())["thread_id"], []
        ways = [self._stream, self._stream_resumably, self._wait, self._queue_two, self._cancel]
        for way in itertools.cycle(ways[first % 5 :] + ways[: first % 5]):
            if over.is_set():
                return
            await way()
            assert (await self._threads.get(self.thread))["status"] == "idle"

    def _expect(self, values, runs=1):
        self._log += STEPS * runs
        assert values["log"] == self._log, (values, self._log)

    async def _stream(self, **options):
        options |= self._options | {"stream_mode": ["custom", "values"]}
        parts = [part async for part in self._runs.stream(self.thread, "talk", **options)]
        names = {part.event for part in parts}
        assert "error" not in names and parts[-1].data["status"] == "success", parts
        self._expect([part.data for part in parts if part.event == "values"][-1])
        tokens = [tuple(part.data) for part in parts if part.event == "custom"]
        assert len(set(tokens)) == len(tokens), "a token was shown twice"
        missing = len(STEPS) * TOKENS - len(tokens)
        assert not missing or "gap" in names, "tokens are missing, and nothing said so"
        self._seen.update({"streams": 1, "streams with a gap": "gap" in names})
        self._seen.update({"tokens": len(tokens), "tokens in gaps": missing})

    async def _stream_resumably(self):
        await self._stream(stream_resumable=True)

    async def _wait(self):
        self._expect(await self._runs.wait(self.thread, "talk", **self._options))

    async def _queue_two(self):
        for _ in range(2):
            run = await self._runs.create(self.thread, "talk", **self._options)
        self._expect(await self._runs.join(self.thread, run["run_id"]), runs=2)

    async def _cancel(self):
        input = {"do": "wait", "gate": "never"}
        run = await self._runs.create(None, "act", input=input, on_completion="keep")
        await asyncio.sleep(0.3)
        await self._runs.cancel(run["thread_id"], run["run_id"], wait=True)
        assert (await self._runs.get(run["thread_id"], run["run_id"]))["status"] == "interrupted"
        self._seen["cancels"] += 1


async def watch(client, thread, over):
    """Follow a busy thread through every deploy, and then hear one more of its runs end."""
    async for part in await client.threads.join_stream(thread, stream_mode="lifecycle"):
        if over.is_set() and part.data.get("status") == "run_done":
            return
    raise AssertionError("The thread's stream ended.")


async def run(folder, db, *options, deploys, clients):
    """Return counts of what happened."""
    seen, over = Counter(), asyncio.Event()
    warnings.filterwarnings("ignore", ".*[Rr]econnect")  # The SDK warns each time that it does.
    with ExitStack() as stack:
        balancer, receiver = stack.enter_context(Balancer()), stack.enter_context(Receiver())
        servers = []

        def add_server():
            servers.append(new := stack.enter_context(Served(folder, db, *options)).ready())
            balancer.ports.append(new.port)
            until(lambda: new.port in balancer.ready_ports)

        async def deploy():
            await asyncio.to_thread(add_server)
            await asyncio.sleep(2)
            (old := servers[-2]).process.terminate()
            assert await asyncio.to_thread(old.process.wait, PATIENCE) == 0, old.log

        add_server()
        async with get_client(url=balancer.url, api_key=None, timeout=PATIENCE) as client:
            clock = (await client.threads.create())["thread_id"]
            timing = {"schedule": f"* * * * * */{CRON_PERIOD}", "webhook": receiver.url}
            cron = await client.crons.create_for_thread(clock, "act", input={}, **timing)
            customers = [Customer(client, receiver.url, seen) for _ in range(clients)]
            async with asyncio.TaskGroup() as group:
                group.create_task(watch(client, clock, over))
                for number, customer in enumerate(customers):
                    group.create_task(customer.keep_going(number, over))
                for _ in range(deploys):
                    await deploy()
                over.set()
            await client.crons.delete(cron["cron_id"])
            ticks = await client.runs.list(clock, limit=1000)
            talks = [r for c in customers for r in await client.runs.list(c.thread, limit=1000)]

        until(lambda: len(receiver.run_ids) >= len(ticks + talks))
        assert sorted(receiver.run_ids) == sorted(run["run_id"] for run in ticks + talks)
        for talk in talks:
            words, processes = zip(*servers[0].notes(talk["run_id"]))
            assert (talk["status"], list(words)) == ("success", STEPS)
            seen.update({"runs": 1, "runs that moved": len(set(processes)) > 1})
        times = [datetime.fromisoformat(tick["created_at"]).timestamp() for tick in ticks]
        periods = [int(time // CRON_PERIOD) for time in times]
        seen["cron runs"] = len(periods)
        seen["cron runs in one period"] = len(periods) - len(set(periods))
        seen["cron periods without a run"] = max(periods) - min(periods) + 1 - len(set(periods))
        for server in servers:
            assert " ERROR " not in server.log, server.log
    return seen


def main(deploys=10, clients=24, *options):
    with Cluster() as postgres, tempfile.TemporaryDirectory() as folder:
        db, sizes = postgres.create_database(), {"deploys": int(deploys), "clients": int(clients)}
        seen = asyncio.run(run(folder, db, *options, **sizes))
    for what, count in sorted(seen.items()):
        print(f"{count:7} {what}")
    assert not (seen["cron runs in one period"] or seen["cron periods without a run"])


if __name__ == "__main__":
    main(*sys.argv[1:])
