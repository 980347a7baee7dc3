"""The stream of a whole thread.

Another server on the same database may run the thread or delete it, and publishes nothing here. So
the database decides which runs have ended, and whether the thread is still the caller's.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from time import monotonic
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from pydantic import BeforeValidator
from starlette.responses import Response

from surestep._runs.events import BEGIN, END, RESULT, Event, Listener, gap
from surestep._runs.records import ACTIVE, now
from surestep._runs.tables import Where
from surestep.errors import StorageUnavailableError
from surestep.server import _json
from surestep.server._bodies import AsList, Body
from surestep.server._cancelling import SILENCE
from surestep.server._http import Call, Routes
from surestep.server._lasting import Chunks, CutOff, Lasting
from surestep.server._records import Thread
from surestep.server._routes.frames import EVENT_STREAM, HEARTBEAT, as_modes, frame
from surestep.server._routes.state import STATE_UPDATE

routes = Routes()

_LOOK_BACK = 60
"""A run's time may be this many seconds behind, since it comes from another machine's clock."""

_Modes = Annotated[
    list[Literal["run_modes", "lifecycle", "state_update"]], AsList, BeforeValidator(as_modes)
]


class Watching(Body):
    stream_mode: _Modes = []
    stream_modes: _Modes = []
    rejoin: bool = False
    """It is in each ``Location``, so it marks a client that lost its connection."""


class _Watch:
    def __init__(self, call: Call, thread: Thread, modes: Collection[str]) -> None:
        self._services, self._db = call.services, call.services.db
        self._thread, self._modes = thread, modes
        self._since = now(-_LOOK_BACK)
        self._checked: set[str] = set()
        """The runs that are known to be this thread's."""
        self._told: set[str | None] = set()
        """The runs whose end the client has had, or that had ended before it came."""
        self._unheard: list[str] = []
        """The runs that had ended at the last look, although no event had said so."""

    def wants(self, name: str) -> bool:
        if name == STATE_UPDATE:
            return "state_update" in self._modes
        if name in (BEGIN, END):
            return "lifecycle" in self._modes or "run_modes" in self._modes
        return name != RESULT and "run_modes" in self._modes

    async def listen(self, after: str | None) -> Listener:
        self._told.update(await self._lately_ended())
        return await self._services.events.listen(self._thread.thread_id, None, self.wants, after)

    async def chunks(self, listener: Listener, *, replays: bool, is_back: bool) -> Chunks:
        events: list[Event] = [gap("expired")] if is_back else []
        if replays and (kept := await listener.take(0)):
            # Another server may have deleted an earlier thread of this id, and not its events here.
            this = Where(thread_id=self._thread.thread_id)
            own = {None, *await self._db.column(self._db.runs, "run_id", this)}
            events = [event for event in kept if event.run_id in own]
        next_look = monotonic() + SILENCE
        while events or not listener.closed:
            if not await self._may_show(events):
                return
            yield self._frames(events)
            if monotonic() >= next_look:
                with suppress(StorageUnavailableError):  # The stream outlasts an outage.
                    if not await self._is_same_thread():
                        return
                    yield self._frames(await self._missed()) or HEARTBEAT
                next_look = monotonic() + (SILENCE / 5 if self._unheard else SILENCE)
            events = await listener.take(max(next_look - monotonic(), 0))
        if self._services.dispatcher.worker.is_draining:
            raise CutOff

    async def _may_show(self, events: list[Event]) -> bool:
        """If the thread was deleted on another server, its id may now be another user's."""
        runs = {event.run_id for event in events}
        if runs <= self._checked:
            return True
        self._checked.update(filter(None, runs))  # An edit has no run, so each one is checked.
        return await self._is_same_thread()

    async def _is_same_thread(self) -> bool:
        same = Where(thread_id=self._thread.thread_id, created_at=self._thread.created_at)
        return bool(await self._db.count(self._db.threads, same))

    async def _lately_ended(self) -> list[str]:
        since = now(-_LOOK_BACK)
        ended = Where(thread_id=self._thread.thread_id).also("status NOT IN (?, ?)", *ACTIVE)
        ended.also("updated_at > ?", self._since)
        found = await self._db.column(self._db.runs, "run_id", ended, "ORDER BY updated_at")
        self._since = since
        return found

    async def _missed(self) -> list[Event]:
        """A run's end is stored before it is published, so it counts as missed one look later."""
        if not self.wants(END):
            return []
        ended = await self._lately_ended()
        missed = [id for id in self._unheard if id not in self._told]
        self._unheard = [id for id in ended if id not in self._told and id not in missed]
        return [gap("unavailable"), *(Event(END, run_id=id) for id in missed)] if missed else []

    def _frames(self, events: list[Event]) -> bytes:
        frames = []
        for event in events:
            if event.name == END:
                self._told.add(event.run_id)
                done = _json.dumps({"status": "run_done", "run_id": event.run_id})
                event = event._replace(name="metadata", data=done)
            frames.append(frame(event))
        return b"".join(frames)


@routes("GET", "/threads/{thread_id}/stream", rule="threads.read")
async def watch_thread(call: Call) -> Response:
    options = call.query(Watching)
    modes = {*options.stream_mode, *options.stream_modes} or {"run_modes"}
    thread = await call.access.thread(call.id("thread_id"))
    watch, after = _Watch(call, thread, modes), call.request.headers.get("last-event-id")
    listener = await watch.listen(after)
    chunks = watch.chunks(listener, replays=bool(after), is_back=options.rejoin and not after)
    query = urlencode({"stream_mode": ",".join(sorted(modes)), "rejoin": "true"})
    back = f"/threads/{quote(thread.thread_id)}/stream?{query}"
    return Lasting(chunks, listener, EVENT_STREAM, {"Location": back})
