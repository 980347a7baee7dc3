"""Access to one thread of a saver, whether built-in or not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from surestep._core.checkpoints import Saved
from surestep._core.topology import Topology
from surestep._engine.config import Config, address
from surestep._engine.saving.protocol import Pages, call_saver, expecting, read_checkpoint
from surestep._ids import observe
from surestep._scheduling import Scheduler, Semaphore
from surestep._storage.ownership import Owner
from surestep._storage.protocols.saver import get_checkpoint_metadata
from surestep._storage.savers.calls import CallPacker
from surestep._storage.session import Packer, Session
from surestep.constants import CONF


class Thread:
    """Reads and writes through a built-in saver's session, or else through the saver protocol.

    A run shares this object with all its subgraphs.
    """

    failure: BaseException | None = None
    """The error of a write that failed. Nothing is written after it."""
    closed = False
    """Whether the run is over. A graph that a node left running then continues without saving."""

    def __init__(self, owner: Owner, config: Config) -> None:
        self.saver, self.id, self._owner, self._config = owner.saver, owner.thread_id, owner, config
        session = owner.session
        self.session: Session | None = None if session is None or session.bypassed else session
        self.in_memory = self.session is not None and not self.saver.blocking
        self.turns: dict[str, Semaphore] = {}
        """For each subgraph with ``checkpointer=True``, a lock that its calls take in turn."""

    def config(self, ns: str, checkpoint_id: str | None) -> Any:
        """Return a checkpoint's address within the caller's config, for a custom saver."""
        aimed = ("checkpoint_id", "checkpoint_map")
        kept = {key: value for key, value in self._config[CONF].items() if key not in aimed}
        return {**self._config, CONF: kept | address(self.id, ns, checkpoint_id)[CONF]}

    async def load(
        self, scheduler: Scheduler, topology: Topology, ns: str, checkpoint_id: str | None = None
    ) -> Saved | None:
        """Read a checkpoint that the run may go on from: by default, the newest."""
        with expecting(topology):
            if self.session is None:
                config = self.config(ns, checkpoint_id)
                found = await call_saver(scheduler, self.saver, "get_tuple", config)
            elif self.in_memory:
                found = self.session.load(ns, checkpoint_id)
            else:
                found = await scheduler.io(self.session.load, ns, checkpoint_id)
        if found is None:
            return None
        observe(found.checkpoint["id"])
        return Saved(found)

    async def peek(
        self, scheduler: Scheduler, topology: Topology, ns: str, checkpoint_id: str
    ) -> Saved:
        """Read a checkpoint that must exist, and that the run will not continue from."""
        config = address(self.id, ns, checkpoint_id)
        if saved := await read_checkpoint(scheduler, self.saver, topology, config):
            return saved
        raise ValueError(f"Thread {self.id!r} has no checkpoint {checkpoint_id!r} in {ns!r}.")

    async def search(
        self,
        scheduler: Scheduler,
        topology: Topology,
        ns: str | None,
        test: Callable[[Saved], bool],
    ) -> Saved | None:
        """Return the newest checkpoint that passes ``test``, in ``ns`` or else in any namespace."""
        config = self.config(ns or "", None)
        if ns is None:
            del config[CONF]["checkpoint_ns"]
        pages = Pages(self.saver, topology, config)
        while page := await pages.next(scheduler):
            if found := next(filter(test, page), None):
                return found
        return None

    def packer(self, ns: str, config: Any, *, lagging: bool) -> Packer:
        labels: Any = get_checkpoint_metadata(config, {})
        if self.session:
            return self.session.packer(ns, labels)
        return CallPacker(self.saver, partial(self.config, ns), labels, lagging=lagging)

    def write_rows(self, session: Session, rows: Sequence[Any], *, is_last: bool) -> None:
        try:
            if is_last and not (self.in_memory or self._owner.lender):
                session.write(rows, release=True)
                self.closed = True
            else:
                session.write(rows)
        except Exception as error:
            self.failure = error
            raise

    async def make_calls(self, scheduler: Scheduler, calls: Sequence[Any]) -> None:
        """Make calls of the saver protocol, in order."""
        owner = self._owner
        try:
            for method, args in calls:
                if owner.evicted and not owner.idle and owner.error:
                    raise owner.error  # Such a saver cannot refuse an evicted owner itself.
                await call_saver(scheduler, self.saver, method, *args)
        except Exception as error:
            self.failure = error
            raise
