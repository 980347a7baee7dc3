"""The `Runner` of a server that is many processes. See docs/scaling.md.

A thread that has runs has a Temporal workflow. Each of its activities, on whichever worker, makes
one attempt at the thread's next run. Front ends are the same processes with no worker in them.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import attrs

from surestep._extras import needs_extra
from surestep.checkpoint.postgres import PostgresSaver
from surestep.runtime import RunControl
from surestep.server import _json
from surestep.server._attempt import Attempt, delay_of, losses_of, next_run
from surestep.server._chores import Chores
from surestep.server._database import Where
from surestep.server._errors import ConfigError, log
from surestep.server._lease import only_server
from surestep.server._records import Run, now
from surestep.server._runner import FROM_THE_START, Event, Listener, Runner
from surestep.server._services import Services

with needs_extra("fleet", "A fleet"):
    from temporalio.client import Client
    from temporalio.exceptions import WorkflowAlreadyStartedError
    from temporalio.service import RPCError

from surestep._suspects import Suspects
from surestep.temporal import _live
from surestep.temporal._holding import holding
from surestep.temporal._watch import Watch
from surestep.temporal._worker import make_worker
from surestep.temporal._workflow import WAKE, check_timeout, start_workflow, workflow_id

_PREFIX = "surestep-server"
_PATIENCE = 5.0
"""How long a request waits for Temporal. Its run is stored, and is recovered if need be."""
_LONGEST_PAUSE = 300.0
"""A workflow that waits for a delayed run looks this often for one that it was not told of."""
_RECOVERY_PERIOD, _RECOVERED_AT_ONCE = 10.0, 100


class FleetRunner(Runner):
    """With a ``concurrency`` it carries out so many runs at once. Without, it is a front end."""

    def __init__(
        self,
        services: Services,
        *,
        connect: Callable[[], Awaitable[Client]],
        redis: str,
        task_queue: str,
        heartbeat_timeout: float,
        concurrency: int | None,
    ) -> None:
        if not isinstance(services.saver, PostgresSaver):
            raise ConfigError("A fleet keeps its threads in Postgres, so it needs a PostgresSaver.")
        self._services, self._db = services, services.db
        self._connect, self._redis, self._task_queue = connect, redis, task_queue
        self._heartbeat_timeout, self._concurrency = heartbeat_timeout, concurrency
        self._listeners: set[Listener] = set()
        self._suspects, self._watch = Suspects(), Watch(self._cancelled_among)
        self._recovered_up_to = ""
        self._drained = False

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        client = self._client = await self._connect()
        async with AsyncExitStack() as stack:
            try:
                check_timeout(self._heartbeat_timeout)
                prefix = f"{_PREFIX}:{client.namespace}:"
                self._live = _live.Live(self._redis, prefix, self._services.saver.serde)
                self._worker = None if self._concurrency is None else self._make_worker()
            except ValueError as error:
                raise ConfigError(str(error)) from None
            stack.push_async_callback(self._live.close)
            # A process must be able to start while Redis is away, since runs do not need it.
            if problem := await self._live.check():
                log.error("%s. Until it can be used, streams have no live events.", problem)
            await stack.enter_async_context(only_server(self._db, self._give_way, "fleet"))
            self._chores = Chores(self._services, self._recover)
            if self._worker:
                await stack.enter_async_context(self._worker)
            stack.push_async_callback(self.drain)
            yield

    def _make_worker(self) -> Any:
        limits: Any = {"concurrency": self._concurrency, "grace": self._services.settings.grace}
        return make_worker(self._client, self._task_queue, self._take_turn, **limits)

    def _give_way(self) -> None:
        self._draining = asyncio.create_task(self.drain())

    async def drain(self) -> None:
        await self._chores.stop()
        if self._worker:
            await self._worker.shutdown()
        self._drained = True
        for listener in [*self._listeners]:
            listener.close()

    # Runs

    async def submit(self, run: Run, *, first: bool) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._start(run.thread_id, start_signal=WAKE)
        except (RPCError, TimeoutError) as error:
            log.warning("Run %s will begin once Temporal can be reached: %r", run.run_id, error)

    async def _start(self, thread_id: str, **options: Any) -> None:
        options |= {"id": workflow_id(thread_id, _PREFIX), "task_queue": self._task_queue}
        await start_workflow(self._client, thread_id, self._heartbeat_timeout, **options)

    async def _recover(self) -> float:
        """Give a workflow to any busy thread that has none. Each call looks at the next few."""
        db, due = self._db, now(-_PATIENCE)
        where = Where().active().also("thread_id > ?", self._recovered_up_to)
        where.also("GREATEST(due_at, updated_at) < ?", due)
        first = f"ORDER BY thread_id LIMIT {_RECOVERED_AT_ONCE}"
        found = await db.call(db.runs.column_values, db, "DISTINCT thread_id", where, first)
        for (thread_id,) in found:
            with suppress(WorkflowAlreadyStartedError):
                await self._start(thread_id)
        self._recovered_up_to = found[-1][0] if len(found) == _RECOVERED_AT_ONCE else ""
        return _RECOVERY_PERIOD

    async def interrupt(self, run: Run) -> None:
        """Its worker is watching the database."""

    async def reschedule(self) -> None:
        self._chores.reschedule()

    async def _cancelled_among(self, run_ids: list[str]) -> dict[str, str]:
        db = self._db
        where = Where().active().also("cancel_action IS NOT NULL AND run_id = ANY(?)", run_ids)
        return dict(await db.call(db.runs.column_values, db, "run_id, cancel_action", where))

    async def _take_turn(self, thread_id: str, control: RunControl) -> float | None:
        """Attempt the thread's next run. Return when to come back, as `RunWorkflow` expects."""
        run = await next_run(self._db, thread_id)
        if run is None:
            return None
        if delay := delay_of(run):
            return min(delay, _LONGEST_PAUSE)
        turn = _Turn(self._services, run, control, self._suspects)
        try:
            with self._watch.over(run.run_id, turn.stop):
                await asyncio.wait([turn.task])
        except asyncio.CancelledError:
            turn.stop(None)
            await asyncio.wait([turn.task])
            raise
        return 0 if turn.task.cancelled() or turn.task.result() else None

    # Events

    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Listener:
        after = _live.FROM_THE_START if after in FROM_THE_START else after or None
        reader = _live.Reader(self._live, thread_id, run_id, after)
        await reader.open()
        listener = _Listener(reader, wants, self._listeners)
        if self._drained:
            listener.close()
        return listener

    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        source = (run.run_id, run.attempt) if run else (None, 0)
        seconds = _live.FOR_REPLAY if run and run.kwargs["resumable"] else _live.BRIEFLY
        self._live.publish(thread_id, _live.Entry(name, _json.dumps(data), *source), seconds)

    async def flush(self, thread_id: str) -> bool:
        return await self._live.flush(thread_id)

    async def forget(self, thread_id: str) -> None:
        await self._live.erase(thread_id)


