"""One connection's view of a thread: its present run from the start, and each run after that.

Live events may be lost, or be published on another server. So the database decides when a run has
begun and ended, and every run ends with the thread's stored state.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import Field

from surestep._runs.events import END, FROM_THE_START, GAP, Event, Listener
from surestep._runs.records import ACTIVE, Json, Run
from surestep._runs.tables import Where
from surestep.server import _adapting, _json
from surestep.server._bodies import Body
from surestep.server._cancelling import SILENCE
from surestep.server._commands.translating import Notice, RunTranslator, is_translated
from surestep.server._errors import Refusal
from surestep.server._http import Call
from surestep.server._lasting import Chunks, CutOff

_CHANNELS = "values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom|custom:.+"
_WHILE_UNHEARD = 1.0
"""The seconds between looks at a run whose events do not arrive here."""
_PRESENT_FIRST = (
    "ORDER BY status = 'running' DESC, status = 'pending' DESC, updated_at DESC LIMIT 1"
)


class _Standing(NamedTuple):
    run_id: str
    status: str
    attempt: int


class Filter(Body):
    channels: Annotated[
        list[Annotated[str, Field(pattern=f"^({_CHANNELS})$")]], Field(min_length=1)
    ]
    namespaces: Annotated[list[list[str]], Field(max_length=1000)] = []
    depth: Annotated[int, Field(ge=0)] | None = None
    since: int = 0

    def wants(self, notice: Notice) -> bool:
        channels = {notice.method.partition(".")[0]}
        if notice.method == "custom":
            channels.add(f"custom:{notice.data.get('name')}")
        if channels.isdisjoint(self.channels):
            return False
        return not self.namespaces or any(self.covers(n, notice.namespace) for n in self.namespaces)

    def covers(self, prefix: list[str], namespace: list[str]) -> bool:
        """A level of ``prefix`` is a node's name, with or without the id of its task."""
        below = len(namespace) - len(prefix)
        if below < 0 or (self.depth is not None and below > self.depth):
            return False
        return all(a in (b, b.partition(":")[0]) for a, b in zip(prefix, namespace))


