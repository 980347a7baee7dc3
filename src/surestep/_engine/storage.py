"""One thread of one saver, whichever kind of saver it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from surestep._core.topology import Topology
from surestep._engine.config import address
from surestep._scheduling import Scheduler, Slots
from surestep._storage.savers.calls import CallPacker
from surestep._storage.savers.session import Packer, Session
from surestep.checkpoint.base import CheckpointTuple, get_checkpoint_metadata
from surestep.checkpoint.base.id import observe
from surestep.checkpoint.serde.base import expected_types
from surestep.checkpoint.serde.types import FRONTIER, WROTE
from surestep.constants import CONF
from surestep.types import Durability

_PAGE = 64


async def ask(scheduler: Scheduler, target: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call a saver or a cache through its async door if it has one, else in a thread."""

    def call() -> Any:
        result = getattr(target, method)(*args, **kwargs)
        return list(result) if method == "list" else result

    if scheduler.is_async:
        try:
            result = getattr(target, f"a{method}")(*args, **kwargs)
            return [item async for item in result] if method == "list" else await result
        except NotImplementedError:
            pass
    return await scheduler.io(call)


class expecting:
    """Tells the serializer which classes the graph's schemas lead to."""

    def __init__(self, topology: Topology) -> None:
        self._types = topology.types

    def __enter__(self) -> None:
        self._token = expected_types.set(self._types)

    def __exit__(self, *_: object) -> None:
        expected_types.reset(self._token)


class Pages:
    """A namespace's checkpoints, newest first, read a few at a time."""

    def __init__(
        self,
        saver: Any,
        topology: Topology,
        config: Any,
        filter: Any,
        before: Any,
        limit: int | None,
    ) -> None:
        self._saver, self._topology, self._config = saver, topology, config
        self._filter, self._before, self._left = filter, before, limit

    async def next(self, scheduler: Scheduler, size: int = _PAGE) -> list[CheckpointTuple]:
        size = size if self._left is None else min(size, self._left)
        if size <= 0:
            return []
        options = {"filter": self._filter, "before": self._before, "limit": size}
        with expecting(self._topology):
            page: list[CheckpointTuple] = await ask(
                scheduler, self._saver, "list", self._config, **options
            )
        if len(page) != size or self._config[CONF].get("checkpoint_id"):
            self._left = 0
        else:
            self._before = page[-1].config
            self._left = self._left and self._left - size
        return page


class Storage:
    """Reads and writes through a built-in saver's session, or else the saver protocol."""

    def __init__(self, saver: Any, thread_id: str, session: Session | None, config: Any) -> None:
        self.saver = saver
        self.thread_id = thread_id
        self.session = None if session is None or session.bypassed else session
        self.instant = self.session is not None and not saver.blocking
        self.broken: BaseException | None = None
        """The error of a write that failed. Nothing is written after it."""
        self.closed = False
        """Whether its run is over. A graph that a node left running then goes on unsaved."""
        self.guests: set[object] = set()
        """The subgraph runs that may write at any time, as one that a node left running does."""
        self.turns: dict[str, Slots] = {}
        """For each subgraph that remembers, the right to run it."""
        self._config = config

    def config(self, ns: str, checkpoint_id: str | None) -> Any:
        """Return the caller's config, which a custom saver may look at, aimed at a checkpoint."""
        aimed = ("checkpoint_id", "checkpoint_map")
        kept = {key: value for key, value in self._config[CONF].items() if key not in aimed}
        return {**self._config, CONF: kept | address(self.thread_id, ns, checkpoint_id)[CONF]}

    async def load(
        self, scheduler: Scheduler, topology: Topology, ns: str, checkpoint_id: str | None = None
    ) -> CheckpointTuple | None:
        saved: CheckpointTuple | None
        with expecting(topology):
            if self.session is None:
                saved = await ask(
                    scheduler, self.saver, "get_tuple", self.config(ns, checkpoint_id)
                )
            elif self.instant:
                saved = self.session.load(ns, checkpoint_id)
            else:
                saved = await scheduler.io(self.session.load, ns, checkpoint_id)
        if saved:
            observe(saved.checkpoint["id"])
        return saved

    async def older(
        self, scheduler: Scheduler, topology: Topology, ns: str, test: Callable[[Any], bool]
    ) -> CheckpointTuple | None:
        """Return the newest checkpoint that passes ``test``."""
        pages = Pages(self.saver, topology, self.config(ns, None), None, None, None)
        while page := await pages.next(scheduler, 8):
            if found := next(filter(test, page), None):
                return await self.load(scheduler, topology, ns, found.checkpoint["id"])
        return None

    def packer(self, ns: str, config: Any, topology: Topology, durability: Durability) -> Packer:
        labels: Any = get_checkpoint_metadata(config, {})
        volatile = (*topology.fading, FRONTIER, WROTE)
        if self.session:
            return self.session.packer(ns, labels, volatile)
        config_at = partial(self.config, ns)
        return CallPacker(self.saver, config_at, labels, volatile, lagging=durability == "async")

    async def write(self, scheduler: Scheduler, batch: Sequence[Any]) -> None:
        """Make protocol calls in order, and to the end even if cancelled."""
        if self.broken:
            raise self.broken
        if batch:
            await scheduler.shield(self._call_saver, scheduler, batch)

    def attempt(self, write: Callable[[Any], None], what: Any) -> None:
        try:
            write(what)
        except Exception as error:
            self.broken = error
            raise

    async def _call_saver(self, scheduler: Scheduler, batch: Sequence[Any]) -> None:
        try:
            for method, args in batch:
                await ask(scheduler, self.saver, method, *args)
        except Exception as error:
            self.broken = error
            raise
