"""The one interface between the routes and whatever carries out runs.

The database is the queue: a run is stored, or marked as cancelled, before a runner hears of it.
So these calls only say where to look, and one that is lost costs nothing but time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from surestep.server._records import Run

END = "end"
"""A run's last event, published once its outcome is stored."""
RESULT = "result"
"""The event before `END`, with the reply for those who wait. It is never kept or streamed."""
GAP = "gap"
STATE_UPDATE = "state_update"
FROM_THE_START = ("-1", "-", "0")
"""The values of Last-Event-ID that ask for everything."""


class Event(NamedTuple):
    name: str
    data: bytes
    """JSON, on one line."""
    id: str | None = None
    run_id: str | None = None


class Listener(ABC):
    """Holds the events that one client has yet to take. If it drops any, it adds a `GAP`."""

    closed = False

    @abstractmethod
    async def take(self, timeout: float) -> list[Event]:
        """Return all that has arrived. Nothing means that time ran out, or that it is closed."""

    @abstractmethod
    def close(self) -> None:
        """Stop listening, and make `take` return."""


class Runner(ABC):
    is_alone = False
    """Whether this process is the database's only server, so that no other changes a record."""

    @abstractmethod
    def serving(self) -> AbstractAsyncContextManager[None]:
        """Take up what was left undone, and work until the block ends."""

    @abstractmethod
    async def drain(self) -> None:
        """Get ready to stop: put running runs back in the queue, and close every listener."""

    def reserve(self, thread_id: str) -> AbstractContextManager[bool]:
        """Wrap the storing and the submitting of a run.

        True promises to start it at once if its thread is free. It is then stored with its
        first attempt begun, which saves a commit.
        """
        return nullcontext(False)

    @abstractmethod
    async def submit(self, run: Run, *, first: bool) -> None:
        """See that a stored run gets its turn. ``first`` says that its thread had no other."""

    @abstractmethod
    async def interrupt(self, run: Run) -> None:
        """Stop the attempt at a run whose ``cancel_action`` has been stored."""

    @abstractmethod
    async def reschedule(self) -> None:
        """Take note that a cron has changed, or that a webhook is due."""

    @abstractmethod
    async def listen(
        self, thread_id: str, run_id: str | None, wants: Callable[[str], bool], after: str | None
    ) -> Listener:
        """Hear one run, or all of a thread: the events whose names ``wants`` accepts.

        With ``after``, begin with the kept events that follow the one with that id.
        """

    @abstractmethod
    def publish(self, thread_id: str, run: Run | None, name: str, data: Any) -> None:
        """Pass on an event without waiting for anyone, and keep it if the run is resumable."""

    async def flush(self, thread_id: str) -> bool:
        """Wait briefly until listeners can take all that was published. Tell whether they can."""
        return True

    @abstractmethod
    async def forget(self, thread_id: str) -> None:
        """Drop the kept events of a deleted thread, and close its listeners."""
