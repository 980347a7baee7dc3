"""Runs in the background: starting, listing, cancelling and deleting them."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, RootModel
from starlette.responses import Response

from surestep.server import _accepting, _ending, _threads, _views
from surestep.server._bodies import Body, CancelAction, Id, Paging, RunBody, Text
from surestep.server._database import Where
from surestep.server._errors import Refusal, not_found
from surestep.server._http import Call, Routes, no_content, reply, reply_page
from surestep.server._records import ACTIVE, Json, Run

routes = Routes()


class Listing(Paging):
    status: Literal["pending", "running", "success", "error", "timeout", "interrupted"] | None = (
        None
    )


class Cancelling(Body):
    wait: bool = False
    action: CancelAction = "interrupt"
    reason: Text | None = None


class Selection(Body):
    thread_id: Id | None = None
    run_ids: Annotated[list[Id], Field(max_length=10_000)] | None = None
    status: Literal["pending", "running", "all"] | None = None


class BatchedRun(RunBody):
    thread_id: Id | None = None


class Batch(RootModel[Annotated[list[BatchedRun], Field(min_length=1, max_length=1000)]]):
    pass


def path_of(run: Run) -> str:
    """Clients put their base URL before this, so it leaves out any prefix of the server's."""
    return f"/threads/{run.thread_id}/runs/{run.run_id}"


def thread_in_path(call: Call) -> str | None:
    return call.id("thread_id") if "thread_id" in call.request.path_params else None


async def draft(call: Call, thread_id: str | None, body: RunBody) -> _accepting.Draft:
    patterns = call.services.settings.http.configurable_headers

    def among(name: str, listed: list[str] | None) -> bool:
        return any(fnmatchcase(name, pattern.lower()) for pattern in listed or ())

    headers = {
        name: value
        for name, value in (call.request.headers.items() if patterns.includes else ())
        if among(name, patterns.includes) and not among(name, patterns.excludes)
    }
    return await _accepting.draft(call.services, call.caller, thread_id, body, headers)


async def find(
    call: Call, action: str = "read", value: Json | None = None, *, even_temporary: bool = False
) -> Run:
    """``even_temporary`` also finds an ended run whose own thread has yet to be removed."""
    db, run_id, thread_id = call.services.db, call.id("run_id"), call.id("thread_id")
    value = {"run_id": run_id, **(value or {})}
    thread = await _threads.find(
        call.services, call.caller, thread_id, action, value, even_hidden=even_temporary
    )
    run = await db.get(db.runs, Where(thread_id=thread.thread_id, run_id=run_id))
    if run is None or (thread.status == "deleting" and not run.kwargs["temporary"]):
        raise not_found("Run", run_id)
    return run


@routes("POST", "/threads/{thread_id}/runs", "/runs")
async def create(call: Call) -> Response:
    drafted = await draft(call, thread_in_path(call), await call.body(RunBody))
    await _accepting.accept(call.services, [drafted])
    return reply(_views.run(drafted.run), {"Content-Location": path_of(drafted.run)})


@routes("POST", "/runs/batch")
async def create_batch(call: Call) -> Response:
    drafts = [await draft(call, body.thread_id, body) for body in (await call.body(Batch)).root]
    await _accepting.accept(call.services, drafts)
    return reply([_views.run(one.run) for one in drafts])


@routes("GET", "/threads/{thread_id}/runs")
async def search(call: Call) -> Response:
    options, id = call.query(Listing), call.id("thread_id")
    await _threads.find(call.services, call.caller, id)
    where = Where.given(thread_id=id, status=options.status)
    found, headers = await call.page(
        call.services.db.runs, where, options, ["created_at"], "arrival"
    )
    return reply_page([*map(_views.run, found)], options, headers)


@routes("GET", "/threads/{thread_id}/runs/{run_id}")
async def get(call: Call) -> Response:
    return reply(_views.run(await find(call)))


@routes("DELETE", "/threads/{thread_id}/runs/{run_id}")
async def delete(call: Call) -> Response:
    run, services = await find(call, "delete"), call.services
    if run.status in ACTIVE:
        await _ending.cancel(services, run.thread_id, run.run_id, "interrupt")
        await _ending.until_ended(services, run)
    await services.db.delete(services.db.runs, _ending.this(run))
    return no_content()


@routes("POST", "/threads/{thread_id}/runs/{run_id}/cancel")
async def cancel(call: Call) -> Response:
    options, services = call.query(Cancelling), call.services
    run = await find(call, "update", {"action": options.action, "metadata": {}})
    if not await _ending.cancel(
        services, run.thread_id, run.run_id, options.action, options.reason
    ):
        raise Refusal(404, f"Run {run.run_id} has already ended.")
    if not options.wait:
        return no_content(202)
    await _ending.until_ended(services, run)
    return reply({})


@routes("POST", "/runs/cancel")
async def cancel_many(call: Call) -> Response:
    body, options, db = await call.body(Selection), call.query(Cancelling), call.services.db
    if not (body.status or (body.thread_id and body.run_ids)):
        raise Refusal(422, "Give a status, or a thread_id and run_ids.")
    status = None if body.status == "all" else body.status
    where = Where.given(thread_id=body.thread_id, status=status).active()
    where.among("run_id", body.run_ids)
    found = await db.call(
        db.runs.column_values, db, "thread_id, run_id", where, "ORDER BY arrival DESC"
    )
    cancelled = []
    for thread_id, run_id in found:
        value: Json = {"action": options.action, "metadata": {}}
        try:
            await _threads.find(call.services, call.caller, thread_id, "update", value)
        except Refusal:
            if body.thread_id:
                raise
            continue  # It is somebody else's.
        cancelled += await _ending.cancel(
            call.services, thread_id, run_id, options.action, options.reason
        )
    if not cancelled:
        raise Refusal(404, "No such run is pending or running.")
    return no_content()
