"""Makes, reads and removes threads."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import Any

from surestep._core.checkpoints import Saved
from surestep._core.unreadable import Unreadable
from surestep._engine.saving.protocol import call_saver
from surestep._keys import FRONTIER
from surestep._runs.host import output_keys, reply_of
from surestep._runs.records import Json, now, time_text
from surestep._runs.tables import Expression, Sql, Where
from surestep._scheduling import current_scheduler
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import StorageUnavailableError
from surestep.server import _json
from surestep.server._bodies import Ttl
from surestep.server._configs import with_server_keys
from surestep.server._errors import Refusal, log
from surestep.server._graphs import Graph
from surestep.server._records import Thread
from surestep.server._services import Services
from surestep.server._terms import scalars, terms_of
from surestep.server._users import User
from surestep.server._views import Latest


def new(services: Services, thread_id: str, metadata: Json, ttl: Ttl | None = None) -> Thread:
    default = services.settings.thread_ttl
    if ttl is None and default.default_ttl:
        ttl = Ttl(ttl=default.default_ttl, strategy=default.strategy)
    return Thread(thread_id=thread_id, metadata=metadata, **ttl_columns(ttl))


def ttl_columns(ttl: Ttl | None) -> Json:
    if ttl is None:
        return {}
    return {"ttl_minutes": ttl.ttl, "ttl_strategy": ttl.strategy, "expires_at": now(ttl.ttl * 60)}


def expiry_of(thread: Thread) -> str | None:
    """A thread lives for its TTL from when that was set, or from the last change of its state."""
    if thread.expires_at is None or thread.ttl_minutes is None or thread.status == "deleting":
        return thread.expires_at
    changed = datetime.fromisoformat(thread.state_updated_at)
    return max(thread.expires_at, time_text(changed + timedelta(minutes=thread.ttl_minutes)))


def state_columns(services: Services, values: Any) -> Json:
    """Return what changes in a thread's record when its state does."""
    columns: Json = {"state_updated_at": (time := now())}
    if indexes_values(services):
        columns["value_terms"] = " ".join(terms_of(_json.plain(scalars(values))))
    # A thread that has been pruned has no time of expiry until it changes again.
    again = "COALESCE(expires_at, CASE WHEN ttl_minutes IS NOT NULL THEN ? END)"
    return columns | {"expires_at": Expression(again, [time])}


def indexes_values(services: Services) -> bool:
    """The digest of a short value gives it away, so an encrypted state has none."""
    return not isinstance(services.saver.serde, EncryptedSerializer)


def graph_id_of(thread: Thread) -> str | None:
    graph_id = thread.metadata.get("graph_id")
    return graph_id if isinstance(graph_id, str) else None


@asynccontextmanager
async def open_graph(
    services: Services, thread: Thread, user: User | None, purpose: str, address: Json
) -> AsyncIterator[tuple[Graph, Any]]:
    """Lend the thread's graph, and the config for the checkpoint at ``address``."""
    graph_id = graph_id_of(thread)
    if graph_id is None:
        raise Refusal(
            400,
            f"Thread {thread.thread_id} has no graph yet. Run one on it, or put a graph_id in "
            "its metadata.",
        )
    keys = {"thread_id": thread.thread_id, "graph_id": graph_id, **address}
    config = with_server_keys(thread.config, user, **keys)
    async with services.graphs.open(graph_id, config, purpose) as graph:
        yield graph, config


async def latest(services: Services, thread: Thread, user: User | None) -> Latest | None:
    """Return the thread's state, if it has one that can be read.

    One broken thread must not fail a whole search, nor keep a run from ending.
    """
    graph_id = graph_id_of(thread)
    if graph_id is None or graph_id not in services.graphs.names:
        return None
    try:
        if services.graphs.has_factory(graph_id):  # It may be costly, and clients poll threads.
            config = {"configurable": {"thread_id": thread.thread_id, "checkpoint_ns": ""}}
            found = await call_saver(current_scheduler(), services.saver, "get_tuple", config)
            if found is None:
                return None
            if stored := _as_stored(Saved(found)):
                return stored
        async with open_graph(services, thread, user, "threads.read", {}) as (graph, config):
            snapshot = await graph.aget_state(config)
    except Exception as error:
        if isinstance(error, StorageUnavailableError):
            raise
        log.exception("The state of thread %s cannot be read.", thread.thread_id)
        return None
    waiting = {task.id: task.interrupts for task in snapshot.tasks if task.interrupts}
    return Latest(snapshot.values, waiting, bool(snapshot.next)) if snapshot.created_at else None


def _as_stored(saved: Saved) -> Latest | None:
    """Read a checkpoint without its graph. Return None if only the graph can say what it holds."""
    values = {key: value for key, value in saved.values.items() if key != FRONTIER}
    progress = saved.progress
    parts = [*saved.values.values(), progress.unreadable]
    # A state that is not a set of keys is stored under such names as ``__root__``.
    if any(key.startswith("__") for key in values) or Unreadable in map(type, parts):
        return None
    waiting = {id: progress.waiting(record) for id, record in progress.records.items()}
    return Latest(values, {id: asked for id, asked in waiting.items() if asked}, not saved.is_over)


async def output(services: Services, thread: Thread, user: User | None, run_id: str) -> Any:
    """Return what a run replied. If it left no checkpoint, that is the thread's present state."""
    async with open_graph(services, thread, user, "threads.read", {}) as (graph, config):
        state = await graph.aget_state(config)
        if (state.metadata or {}).get("run_id") != run_id:
            async for last in graph.aget_state_history(config, filter={"run_id": run_id}, limit=1):
                state = last
    return reply_of(state.values, output_keys(graph), state.interrupts)


def hidden() -> Json:
    """The columns of a thread that is being deleted. After a crash, the sweeper finishes that."""
    return {"status": "deleting", "ttl_strategy": "delete", "expires_at": now()}


async def erase(services: Services, thread_id: str) -> None:
    """Remove a hidden thread that has no active run.

    Its record goes last: until then nobody can make a thread with its id, and find its past.
    """
    db = services.db

    def remove_records(tx: Sql) -> None:
        if db.threads.delete(tx, Where(thread_id=thread_id, status="deleting")):
            db.runs.delete(tx, Where(thread_id=thread_id))
            db.crons.delete(tx, Where(thread_id=thread_id))

    await services.saver.adelete_thread(thread_id)
    await db.transact(remove_records)
