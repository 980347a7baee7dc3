"""Threads, and searches among them."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import Field
from starlette.responses import Response

from surestep._runs.records import Json, now
from surestep._runs.tables import Sql, Where
from surestep.server import _cancelling, _json, _threads, _views
from surestep.server._access import AUTHENTICATED
from surestep.server._bodies import Body, NewThread, Paging, ThreadChange
from surestep.server._database import visible
from surestep.server._errors import Refusal, not_found
from surestep.server._http import Call, Routes, no_content, order_by, page_headers, reply
from surestep.server._records import Thread
from surestep.server._routes.state import edit
from surestep.server._terms import contains, scalars, search_filter
from surestep.server._thread_ids import ThreadId

routes = Routes()
_SORTABLE = ("thread_id", "status", "created_at", "updated_at", "state_updated_at")
_Path = Annotated[str, Field(pattern=r"^(values|metadata|config|interrupts)($|[.\[])")]
_Ids = Annotated[list[ThreadId], Field(max_length=10_000)]


class Search(Paging):
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    ids: _Ids | None = None
    values: Json = {}
    extract: Annotated[dict[str, _Path], Field(max_length=10)] = {}


class Pruning(Body):
    thread_ids: _Ids
    strategy: Literal["delete", "keep_latest"] = "delete"


async def _find(call: Call, action: str = "read", value: Json | None = None) -> Thread:
    return await call.access.thread(call.id("thread_id"), action, value)


async def _view(call: Call, thread: Thread) -> Json:
    return _views.thread(thread, await _threads.latest(call.services, thread, call.access.user))


@routes("POST", "/threads", rule="threads.create")
async def create(call: Call) -> Response:
    body, services, db = await call.body(NewThread), call.services, call.services.db
    id = body.thread_id or str(uuid4())
    value: Json = {"metadata": body.metadata, "if_exists": body.if_exists}
    allowed = await call.access.new_thread(id, value, is_named=bool(body.thread_id))
    thread = _threads.new(services, id, value["metadata"], body.ttl)
    if not body.thread_id:
        await db.add_new(db.threads, thread)
    elif not await db.transact(db.threads.insert, thread):
        if body.if_exists == "do_nothing":
            allowed &= await call.access.check("threads.read", {"thread_id": id})
            if found := await db.get(
                db.threads, visible(thread_id=id).meeting(allowed.condition())
            ):
                return reply(await _view(call, found))
        raise Refusal(409, f"Thread {id} already exists.")
    if not body.supersteps:
        return reply(_views.thread(thread, None))
    try:
        await call.access.thread(id, "update", {"metadata": {}})
        await edit(call, thread, [step.updates for step in body.supersteps], {})
    except Exception:
        await _cancelling.delete_thread(services, id)
        raise
    return reply(await _view(call, await db.get(db.threads, Where(thread_id=id)) or thread))


async def _matching(call: Call, search: Search) -> tuple[Where, bool]:
    """Return the search's conditions, and whether the states must be read to check the rest."""
    value = search.model_dump(include={"metadata", "values", "status", "limit", "offset", "ids"})
    where = await call.access.search("threads.search", value)
    # The handler may have changed any of these.
    search.values = value.get("values") or {}
    where.meeting(visible(status=value.get("status")).condition())
    indexed = scalars(search.values) if _threads.indexes_values(call.services) else {}
    where.meeting(search_filter(indexed).condition("value_terms"))
    return where, len(indexed) < len(search.values)


async def _with_values(call: Call, where: Where, search: Search) -> list[str]:
    db, found = call.services.db, []
    order = order_by(search, _SORTABLE, "thread_id")
    for id in await db.column(db.threads, "thread_id", where, order):
        thread = await db.get(db.threads, Where(thread_id=id))
        if thread and contains(_json.plain((await _view(call, thread))["values"]), search.values):
            found.append(id)
    return found