class _Turn:
    """An attempt, and the wait for it. Its `task` tells whether the thread has more runs."""

    def __init__(
        self, services: Services, run: Run, control: RunControl, suspects: Suspects
    ) -> None:
        self._run = run
        self._attempt: Attempt | None = None
        self.task = asyncio.create_task(self._take(services, control, suspects))

    async def _take(self, services: Services, control: RunControl, suspects: Suspects) -> bool:
        run = self._run
        async with (
            suspects.turn(run.run_id, losses_of(run)),
            holding(services.saver, run.thread_id, "wait") as loan,
        ):
            graphs = services.graphs.with_saver(loan.saver)
            lent = attrs.evolve(services, saver=loan.saver, graphs=graphs)
            lent.runner = services.runner
            self._attempt = Attempt(lent, run, control)
            return await self._attempt.make()

    def stop(self, cancel_action: str | None) -> None:
        if self._attempt:
            self._attempt.stop(cancel_action)
        elif not (cancel_action and self._run.cancel_action):
            self.task.cancel()


class _Listener(Listener):
    def __init__(
        self, reader: _live.Reader, wants: Callable[[str], bool], among: set[Listener]
    ) -> None:
        self._reader, self._wants, self._among = reader, wants, among
        among.add(self)

    async def take(self, timeout: float) -> list[Event]:
        deadline = time.monotonic() + timeout
        while entries := await self._reader.take(max(deadline - time.monotonic(), 0)):
            wanted = [entry for entry in entries if self._wants(entry.name)]
            if wanted:
                return [Event(entry.name, entry.data, entry.id, entry.run_id) for entry in wanted]
        self.closed = self._reader.closed
        return []

    def close(self) -> None:
        self.closed = True
        self._among.discard(self)
        self._reader.close()
