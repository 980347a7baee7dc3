"""One try at a run, whichever runner makes it."""

from __future__ import annotations

import asyncio
import re
from typing import Any
from uuid import UUID

from surestep._suspects import MAX_LOST_ATTEMPTS
from surestep.errors import GraphDrained, StorageError, ThreadBusyError, UnknownInterruptError
from surestep.recovery import RETRYING, Position, input_left, take_back
from surestep.runtime import RunControl
from surestep.server import _threads, _views
from surestep.server._auth import User
from surestep.server._configs import allowed_keys, command_of, context_for, with_server_keys
from surestep.server._database import Database, Where
from surestep.server._ending import Outcome, RollbackDue, finish, this
from surestep.server._errors import describe, log
from surestep.server._graphs import RUNNING, Graph, output_keys
from surestep.server._modes import Translator
from surestep.server._records import Run, now, seconds_until
from surestep.server._services import Services
from surestep.types import StateSnapshot

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


async def next_run(db: Database, thread_id: str) -> Run | None:
    """One that has begun comes first, and one that is delayed holds up no other."""
    delay = f"CASE WHEN due_at > '{now()}' THEN due_at ELSE '' END"
    order = f"ORDER BY attempt DESC, {delay}, arrival LIMIT 1"
    return next(iter(await db.select(db.runs, Where(thread_id=thread_id).active(), order)), None)


def delay_of(run: Run) -> float:
    """Return the seconds for which a run must still wait."""
    return max(seconds_until(run.due_at), 0) if run.due_at and not run.cancel_action else 0


def losses_of(run: Run) -> int:
    """Return the lost attempts that count against a run's next. A cancelled run does no work."""
    return 0 if run.cancel_action else run.lost_attempts + (run.status == "running")


