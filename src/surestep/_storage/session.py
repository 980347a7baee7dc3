"""What the built-in savers can do beyond the saver protocol.

A saver with a ``claim(thread_id, owner)`` method gives each run a `Session`, or returns the `Rival`
that owns the thread. Through the session, the run keeps other processes out and saves a whole step
in one transaction. Such a saver also has the attribute ``blocking``, which is true if the saver
does I/O, so that an async run must call it from a worker thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from surestep._ids import timestamp

if TYPE_CHECKING:
    from surestep._storage.protocols.saver import Checkpoint, CheckpointTuple

Draft = tuple[str, dict[str, Any], int, Sequence[str], Sequence[str]]
"""A checkpoint as the engine makes it: the arguments of `spell_out`."""


def spell_out(
    id: str, values: dict[str, Any], time_ns: int, writers: Sequence[str], written: Sequence[str]
) -> Checkpoint:
    """Return a checkpoint as the dict that the saver protocol uses."""
    return {
        "v": 4,
        "id": id,
        "ts": timestamp(time_ns),
        "channel_values": values,
        "channel_versions": {},
        "versions_seen": {name: {} for name in writers},
        "updated_channels": sorted(written),
    }


class Packer(ABC):
    """Prepares, without I/O, the checkpoints and writes that one run adds to one namespace."""

    def follow(self, saved: CheckpointTuple) -> None:  # noqa: B027
        """Remember the stored checkpoint that the next checkpoint will follow."""

    @abstractmethod
    def checkpoint(self, parent_id: str | None, draft: Draft, metadata: dict[str, Any]) -> Any:
        """Pack a checkpoint. Any value may have changed, since nodes can change them in place.

        The packer may change the draft's dict of values.
        """

    @abstractmethod
    def writes(
        self, checkpoint_id: str, task_id: str, task_path: str, writes: Sequence[tuple[str, Any]]
    ) -> Sequence[Any]:
        """Pack a task's pending writes, with the meaning of ``put_writes``.

        A saver that does no I/O may be given the arguments of `task_id` in place of the id. Such a
        saver computes the id only if the writes are ever read.
        """


class Session(ABC):
    """One run's access to one thread, with all of its namespaces.

    Any method may be called from any OS thread, and parallel subgraphs call them at the same time.
    """

    follows: int | None = None
    """The token of the last owner that finished without being stopped."""
    bypassed: bool
    """Whether the saver overrides a protocol method, so that the run must use the protocol."""

    @abstractmethod
    def load(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """Read a checkpoint, by default the newest of the namespace, as fresh objects."""

    @abstractmethod
    def packer(self, ns: str, labels: dict[str, Any]) -> Packer:
        """Return a packer that encodes at once, so that no later change to a value is stored.

        ``labels`` are added to each checkpoint's metadata.
        """

    @abstractmethod
    def write(self, packed: Sequence[Any], *, release: bool = False) -> None:
        """Store all of ``packed`` durably, or none of it. With ``release``, free the thread too.

        Raises `ThreadBusyError` if the thread is no longer this session's.
        """

    @abstractmethod
    def release(self, stopped: bool) -> None:
        """Free the thread, noting whether the run was ``stopped``. Never raises."""

    @abstractmethod
    def may_have_lapsed(self) -> bool:
        """Tell, without I/O, whether the lease may have lapsed, so that the thread may be taken."""

    @abstractmethod
    def confirm(self) -> None:
        """Renew the lease, or raise `ThreadBusyError` if the thread has been taken."""
