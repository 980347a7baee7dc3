"""The implementation that `InMemorySaver`, `SqliteSaver` and `PostgresSaver` share."""

from __future__ import annotations

import builtins
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, cast

from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import BLOCKING, Scheduler, current_scheduler, drive
from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.unpacking import Unpacker, config_of
from surestep._storage.ownership import (
    IfBusy,
    Lease,
    LeaseDatabase,
    Owner,
    Rival,
    acquire,
    if_busy_of,
    let_lapse,
    owner_of,
)
from surestep._storage.protocols.saver import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from surestep._storage.rows import (
    Address,
    Backend,
    CheckpointRow,
    Query,
    Removal,
    Row,
    Stored,
)
from surestep._storage.savers import pruning as _pruning
from surestep._storage.savers.reading import (
    LARGEST_WHOLE_PAGE,
    damaged,
    piece_ids,
    read_all,
    read_one,
)
from surestep._storage.savers.row_session import RowSession
from surestep._storage.serializer.base import SerializerProtocol
from surestep._storage.session import Session
from surestep._storage.sql import Connected
from surestep.errors import SerializationError

_log = logging.getLogger("surestep.checkpoint")
_STEPS = frozenset({"get_tuple", "put", "put_writes", "aget_tuple", "aput", "aput_writes"})
_STEP_METHODS = attrgetter(*_STEPS)

_Choice = Callable[[Sequence[Row]], set[Address]]
"""Picks, from all of a thread's rows, the checkpoints to remove."""


class _NothingToRemove(Exception):
    """Ends the wait for a thread from which nothing has to be removed."""


