"""Reads checkpoints through the saver protocol, which needs no ownership of their thread."""

from __future__ import annotations

from typing import Any

import attrs

from surestep._core.checkpoints import Saved
from surestep._core.topology import Topology
from surestep._scheduling import Scheduler
from surestep._storage.serializer.base import expected_types
from surestep.constants import CONF

_LARGEST_PAGE = 64


async def call_saver(
    scheduler: Scheduler, saver: Any, method: str, *args: Any, **kwargs: Any
) -> Any:
    """Call a saver's or cache's async method if there is one, or else the sync method."""

    def call() -> Any:
        result = getattr(saver, method)(*args, **kwargs)
        return list(result) if method == "list" else result

    if scheduler.is_async:
        try:
            result = getattr(saver, f"a{method}")(*args, **kwargs)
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


async def read_checkpoint(
    scheduler: Scheduler, saver: Any, topology: Topology, config: Any
) -> Saved | None:
    with expecting(topology):
        found = await call_saver(scheduler, saver, "get_tuple", config)
    return None if found is None else Saved(found)


@attrs.define
class Pages:
    """A namespace's checkpoints, newest first. Most readers want only the first, so pages grow."""

    _saver: Any
    _topology: Topology
    _config: Any
    _filter: Any = None
    _before: Any = None
    _limit: int | None = None
    _size: int = attrs.field(init=False, default=1)

    async def next(self, scheduler: Scheduler) -> list[Saved]:
        size = self._size if self._limit is None else min(_LARGEST_PAGE, self._limit)
        if size <= 0:
            return []
        options = {"filter": self._filter, "before": self._before, "limit": size}
        with expecting(self._topology):
            page = await call_saver(scheduler, self._saver, "list", self._config, **options)
        if len(page) != size or self._config[CONF].get("checkpoint_id"):
            self._limit = 0
        else:
            self._before, self._size = page[-1].config, min(16 * size, _LARGEST_PAGE)
            self._limit = self._limit and self._limit - size
        return [Saved(found) for found in page]
