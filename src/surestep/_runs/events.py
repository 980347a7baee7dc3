"""Carries a run's live events to its listeners. Events are not stored, and may be lost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from surestep._runs.records import Run

BEGIN = "metadata"
"""The first event of each attempt."""
END = "end"
"""A run's last event, published once its outcome is stored."""
RESULT = "result"
"""The event before `END`, with the reply for ``runs.wait``. It is never kept or streamed."""
GAP = "gap"
"""Stands for events that a listener has missed."""
FROM_THE_START = ("-1", "-", "0")
"""The values of a client's last event id that ask for every event."""


class Event(NamedTuple):
    name: str
    data: bytes = b""
    id: str | None = None
    run_id: str | None = None
    attempt: int = 0


def gap(reason: str) -> Event:
    return Event(GAP, b'{"reason":"%b"}' % reason.encode())


class Listener(ABC):
    """Holds the events that one client has yet to take. A `GAP` replaces dropped events."""

    closed = False

    @abstractmethod
    async def take(self, timeout: float) -> list[Event]:
        """Return the new events, or none if time ran out or the listener is closed."""

    @abstractmethod
    def close(self) -> None:
        """Stop listening, and make `take` return."""


class Events(ABC):
    @abstractmethod
    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Listener:
        """Listen to one run, or to all runs of a thread, for events whose names ``wants`` accepts.

        With ``after``, begin with the kept events that follow the event with that id.
        """

    @abstractmethod
    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        """Pass on an event without waiting for anyone, and keep it if the run is resumable."""

    async def flush(self, thread_id: str) -> None:  # noqa: B027
        """Wait briefly until listeners can take all that was published."""

    @abstractmethod
    async def forget(self, thread_id: str) -> None:
        """Drop the kept events of a deleted thread, and close its listeners."""

    @abstractmethod
    def close_listeners(self) -> None:
        """Close every listener, and any that is made later."""
