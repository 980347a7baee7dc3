"""Carries live events from workers to their readers, in one Redis stream for each thread.

Nothing waits long for Redis, and no event is sent twice. A reader that has missed events gets a
`GAP`, which it works out from the entries' ids: see `_Place`. A reader also keeps its stream from
expiring, so a stream that begins anew under a reader has been evicted or lost in a failover.
"""

from __future__ import annotations

import asyncio
import json
import logging
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from surestep._extras import needs_extra
from surestep._runs.events import BEGIN, FROM_THE_START, GAP, Event, Events, Listener, gap
from surestep._runs.records import Run
from surestep.checkpoint.serde.encrypted import EncryptedSerializer

log = logging.getLogger("surestep.temporal")

KEPT_BYTES = 16 * 2**20
"""The most that is kept of one thread, besides its newest event."""
BRIEFLY, FOR_REPLAY = 60, 600
"""The seconds for which a thread's events are kept after the last event."""

_ERASED = "erased"
"""The entry that tells readers that their thread has been deleted."""
_OPENED = "opened"
"""The entry with which a reader makes a stream that does not exist yet."""
_OVERHEAD = 100  # The bytes that an entry takes besides its data.
_UNSENT_BYTES = 128 * 2**20
_REMEMBERED_LOSSES = 10_000
_SHORT_WAIT = 1.0
_TIMEOUT = 10.0
_AT_ONCE = 500
_ID = re.compile("([0-9]{1,18})-([0-9]{1,18})")

# Each reader that waits has a connection to itself, which is silent for half of `_TIMEOUT`.
_CONNECTION = {"protocol": 2, "max_connections": 2**20, "socket_timeout": _TIMEOUT}
_NOT_FROM_THE_URL = {*_CONNECTION, "decode_responses", "encoding", "retry_on_timeout", "timeout"}
"""A URL is often shared with other programs, whose options would break streams or repeat events."""

# The arguments are the seconds to keep the stream, and then each entry's header and data.
# With ONLY_IF_EMPTY, the entries are added only to a new stream. It returns the newest id.
_SCRIPT = f"""
local key, began, size = KEYS[1], nil, 0
local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
if last then
    began, size = string.match(last[1], '(%d+)-(%d+)')
else
    local now = redis.call('TIME')
    began = now[1] .. string.format('%06d', now[2])
end
for i = 2, (ONLY_IF_EMPTY and last) and 0 or #ARGV, 2 do
    local oldest = string.format('%s-%d', began, math.max(size - {KEPT_BYTES}, 0))
    size = size + #ARGV[i + 1] + {_OVERHEAD}
    local id = string.format('%s-%d', began, size)
    redis.call('XADD', key, 'MINID', oldest, id, ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', key, math.max(ARGV[1], redis.call('TTL', key)))
return string.format('%s-%d', began, size)"""
_APPEND = f"local ONLY_IF_EMPTY = false{_SCRIPT}"
_KEEP_ALIVE = f"local ONLY_IF_EMPTY = true{_SCRIPT}"


class _Place(NamedTuple):
    """An entry's id. An entry that does not start where the last one ended follows a loss."""

    began: int
    """The time at which the stream was made, which tells it from earlier streams of its thread."""
    size: int
    """The bytes that had been added to the stream by the end of the entry."""

    @classmethod
    def of(cls, id: bytes) -> _Place:
        return cls(*map(int, id.split(b"-")))

    def __str__(self) -> str:
        return f"{self.began}-{self.size}"


def _connect(url: str) -> Any:
    """Return a client. Raises `ValueError` if the URL cannot be used."""
    from redis.asyncio import Redis

    address, _, query = url.partition("?")
    options = [pair for pair in parse_qsl(query) if pair[0] not in _NOT_FROM_THE_URL]
    defaults: Any = {"socket_connect_timeout": _SHORT_WAIT, **_CONNECTION}
    client: Any = Redis.from_url(f"{address}?{urlencode(options)}", **defaults)
    try:
        client.connection_pool.make_connection()  # This opens nothing, but checks the options.
    except TypeError as error:
        raise ValueError(f"The Redis URL has an option that cannot be used: {error}") from None
    return client


