"""Carries live events from workers to their readers, in one Redis stream for each thread.

Nothing waits long for Redis, and nothing is sent twice. A reader that has missed events gets a
`GAP`. An entry's id is the time at which its stream began, and the bytes that had been added by
the entry's end. So ids alone show what is too old to keep, and whether anything is missing.
"""

from __future__ import annotations

import asyncio
import json
import logging
import re
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from surestep._extras import needs_extra
from surestep._runs.events import BEGIN, FROM_THE_START, GAP, Event, Events, Listener, gap
from surestep._runs.records import Run
from surestep.checkpoint.serde.encrypted import EncryptedSerializer

log = logging.getLogger("surestep.temporal")

KEPT_BYTES = 16 * 2**20
"""The most that is kept of one thread, besides its newest event."""
BRIEFLY, FOR_REPLAY = 60, 600
"""The seconds for which a thread's events are kept after its last one."""

_ERASED = "erased"
_OVERHEAD = 100  # The bytes that an entry takes besides its data.
_UNSENT_BYTES = 128 * 2**20
_REMEMBERED_LOSSES = 10_000
_SHORT_WAIT = 1.0
_TIMEOUT = 10.0
_AT_ONCE = 500
_ID = re.compile("([0-9]{1,18})-([0-9]{1,18})")

_APPEND = f"""
local key, began, size = KEYS[1], nil, 0
local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
if last then
    began, size = string.match(last[1], '(%d+)-(%d+)')
else
    local now = redis.call('TIME')
    began = now[1] .. string.format('%06d', now[2])
end
for i = 2, #ARGV, 2 do
    local oldest = string.format('%s-%d', began, math.max(size - {KEPT_BYTES}, 0))
    size = size + #ARGV[i + 1] + {_OVERHEAD}
    local id = string.format('%s-%d', began, size)
    redis.call('XADD', key, 'MINID', oldest, id, ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', key, math.max(ARGV[1], redis.call('TTL', key)))"""


class Live(Events):
    """One process's way to Redis. If ``serde`` encrypts, so are the events encrypted."""

    def __init__(self, url: str, prefix: str, serde: Any, encode: Callable[[Any], bytes]) -> None:
        with needs_extra("redis", "Streaming from a fleet"):
            from redis.asyncio import Redis, RedisError
        self.failures = RedisError, OSError
        # Each reader that waits has a connection to itself.
        limits: Any = {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _SHORT_WAIT}
        self.redis: Any = Redis.from_url(url, protocol=2, max_connections=2**20, **limits)
        self.prefix, self._encode_data = prefix, encode
        self.readers: set[Reader] = set()
        self._closed = False
        self.cipher = serde.cipher if isinstance(serde, EncryptedSerializer) else None
        self._unsent: dict[str, list[Any]] = {}
        """For each thread, the arguments of `_APPEND`."""
        self._unsent_bytes = 0
        self._lost: OrderedDict[str, None] = OrderedDict()
        """The threads whose readers are yet to hear that events were lost."""
        self._next: asyncio.Task[None] | None = None
        self._newest: asyncio.Task[None] | None = None
        self._failing = False

    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Reader:
        reader = Reader(self, thread_id, run_id, wants, after or None)
        await reader.open()
        self.readers.add(reader)
        if self._closed:
            reader.close()
        return reader

    def close_listeners(self) -> None:
        self._closed = True
        for reader in [*self.readers]:
            reader.close()

    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        source = (run.run_id, run.attempt) if run else (None, 0)
        seconds = FOR_REPLAY if run and run.options.resumable else BRIEFLY
        self._append(thread_id, Event(name, self._encode_data(data), None, *source), seconds)

    def _append(self, thread_id: str, entry: Event, seconds: int) -> None:
        """Send an event soon, and keep the thread's events for at least ``seconds``."""
        if self._unsent_bytes > _UNSENT_BYTES:
            return self.lose(thread_id)
        arguments = self._unsent.setdefault(thread_id, [0])
        arguments[0] = max(arguments[0], seconds)
        if thread_id in self._lost:
            del self._lost[thread_id]
            arguments += self._encode(gap("unavailable")._replace(run_id=entry.run_id))
        arguments += self._encode(entry)
        self._unsent_bytes += len(entry.data) + _OVERHEAD
        if self._next is None:
            sending = self._send(after=self._newest)
            self._next = self._newest = asyncio.create_task(sending, context=Context())
        return None

    def _encode(self, entry: Event) -> tuple[str, bytes]:
        cipher, data = self.cipher.encrypt(entry.data) if self.cipher else (None, entry.data)
        return json.dumps([entry.name, entry.run_id, entry.attempt, cipher]), data

    def lose(self, thread_id: str) -> None:
        """Put a `GAP` before the thread's next event."""
        self._lost[thread_id] = None
        if len(self._lost) > _REMEMBERED_LOSSES:
            self._lost.popitem(last=False)

    async def _send(self, after: asyncio.Task[None] | None) -> None:
        """All that is published during one round trip goes in the next."""
        if after:
            await after
        batch, self._unsent, self._unsent_bytes, self._next = self._unsent, {}, 0, None
        pipeline = self.redis.pipeline(transaction=False)
        for thread_id, arguments in batch.items():
            pipeline.eval(_APPEND, 1, self.prefix + thread_id, *arguments)
        try:
            await pipeline.execute()
            self._failing = False
        except self.failures as error:
            if not self._failing:
                log.warning("Live events are being lost. Runs go on. Redis: %s", error)
            self._failing = True
            for thread_id in batch:
                if waiting := self._unsent.get(thread_id):
                    waiting[1:1] = self._encode(gap("unavailable"))
                else:
                    self.lose(thread_id)

    async def flush(self, thread_id: str) -> None:
        newest = self._newest
        if newest and not newest.done():
            await asyncio.wait([newest], timeout=_SHORT_WAIT)

    async def forget(self, thread_id: str) -> None:
        with suppress(*self.failures):
            await self.redis.delete(self.prefix + thread_id)
        self._append(thread_id, Event(_ERASED), BRIEFLY)
        await self.flush(thread_id)

    async def check(self) -> str | None:
        """Return why Redis cannot be used, if it cannot."""
        try:
            await self.redis.eval(_APPEND, 1, self.prefix, 1, *self._encode(Event("check")))
        except self.failures as error:
            return f"Cannot use Redis, which must be 6.2 or later: {error}"
        return None

    async def close(self) -> None:
        await self.flush("")
        await self.redis.aclose()


