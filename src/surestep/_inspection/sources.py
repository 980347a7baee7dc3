"""Finds a thread's checkpoints: in the rows of a database, or through any saver's methods."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import anyio.from_thread

from surestep._core.unreadable import Unreadable
from surestep._ids import digest
from surestep._inspection.steps import Json, Step
from surestep._storage.deltas.codec import DEFAULT_SERDE, Codec, Encoded
from surestep._storage.deltas.parts import BUILDERS, GROUP, SplitValue
from surestep._storage.deltas.trees import Joined, RecentTrees, Trees
from surestep._storage.deltas.unpacking import Unpacker
from surestep._storage.rows import Backend, CheckpointRow, Query, Row
from surestep._storage.savers.reading import read_all, walk
from surestep._storage.savers.tables import SqlSaver
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.serde import FORMAT, PlainSerializer, loads_plain


class Entry(NamedTuple):
    """Where a checkpoint lies, which can be known without loading its values."""

    ns: str
    id: str
    parents: dict[str, str]


class Source(ABC):
    """One thread. Its methods block, and give checkpoints newest first."""

    @abstractmethod
    def steps(self, ns: str, before: str | None = None, id: str | None = None) -> Iterator[Step]:
        """Yield the checkpoints of one namespace."""

    @abstractmethod
    def entries(self, before: str | None = None, ns: str | None = None) -> Iterator[Entry]:
        """Yield the places of the checkpoints of one namespace, or by default of all."""

    @abstractmethod
    def _metadata_of_steps(self) -> Iterator[Json]: ...

    @abstractmethod
    def revision(self) -> str:
        """Return a text that changes when the thread does."""

    def step(self, ns: str, id: str | None = None) -> Step | None:
        """Return a checkpoint: by default, the newest."""
        return next(self.steps(ns, id=id), None)

    def metadata(self) -> Json:
        """Return each key's latest value. A run that only answers a question may give no keys."""
        merged: Json = {}
        for metadata in self._metadata_of_steps():
            merged = metadata | merged
        return merged


def source_of(saver: Any, thread_id: str) -> Source:
    """Return the quickest source that can open what this saver stores."""
    if isinstance(saver, SqlSaver) and type(saver.serde) is type(DEFAULT_SERDE):
        return RowSource(saver._backend, thread_id)
    return SaverSource(saver, thread_id)


class RowSource(Source):
    """Needs none of the program's code, and imports none."""

    def __init__(self, backend: Backend, thread_id: str) -> None:
        self._backend, self._thread_id = backend, thread_id
        self._unpacker = _PlainUnpacker(_codec_for(thread_id))

    def steps(self, ns: str, before: str | None = None, id: str | None = None) -> Iterator[Step]:
        found = read_all(self._backend, Query(self._thread_id, ns, id, before), RecentTrees())
        is_plain = lru_cache(maxsize=256)(lambda tree: _are_plain(tree.pieces))
        for stored, trees in found:
            row = stored.checkpoint
            if _are_plain([row, *stored.writes]) and all(map(is_plain, trees.values())):
                yield Step.of(self._unpacker.unpack(stored, trees)[0])
            else:
                yield Step(row.checkpoint_id, row.parent_id, self._unpacker.metadata(row))

    def entries(self, before: str | None = None, ns: str | None = None) -> Iterator[Entry]:
        for _, row, _ in walk(self._backend, Query(self._thread_id, ns, before=before)):
            parents = self._unpacker.metadata(row).get("parents") if row.ns else None
            yield Entry(row.ns, row.checkpoint_id, parents or {})

    def _metadata_of_steps(self) -> Iterator[Json]:
        for _, row, _ in walk(self._backend, Query(self._thread_id, "")):
            yield self._unpacker.metadata(row)

    def revision(self) -> str:
        # A subgraph may have made the newest checkpoint, while its caller's still gains writes.
        newest = [self._backend.find(Query(self._thread_id, ns), 1) for ns in ("", None)]
        return digest(repr(newest))


def _are_plain(rows: Sequence[Row]) -> bool:
    """Tell whether they can be read without a key, or a serializer of the program's."""
    return {row.format for row in rows} <= {FORMAT, GROUP}


