"""The two ways in which a story's user reaches a thread: the library, and the server.

A request is the body of a served run. `send` returns a ticket for it, and `outcome` waits for that
ticket's "success", "stopped" or error.
"""

import asyncio
import sqlite3
import uuid
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import httpx

from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import GraphDrained, StorageError
from surestep.recovery import RETRYING, Position, input_left
from surestep.runtime import RunControl
from surestep.server import create_app
from surestep.types import Command
from tests.stories.troubles import CrashAtEnd, Fuse, FusedSqlite, fuses
from tests.support.building import plain


class Seen(NamedTuple):
    """A thread, as its user sees it."""

    values: dict
    next: list
    questions: dict
    """The id of each open question, by its text."""
    checkpoint_id: str | None
    run_id: str | None

    def without_ids(self):
        return self.values, self.next, sorted(self.questions)


def seen_in(state):
    values = plain(state.values)
    questions = {question.value: question.id for question in state.interrupts}
    checkpoint_id = state.config["configurable"].get("checkpoint_id")
    run_id = (state.metadata or {}).get("run_id")
    return Seen(values, sorted(state.next), questions, checkpoint_id, run_id)


def call_of(request, thread_id):
    """Return the input and the ``configurable`` that a request stands for."""
    input = Command(**request["command"]) if "command" in request else request.get("input")
    return input, {"thread_id": thread_id, **request.get("checkpoint", {})}


async def until(probe, what):
    try:
        async with asyncio.timeout(60):
            while not await probe():
                await asyncio.sleep(0.003)
    except TimeoutError:
        raise AssertionError(f"The story hangs, waiting for {what}.") from None


class World:
    """A process with a graph, on a database that outlasts it."""

    def __init__(self, graph, database):
        self._unsaved, self._database = graph, database
        self.thread_id, self._is_postgres = str(uuid.uuid4()), "://" in str(database)
        self._sound_saver = (PostgresSaver if self._is_postgres else SqliteSaver)(database)
        self.observer = graph.copy({"checkpointer": self._sound_saver})
        """The graph on connections that no trouble reaches."""
        self.config = {"configurable": {"thread_id": self.thread_id}}

    async def start(self):
        self.fuse, self._stack = Fuse(), AsyncExitStack()
        if self._is_postgres:
            fuses[name := uuid.uuid4().hex] = self.fuse
            self._stack.callback(fuses.pop, name)
            saver = self._stack.enter_context(
                PostgresSaver(f"{self._database}?application_name={name}")
            )
        else:
            connection = sqlite3.connect(
                self._database, 30, check_same_thread=False, factory=FusedSqlite
            )
            connection.fuse = self.fuse
            connection.execute("PRAGMA synchronous = OFF")
            self._stack.callback(connection.close)
            saver = SqliteSaver(connection)
        self.graph = self._unsaved.copy({"checkpointer": saver})

    async def restart(self):
        await self._stack.aclose()
        if self._is_postgres:  # This spares the wait for a dead process's lease.
            self._sound_saver.evict(self.thread_id)
        await self.start()

    async def close(self):
        await self._stack.aclose()
        self._sound_saver.close()

    async def look(self):
        return seen_in(await self.observer.aget_state(self.config))


class Library(World):
    """Its supervisor repeats a request after a crash, as `surestep.recovery` describes."""

    def __init__(self, *args):
        super().__init__(*args)
        self._calls = {}

    async def send(self, request):
        id, (input, place) = str(uuid.uuid4()), call_of(request, self.thread_id)
        start = await Position.read(self.observer, self.thread_id, input)
        self._calls[id] = self._call(id, input, place), input, place, start
        return id

    def _call(self, id, input, place):
        self._control = RunControl()
        config = {"configurable": {**place, "run_id": id}, "metadata": {"run_id": id}}
        return asyncio.create_task(self.graph.ainvoke(input, config, control=self._control))

    async def has_ended(self, id):
        return self._calls[id][0].done()

    async def outcome(self, id):
        task, input, place, start = self._calls[id]
        await until(lambda: self.has_ended(id), "a call to end")
        error = None if task.cancelled() else task.exception()
        if isinstance(self.fuse.trouble, CrashAtEnd):
            self.fuse.is_dead, error = True, "unknown"
        is_drained, has_crashed = isinstance(error, GraphDrained), self.fuse.is_dead
        if is_drained or has_crashed:
            await self.restart()
        if is_drained:
            self._calls[id] = (
                self._call(id, None, {"thread_id": self.thread_id}),
                input,
                place,
                start,
            )
        elif has_crashed and error:
            now = await Position.read(self.observer, self.thread_id, input)
            left = input_left(input, self.thread_id, id, start, now)
            again = {**(place if now == start else {"thread_id": self.thread_id}), RETRYING: True}
            self._calls[id] = self._call(id, left, again), input, place, start
        else:
            return "stopped" if task.cancelled() else repr(error) if error else "success"
        return await self.outcome(id)

    async def stop(self, id, action):
        self._calls[id][0].cancel()

    async def drain(self, release):
        self._control.request_drain()
        release()

    async def edit(self, values, as_node):
        await self.graph.aupdate_state(self.config, values, as_node)

    async def delete(self):
        await self.graph.checkpointer.adelete_thread(self.thread_id)


