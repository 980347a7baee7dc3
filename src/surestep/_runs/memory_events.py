"""Live events in this process's memory. Every buffer is bounded, and nobody waits for a reader."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from surestep._runs.events import (
    BEGIN,
    END,
    FROM_THE_START,
    GAP,
    RESULT,
    Event,
    Events,
    Listener,
    gap,
)
from surestep._runs.records import Run

BUFFER_BYTES = 16 * 2**20
"""The most that waits for one client, and the most that is kept of one resumable run."""
KEPT_BYTES = 256 * 2**20
"""The most that is kept of all resumable runs together."""
KEPT_SECONDS = 600
"""How long a run's events are kept after its last one."""
_NEWEST = 8
"""This many events are kept whatever their size, since a few more follow a run's result."""
_OVERHEAD = 250  # The bytes that an event takes besides its data.


class _Buffer:
    """Drops its oldest events when it is full, but never the newest few."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.size = 0
        self.last_dropped: Event | None = None
        self.touched = 0.0

    def add(self, event: Event) -> None:
        while self.size > BUFFER_BYTES and len(self.events) >= _NEWEST:
            self.last_dropped = self.events.popleft()
            self.size -= len(self.last_dropped.data) + _OVERHEAD
        self.events.append(event)
        self.size += len(event.data) + _OVERHEAD


def _number(event: Event) -> int:
    return int(str(event.id).partition("-")[2])


class _Listener(Listener):
    has_ended = False
    _attempt, _in_gap = 0, False

    def __init__(
        self, run_id: str | None, wants: Callable[[str], bool], leave: Callable[[_Listener], None]
    ) -> None:
        self.run_id, self.wants, self._leave = run_id, wants, leave
        self._buffer = _Buffer()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        # An attempt whose events we never saw was made in another process.
        skips_attempt = event.name == BEGIN and event.attempt > self._attempt + 1
        if self.run_id and skips_attempt and not self._in_gap:
            self._buffer.add(gap("unavailable"))
        self._attempt, self._in_gap = max(self._attempt, event.attempt), event.name == GAP
        self.has_ended |= event.name == END
        self._buffer.add(event)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self, timeout: float) -> list[Event]:
        if not (self._buffer.events or self.closed) and timeout:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        taken, self._buffer = self._buffer, _Buffer()
        return [gap("expired"), *taken.events] if taken.last_dropped else list(taken.events)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._leave(self)
            self._wake()


class MemoryEvents(Events):
    def __init__(self, encode: Callable[[Any], bytes]) -> None:
        self._encode, self._closed = encode, False
        self._epoch = str(time.time_ns() // 10**6)  # Tells our ids from an earlier process's.
        self._numbers = itertools.count(1)
        self._listeners: dict[str, set[_Listener]] = {}
        self._kept: OrderedDict[tuple[str, str], _Buffer] = OrderedDict()  # The stalest first.
        self._kept_size = 0

    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        run_id = run.run_id if run else None
        listeners = self._listeners.get(thread_id, ())
        takers = [one for one in listeners if one.run_id in (None, run_id) and one.wants(name)]
        keep = run is not None and run.options.resumable and name != RESULT
        if not (takers or keep):
            return
        id = f"{self._epoch}-{next(self._numbers)}"
        event = Event(name, self._encode(data), id, run_id, run.attempt if run else 0)
        for listener in takers:
            listener.put(event)
        if keep and run_id:
            self._keep((thread_id, run_id), event)

    def _keep(self, key: tuple[str, str], event: Event) -> None:
        buffer = self._kept.get(key)
        if buffer is None:
            buffer = self._kept[key] = _Buffer()
            if event.name != BEGIN:  # The run's beginning has expired.
                buffer.last_dropped = event._replace(id=f"{self._epoch}-{_number(event) - 1}")
        self._kept.move_to_end(key)
        self._kept_size -= buffer.size
        buffer.add(event)
        self._kept_size += buffer.size
        buffer.touched = time.monotonic()
        self.expire()

    def expire(self) -> None:
        oldest = time.monotonic() - KEPT_SECONDS
        while self._kept:
            key, buffer = next(iter(self._kept.items()))
            if self._kept_size <= KEPT_BYTES and buffer.touched > oldest:
                return
            self._kept_size -= self._kept.pop(key).size

    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Listener:
        def leave(listener: _Listener) -> None:
            self._listeners[thread_id].remove(listener)
            if not self._listeners[thread_id]:
                del self._listeners[thread_id]

        listener = _Listener(run_id, wants, leave)
        self._listeners.setdefault(thread_id, set()).add(listener)
        for event in self._replay(thread_id, run_id, after) if after else ():
            if event.name == GAP or wants(event.name):
                listener.put(event)
        if self._closed:
            listener.close()
        return listener

    def _replay(self, thread_id: str, run_id: str | None, after: str) -> list[Event]:
        keys = [(thread_id, run_id)] if run_id else [k for k in self._kept if k[0] == thread_id]
        buffers = [self._kept[key] for key in keys if key in self._kept]
        epoch, _, number = after.partition("-")
        known = epoch == self._epoch and number.isdecimal() and len(number) < 20
        seen = int(number) if known else 0
        events = [event for buffer in buffers for event in buffer.events if _number(event) > seen]
        events.sort(key=_number)
        if not known and after not in FROM_THE_START:
            return [gap("unknown_id"), *events]
        dropped = any(b.last_dropped and _number(b.last_dropped) > seen for b in buffers)
        return [gap("expired"), *events] if dropped or (known and not buffers) else events

    async def forget(self, thread_id: str) -> None:
        for key in [key for key in self._kept if key[0] == thread_id]:
            self._kept_size -= self._kept.pop(key).size
        for listener in list(self._listeners.get(thread_id, ())):
            listener.close()

    def followed_threads(self) -> list[str]:
        return [thread_id for thread_id in self._listeners if self.followed(thread_id)]

    def followed(self, thread_id: str) -> set[str]:
        """Return the ids of a thread's runs that have a listener who has not seen their end."""
        listeners = self._listeners.get(thread_id, ())
        return {one.run_id for one in listeners if one.run_id and not one.has_ended}

    def ended_elsewhere(self, thread_id: str, run_id: str, status: str) -> None:
        """End the streams of a run whose events were published in another process."""
        end = Event(END, self._encode({"run_id": run_id, "status": status}), None, run_id)
        for listener in self._listeners.get(thread_id, ()):
            if listener.run_id == run_id and not listener.has_ended:
                listener.put(gap("unavailable"))
                listener.put(end)

    def hand_over(self, thread_id: str, run_id: str) -> None:
        """Close a run's streams, so that clients reconnect to the process that runs it."""
        for listener in list(self._listeners.get(thread_id, ())):
            if listener.run_id == run_id and listener.wants(BEGIN):
                listener.close()

    def close_listeners(self) -> None:
        self._closed = True
        for listener in [one for listeners in self._listeners.values() for one in listeners]:
            listener.close()
