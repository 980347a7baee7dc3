"""The replies that last: streams of events, and waits for a run's result."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import BeforeValidator
from starlette.responses import Response

from surestep._runs.events import END, FROM_THE_START, GAP, RESULT, Event, Listener
from surestep._runs.records import ACTIVE, Run
from surestep._runs.tables import Where
from surestep.server import _accepting, _cancelling, _json, _threads
from surestep.server._bodies import AsList, Body, RunBody, StreamMode
from surestep.server._cancelling import SILENCE
from surestep.server._errors import Refusal
from surestep.server._http import Call, Routes, reply
from surestep.server._lasting import UNBUFFERED, Chunks, CutOff, Lasting
from surestep.server._modes import mode_of
from surestep.server._routes import runs
from surestep.server._routes.state import STATE_UPDATE

run_routes, thread_routes = Routes(), Routes()

_EVENTS = "text/event-stream"
_HEARTBEAT = b": heartbeat\n\n"


def _as_modes(given: Any) -> Any:
    """Clients send a list as repeated keys, as JSON, or with commas."""
    if not isinstance(given, str):
        return given
    return json.loads(given) if given.startswith("[") else given.split(",")


_ThreadModes = Annotated[
    list[Literal["run_modes", "lifecycle", "state_update"]], AsList, BeforeValidator(_as_modes)
]


class Joining(Body):
    stream_mode: Annotated[list[StreamMode], AsList, BeforeValidator(_as_modes)] = []
    cancel_on_disconnect: bool = False
    rejoin: bool = False
    """It is in each ``Location``, so it marks a client that lost its connection."""


class Watching(Body):
    stream_mode: _ThreadModes = []
    stream_modes: _ThreadModes = []


def _frame(event: Event, *, with_id: bool = True) -> bytes:
    name = event.name.replace("\n", " ").replace("\r", " ")  # It may hold the names of nodes.
    id = f"id: {event.id}\n" if with_id and event.id else ""
    return b"event: %b\ndata: %b\n%b\n" % (name.encode(), event.data, id.encode())


def _made_up(name: str, data: Any) -> bytes:
    return _frame(Event(name, _json.dumps(data)))


def _in_modes(modes: Collection[str]) -> Callable[[str], bool]:
    always = ("metadata", "error", GAP, END)
    return lambda name: name != RESULT and (not modes or name in always or mode_of(name) in modes)


def _is_outcome(name: str) -> bool:
    return name in (RESULT, END)


async def _reread(call: Call, run: Run) -> Run | None:
    return await call.services.db.queue.reread(run)


async def _run_events(call: Call, run: Run, listener: Listener, *, joined: bool) -> Chunks:
    resumable = run.options.resumable
    # The run may have ended between our reading it and our listening.
    ended = joined and await call.services.db.queue.has_ended(run)
    last_id = call.request.headers.get("last-event-id") if resumable else None
    is_back = joined and call.query(Joining).rejoin
    heard: set[str] = set()  # The names of the events since the last gap.
    if is_back and last_id is None:
        heard.add(GAP)
        yield _made_up(GAP, {"reason": "expired"})
    was_live, last = not ended, None
    while True:
        if events := await listener.take(0 if ended else SILENCE):
            for event in events:
                heard = {GAP} if event.name == GAP else heard
                heard.add(event.name)
            last = events[-1].name
            end = events.pop() if last == END and GAP in heard else None
            yield b"".join(_frame(event, with_id=resumable) for event in events)
            if end:
                yield await _missed_outcome(call, run, heard) + _frame(end, with_id=resumable)
            if last == END:
                return
        elif listener.closed:
            raise CutOff
        elif ended:
            break
        else:
            yield _HEARTBEAT
            ended = await call.services.db.queue.has_ended(run)
    if last_id in FROM_THE_START and not heard:
        heard.add(GAP)
        yield _made_up(GAP, {"reason": "expired"})
    elif was_live and last != GAP:  # Its last event never came, so others may be missing too.
        heard = {GAP} | (heard & {"error"})
        yield _made_up(GAP, {"reason": "unavailable"})
    is_owed_end = is_back or last_id is not None or run.status in ACTIVE
    if is_owed_end and (stored := await _reread(call, run)):
        missed = await _missed_outcome(call, run, heard) if GAP in heard else b""
        yield missed + _made_up(END, {"run_id": run.run_id, "status": stored.status})


async def _missed_outcome(call: Call, run: Run, heard: set[str]) -> bytes:
    """After a gap, tell how the run ended, or its client would take an early state for the last."""
    services, stored = call.services, await _reread(call, run)
    if stored and stored.error:
        return b"" if "error" in heard else _made_up("error", stored.error)
    asked = call.query(Joining).stream_mode or run.options.stream_mode
    modes = {"values", "updates"}.intersection(asked, run.options.stream_mode) - heard
    thread = await services.db.get(services.db.threads, Where(thread_id=run.thread_id))
    if not (modes and thread and stored and stored.status == "success"):
        return b""
    result = await _threads.output(services, thread, call.access.user, run.run_id)
    missed = _made_up("values", result) if "values" in modes else b""
    if "updates" in modes and isinstance(result, dict) and "__interrupt__" in result:
        missed += _made_up("updates", {"__interrupt__": result["__interrupt__"]})
    return missed


async def _run_result(call: Call, run: Run, listener: Listener, *, joined: bool) -> Chunks:
    ended = joined and await call.services.db.queue.has_ended(run)
    while True:
        events = await listener.take(0 if ended else SILENCE)
        if results := [event.data for event in events if event.name == RESULT]:
            yield results[0]
            return
        if events or ended:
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
        ended = await call.services.db.queue.has_ended(run)
    services, stored = call.services, await _reread(call, run)
    if stored and stored.error:
        yield _json.dumps({"__error__": stored.error})
        return
    thread = await services.db.get(services.db.threads, Where(thread_id=run.thread_id))
    if thread is None and stored is None and run.options.temporary and not events:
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

    media_type = _EVENTS if route == "stream" else "application/json"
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
            return Response(_made_up("error", error), headers=UNBUFFERED, media_type=_EVENTS)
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


@run_routes("POST", "/threads/{thread_id}/runs/wait", "/runs/wait", rule="threads.create_run")
async def wait(call: Call) -> Response:
    return await _start(call, "join", _is_outcome)


@run_routes("POST", "/threads/{thread_id}/runs/stream", "/runs/stream", rule="threads.create_run")
async def stream(call: Call) -> Response:
    return await _start(call, "stream", _in_modes(()))


@run_routes("GET", "/threads/{thread_id}/runs/{run_id}/join", rule="threads.read")
async def join(call: Call) -> Response:
    return await _join(call, "join", _is_outcome)


@run_routes("GET", "/threads/{thread_id}/runs/{run_id}/stream", rule="threads.read")
async def join_stream(call: Call) -> Response:
    try:
        return await _join(call, "stream", _in_modes(call.query(Joining).stream_mode))
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        event = _made_up("error", {"error": "NotFound", "message": refusal.detail})
        return Response(event, headers=UNBUFFERED, media_type=_EVENTS)


@thread_routes("GET", "/threads/{thread_id}/stream", rule="threads.read")
async def watch_thread(call: Call) -> Response:
    options = call.query(Watching)
    modes = {*options.stream_mode, *options.stream_modes} or {"run_modes"}
    thread = await call.access.thread(call.id("thread_id"))

    def wants(name: str) -> bool:
        if name == STATE_UPDATE:
            return "state_update" in modes
        if name in ("metadata", END):
            return "lifecycle" in modes or "run_modes" in modes
        return name != RESULT and "run_modes" in modes

    def frame(event: Event) -> bytes:
        if event.name == END:
            done = _json.dumps({"status": "run_done", "run_id": event.run_id})
            event = event._replace(name="metadata", data=done)
        return _frame(event)

    async def chunks() -> Chunks:
        if after and (kept := await listener.take(0)):
            # Another server may have deleted an earlier thread of this id, and not its events here.
            db = call.services.db
            own = {None, *await db.column(db.runs, "run_id", Where(thread_id=thread.thread_id))}
            yield b"".join(frame(event) for event in kept if event.run_id in own) or _HEARTBEAT
        while (events := await listener.take(SILENCE)) or not listener.closed:
            yield b"".join(map(frame, events)) or _HEARTBEAT

    after = call.request.headers.get("last-event-id")
    listener = await call.services.events.listen(thread.thread_id, None, wants, after)
    return Lasting(chunks(), listener, _EVENTS, {})
