"""Runs on a schedule."""

from __future__ import annotations

from uuid import uuid4

import attrs
from starlette.responses import Response

from surestep._runs.records import Json, Run, now, time_text
from surestep._runs.tables import Sql, Where
from surestep.server import _assistants, _views
from surestep.server._bodies import CronBody, Paging, RunBody, Text
from surestep.server._database import visible
from surestep.server._errors import Refusal, not_found
from surestep.server._http import Call, Routes, no_content, reply, reply_page
from surestep.server._records import Cron
from surestep.server._routes import runs
from surestep.server._schedules import next_time, reader_for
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


def _timing(body: CronBody, thread_id: str | None) -> Json:
    return {
        "schedule": body.schedule,
        "timezone": body.timezone,
        "end_time": time_text(body.end_time) if body.end_time else None,
        "enabled": body.enabled,
        "on_run_completed": body.on_run_completed or (None if thread_id else "delete"),
    }


async def _checked_run(call: Call, thread_id: str | None, body: CronBody) -> Run:
    """Return the run that a cron would start, if the caller could start it now and see it."""
    draft, db = await runs.draft(call, thread_id, body), call.services.db
    allowed = (draft.thread_filter & draft.read_filter).condition()
    if thread_id and not await db.count(db.threads, visible(thread_id=thread_id).meeting(allowed)):
        raise not_found("Thread", thread_id)
    return draft.run


@routes("POST", "/threads/{thread_id}/runs/crons", "/runs/crons", rule="crons.create")
async def create(call: Call) -> Response:
    body, db, user = await call.body(CronBody), call.services.db, call.access.user
    id, thread_id = str(uuid4()), runs.thread_in_path(call)
    value: Json = {
        "cron_id": id,
        "thread_id": thread_id,
        "user_id": user and user.identity,
        "payload": body.model_dump(mode="json", exclude_unset=True),
        "metadata": dict(body.metadata),
        "schedule": body.schedule,
        "end_time": body.end_time,
    }
    await call.access.check("crons.create", value)
    payload = value["payload"]
    body = CronBody.model_validate(payload)  # The handler may have changed it.
    run = await _checked_run(call, thread_id, body)
    cron = Cron(
        cron_id=id,
        assistant_id=run.assistant_id,
        thread_id=thread_id,
        user_id=str(user.identity) if user else None,
        payload=payload | {"assistant_id": run.assistant_id},
        metadata=body.metadata | value["metadata"],
        caller=run.caller,
        read_by=reader_for(body.schedule),
        **_timing(body, thread_id),
    )
    cron.next_run_date = next_time(cron)

    def add(tx: Sql) -> None:
        # A cron that outlived its thread would go to the next user who took that thread's id.
        if thread_id and not db.threads.lock(tx, visible(thread_id=thread_id)):
            raise not_found("Thread", thread_id)
        db.crons.insert(tx, cron)

    await db.transact(add)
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
    """A cron goes on running as its creator, whoever edits it."""
    given, db, user = await call.json(), call.services.db, call.access.user
    if not isinstance(given, dict) or not isinstance(given.get("metadata") or {}, dict):
        raise Refusal(422, "The body, and its metadata, must be objects.")
    sent = given.get("metadata") or {}
    value: Json = {"payload": given, "metadata": dict(sent)}
    value |= {name: given.get(name) for name in _TIMING}
    old = await _find(call, "update", value)
    is_creator = user is not None and str(user.identity) == old.user_id
    metadata = old.metadata | (value["payload"].get("metadata") or {}) | value["metadata"]
    if not is_creator:  # Most handlers name the caller as the owner, whatever the action.
        metadata |= {key: kept for key, kept in old.metadata.items() if key not in sent}
    in_payload = {"metadata": metadata} if metadata != old.metadata or sent else {}
    timing = {name: getattr(old, name) for name in _TIMING}
    body = CronBody.model_validate(old.payload | timing | value["payload"] | in_payload)
    changes: Json = _timing(body, old.thread_id) | {"metadata": metadata, "updated_at": now()}
    if value["payload"].keys() - {*_TIMING, "metadata"}:
        if user and not (is_creator or call.access.has_handler("crons.update")):
            raise Refusal(403, "Only its creator may change what a cron runs.")
        changes["assistant_id"] = (await _checked_run(call, old.thread_id, body)).assistant_id
    if user and is_creator:
        changes["caller"] = user.stored()
    keys = {*old.payload, *value["payload"]}
    payload = body.model_dump(mode="json", include=keys, exclude_unset=True)
    changes["payload"] = payload | {"assistant_id": changes.get("assistant_id", old.assistant_id)}
    if body.schedule != old.schedule:
        changes["read_by"] = reader_for(body.schedule)
    new = attrs.evolve(old, **changes)
    # Otherwise a time that is due this moment would be skipped.
    if any(changes[name] != timing[name] for name in _TIMING):
        changes["next_run_date"] = new.next_run_date = next_time(new)
    await db.update(db.crons, Where(cron_id=old.cron_id), **changes)
    call.services.schedule_changed.set()
    return reply(_views.cron(new))


@routes("DELETE", "/runs/crons/{cron_id}", rule="crons.delete")
async def delete(call: Call) -> Response:
    cron, db = await _find(call, "delete", {}), call.services.db
    await db.delete(db.crons, Where(cron_id=cron.cron_id))
    call.services.schedule_changed.set()
    return no_content()