@routes("POST", "/threads/search", rule="threads.search")
async def search(call: Call) -> Response:
    body, db = await call.body(Search), call.services.db
    where, must_read = await _matching(call, body)
    if must_read:
        ids = await _with_values(call, where, body)
        page = Where().among("thread_id", ids[body.offset :][: body.limit])
        found = await db.select(db.threads, page, order_by(body, _SORTABLE, "thread_id"))
        headers = page_headers(body, len(ids))
    else:
        found, headers = await call.page(db.threads, where, body, _SORTABLE, "thread_id")
    wanted = [*(body.select or ["values"]), *body.extract.values()]
    needs_state = any(name.startswith(("values", "interrupts")) for name in wanted)
    views = []
    for thread in found:
        view = await _view(call, thread) if needs_state else _views.thread(thread, None)
        if "context" in body.select:
            view["context"] = thread.config.get("configurable", {})
        shown = _views.selected(view, body.select)
        if body.extract:
            whole = _json.plain(view)
            shown["extracted"] = {key: _at(whole, path) for key, path in body.extract.items()}
        views.append(shown)
    return reply(views, headers)


def _at(value: Any, path: str) -> Any:
    """Follow a path such as ``values.messages[-1].content``."""
    for index, key in re.findall(r"\[(-?\d{1,9})\]|([^.\[\]]+)", path):
        try:
            value = value[key or int(index)]
        except (LookupError, TypeError):
            return None
    return value


@routes("POST", "/threads/count", rule="threads.search")
async def count(call: Call) -> Response:
    body, db = await call.body(Search), call.services.db
    where, must_read = await _matching(call, body)
    if must_read:
        return reply(len(await _with_values(call, where, body)))
    return reply(await db.count(db.threads, where))


@routes("POST", "/threads/prune", rule=AUTHENTICATED)
async def prune(call: Call) -> Response:
    body, pruned = await call.body(Pruning), 0
    for id in dict.fromkeys(body.thread_ids):
        allowed = await call.access.check("threads.delete", {"thread_id": id})
        if not await call.services.db.count(
            call.services.db.threads, visible(thread_id=id).meeting(allowed.condition())
        ):
            continue
        if body.strategy == "delete":
            await _cancelling.delete_thread(call.services, id)
        else:
            await call.services.saver.aprune([id], strategy=body.strategy)
        pruned += 1
    return reply({"pruned_count": pruned})


@routes("GET", "/threads/{thread_id}", rule="threads.read")
async def get(call: Call) -> Response:
    thread = await _find(call)
    view = await _view(call, thread)
    if "ttl" in call.request.query_params.get("include", "").split(","):
        ttl = {"strategy": thread.ttl_strategy, "ttl_minutes": thread.ttl_minutes}
        view["ttl"] = thread.ttl_strategy and ttl | {"expires_at": _threads.expiry_of(thread)}
    return reply(view)


@routes("PATCH", "/threads/{thread_id}", rule="threads.update")
async def update(call: Call) -> Response:
    body, db, id = await call.body(ThreadChange), call.services.db, call.id("thread_id")
    value: Json = {"thread_id": id, "metadata": body.metadata}
    allowed = await call.access.check("threads.update", value)

    def change(tx: Sql) -> Thread:
        thread = db.threads.lock(tx, visible(thread_id=id).meeting(allowed.condition()))
        if thread is None:
            raise not_found("Thread", id)
        thread.metadata, thread.updated_at = thread.metadata | value["metadata"], now()
        changes = {"metadata": thread.metadata, "updated_at": thread.updated_at}
        db.threads.update(tx, Where(thread_id=id), **changes, **_threads.ttl_columns(body.ttl))
        return thread

    thread = await db.transact(change)
    if "return=minimal" in call.request.headers.get("prefer", ""):
        return no_content()
    return reply(await _view(call, thread))


@routes("DELETE", "/threads/{thread_id}", rule="threads.delete")
async def delete(call: Call) -> Response:
    await _cancelling.delete_thread(call.services, (await _find(call, "delete")).thread_id)
    return no_content()


@routes("POST", "/threads/{thread_id}/copy", rule="threads.read")
async def copy(call: Call) -> Response:
    source, services, id = await _find(call), call.services, str(uuid4())
    value: Json = {"metadata": dict(source.metadata), "if_exists": "raise"}
    await call.access.new_thread(id, value, is_named=False)
    thread = _threads.new(services, id, value["metadata"])
    thread.status = thread.settled_status = source.settled_status
    thread.config, thread.error = source.config, source.error
    thread.value_terms = source.value_terms
    await services.saver.acopy_thread(source.thread_id, id)
    await services.db.add_new(services.db.threads, thread)
    return reply(await _view(call, thread))
