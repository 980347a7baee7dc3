"""A team's whole move, from a real Aegra to two deploys under load. `make rehearsal` runs it.

With ``RECORD=1`` it also rewrites the fixtures of the quick tests from what Aegra did.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
from langgraph_sdk.client import LangGraphClient

from tests.migrate.aegra import story
from tests.migrate.aegra.real import Aegra
from tests.support.postgres import find_programs
from tests.support.serving import PATIENCE, Server, status_of, until

FIXTURES = Path(__file__).parent.parent / "fixtures"
TICK = {"tag": "tick", "steps": 1}
CHATS, STEPS = 8, 15


def clients_of(server):
    return {user: server.client(user) for user in story.USERS}


def surestep(*arguments):
    done = subprocess.run([sys.executable, "-m", "surestep", *arguments], capture_output=True)
    print(done.stdout.decode(), done.stderr.decode())
    assert done.returncode == 0
    return done.stdout.decode()


def record_fixtures(database, replies):
    options = "--inserts", "--no-owner", "--no-privileges", "--no-comments"
    dump = subprocess.check_output([find_programs() / "pg_dump", *options, database], text=True)
    noise = "--", "\\", "SET ", "SELECT pg_catalog"
    lines = [line for line in dump.splitlines() if line and not line.startswith(noise)]
    (FIXTURES / "aegra.sql").write_text("\n".join(lines) + "\n")
    entries = (f"{json.dumps(call)}: {json.dumps(reply)}" for call, reply in replies.items())
    (FIXTURES / "aegra_replies.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


class Balancer(httpx.AsyncHTTPTransport):
    """Sends each new request to the current server, as a load balancer does. It never retries."""

    url = None

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(port=httpx.URL(self.url).port)
        return await super().handle_async_request(request)


class Load:
    """Users who stream one run after another, and check all that they are told."""

    def __init__(self, balancer):
        self._balancer, self.finished, self.rejoined, self.is_over = balancer, Counter(), 0, False

    async def _count_rejoin(self, request):
        self.rejoined += request.method == "GET" and request.url.path.endswith("/stream")

    async def chat(self, number):
        http = httpx.AsyncClient(
            base_url="http://127.0.0.1",
            headers={"Authorization": f"Bearer {story.USERS[number % 2]}"},
            transport=self._balancer,
            timeout=PATIENCE,
            event_hooks={"request": [self._count_rejoin]},
        )
        client, log = LangGraphClient(http), []
        thread = (await client.threads.create())["thread_id"]
        for turn in itertools.takewhile(lambda _: not self.is_over, itertools.count()):
            input = {"tag": f"chat{number}.{turn}", "steps": STEPS + number}
            log += [f"{input['tag']} {step}" for step in range(input["steps"])]
            stream = client.runs.stream(
                thread,
                "counter",
                input=input,
                stream_mode=["values", "custom"],
                stream_resumable=number < CHATS / 2,
            )
            parts = [part async for part in stream]
            assert [part for part in parts if part.event == "error"] == []
            assert [part.data["log"] for part in parts if part.event == "values"][-1] == log
            counted = [part.data for part in parts if part.event == "custom"]
            is_whole = counted == [*range(input["steps"])]
            assert is_whole or "gap" in [part.event for part in parts]
            assert (await client.runs.list(thread, limit=1))[0]["status"] == "success"
            self.finished[number] += 1

    async def each_finishes_a_run(self):
        before = self.finished.copy()
        async with asyncio.timeout(PATIENCE):
            while len(self.finished - before) < CHATS:
                await asyncio.sleep(0.05)


async def deploy_twice_under_load(server, start_another):
    async with Balancer() as balancer, asyncio.TaskGroup() as chats:
        balancer.url, load = server.url, Load(balancer)
        for number in range(CHATS):
            chats.create_task(load.chat(number))
        for _ in range(2):
            await load.each_finishes_a_run()
            rejoined = load.rejoined
            old, server = server, await asyncio.to_thread(start_another)
            balancer.url = server.url
            old.process.terminate()
            assert await asyncio.to_thread(old.process.wait, PATIENCE) == 0
            assert "Traceback" not in old.log, old.log
            await load.each_finishes_a_run()
            assert load.rejoined > rejoined, "The deploy cut no stream, and so has shown nothing."
        load.is_over = True
    print(f"{load.finished.total()} runs were streamed, with {load.rejoined} reconnections.")
    return server


@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore:Reconnecting without a Last-Event-ID")
def test_a_team_moves_in_and_deploys_twice(postgres, tmp_path, monkeypatch):
    database, trial = postgres.create_database(), postgres.create_database()
    effects = tmp_path / "effects"
    effects.touch()
    monkeypatch.setenv("EFFECTS", str(effects))

    def ticks():
        return effects.read_text().count(" tick ")

    def serve(database):
        config = story.PROJECT / "aegra.json"
        return running.enter_context(Server(tmp_path, "--config", config, "--db", database))

    with ExitStack() as running:
        aegra = running.enter_context(Aegra(tmp_path, database))
        users = clients_of(aegra)
        story.act(*users.values())
        story.add_assistants_and_crons(*users.values())
        with psycopg.connect(database) as connection:  # The fixtures' crons must never come due.
            connection.execute("UPDATE crons SET next_run_date = '2196-02-29T04:00Z'")
        before = story.replies(users, story.thread_ids())
        if os.environ.get("RECORD"):
            record_fixtures(database, before)
        users["bob"].crons.create("counter", schedule="*/2 * * * * *", input=TICK)
        until(lambda: ticks() > 1)

        # The rehearsal, while Aegra is at work. Its copy must fire no cron.
        assert "do not fire in the target" in surestep("migrate", database, trial, "--rehearse")
        rehearsed = serve(trial)
        assert rehearsed.client("alice").threads.get("order 42")["status"] == "interrupted"
        aegra.process.terminate()
        aegra.process.wait(PATIENCE)
        fired = ticks()
        time.sleep(5)
        assert ticks() == fired
        rehearsed.kill()

        # The move. An Aegra that is started by mistake gets nowhere.
        assert "0 left behind" in surestep("migrate", database, database)
        aegra.launch()
        server = serve(database)
        assert aegra.process.wait(PATIENCE) != 0 and "migrated to surestep" in aegra.log
        assert story.replies(clients_of(server), story.thread_ids()) == before
        until(lambda: ticks() > fired)

        server = asyncio.run(deploy_twice_under_load(server, lambda: serve(database)))

        # The order has been paused all this time, and is still Alice's alone to approve.
        alice, bob = clients_of(server).values()
        approval = {"assistant_id": "shop", "command": {"resume": "yes"}}
        assert status_of(bob.runs.wait, "order 42", **approval) == 404
        paid = alice.runs.wait("order 42", **approval)["messages"][-1]["content"]
        assert paid.startswith("paid: yes for alice")
        fired = ticks()
        until(lambda: ticks() > fired)
        assert "Traceback" not in server.log, server.log

    repeated = [line for line, n in Counter(effects.read_text().splitlines()).items() if n > 1]
    assert repeated == []
