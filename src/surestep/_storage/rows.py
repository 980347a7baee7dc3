"""The rows that the built-in savers store, and the interface of the backend that holds them.

A backend sees only rows of bytes. It knows nothing of serializers or of how values are split.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from surestep._storage.ownership import Rival
from surestep.errors import ThreadBusyError

Address = tuple[str, str]
"""A namespace and a checkpoint id."""


class Piece(NamedTuple):
    """A part of a large value. A piece never changes, so any number of rows can share it."""

    id: int
    refs: bytes
    """The ids of the pieces of which this piece is made."""
    format: str
    data: bytes


class CheckpointRow(NamedTuple):
    ns: str
    checkpoint_id: str
    parent_id: str | None
    run_id: str | None
    lookback: str | None
    """The checkpoint's lineage as text, which pruning needs. See `lookback_of`."""
    metadata_format: str
    metadata: bytes
    refs: bytes
    format: str
    data: bytes


class WritesRow(NamedTuple):
    ns: str
    checkpoint_id: str
    task_id: str
    slot: int
    """Slot 0 holds a task's ordinary writes, and is written once. A negative slot is replaced."""
    task_path: str
    refs: bytes
    format: str
    data: bytes


Row = Piece | CheckpointRow | WritesRow
Fields = tuple[Any, ...]
"""A row on its way to a backend: a `Piece`, or a plain tuple, which is much cheaper to make."""
KINDS: dict[int, type[Row]] = {len(k._fields): k for k in (Piece, CheckpointRow, WritesRow)}
"""The kinds of row, by their number of fields."""
assert len(KINDS) == 3


class Stored(NamedTuple):
    """A checkpoint and its writes, read in one snapshot of the database."""

    thread_id: str
    checkpoint: CheckpointRow
    writes: list[WritesRow]


class Page(NamedTuple):
    """Checkpoints, with any of their pieces that came in the same round trip."""

    found: list[Stored]
    pieces: Mapping[int, Piece]


class Query(NamedTuple):
    """Which checkpoints to read. ``None`` matches everything."""

    thread_id: str | None
    ns: str | None = None
    checkpoint_id: str | None = None
    before: str | None = None
    after_row: tuple[str, str, str] | None = None
    """The checkpoint id, namespace and thread id of the last row of the previous page."""


class Removal(NamedTuple):
    """Checkpoints, each with its writes, and pieces to remove from a thread."""

    checkpoints: Collection[Address]
    pieces: Collection[int]


class Grant(NamedTuple):
    """The result of a successful claim."""

    revision: int | None
    follows: int | None
    """The token of the last owner that finished without being stopped."""
    head: Page | None = None
    """The outermost graph's newest checkpoint, if it came in the same round trip."""


class Backend(ABC):
    """Keeps rows, and lets one owner at a time change each thread.

    An owner is known by a token that is never used again. Each thread has a *revision*: a number
    that changes with every write, or ``None`` if the thread is empty.
    """

    blocking = True
    """Whether the backend does I/O. If not, it is private to its process, and needs no leases."""

    @abstractmethod
    def claim(self, thread_id: str, token: int, lease: float, stopping: bool) -> Grant | Rival:
        """Make ``token`` the owner. If the thread has a live owner, return that rival at once."""

    def claim_and_read(
        self, thread_id: str, token: int, lease: float, stopping: bool, known: Iterable[int]
    ) -> Grant | Rival:
        """Claim for an owner that will read the thread's head. See `find_whole` for ``known``."""
        return self.claim(thread_id, token, lease, stopping)

    def ask_to_stop(self, thread_id: str, token: int) -> None:  # noqa: B027
        """Ask the owner with this token to stop. The owner's heartbeat picks up the request."""

    def release(self, thread_id: str, token: int, stopped: bool) -> None:  # noqa: B027
        """Free the thread, if ``token`` owns it. Never raises."""

    @abstractmethod
    def add(self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]) -> int:
        """Store all of ``rows`` or none, and return the thread's new revision.

        Raises `ThreadBusyError` unless ``token`` still owns the thread, at that revision.
        """

    def add_and_release(
        self, thread_id: str, token: int, revision: int | None, rows: Sequence[Fields]
    ) -> int:
        """Store the last rows of an owner that has finished normally, and free the thread."""
        revision = self.add(thread_id, token, revision, rows)
        self.release(thread_id, token, stopped=False)
        return revision

    @abstractmethod
    def remove(
        self, thread_id: str, token: int, revision: int | None, what: Removal | None
    ) -> int | None:
        """Like `add`, but remove rows. ``None`` removes the whole thread."""

    @abstractmethod
    def find(self, query: Query, limit: int) -> list[Stored]:
        """Return the first matches, by descending checkpoint id, namespace and thread id."""

    def find_whole(self, query: Query, limit: int, known: Iterable[int]) -> Page:
        """Like `find`. A remote database also returns the pieces that are not ``known``."""
        return Page(self.find(query, limit), {})

    @abstractmethod
    def pieces(self, thread_id: str, ids: Collection[int]) -> list[Piece]:
        """Return the pieces with these ids, leaving out any that do not exist."""

    @abstractmethod
    def rows(self, thread_id: str) -> list[Row]:
        """Return all the rows of a thread."""

    @abstractmethod
    def threads_of_run(self, run_id: str) -> list[str]:
        """Return the threads in which a run made checkpoints."""

    def close(self) -> None:  # noqa: B027
        """Close the connections that this backend opened."""


def overtaken(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        thread_id,
        "was changed or taken over by someone else, so this run cannot go on. "
        "Continue from the stored state with a new run",
    )


def pack_refs(ids: Sequence[int]) -> bytes:
    return struct.pack(f">{len(ids)}q", *ids)


def unpack_refs(refs: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f">{len(refs) // 8}q", refs)
