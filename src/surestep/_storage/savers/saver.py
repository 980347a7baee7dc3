"""The one body of `InMemorySaver`, `SqliteSaver` and `PostgresSaver`."""

from __future__ import annotations

import builtins
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import BLOCKING, drive
from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.unpacking import Unpacker, config_of
from surestep._storage.ownership import LEASE, IfBusy, Owner, Rival, acquire
from surestep._storage.savers import pruning as _pruning
from surestep._storage.savers.hold import Hold
from surestep._storage.savers.reading import complete, damaged, read_one, walk
from surestep._storage.savers.rows import Address, Backend, CheckpointRow, Query, Row, Stored
from surestep._storage.savers.session import Session
from surestep._storage.sql import Connected
from surestep.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.errors import ThreadBusyError

# Calls of `put` and `put_writes` on one thread take turns, rather than find each other busy.
# Savers that do I/O have their own locks, which an event loop must never wait for.
_TURNS = {blocking: [threading.Lock() for _ in range(256)] for blocking in (False, True)}
_STEPS = frozenset({"get_tuple", "put", "put_writes", "aget_tuple", "aput", "aput_writes"})
_STEP_METHODS = attrgetter(*_STEPS)


class Saver(Connected, BaseCheckpointSaver[int]):
    """The saver protocol, and sessions, over a `Backend`.

    Each async method calls its sync twin, so a subclass need override only that one.
    """

    lease = LEASE
    if_busy: IfBusy | None = None

    def __init__(self, backend: Backend, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._backend = backend
        self.blocking = backend.blocking
        self._last_unpacker = Unpacker(Codec(self.serde, in_memory=not self.blocking))
        self._shared_holds: dict[str, Hold] = {}

    @property
    def _unpacker(self) -> Unpacker:
        if self._last_unpacker.codec.serde is not self.serde:
            self._last_unpacker = Unpacker(Codec(self.serde, in_memory=not self.blocking))
        return self._last_unpacker

    def claim(self, thread_id: str, owner: Owner) -> Session | Rival:
        """Take a thread for one run if it is free, or else say who has it."""
        # If a method has been overridden or mocked, runs must call it.
        stock = _STEP_METHODS(type(self)) == _ORIGINALS and _STEPS.isdisjoint(vars(self))
        listed_in = None if stock or owner.activity is None else self._shared_holds
        try:
            return Hold(self._backend, self._unpacker, thread_id, owner.token, listed_in)
        except ThreadBusyError:
            return Rival(0, time.monotonic(), stopping=False)

    def ask_to_stop(self, thread_id: str, token: int) -> None:
        """Have the owner with this token stop, in whichever process it is."""

    @contextmanager
    def _holding(self, thread_id: str) -> Iterator[Hold]:
        owner = Owner(self, thread_id)
        try:
            drive(acquire(owner, BLOCKING, "raise"))
            yield owner.session
        finally:
            drive(owner.release(BLOCKING))

    @contextmanager
    def _writing(self, thread_id: str) -> Iterator[Hold]:
        if hold := self._shared_holds.get(thread_id):
            yield hold
        else:
            with _TURNS[self.blocking][hash(thread_id) % 256], self._holding(thread_id) as hold:
                yield hold

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        unpacker = self._unpacker
        read = read_one(self._backend, Query(*_locate(config)), unpacker.recent)
        return None if read is None else unpacker.unpack(*read)[0]

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        named = config.get("configurable", {}) if config else {}
        thread_id = named.get("thread_id")
        query = Query(
            None if thread_id is None else str(thread_id),
            named.get("checkpoint_ns"),
            named.get("checkpoint_id") or None,
            get_checkpoint_id(before) if before else None,
        )
        unpacker = self._unpacker

        def matches(stored: Stored) -> bool:
            metadata = unpacker.metadata(stored.checkpoint) if filter else {}
            return all(metadata.get(key) == wanted for key, wanted in (filter or {}).items())

        found = complete(self._backend, builtins.filter(matches, walk(self._backend, query)))
        for stored, trees in islice(found, None if limit is None else max(limit, 0)):
            yield unpacker.unpack(stored, trees)[0]

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, ns, parent_id = _locate(config)
        labels: Any = get_checkpoint_metadata(config, metadata)
        with self._writing(thread_id) as hold:
            # A subgraph's first checkpoint is most like the ones that its parents are at.
            for address in ({ns: parent_id} if parent_id else labels.get("parents", {})).items():
                hold.compare_with(*address)
            hold.write([hold.packer(ns, labels, ()).given(parent_id, checkpoint)])
        saved: RunnableConfig = config_of(thread_id, ns, checkpoint["id"])
        return saved

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread_id, ns, checkpoint_id = _locate(config)
        if checkpoint_id is None:
            raise ValueError(f"Writes to thread {thread_id!r} need a config with a checkpoint_id.")
        with self._writing(thread_id) as hold:
            hold.compare_with(ns, checkpoint_id)
            hold.write(hold.packer(ns, {}, ()).writes(checkpoint_id, task_id, task_path, writes))

    def delete_thread(self, thread_id: str) -> None:
        with self._holding(str(thread_id)) as hold:
            hold.remove(None)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = set(_texts(run_ids, "run_ids"))

        def made_by_runs(rows: Sequence[Row]) -> set[Address]:
            made = [row for row in rows if isinstance(row, CheckpointRow) and row.run_id in runs]
            return {(row.ns, row.checkpoint_id) for row in made}

        for thread_id in {found for run in runs for found in self._backend.threads_of_run(run)}:
            self._remove(thread_id, made_by_runs)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        history = partial(_pruning.history, metadata_of=self._unpacker.metadata)
        for thread_id in _texts(thread_ids, "thread_ids"):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self._remove(thread_id, history)

    def _remove(self, thread_id: str, choose: Callable[[Sequence[Row]], set[Address]]) -> None:
        with self._holding(thread_id) as hold:
            rows = self._backend.rows(thread_id)
            removal = _pruning.removal(rows, choose(rows))
            if removal is None:
                raise damaged(thread_id)
            # With nothing to remove, a parked stream is not overtaken.
            if removal.checkpoints or removal.pieces:
                hold.remove(removal)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        with self._holding(target) as hold:
            if self._backend.find(Query(target), 1):
                raise ValueError(f"Thread {target!r} already exists. Delete it, or choose another.")
            if rows := self._backend.rows(source):
                hold.write(rows)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._call(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        def find() -> Iterator[CheckpointTuple]:  # Lazily, since an override may block at once.
            yield from self.list(config, filter=filter, before=before, limit=limit)

        found, size = find(), 16 if limit else 1  # With no limit, the first may be all it wants.
        while size:
            page = await self._call(_take, found, size)
            for item in page:
                yield item
            size = min(size * 2, 16) if len(page) == size else 0

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._call(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._call(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._call(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._call(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._call(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._call(partial(self.prune, strategy=strategy), thread_ids)

    def close(self) -> None:
        self._backend.close()


_ORIGINALS = _STEP_METHODS(Saver)


def _locate(config: RunnableConfig) -> tuple[str, str, str | None]:
    named = config["configurable"]
    ns, checkpoint_id = named.get("checkpoint_ns") or "", named.get("checkpoint_id") or None
    return str(named["thread_id"]), ns, checkpoint_id


def _take(found: Iterator[CheckpointTuple], size: int) -> list[CheckpointTuple]:
    return list(islice(found, size))


def _texts(ids: Sequence[str], name: str) -> list[str]:
    if isinstance(ids, str):  # Or each of its letters would be taken for an id.
        raise TypeError(f"{name} must be a list of ids, such as [{ids!r}].")
    return [str(item) for item in ids]
