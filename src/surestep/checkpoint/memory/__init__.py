"""A saver that keeps threads in this process."""

from typing import NoReturn

from surestep._compat_names import add_compat_names
from surestep._storage.ownership import LEASE, IfBusy
from surestep._storage.savers.memory import MemoryBackend
from surestep._storage.savers.saver import Saver
from surestep.checkpoint.serde.base import SerializerProtocol

__all__ = ["InMemorySaver", "MemorySaver"]


class InMemorySaver(Saver):
    """Keeps threads until the process ends.

    Values are encoded as they would be for a database, so that a graph which works here works
    there, and nothing that a node later changes in place can alter a checkpoint.

    ``if_busy`` is what a call does by default when its thread has a live owner. ``lease`` is the
    seconds without a sign of life after which an owner's thread may be taken.
    """

    def __init__(
        self,
        *,
        serde: SerializerProtocol | None = None,
        lease: float = LEASE,
        if_busy: IfBusy | None = None,
    ) -> None:
        super().__init__(MemoryBackend(), serde, lease, if_busy)

    @property
    def storage(self) -> NoReturn:
        raise AttributeError(
            "surestep does not provide InMemorySaver.storage, .writes or .blobs. "
            "Use list, get_tuple and delete_thread."
        )

    writes = blobs = storage


MemorySaver = InMemorySaver


add_compat_names(__name__)
