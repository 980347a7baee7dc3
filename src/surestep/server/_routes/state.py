"""A thread's state and history, and edits to it."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Annotated, Any

from starlette.responses import Response

from surestep._langchain.context import RUNTIME
from surestep._runs.records import Json, now
from surestep._runs.tables import Expression
from surestep._storage.deltas.sharing import sharing_parts
from surestep.errors import InvalidUpdateError
from surestep.runtime import Runtime
from surestep.server import _json, _threads, _views
from surestep.server._bodies import AsList, AtCheckpoint, Checkpoint, Limit, Update
from surestep.server._configs import command_of, context_for, with_keys
from surestep.server._database import visible
from surestep.server._errors import Refusal
from surestep.server._graphs import Graph
from surestep.server._http import Call, Routes, reply
from surestep.server._long_lists import LongList
from surestep.server._records import Thread
from surestep.types import StateUpdate

routes = Routes()
STATE_UPDATE = "state_update"


class Reading(AtCheckpoint):
    subgraphs: bool = False
    select: Annotated[list[str], AsList] = []


class History(Reading):
    limit: Limit = 10
    before: Checkpoint | None = None
    metadata: Json = {}


class Edit(AtCheckpoint, Update):
    pass


async def _options(call: Call, kind: type[Any]) -> Any:
    return await call.body(kind) if call.request.method == "POST" else call.query(kind)


@routes(
    "GET",
    "/threads/{thread_id}/state",
    "/threads/{thread_id}/state/{checkpoint_id}",
    rule="threads.read",
)
@routes("POST", "/threads/{thread_id}/state/checkpoint", rule="threads.read")
async def get(call: Call) -> Response:
    options: Reading = await _options(call, Reading)
    in_path = Checkpoint(checkpoint_id=call.request.path_params.get("checkpoint_id"))
    address = options.address() | in_path.address()
    thread = await call.access.thread(call.id("thread_id"))
    snapshot = None
    if _threads.graph_id_of(thread):
        opening = _threads.open_graph(
            call.services, thread, call.access.user, "threads.read", address
        )
        async with opening as (graph, config):
            snapshot = await graph.aget_state(config, subgraphs=options.subgraphs)
    return reply(_views.selected(_views.state(snapshot), options.select))


@routes("GET", "/threads/{thread_id}/history", rule="threads.read")
@routes("POST", "/threads/{thread_id}/history", rule="threads.read")
async def history(call: Call) -> Response:
    options: History = await _options(call, History)
    thread = await call.access.thread(call.id("thread_id"))
    if not _threads.graph_id_of(thread):
        return reply([])
    return LongList(_states(call, thread, options))


async def _states(call: Call, thread: Thread, options: History) -> AsyncGenerator[bytes, None]:
    address, user, writer = options.address(), call.access.user, _json.StateWriter()
    before: Any = options.before and options.before.checkpoint_id
    before = {"configurable": {"checkpoint_id": before}} if before else None
    async with _threads.open_graph(call.services, thread, user, "threads.read", address) as opened:
        graph, config = opened
        with sharing_parts():
            async for snapshot in graph.aget_state_history(
                config, filter=options.metadata or None, before=before, limit=options.limit
            ):
                yield writer.dumps(_views.selected(_views.state(snapshot), options.select))


@routes("POST", "/threads/{thread_id}/state", rule="threads.update")
async def update(call: Call) -> Response:
    body, id = await call.body(Edit), call.id("thread_id")
    thread = await call.access.thread(id, "update", {"metadata": {}})
    await call.access.thread(id)  # As on LangGraph, to edit a state is also to read it.
    if thread.status == "busy":
        raise Refusal(409, f"Thread {id} is busy. Wait for its runs, or cancel them.")
    made = await edit(call, thread, [[body]], body.address())
    named = {"checkpoint_id": made["checkpoint_id"], "configurable": made}
    return reply({"checkpoint": made, **named})


async def edit(call: Call, thread: Thread, steps: list[list[Update]], address: Json) -> Json:
    """Apply steps of updates, and return the address of the checkpoint that they end in."""
    services, db, user = call.services, call.services.db, call.access.user
    supersteps = [[_state_update(update) for update in step] for step in steps]
    async with _threads.open_graph(services, thread, user, "threads.update", address) as opened:
        graph, config = opened
        try:
            made = await graph.abulk_update_state(_with_context(graph, thread, config), supersteps)
        except (InvalidUpdateError, ValueError, TypeError, NotImplementedError) as error:
            raise Refusal(400, str(error)) from error
        newest = with_keys(config, checkpoint_ns="", checkpoint_id=None)
        snapshot = await graph.aget_state(newest)

    status = "interrupted" if snapshot.next else "idle"
    await db.update(
        db.threads,
        visible(thread_id=thread.thread_id),
        status=Expression("CASE WHEN status = 'busy' THEN status ELSE ? END", [status]),
        settled_status=status,
        error=None,
        updated_at=now(),
        **_threads.state_columns(services, snapshot.values),
    )
    services.events.publish(thread.thread_id, None, STATE_UPDATE, {"state": _views.state(snapshot)})
    return _views.checkpoint(made) or {}


def _with_context(graph: Graph, thread: Thread, config: Json) -> Any:
    """Give the conditional edges that an edit runs the context of the thread's last run."""
    try:
        context = context_for(graph.context_schema, thread.config.get("configurable", {}))
    except (TypeError, ValueError):  # That run failed for the same reason.
        return config
    return with_keys(config, **{RUNTIME: Runtime(context=context)})


def _state_update(update: Update) -> StateUpdate:
    values = command_of(update.command.model_dump()) if update.command else update.values
    return StateUpdate(values, update.as_node)
