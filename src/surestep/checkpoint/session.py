"""What the built-in savers can do beyond the saver protocol.

A saver with a ``claim(thread_id)`` method gives each run a `Session`. Through it the run
owns the thread, saves a whole step in one transaction, and says what has not changed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from surestep.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple


class Claimable(Protocol):
    """A saver that offers sessions."""

    @property
    def blocking(self) -> bool:
        """Whether it does I/O. If so, an async run calls it from a worker thread."""

    @property
    def customized(self) -> bool:
        """Whether a protocol method is overridden, so that reads and writes must use those."""

    def claim(self, thread_id: str) -> Session:
        """Take the thread at once, or raise `ThreadBusyError`."""


class Session(ABC):
    """One run's hold on one thread, with all of its namespaces.

    Any method may be called from any OS thread, and parallel subgraphs call them at the same
    time. Packing does no I/O: it encodes values there and then, so later changes to them
    cannot reach what is stored. Things are written in the order in which they were packed,
    within each namespace.
    """

    @abstractmethod
    def load(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """Read a checkpoint, by default the newest of the namespace, as fresh objects."""

    @abstractmethod
    def pack_checkpoint(
        self,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        base_id: str | None,
        changed: Collection[str],
        kept: Mapping[str, int],
    ) -> Any:
        """Encode a checkpoint for `write`.

        ``base_id`` names a checkpoint of this namespace that this session has loaded or
        packed, usually the parent and always the last one packed if there is one. A key of
        ``channel_values`` that is not in ``changed`` has the value it had there. For a changed
        list, ``kept`` may say how many leading items are as they were there.
        ``channel_versions`` is empty, and ``metadata`` is complete.
        """

    @abstractmethod
    def pack_writes(
        self,
        ns: str,
        checkpoint_id: str,
        task_id: str,
        task_path: str,
        writes: Sequence[tuple[str, Any]],
    ) -> Any:
        """Encode a task's pending writes for `write`, with the meaning of ``put_writes``."""

    @abstractmethod
    def write(self, packed: Sequence[Any]) -> None:
        """Store all of ``packed`` durably, or none of it.

        Raises `ThreadBusyError` if the thread is no longer this session's.
        """

    @abstractmethod
    def release(self) -> None:
        """Let go of the thread. Does nothing if it is not held, and never raises."""

    @abstractmethod
    def reclaim(self) -> None:
        """Take the thread again after `release`.

        Raises `ThreadBusyError` if another run holds it, or has changed it in the meantime.
        """