class Subscription:
    def __init__(self, call: Call, thread_id: str, filter: Filter) -> None:
        self._call, self._db = call, call.services.db
        self._thread_id, self._filter = thread_id, filter
        self._shown: RunTranslator | None = None
        self._passed: set[str] = set()
        """The runs that have been shown to their end, or are not to be shown."""
        self._earlier: dict[str, RunTranslator] = {}
        """The runs that had ended before, for a client that asks for one of their subgraphs."""
        self._is_waiting = False

    async def open(self) -> Listener:
        """A client may subscribe before its first command makes the thread.

        So a thread that is hidden from the caller is silent too, and each run is checked apart.
        """
        try:
            await self._call.access.thread(self._thread_id)
        except Refusal as refusal:
            if refusal.status != 404:
                raise
        else:
            # The end of an earlier run would be taken for the end of the run that is awaited.
            ended = Where(thread_id=self._thread_id).also("status NOT IN (?, ?)", *ACTIVE)
            recent = "ORDER BY updated_at DESC LIMIT 1000"
            self._passed = set(await self._db.column(self._db.runs, "run_id", ended, recent))
            if present := await self._present_run():
                self._passed.discard(present.run_id)
            if any(self._filter.namespaces):
                self._earlier = {id: RunTranslator(None) for id in self._passed}
        events = self._call.services.events
        return await events.listen(self._thread_id, None, is_translated, FROM_THE_START[0])

    async def _present_run(self) -> _Standing | None:
        """Find the run that is active, or else was last."""
        due = Where(thread_id=self._thread_id).also("due_at IS NULL")
        query = self._db.runs.selecting(due, _PRESENT_FIRST, ", ".join(_Standing._fields))
        return next((_Standing(*row) for row in await self._db.read(query)), None)

    async def frames(self, listener: Listener) -> Chunks:
        while not listener.closed:
            # A run's events are published before its end is stored, so they are taken second.
            before, present = (self._shown, len(self._passed)), await self._present_run()
            while events := await listener.take(0):
                yield await self._hear(events)
            if before != (self._shown, len(self._passed)):
                continue  # The events have overtaken what was read.
            if present:
                yield await self._catch_up(present)
            yield b": heartbeat\n\n"
            is_unheard = self._is_waiting or (self._shown and not self._shown.is_heard)
            next_look = time.monotonic() + (_WHILE_UNHEARD if is_unheard else SILENCE)
            while (left := next_look - time.monotonic()) > 0 and not listener.closed:
                yield await self._hear(await listener.take(left))
        raise CutOff

    async def _hear(self, events: list[Event]) -> bytes:
        frames = []
        for event in events:
            if event.name == GAP:
                for translator in filter(None, [self._shown, *self._earlier.values()]):
                    translator.note_gap()
            elif earlier := self._earlier.get(event.run_id or ""):
                frames.append(self._encode(filter(self._is_named, earlier.translate(event))))
            elif event.run_id:
                frames.append(await self._turn_to(event.run_id))
                if not (self._shown and self._shown.run_id == event.run_id):
                    continue
                is_end = event.name == END
                notices = await self._finish() if is_end else self._shown.translate(event)
                frames.append(self._encode(notices))
        return b"".join(frames)

    def _is_named(self, notice: Notice) -> bool:
        return any(n and self._filter.covers(n, notice.namespace) for n in self._filter.namespaces)

    async def _catch_up(self, present: _Standing) -> bytes:
        """Tell what the database knows of the thread's present run, and no event has told."""
        is_queued = present.status == "pending" and not present.attempt
        self._is_waiting = is_queued and bool(await self._find(present.run_id))
        frames = b"" if is_queued else await self._turn_to(present.run_id)
        if self._shown and self._shown.run_id == present.run_id and present.status in ACTIVE:
            return frames
        return frames + self._encode(await self._finish())

    async def _find(self, run_id: str) -> Run | None:
        if run_id in self._passed:
            return None
        try:
            return await self._call.access.run(self._thread_id, run_id)
        except Refusal:
            self._passed.add(run_id)
            return None

    async def _turn_to(self, run_id: str) -> bytes:
        """Begin to show a run, after the end of the run before it."""
        if (self._shown and self._shown.run_id == run_id) or not (run := await self._find(run_id)):
            return b""
        if self._shown and not run.attempt:  # It was cancelled in the queue, behind the shown run.
            self._passed.add(run_id)
            return b""
        ending = await self._finish()
        self._shown = RunTranslator(run)
        return self._encode([*ending, self._shown.begin()])

    async def _finish(self) -> list[Notice]:
        """Return the last notices of the run that is shown, if that run has ended."""
        if not (shown := self._shown):
            return []
        run = await self._find(shown.run_id)  # A run that was rolled back has no record.
        if run and run.status in ACTIVE:
            return []
        self._shown = None
        self._passed.add(shown.run_id)
        present = await self._present_run()
        is_latest = not (present and present.attempt and present.run_id != shown.run_id)
        result = await _adapting.result_of(self._call, run, is_latest=is_latest) if run else None
        return shown.end(run, result, is_latest=is_latest)

    def _encode(self, notices: Iterable[Notice]) -> bytes:
        frames, timestamp = [], time.time_ns() // 10**6
        for notice in filter(self._filter.wants, notices):
            if notice.seq and notice.is_counted and notice.seq <= self._filter.since:
                continue
            params = {"namespace": notice.namespace, "timestamp": timestamp, "data": notice.data}
            params |= {"node": notice.node} if notice.node else {}
            event: Json = {"type": "event", "event_id": notice.id, "method": notice.method}
            event |= {"seq": notice.seq} if notice.seq else {}
            data = _json.dumps(event | {"params": params})
            frames.append(b"event: %b\ndata: %b\n\n" % (notice.method.encode(), data))
        return b"".join(frames)