def _plain_dict(parts: list[Any]) -> dict[str, Any]:
    keys = (key if isinstance(key, str) else json.dumps(key) for key in parts[::2])
    return dict(zip(keys, parts[1::2]))


class _PlainCodec(Codec):
    """Decodes each piece once. Neighbouring checkpoints share most, and nobody changes these."""

    def __init__(self) -> None:
        super().__init__(PlainSerializer(), in_memory=False)
        self._load_once = lru_cache(maxsize=20_000)(self.loads)

    def loads_all(self, encoded: Sequence[Encoded]) -> Sequence[Any]:
        return list(map(self._load_once, encoded))


@lru_cache(maxsize=1)
def _codec_for(thread_id: str) -> Codec:
    """Keep what was decoded of the thread that was looked at last, for the next click in it."""
    return _PlainCodec()


class _PlainUnpacker(Unpacker):
    builders = {
        **BUILDERS,
        "dict": _plain_dict,
        "set": list,
        "tuple": list,
        "overwrite": lambda parts: {"__overwrite__": parts[0]},
        "command": lambda parts: dict(zip(("graph", "update", "resume", "goto"), parts)),
    }

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec)
        self._last: dict[str, tuple[str, Any]] = {}

    def _join(
        self, thread_id: str, key: str, outline: SplitValue, trees: Trees, loaded: list[Joined]
    ) -> Any:
        """A large value that a step did not change is not put together again."""
        if key not in self._last or self._last[key][0] != repr(outline):
            self._last[key] = repr(outline), super()._join(thread_id, key, outline, trees, [])
        return self._last[key][1]

    def metadata(self, row: CheckpointRow) -> Any:
        return loads_plain((row.metadata_format, row.metadata))


class SaverSource(Source):
    """For a saver with its own storage, serializer or key. Use it in one of anyio's threads."""

    def __init__(self, saver: Any, thread_id: str) -> None:
        self._saver, self._thread_id = saver, thread_id

    def steps(self, ns: str, before: str | None = None, id: str | None = None) -> Iterator[Step]:
        for found in self._walk(before, checkpoint_ns=ns, **({"checkpoint_id": id} if id else {})):
            values = {key: _plain(v) for key, v in found.checkpoint["channel_values"].items()}
            writes = [(task, key, _plain(v)) for task, key, v in found.pending_writes or ()]
            checkpoint: Any = {**found.checkpoint, "channel_values": values}
            metadata = _plain(dict(found.metadata))
            yield Step.of(
                found._replace(checkpoint=checkpoint, metadata=metadata, pending_writes=writes)
            )

    def entries(self, before: str | None = None, ns: str | None = None) -> Iterator[Entry]:
        for found in self._walk(before, **({} if ns is None else {"checkpoint_ns": ns})):
            its_ns = found.config["configurable"].get("checkpoint_ns", "")
            yield Entry(its_ns, found.checkpoint["id"], found.metadata.get("parents") or {})

    def _metadata_of_steps(self) -> Iterator[Json]:
        # A saver loads the values too, so only the newest checkpoint and the inputs are read.
        newest = islice(self._walk(checkpoint_ns=""), 1)
        for found in chain(newest, self._walk(source="input", checkpoint_ns="")):
            yield _plain(dict(found.metadata))

    def revision(self) -> str:
        newest = [next(walk, None) for walk in (self._walk(None, checkpoint_ns=""), self._walk())]
        return repr([(f.checkpoint["id"], len(f.pending_writes or ())) for f in newest if f])

    def _walk(
        self, before: str | None = None, source: str | None = None, **address: str
    ) -> Iterator[CheckpointTuple]:
        config = {"configurable": {"thread_id": self._thread_id, **address}}
        wanted = {"source": source} if source else None

        async def read(size: int) -> list[CheckpointTuple]:
            bound = {"configurable": {"checkpoint_id": before}} if before else None
            page = self._saver.alist(config, filter=wanted, before=bound, limit=size)
            return [found async for found in page]

        size = 1
        while page := anyio.from_thread.run(read, size):
            yield from page
            before, size = page[-1].checkpoint["id"], 16


def _plain(value: Any) -> Any:
    """Give a live value the form that a stored one has, in which secrets are masked."""
    if isinstance(value, Unreadable):
        return value
    return PlainSerializer().loads_typed(DEFAULT_SERDE.dumps_typed(value))
