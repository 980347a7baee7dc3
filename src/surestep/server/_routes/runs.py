"""Runs in the background: starting, listing, cancelling and deleting them."""

from __future__ import annotations

from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import Field, RootModel
from starlette.responses import Response

from surestep._runs.queue import this
from surestep._runs.records import ACTIVE, Json, Run
from surestep._runs.tables import Where
from surestep.server import _accepting, _cancelling, _views
from surestep.server._access import AUTHENTICATED
from surestep.server._bodies import Body, CancelAction, Id, Paging, RunBody, Text
from surestep.server._errors import Refusal
from surestep.server._http import Call, Routes, no_content, reply, reply_page
from surestep.server._thread_ids import ThreadId

routes = Routes()


class Listing(Paging):
    status: Literal["pending", "running", "success", "error", "timeout", "interrupted"] | None = (
        None
    )


class Cancelling(Body):
    wait: bool = False
    action: CancelAction = "interrupt"
    reason: Text | None = None

    def for_handler(self) -> Json:
        return {"action": self.action, "metadata": {}}


class Selection(Body):
    thread_id: ThreadId | None = None
    run_ids: Annotated[list[Id], Field(max_length=10_000)] | None = None
    status: Literal["pending", "running", "all"] | None = None


class BatchedRun(RunBody):
    thread_id: ThreadId | None = None


class Batch(RootModel[Annotated[list[BatchedRun], Field(min_length=1, max_length=1000)]]):
    pass


def path_of(run: Run) -> str:
    """Clients put their base URL before this, so it leaves out any prefix of the server's."""
    return f"/threads/{quote(run.thread_id)}/runs/{run.run_id}"


def thread_in_path(call: Call) -> str | None:
    return call.id("thread_id") if "thread_id" in call.request.path_params else None


async def draft(call: Call, thread_id: str | None, body: RunBody) -> _accepting.Draft:
    headers = call.services.settings.http.configurable_headers.choose(call.request.headers)
    return await _accepting.draft(call.services, call.access, thread_id, body, headers)


async def find(call: Call, action: str = "read", value: Json | None = None) -> Run:
    return await call.access.run(call.id("thread_id"), call.id("run_id"), action, value)


@routes("POST", "/threads/{thread_id}/runs", "/runs", rule="threads.create_run")
async def create(call: Call) -> Response:
    drafted = await draft(call, thread_in_path(call), await call.body(RunBody))
    [run] = await _accepting.accept(call.services, [drafted], unseen=True)
    return reply(_views.run(run), {"Content-Location": path_of(run)})


@routes("POST", "/runs/batch", rule="threads.create_run")
async def create_batch(call: Call) -> Response:
    drafts = [await draft(call, body.thread_id, body) for body in (await call.body(Batch)).root]
    return reply([*map(_views.run, await _accepting.accept(call.services, drafts, unseen=True))])


@routes("GET", "/threads/{thread_id}/runs", rule="threads.read")
async def search(call: Call) -> Response:
    options, id = call.query(Listing), call.id("thread_id")
    where = (await call.access.runs(id)).meeting(Where.given(status=options.status).condition())
    found, headers = await call.page(
        call.services.db.runs, where, options, ["created_at"], "arrival"
    )
    return reply_page([*map(_views.run, found)], options, headers)


@routes("GET", "/threads/{thread_id}/runs/{run_id}", rule="threads.read")
async def get(call: Call) -> Response:
    return reply(_views.run(await find(call)))


@routes("DELETE", "/threads/{thread_id}/runs/{run_id}", rule="threads.delete")
async def delete(call: Call) -> Response:
    run, services = await find(call, "delete"), call.services
    if run.status in ACTIVE:
        await _cancelling.cancel(services, run.thread_id, run.run_id, "interrupt")
        await _cancelling.until_ended(services, run)
    await services.db.delete(services.db.runs, this(run))
    return no_content()


@routes("POST", "/threads/{thread_id}/runs/{run_id}/cancel", rule="threads.update")
async def cancel(call: Call) -> Response:
    options, services = call.query(Cancelling), call.services
    run = await find(call, "update", options.for_handler())
    if not await _cancelling.cancel(
        services, run.thread_id, run.run_id, options.action, options.reason
    ):
        raise Refusal(404, f"Run {run.run_id} has already ended.")
    if not options.wait:
        return no_content(202)
    await _cancelling.until_ended(services, run)
    return reply({})


@routes("POST", "/runs/cancel", rule=AUTHENTICATED)
async def cancel_many(call: Call) -> Response:
    body, options, db = await call.body(Selection), call.query(Cancelling), call.services.db
    if not (body.status or (body.thread_id and body.run_ids)):
        raise Refusal(422, "Give a status, or a thread_id and run_ids.")
    status = None if body.status == "all" else body.status
    where = Where.given(thread_id=body.thread_id, status=status).active()
    where.among("run_id", body.run_ids)
    if body.thread_id:
        await call.access.thread(body.thread_id, "update", options.for_handler())
    query = db.runs.selecting(where, "ORDER BY arrival DESC", "thread_id, run_id")
    cancelled = []
    for thread_id, run_id in await db.read(query):
        if await call.access.may("update", thread_id, options.for_handler()):
            cancelled += await _cancelling.cancel(
                call.services, thread_id, run_id, options.action, options.reason
            )
    if not cancelled:
        raise Refusal(404, "No such run is pending or running.")
    return no_content()
