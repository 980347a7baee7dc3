"""The replies that last: streams of events, and waits for a run's result."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import Annotated
from urllib.parse import urlencode

from pydantic import BeforeValidator
from starlette.responses import Response

from surestep._runs.events import END, FROM_THE_START, GAP, RESULT, Listener
from surestep._runs.records import ACTIVE, Run
from surestep._runs.tables import Where
from surestep.errors import StorageUnavailableError
from surestep.server import _accepting, _cancelling, _json, _threads
from surestep.server._bodies import AsList, Body, RunBody, StreamMode
from surestep.server._cancelling import SILENCE
from surestep.server._errors import Refusal
from surestep.server._http import Call, Routes, reply
from surestep.server._lasting import UNBUFFERED, Chunks, CutOff, Lasting
from surestep.server._modes import mode_of
from surestep.server._routes import runs
from surestep.server._routes.frames import EVENT_STREAM, HEARTBEAT, as_modes, frame, made_up

routes = Routes()


class Joining(Body):
    stream_mode: Annotated[list[StreamMode], AsList, BeforeValidator(as_modes)] = []
    cancel_on_disconnect: bool = False
    rejoin: bool = False
    """It is in each ``Location``, so it marks a client that lost its connection."""


def _in_modes(modes: Collection[str]) -> Callable[[str], bool]:
    always = ("metadata", "error", GAP, END)
    return lambda name: name != RESULT and (not modes or name in always or mode_of(name) in modes)


def _is_outcome(name: str) -> bool:
    return name in (RESULT, END)


async def _reread(call: Call, run: Run) -> Run | None:
    return await call.services.db.queue.reread(run)


async def _has_ended(call: Call, run: Run) -> bool:
    """A run waits out an outage of the database, so its client must wait too."""
    try:
        return await call.services.db.queue.has_ended(run)
    except StorageUnavailableError:
        return False


async def _run_events(call: Call, run: Run, listener: Listener, *, joined: bool) -> Chunks:
    resumable = run.options.resumable
    # The run may have ended between our reading it and our listening.
    ended = joined and await call.services.db.queue.has_ended(run)
    last_id = call.request.headers.get("last-event-id") if resumable else None
    is_back = joined and call.query(Joining).rejoin
    heard: set[str] = set()  # The names of the events since the last gap.
    if is_back and last_id is None:
        heard.add(GAP)
        yield made_up(GAP, {"reason": "expired"})
    was_live, last = not ended, None
    while True:
        if events := await listener.take(0 if ended else SILENCE):
            for event in events:
                heard = {GAP} if event.name == GAP else heard
                heard.add(event.name)
            last = events[-1].name
            end = events.pop() if last == END and GAP in heard else None
            yield b"".join(frame(event, with_id=resumable) for event in events)
            if end:
                yield await _missed_outcome(call, run, heard) + frame(end, with_id=resumable)
            if last == END:
                return
        elif listener.closed:
            raise CutOff
        elif ended:
            break
        else:
            yield HEARTBEAT
            ended = await _has_ended(call, run)
    if last_id in FROM_THE_START and not heard:
        heard.add(GAP)
        yield made_up(GAP, {"reason": "expired"})
    elif was_live and last != GAP:  # Its last event never came, so others may be missing too.
        heard = {GAP} | (heard & {"error"})
        yield made_up(GAP, {"reason": "unavailable"})
    is_owed_end = is_back or last_id is not None or run.status in ACTIVE
    if is_owed_end and (stored := await _reread(call, run)):
        missed = await _missed_outcome(call, run, heard) if GAP in heard else b""
        yield missed + made_up(END, {"run_id": run.run_id, "status": stored.status})


async def _missed_outcome(call: Call, run: Run, heard: set[str]) -> bytes:
    """After a gap, tell how the run ended, or its client would take an early state for the last."""
    services, stored = call.services, await _reread(call, run)
    if stored and stored.error:
        return b"" if "error" in heard else made_up("error", stored.error)
    asked = call.query(Joining).stream_mode or run.options.stream_mode
    modes = {"values", "updates"}.intersection(asked, run.options.stream_mode) - heard
    thread = await services.db.get(services.db.threads, Where(thread_id=run.thread_id))
    if not (modes and thread and stored and stored.status == "success"):
        return b""
    result = await _threads.output(services, thread, call.access.user, run.run_id)
    missed = made_up("values", result) if "values" in modes else b""
    if "updates" in modes and isinstance(result, dict) and "__interrupt__" in result:
        missed += made_up("updates", {"__interrupt__": result["__interrupt__"]})
    return missed


async def _run_result(call: Call, run: Run, listener: Listener, *, joined: bool) -> Chunks:
    ended = joined and await call.services.db.queue.has_ended(run)
    while True:
        events = await listener.take(0 if ended else SILENCE)
        if results := [event.data for event in events if event.name == RESULT]:
            yield results[0]
            return
        # A gap says only that events were lost, so the database must say whether the run has ended.
        has_heard_end = any(event.name == END for event in events)
        if ended or has_heard_end:
            break
        if listener.closed:
            # This is read only if an application around the server finishes the reply after all.
            stopping = {
                "error": "Unavailable",
                "message": "The server stopped. Join the run again.",
            }
            yield _json.dumps({"__error__": stopping})
            raise CutOff
        yield b"\n"
        ended = await _has_ended(call, run)
    services, stored = call.services, await _reread(call, run)
    if stored and stored.error:
        yield _json.dumps({"__error__": stored.error})
        return
    thread = await services.db.get(services.db.threads, Where(thread_id=run.thread_id))
    if thread is None and stored is None and run.options.temporary and not has_heard_end:
        lost = {"error": "NotFound", "message": "The run has ended, and its result was not kept."}
        yield _json.dumps({"__error__": lost})
        return
    user = call.access.user
    yield _json.dumps(await _threads.output(services, thread, user, run.run_id) if thread else {})


def _follow(
    call: Call, run: Run, listener: Listener, route: str, *, joined: bool, cancel: bool
) -> Response:
    """``route`` is where a client that loses the connection gets the rest: stream or join."""
    path = runs.path_of(run)
    query = [pair for pair in call.request.query_params.multi_items() if pair[0] != "rejoin"]
    back = f"{path}/{route}?{urlencode([*(query if joined else ()), ('rejoin', 'true')])}"
    headers = {"Content-Location": path, "Location": back}
    chunks = (_run_events if route == "stream" else _run_result)(call, run, listener, joined=joined)

    def stop() -> Awaitable[object]:
        reason = "The client disconnected."
        return _cancelling.cancel(call.services, run.thread_id, run.run_id, "interrupt", reason)

    media_type = EVENT_STREAM if route == "stream" else "application/json"
    return Lasting(chunks, listener, media_type, headers, stop if cancel else None)


async def _start(call: Call, route: str, wants: Callable[[str], bool]) -> Response:
    body = await call.body(RunBody)
    draft = await runs.draft(call, runs.thread_in_path(call), body)
    run = draft.run
    listener = await call.services.events.listen(run.thread_id, run.run_id, wants, None)
    try:
        await _accepting.accept(call.services, [draft], unseen=True)
    except BaseException:
        listener.close()
        raise
    if not draft.is_readable:
        listener.close()
        error = {"error": "Forbidden", "message": "The run began, but you may not read its thread."}
        if route == "stream":
            return Response(made_up("error", error), headers=UNBUFFERED, media_type=EVENT_STREAM)
        return reply({"__error__": error})
    return _follow(call, run, listener, route, joined=False, cancel=body.on_disconnect == "cancel")


async def _join(call: Call, route: str, wants: Callable[[str], bool]) -> Response:
    options = call.query(Joining)
    run = await runs.find(call)
    cancel = options.cancel_on_disconnect and run.status in ACTIVE
    if cancel:
        await runs.find(call, "update", {"action": "interrupt", "metadata": {}})
    replays = route == "stream" and run.options.resumable
    after = call.request.headers.get("last-event-id") if replays else None
    listener = await call.services.events.listen(run.thread_id, run.run_id, wants, after)
    return _follow(call, run, listener, route, joined=True, cancel=cancel)


@routes("POST", "/threads/{thread_id}/runs/wait", "/runs/wait", rule="threads.create_run")
async def wait(call: Call) -> Response:
    return await _start(call, "join", _is_outcome)


@routes("POST", "/threads/{thread_id}/runs/stream", "/runs/stream", rule="threads.create_run")
async def stream(call: Call) -> Response:
    return await _start(call, "stream", _in_modes(()))


@routes("GET", "/threads/{thread_id}/runs/{run_id}/join", rule="threads.read")
async def join(call: Call) -> Response:
    return await _join(call, "join", _is_outcome)


@routes("GET", "/threads/{thread_id}/runs/{run_id}/stream", rule="threads.read")
async def join_stream(call: Call) -> Response:
    try:
        return await _join(call, "stream", _in_modes(call.query(Joining).stream_mode))
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        event = made_up("error", {"error": "NotFound", "message": refusal.detail})
        return Response(event, headers=UNBUFFERED, media_type=EVENT_STREAM)