class Served(World):
    _has_thread = False

    async def start(self):
        await super().start()
        sweeps = {"sweep_interval_minutes": 0.05 / 60}
        self.app = create_app(
            {self.thread_id: self._unsaved}, self.graph.checkpointer, thread_ttl=sweeps
        )
        await self._stack.enter_async_context(self.app.lifespan())
        transport, self.path = httpx.ASGITransport(self.app), f"/threads/{self.thread_id}"
        self.http = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        if not self._has_thread:
            await self.create_thread()

    async def restart(self):
        if self.fuse.is_dead:
            self.app.services.dispatcher.worker.grace = 0
        await super().restart()

    async def create_thread(self):
        body = {"thread_id": self.thread_id, "metadata": {"graph_id": self.thread_id}}
        self._has_thread = True
        return (await self.request("POST", "/threads", body, 200, 409)).is_success

    async def request(self, method, path, body=None, *statuses):
        """Ask until a live server replies. A request that fails is taken to have had no effect."""
        while (reply := await self.http.request(method, path, json=body)).status_code >= 500:
            assert self.fuse.blown, reply.text
            if self.fuse.is_dead:
                await self.restart()
        assert not statuses or reply.status_code in statuses, reply.text
        return reply

    async def runs(self):
        return (await self.request("GET", f"{self.path}/runs?limit=1000", None, 200)).json()

    async def send(self, request):
        """Return None if the server refuses the run because its thread is busy."""
        label = {"label": str(uuid.uuid4())}
        body = {"assistant_id": self.thread_id, "metadata": label, **request}
        while (reply := await self.http.post(f"{self.path}/runs", json=body)).status_code >= 500:
            for run in await self.runs():  # Its reply may be all that was lost.
                if run["metadata"].get("label") == label["label"]:
                    return run["run_id"]
        assert reply.status_code in (200, 409), reply.text
        return reply.json().get("run_id")

    async def _status(self, id):
        return (await self.request("GET", f"{self.path}/runs/{id}")).json().get("status", "gone")

    async def has_ended(self, id):
        return await self._status(id) not in ("pending", "running")

    async def outcome(self, id):
        await until(lambda: self.has_ended(id), "a run to end")
        status = await self._status(id)
        if status == "error":
            return (await self.request("GET", f"{self.path}/runs/{id}/join")).text
        return "success" if status == "success" else "stopped"

    async def stop(self, id, action):
        await self.request("POST", f"{self.path}/runs/{id}/cancel?action={action}", None, 202)

    async def drain(self, release):
        draining = asyncio.create_task(self.app.drain())
        await asyncio.sleep(0.002)
        release()
        await draining
        await self.restart()

    async def edit(self, values, as_node):
        body = {"values": values, "as_node": as_node}
        await self.request("POST", f"{self.path}/state", body, 200)

    async def delete(self):
        await self.request("DELETE", self.path, None, 204)
        await self.create_thread()

    async def add_cron(self, request):
        body = {"assistant_id": self.thread_id, "schedule": "0 0 29 2 *", **request}
        return (await self.request("POST", f"{self.path}/runs/crons", body, 200)).json()["cron_id"]

    async def crons(self):
        search = {"thread_id": self.thread_id}
        return (await self.request("POST", "/runs/crons/search", search, 200)).json()

    def make_due(self, cron_id):
        sql = "UPDATE surestep_server_crons SET next_run_date = ? WHERE cron_id = ?"
        self._sound_saver._database.execute(sql, ("2000-01-01T00:00:00+00:00", cron_id))
        with suppress(AttributeError, StorageError):
            self.app.services.schedule_changed.set()