class Saver(Connected, BaseCheckpointSaver[int]):
    """The saver protocol, and sessions, over a `Backend`.

    Each async method calls the sync method, so a subclass need override only the sync method.
    """

    def __init__(
        self,
        backend: Backend,
        serde: SerializerProtocol | None,
        lease: float,
        if_busy: IfBusy | None,
    ) -> None:
        if not 0 < lease < math.inf:
            raise ValueError(f"lease must be a positive number of seconds, not {lease!r}.")
        super().__init__(serde=serde)
        self.lease, self.if_busy = float(lease), if_busy and if_busy_of(None, if_busy)
        self._backend = self.ownership_scope = backend
        self.blocking = backend.blocking
        self._last_unpacker = Unpacker(Codec(self.serde, in_memory=not self.blocking))

    @property
    def _unpacker(self) -> Unpacker:
        if self._last_unpacker.codec.serde is not self.serde:
            self._last_unpacker = Unpacker(Codec(self.serde, in_memory=not self.blocking))
        return self._last_unpacker

    def claim(self, thread_id: str, owner: Owner) -> Session | Rival:
        """Take a thread for one run if the thread is free. Otherwise return its owner."""
        backend, began = self._backend, time.monotonic()
        seconds = owner.lease or self.lease
        terms = thread_id, owner.token, seconds, owner.stopping
        if owner.reads_head and self.blocking:
            known = piece_ids(self._unpacker.recent.get((thread_id, "")) or {})
            grant = backend.claim_and_read(*terms, known)
        else:
            grant = backend.claim(*terms)
        if isinstance(grant, Rival):
            return grant
        lease = (
            Lease(cast("LeaseDatabase", backend), owner, seconds, began) if self.blocking else None
        )
        bypassed = self.is_bypassed_by(owner)
        return RowSession(backend, self._unpacker, owner, grant, lease, bypassed=bypassed)

    def is_bypassed_by(self, owner: Owner) -> bool:
        """Tell whether a run must use the protocol, because a method is overridden or mocked."""
        stock = _STEP_METHODS(type(self)) == _ORIGINALS and _STEPS.isdisjoint(vars(self))
        return not stock and owner.activity is not None

    def ask_to_stop(self, thread_id: str, token: int) -> None:
        """Ask the owner with this token to stop, in whichever process it runs."""
        self._backend.ask_to_stop(thread_id, token)

    async def _acquire(self, owner: Owner, scheduler: Scheduler, choose: _Choice | None) -> None:
        """Own a thread for one of the saver's methods, or to remove what ``choose`` picks."""

        async def removes_anything() -> bool:
            assert choose
            find = partial(self._removal, owner.thread_id, choose)
            if not (await scheduler.io(find) if self.blocking else find()):
                raise _NothingToRemove
            return True

        # This call ends in a moment, so another call that meets it should wait and not be refused.
        owner.stopping = True
        if choose is None:
            await acquire(owner, scheduler, None)
        else:  # Tidying up is no reason to stop a run.
            if_busy: IfBusy = "raise" if if_busy_of(self) == "raise" else "wait"
            await acquire(owner, scheduler, if_busy, removes_anything)

    @contextmanager
    def _owning(self, thread_id: str, choose: _Choice | None = None) -> Iterator[RowSession]:
        owner = Owner(self, thread_id)
        try:
            drive(self._acquire(owner, BLOCKING, choose))
            yield owner.session
        finally:
            drive(owner.release(BLOCKING))

    def _writing(self, thread_id: str) -> AbstractContextManager[RowSession]:
        session = self._bypassed_session(thread_id)
        return nullcontext(session) if session else self._owning(thread_id)

    def _bypassed_session(self, thread_id: str) -> RowSession | None:
        session: RowSession | None = getattr(owner_of(self, thread_id), "session", None)
        return session if session and session.bypassed else None

    async def _make_way(self, thread_id: str, choose: _Choice | None = None) -> None:
        """Apply the ownership rule to a run of this process, before an async method goes sync.

        Only in the caller's own task can the rule wait without blocking, and recognise the caller's
        own stream.
        """
        if (rival := owner_of(self, thread_id)) and rival.activity:
            owner, scheduler = Owner(self, thread_id), current_scheduler()
            try:
                with suppress(_NothingToRemove):
                    await self._acquire(owner, scheduler, choose)
            finally:
                await owner.release(scheduler)

    async def _make_way_to_write(self, config: RunnableConfig) -> None:
        if not self._bypassed_session(thread_id := _locate(config)[0]):
            await self._make_way(thread_id)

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
        found = self._matching(query, filter or {}, min(max(limit or 1, 1), LARGEST_WHOLE_PAGE))
        yield from islice(found, None if limit is None else max(limit, 0))

    def _matching(
        self, query: Query, filter: dict[str, Any], size: int
    ) -> Iterator[CheckpointTuple]:
        unpacker = self._unpacker
        reported: set[str] = set()

        @contextmanager
        def reading(thread_id: str) -> Iterator[None]:
            try:
                yield
            except SerializationError as error:
                if query.thread_id is not None:
                    raise
                if thread_id not in reported:
                    reported.add(thread_id)
                    _log.warning("A listing leaves out checkpoints of %r. %s", thread_id, error)

        def matches(stored: Stored) -> bool:
            with reading(stored.thread_id):
                metadata = unpacker.metadata(stored.checkpoint)
                return all(metadata.get(key) == wanted for key, wanted in filter.items())
            return False

        found = read_all(self._backend, query, unpacker.recent, size, matches if filter else None)
        for stored, trees in found:
            with reading(stored.thread_id):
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
        with self._writing(thread_id) as session:
            # A subgraph's first checkpoint most resembles the current checkpoints of its parents.
            for address in ({ns: parent_id} if parent_id else labels.get("parents", {})).items():
                session.compare_with(*address)
            session.write([session.packer(ns, labels).given(parent_id, checkpoint)])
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
        with self._writing(thread_id) as session:
            session.compare_with(ns, checkpoint_id)
            session.write(session.packer(ns, {}).writes(checkpoint_id, task_id, task_path, writes))

    def delete_thread(self, thread_id: str) -> None:
        with self._owning(str(thread_id)) as session:
            session.remove(None)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        for thread_id, choose in self._made_by(run_ids):
            self._remove(thread_id, choose)

    def _made_by(self, run_ids: Sequence[str]) -> builtins.list[tuple[str, _Choice]]:
        runs = set(_texts(run_ids, "run_ids"))

        def choose(rows: Sequence[Row]) -> set[Address]:
            made = [row for row in rows if isinstance(row, CheckpointRow) and row.run_id in runs]
            return {(row.ns, row.checkpoint_id) for row in made}

        threads = {found for run in runs for found in self._backend.threads_of_run(run)}
        return [(thread_id, choose) for thread_id in threads]

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        choose = self._choice_of(strategy)
        for thread_id in _texts(thread_ids, "thread_ids"):
            if choose is None:
                self.delete_thread(thread_id)
            else:
                self._remove(thread_id, choose)

    def _choice_of(self, strategy: str) -> _Choice | None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        history = partial(_pruning.history, metadata_of=self._unpacker.metadata)
        return None if strategy == "delete" else history

    def _remove(self, thread_id: str, choose: _Choice) -> None:
        with suppress(_NothingToRemove), self._owning(thread_id, choose) as session:
            if removal := self._removal(thread_id, choose):
                session.remove(removal)

    def _removal(self, thread_id: str, choose: _Choice) -> Removal | None:
        rows = self._backend.rows(thread_id)
        removal = _pruning.removal(rows, choose(rows))
        if removal is None:
            raise damaged(thread_id)
        return removal if removal.checkpoints or removal.pieces else None

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        with self._owning(target) as session:
            if self._backend.find(Query(target), 1):
                raise ValueError(f"Thread {target!r} already exists. Delete it, or choose another.")
            if rows := self._backend.rows(source):
                # Clear the run ids, so that deleting a run of the source leaves the copy whole.
                session.write(
                    [r._replace(run_id=None) if isinstance(r, CheckpointRow) else r for r in rows]
                )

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
        def find() -> Iterator[CheckpointTuple]:  # Lazy, since an overridden `list` may block.
            yield from self.list(config, filter=filter, before=before, limit=limit)

        # Without a limit, the first checkpoint may be all that the caller wants.
        found, size = find(), min(max(limit + 1, 1), 16) if limit else 1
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
        await self._make_way_to_write(config)
        return await self._call(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._make_way_to_write(config)
        await self._call(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._make_way(str(thread_id))
        await self._call(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        for thread_id, choose in await self._call(self._made_by, run_ids):
            await self._make_way(thread_id, choose)
        await self._call(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._make_way(str(target_thread_id))
        await self._call(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        for thread_id in _texts(thread_ids, "thread_ids"):
            await self._make_way(thread_id, self._choice_of(strategy))
        await self._call(partial(self.prune, strategy=strategy), thread_ids)

    def close(self) -> None:
        let_lapse(lambda lease: lease.owner.saver is self and lease.owner.idle)
        self._backend.close()


_ORIGINALS = _STEP_METHODS(Saver)


def _locate(config: RunnableConfig) -> tuple[str, str, str | None]:
    named = config["configurable"]
    ns, checkpoint_id = named.get("checkpoint_ns") or "", named.get("checkpoint_id") or None
    return str(named["thread_id"]), ns, checkpoint_id


def _take(found: Iterator[CheckpointTuple], size: int) -> list[CheckpointTuple]:
    return list(islice(found, size))


def _texts(ids: Sequence[str], name: str) -> list[str]:
    if isinstance(ids, str):  # Each letter of a string would be taken for an id.
        raise TypeError(f"{name} must be a list of ids, such as [{ids!r}].")
    return [str(item) for item in ids]