class Reader(Listener):
    """Follows one run, or with no ``run_id`` all of a thread. It holds no events itself.

    It begins with the event that follows ``after``, or else with the next that is published.
    """

    def __init__(
        self,
        live: Live,
        thread_id: str,
        run_id: str | None,
        wants: Callable[[str], bool],
        after: str | None,
    ) -> None:
        self._wants = wants
        self._live, self._key, self._run_id = live, live.prefix + thread_id, run_id
        self._after = after
        self._position: tuple[int, int] | None = None
        """The id of the last entry that was read. It is None until Redis has been reached."""
        self._newest_at_first = (0, 0)
        self._caught_up_at = -float(BRIEFLY)
        self._attempts: dict[str | None, int] = {}
        self._gap: str | None = None
        self._in_gap = False
        self._reading: asyncio.Task[list[Event]] | None = None

    async def open(self) -> None:
        """Call this before anything is published that must not be missed."""
        try:
            async with asyncio.timeout(_SHORT_WAIT * 3):
                await self._find_position()
        except self._live.failures:
            self._gap = "unavailable"

    async def _find_position(self) -> None:
        found = await self._live.redis.xrevrange(self._key, count=1)
        newest = self._newest_at_first = _place(found[0][0]) if found else (0, 0)
        if self._after is None:
            self._position, self._caught_up_at = newest, time.monotonic()
            return
        given = _ID.fullmatch(self._after)
        if given and int(given[1]) == newest[0] and int(given[2]) <= newest[1]:
            self._position = newest[0], int(given[2])
            return
        self._position = 0, 0
        if self._after not in FROM_THE_START:
            self._gap = "unknown_id" if found or not given else "expired"

    async def take(self, timeout: float) -> list[Event]:
        if self.closed:
            return []
        reading = self._reading = asyncio.create_task(self._read(timeout))
        try:
            await asyncio.wait([reading])
        finally:
            reading.cancel()
        return [] if reading.cancelled() else reading.result()

    def close(self) -> None:
        self.closed = True
        self._live.readers.discard(self)
        if self._reading:
            self._reading.cancel()

    async def _read(self, timeout: float) -> list[Event]:
        deadline, entries = time.monotonic() + timeout, self._due_gap()
        try:
            if self._position is None:
                await self._find_position()
            while not (entries or self.closed):
                assert self._position
                left = round(1000 * min(deadline - time.monotonic(), _TIMEOUT / 2))
                streams = {self._key: "{}-{}".format(*self._position)}
                reply = await self._live.redis.xread(streams, _AT_ONCE, left if left > 0 else None)
                found = reply[0][1] if reply else []
                for id, fields in found:
                    events = self._accept(id, *fields.popitem())
                    entries += [e for e in events if e.name == GAP or self._wants(e.name)]
                if len(found) < _AT_ONCE:
                    self._caught_up_at = time.monotonic()
                if not found and time.monotonic() >= deadline:
                    break
        except self._live.failures:
            self._gap = "unavailable"
            await asyncio.sleep(min(timeout, _SHORT_WAIT / 2))
        return entries + self._due_gap()

    def _due_gap(self) -> list[Event]:
        """One gap stands for all that is missing between two events."""
        reason, self._gap = self._gap, None
        if reason is None or self._in_gap:
            return []
        self._in_gap = True
        return [gap(reason)]

    def _accept(self, id: bytes, head: bytes, data: bytes) -> list[Event]:
        name, run_id, attempt, cipher = json.loads(head)
        before, self._position = self._position, _place(id)
        began, start = self._position[0], self._position[1] - len(data) - _OVERHEAD
        if name == _ERASED:
            self.closed = self._position > self._newest_at_first
            return []
        # A stream that has expired begins anew. Only one who fell behind can have missed its end.
        anew = start == 0 and time.monotonic() - self._caught_up_at < BRIEFLY
        # The start of a run shows by its first event, whatever is missing of the runs before.
        seeking = self._after in FROM_THE_START and self._run_id and not self._attempts
        if not (seeking or (began, start) == before or anew or (before, start) == ((0, 0), 0)):
            self._gap = self._gap or "expired"
        if self.closed or (self._run_id and run_id != self._run_id and (run_id or name != GAP)):
            return []
        if name == GAP:
            self._gap = "unavailable"
            return self._due_gap()
        if attempt < self._attempts.get(run_id, 0):
            return []  # Its worker has woken after the run moved on.
        self._attempts[run_id] = attempt
        if seeking and name != BEGIN:
            self._gap = "expired"
        due, self._in_gap = self._due_gap(), False
        if cipher and self._live.cipher:
            data = self._live.cipher.decrypt(cipher, data)
        return [*due, Event(name, data, id.decode(), run_id, attempt)]


def _place(id: bytes) -> tuple[int, int]:
    began, size = id.split(b"-")
    return int(began), int(size)
