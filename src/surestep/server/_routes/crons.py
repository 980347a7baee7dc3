"""Runs on a schedule."""

from __future__ import annotations

from uuid import uuid4

import attrs
from starlette.responses import Response

from surestep._runs.records import Json, now, time_text
from surestep._runs.tables import Where
from surestep.server import _assistants, _views
from surestep.server._bodies import CronBody, Paging, RunBody, Text
from surestep.server._database import visible
from surestep.server._errors import Refusal, not_found
from surestep.server._http import Call, Routes, no_content, reply, reply_page
from surestep.server._records import Cron
from surestep.server._routes import runs
from surestep.server._schedules import next_time
from surestep.server._thread_ids import ThreadId

routes = Routes()
_SORTABLE = (
    *("cron_id", "assistant_id", "thread_id", "created_at", "updated_at"),
    *("next_run_date", "end_time"),
)
_TIMING = tuple(CronBody.model_fields.keys() - RunBody.model_fields.keys())


class Search(Paging):
    assistant_id: Text | None = None
    thread_id: ThreadId | None = None
    enabled: bool | None = None


async def _build(call: Call, id: str, thread_id: str | None, body: CronBody, value: Json) -> Cron:
    """Return a cron for a run that the caller could start now. ``value`` is the authorized one."""
    db = call.services.db
    draft = await runs.draft(call, thread_id, body)
    if thread_id and not await db.count(
        db.threads, visible(thread_id=thread_id).meeting(draft.thread_filter.condition())
    ):
        raise not_found("Thread", thread_id)
    end, user = body.end_time, call.access.user
    cron = Cron(
        cron_id=id,
        assistant_id=draft.run.assistant_id,
        thread_id=thread_id,
        user_id=str(user.identity) if user else None,
        schedule=body.schedule,
        timezone=body.timezone,
        end_time=time_text(end) if end else None,
        enabled=body.enabled,
        on_run_completed=body.on_run_completed or (None if thread_id else "delete"),
        payload=value["payload"] | {"assistant_id": draft.run.assistant_id},
        metadata=value["payload"].get("metadata", {}) | value["metadata"],
        caller=draft.run.caller,
    )
    cron.next_run_date = next_time(cron)
    return cron


def _auth_value(id: str, body: CronBody) -> Json:
    payload = body.model_dump(mode="json", exclude_unset=True)
    timing = {"schedule": body.schedule, "end_time": body.end_time}
    return {"cron_id": id, "payload": payload, "metadata": dict(body.metadata), **timing}


@routes("POST", "/threads/{thread_id}/runs/crons", "/runs/crons", rule="crons.create")
async def create(call: Call) -> Response:
    body, db, user = await call.body(CronBody), call.services.db, call.access.user
    id, thread_id = str(uuid4()), runs.thread_in_path(call)
    value = _auth_value(id, body) | {"thread_id": thread_id, "user_id": user and user.identity}
    await call.access.check("crons.create", value)
    cron = await _build(call, id, thread_id, body, value)
    await db.add_new(db.crons, cron)
    call.services.schedule_changed.set()
    return reply(_views.cron(cron))


async def _matching(call: Call, search: Search) -> Where:
    if search.assistant_id:
        search.assistant_id = _assistants.id_of(call.services, search.assistant_id)
    keys = {"assistant_id", "thread_id", "enabled", "metadata", "limit", "offset"}
    return await call.access.crons(search.model_dump(include=keys))


@routes("POST", "/runs/crons/search", rule="crons.search")
async def search(call: Call) -> Response:
    body, table = await call.body(Search), call.services.db.crons
    found, headers = await call.page(table, await _matching(call, body), body, _SORTABLE, "cron_id")
    return reply_page([*map(_views.cron, found)], body, headers)


@routes("POST", "/runs/crons/count", rule="crons.search")
async def count(call: Call) -> Response:
    db = call.services.db
    return reply(await db.count(db.crons, await _matching(call, await call.body(Search))))


async def _find(call: Call, action: str, value: Json) -> Cron:
    return await call.access.cron(call.id("cron_id"), action, value)


@routes("GET", "/runs/crons/{cron_id}", rule="crons.read")
async def get(call: Call) -> Response:
    return reply(_views.cron(await _find(call, "read", {})))


@routes("PATCH", "/runs/crons/{cron_id}", rule="crons.update")
async def update(call: Call) -> Response:
    given, db = await call.json(), call.services.db
    if not isinstance(given, dict) or not isinstance(given.get("metadata") or {}, dict):
        raise Refusal(422, "The body, and its metadata, must be objects.")
    value: Json = {"payload": given, "schedule": given.get("schedule")}
    value["metadata"] = given.get("metadata") or {}
    old = await _find(call, "update", value)
    kept = old.payload | {name: getattr(old, name) for name in _TIMING}
    metadata = old.metadata | value["metadata"]
    body = CronBody.model_validate(kept | value["payload"] | {"metadata": metadata})
    new = await _build(call, old.cron_id, old.thread_id, body, _auth_value(old.cron_id, body))
    new.created_at, new.updated_at = old.created_at, now()
    if new.user_id != old.user_id:  # It goes on running as its creator.
        changes_run = not value["payload"].keys() <= {*_TIMING, "metadata"}
        if changes_run and call.access.user and not call.access.has_handler("crons.update"):
            raise Refusal(403, "Only its creator may change what a cron runs.")
        new.user_id, new.caller = old.user_id, old.caller
    changes = attrs.asdict(new, recurse=False)
    if all(getattr(old, name) == changes[name] for name in _TIMING):
        del changes["next_run_date"]  # A time that is due this moment must not be skipped.
    await db.update(db.crons, Where(cron_id=old.cron_id), **changes)
    call.services.schedule_changed.set()
    return reply(_views.cron(new))


@routes("DELETE", "/runs/crons/{cron_id}", rule="crons.delete")
async def delete(call: Call) -> Response:
    cron, db = await _find(call, "delete", {}), call.services.db
    await db.delete(db.crons, Where(cron_id=cron.cron_id))
    call.services.schedule_changed.set()
    return no_content()
