"""A saver that keeps threads in this process."""

from surestep._storage.savers.memory import MemoryBackend
from surestep._storage.savers.saver import Saver
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["InMemorySaver", "MemorySaver"]


class InMemorySaver(Saver):
    """Keeps threads until the process ends.

    Values are encoded as they would be for a database, so that a graph which works here works
    there, and nothing that a node later changes in place can alter a checkpoint.
    """

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(MemoryBackend(), serde)


MemorySaver = InMemorySaver