class Attempt:
    def __init__(self, services: Services, run: Run, control: RunControl) -> None:
        self._services, self.run, self._control = services, run, control
        self._user = User(run.caller) if run.caller else None
        self._task: asyncio.Task[Outcome | None] | None = None
        self._stopped = False

    def stop(self, cancel_action: str | None) -> None:
        """Cancel the graph's work. With no action, the run goes back to the queue."""
        self.run.cancel_action = cancel_action or self.run.cancel_action
        if self._task and not self._stopped:
            self._task.cancel()
        self._stopped = True

    async def make(self, *, begun: bool = False) -> bool:
        """Return whether the thread still has runs. After a `StorageError`, make another.

        ``begun`` says that the run's record counts this attempt already.
        """
        services, run = self._services, self.run
        outcome = None
        if not run.cancel_action:
            if not (begun or await self._begin()):
                return True
            if not self._stopped:
                # In a task of its own, so that `stop` never cancels the keeping of records.
                self._task = asyncio.create_task(self._execute())
                await asyncio.wait([self._task])
                outcome = None if self._task.cancelled() else self._task.result()
        if outcome is None and not run.cancel_action:
            ours = this(run).active().also("attempt = ?", run.attempt)
            await services.db.update(services.db.runs, ours, status="pending")
            return True
        try:
            return await finish(services, run, outcome or await self._cancelled())
        except RollbackDue:
            run.cancel_action = "rollback"
            return await finish(services, run, await self._cancelled())

    async def _begin(self) -> bool:
        run, db = self.run, self._services.db
        unchanged = this(run).active().also("cancel_action IS NULL AND attempt = ?", run.attempt)
        return bool(await db.update(db.runs, unchanged, **run.begin_attempt()))

    def _publish(self, name: str, data: Any) -> None:
        self._services.runner.publish(self.run.thread_id, self.run, name, data)

    async def _execute(self) -> Outcome | None:
        run = self.run
        self._publish("metadata", {"run_id": run.run_id, "attempt": run.attempt})
        try:
            if run.lost_attempts >= MAX_LOST_ATTEMPTS:
                raise RuntimeError(
                    f"The run was cut short {run.lost_attempts} times. See the server's log for a "
                    "node that crashes the process, or a write that the database refuses."
                )
            config, graphs = self._config(), self._services.graphs
            async with graphs.open(run.graph_id, config, RUNNING, run.kwargs["context"]) as graph:
                return await self._stream(graph, config)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if self._stopped or (isinstance(error, GraphDrained) and self._control.drain_requested):
                return None
            if isinstance(error, StorageError):
                raise
            log.error("Run %s of thread %s failed.", run.run_id, run.thread_id, exc_info=error)
            failure = describe(error)
        self._publish("error", failure)
        state = await self._state()
        # A refused answer leaves the question open, and the thread waiting for another.
        refused = failure["error"] == UnknownInterruptError.__name__
        status = None if refused else "error"
        return Outcome("error", status, state and state.values, {"__error__": failure}, failure)

    def _config(self) -> Any:
        run, config = self.run, self.run.kwargs["config"]
        ids = {
            key: getattr(run, key) for key in ("thread_id", "run_id", "assistant_id", "graph_id")
        }
        metadata = allowed_keys(config["metadata"] | run.metadata) | ids
        metadata["run_attempt"] = run.attempt
        # The thread may be in use by a program that shares the database.
        config = with_server_keys(config, self._user, **ids, if_busy="wait")
        return {
            "run_name": run.graph_id,
            **config,
            "metadata": metadata,
            "run_id": UUID(run.run_id),
        }

    async def _stream(self, graph: Graph, config: Any) -> Outcome:
        kwargs = self.run.kwargs
        input, address = await self._input(graph)
        retrying = {RETRYING: True} if self.run.attempt > 1 else {}
        config = with_server_keys(config, None, **address, **retrying)
        options = {
            key: kwargs[key] for key in ("interrupt_before", "interrupt_after", "durability")
        }
        options["context"] = context_for(graph.context_schema, kwargs["context"])
        # Runs show only the output schema's keys, although the engine would stream them all.
        shown = options["output_keys"] = output_keys(graph)
        translator = Translator(kwargs["stream_mode"], kwargs["subgraphs"], self._publish)
        await translator.run(graph, input, config, control=self._control, **options)
        values = output = translator.values
        if shown or output is None:  # A run that had nothing to do may have shown nothing.
            newest = with_server_keys(config, None, checkpoint_ns="", checkpoint_id=None)
            values = (await graph.aget_state(newest)).values
            output = {key: values[key] for key in shown if key in values} if shown else values
        result = _views.result(output, translator.interrupts.values())
        return Outcome("success", "interrupted" if translator.paused else "idle", values, result)

    async def _input(self, graph: Graph) -> tuple[Any, dict[str, Any]]:
        """Return what no earlier attempt has given the thread, and the checkpoint to start at."""
        run, db = self.run, self._services.db
        command, address = run.kwargs["command"], run.kwargs["checkpoint"]
        input = command_of(command) if command else run.kwargs["input"]
        is_new_input = not command and input is not None
        if is_new_input and run.attempt == 1:
            return input, address
        position = await Position.read(graph, run.thread_id)
        if position.run_id == run.run_id:
            return None, {}
        if is_new_input:
            return input, address
        if run.start_position:
            start = Position.loads(run.start_position)
            return input_left(input, run.thread_id, run.run_id, start, position), address
        if run.kwargs["strict_resume"] and command and not address:
            _check_answer(run.thread_id, command.get("resume"), position.waiting)
        run.start_position = position.dumps()
        await db.update(db.runs, this(run), start_position=run.start_position)
        return input, address

    async def _cancelled(self) -> Outcome:
        if not self.run.attempt:
            return Outcome("interrupted")
        rolled_back = self.run.cancel_action == "rollback"
        if rolled_back:
            try:
                await self._roll_back()
            except (StorageError, ThreadBusyError):
                raise
            except Exception:  # Trying again would not help, as with a saver that cannot do it.
                log.exception("Run %s was stopped, but could not be rolled back.", self.run.run_id)
        state = await self._state()
        status = "interrupted" if state and state.next else "idle"
        return Outcome("interrupted", status, state and state.values, rolled_back=rolled_back)

    async def _roll_back(self) -> None:
        services, run = self._services, self.run
        await services.saver.adelete_for_runs([run.run_id])
        if not run.start_position:
            return
        config = with_server_keys(run.kwargs["config"], self._user, thread_id=run.thread_id)
        async with services.graphs.open(run.graph_id, config, "threads.update") as graph:
            await take_back(graph, run.thread_id, Position.loads(run.start_position))

    async def _state(self) -> StateSnapshot | None:
        db = self._services.db
        thread = await db.get(db.threads, Where(thread_id=self.run.thread_id))
        return await _threads.latest(self._services, thread, self._user) if thread else None


def _check_answer(thread_id: str, resume: Any, waiting: list[str]) -> None:
    by_id = isinstance(resume, dict) and all(map(_INTERRUPT_ID.fullmatch, resume))
    named = list(resume) if by_id else []
    if resume is not None and not (waiting and set(named) <= set(waiting)):
        raise UnknownInterruptError(
            f"Thread {thread_id!r} has no open question that this answer is for.",
            reason="not_pending",
            interrupt_ids=named,
            pending_ids=waiting,
        )