class Live(Events):
    """One process's client of Redis. If ``serde`` encrypts, the events are encrypted too."""

    def __init__(self, url: str, prefix: str, serde: Any, encode: Callable[[Any], bytes]) -> None:
        with needs_extra("redis", "Streaming from a fleet"):
            from redis.asyncio import RedisError
        self.failures = RedisError, OSError
        self.redis = _connect(url)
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
        """The task that will send `_unsent`."""
        self._newest: asyncio.Task[None] | None = None
        """The task that was made last. It ends after all the others."""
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
        """Whatever is published during one round trip goes in the next round trip."""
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
            await self.drop_connections(error)

    async def drop_connections(self, error: Exception) -> None:
        """After a failover, Redis's name leads to the new primary, but open connections do not."""
        # A reader's connection to a server that has died fails by itself.
        is_replica = "read only replica" in str(error)
        with suppress(*self.failures):
            await self.redis.connection_pool.disconnect(inuse_connections=is_replica)

    async def keep_alive(self, thread_id: str) -> _Place:
        """See that a thread has a stream for some time to come, and return the stream's end."""
        arguments = self.prefix + thread_id, BRIEFLY, *self._encode(Event(_OPENED))
        return _Place.of(await self.redis.eval(_KEEP_ALIVE, 1, *arguments))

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
        """Return the reason why Redis cannot be used, or None."""
        try:
            await self.keep_alive("")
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
        self._live, self._thread_id, self._run_id = live, thread_id, run_id
        self._wants, self._after = wants, after
        self._position: _Place | None = None
        """The id of the last entry that was read. It is None until Redis has been reached."""
        self._end_when_opened = _Place(0, 0)
        self._kept_alive_at = -math.inf
        self._attempts: dict[str | None, int] = {}
        """For each run, the newest attempt that has been heard."""
        self._gap: str | None = None
        """The reason for a gap that is still to be reported."""
        self._in_gap = False
        self._reading: asyncio.Task[list[Event]] | None = None

    async def open(self) -> None:
        """Call this before anything is published that must not be missed."""
        try:
            async with asyncio.timeout(_SHORT_WAIT * 3):
                await self._keep_alive()
        except self._live.failures as error:
            await self._note_failure(error)

    async def _note_failure(self, error: Exception) -> None:
        self._gap, self._kept_alive_at = "unavailable", -math.inf
        await self._live.drop_connections(error)

    async def _keep_alive(self) -> None:
        end = await self._live.keep_alive(self._thread_id)
        self._kept_alive_at = time.monotonic()
        if self._position is None:
            self._end_when_opened, self._position = end, self._first_position(end)
        elif end < self._position:  # A replica that was behind has become the primary.
            is_same_stream = end.began == self._position.began
            self._gap, self._position = (
                "unavailable",
                end if is_same_stream else end._replace(size=0),
            )

    def _first_position(self, end: _Place) -> _Place:
        if self._after is None:
            return end
        given = _Place.of(self._after.encode()) if _ID.fullmatch(self._after) else None
        if given and given.began == end.began and given.size <= end.size:
            return given
        if self._after not in FROM_THE_START:
            self._gap = "expired" if given and given.began < end.began else "unknown_id"
        return end._replace(size=0)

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
        deadline, events = time.monotonic() + timeout, self._due_gap()
        try:
            while not (events or self.closed):
                if time.monotonic() - self._kept_alive_at > BRIEFLY / 3:
                    await self._keep_alive()
                wait_ms = round(1000 * min(deadline - time.monotonic(), _TIMEOUT / 2))
                streams = {self._live.prefix + self._thread_id: str(self._position)}
                block = wait_ms if wait_ms > 0 else None  # To Redis, 0 means for ever.
                reply = await self._live.redis.xread(streams, _AT_ONCE, block)
                entries = reply[0][1] if reply else []
                for id, fields in entries:
                    found = self._events_of(id, *fields.popitem())
                    events += [e for e in found if e.name == GAP or self._wants(e.name)]
                if not entries and time.monotonic() >= deadline:
                    break
        except self._live.failures as error:
            await self._note_failure(error)
            await asyncio.sleep(min(timeout, _SHORT_WAIT / 2))
        return events + self._due_gap()

    def _due_gap(self) -> list[Event]:
        """Return a gap if one is due. One gap stands for all that is missing between two events."""
        reason, self._gap = self._gap, None
        if reason is None or self._in_gap:
            return []
        self._in_gap = True
        return [gap(reason)]

    @property
    def _seeks_first_event(self) -> bool:
        """Whether it was asked for all of one run, and is still passing over earlier runs."""
        return self._after in FROM_THE_START and bool(self._run_id) and not self._attempts

    def _move_to(self, place: _Place, data: bytes) -> None:
        """Note a gap if entries are missing between the last entry and this one."""
        before, self._position = self._position, place
        is_next = before == (place.began, place.size - len(data) - _OVERHEAD)
        # Earlier runs may have been trimmed away. If ours was, it will not start with BEGIN.
        is_trimmed_start = self._seeks_first_event and before == (place.began, 0)
        if not (is_next or is_trimmed_start):
            self._gap = self._gap or "expired"

    def _events_of(self, id: bytes, header: bytes, data: bytes) -> list[Event]:
        """Move past an entry, and return what the client should hear of it."""
        name, run_id, attempt, cipher = json.loads(header)
        if name == _ERASED:  # A thread that was deleted before we came may have been made again.
            self._position = _Place.of(id)
            self.closed |= self._position > self._end_when_opened
            return []
        self._move_to(_Place.of(id), data)
        is_gap_for_all = name == GAP and run_id is None
        is_for_us = self._run_id in (None, run_id) or is_gap_for_all
        if self.closed or name == _OPENED or not is_for_us:
            return []
        if name == GAP:
            self._gap = "unavailable"
            return self._due_gap()
        if attempt < self._attempts.get(run_id, 0):
            return []  # The attempt's worker was frozen, and has woken after the run moved on.
        if self._seeks_first_event and name != BEGIN:
            self._gap = "expired"
        self._attempts[run_id] = attempt
        due, self._in_gap = self._due_gap(), False
        if cipher and self._live.cipher:
            data = self._live.cipher.decrypt(cipher, data)
        return [*due, Event(name, data, id.decode(), run_id, attempt)]
