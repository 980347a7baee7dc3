"""The session of the built-in savers."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surestep.checkpoint._packing import Outlines, Packer
from surestep.checkpoint._pieces import Splitter
from surestep.checkpoint._reading import read_one
from surestep.checkpoint._rows import Backend, Query, Removal, Row, Stored, overtaken, unique_number
from surestep.checkpoint._trees import Trees
from surestep.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from surestep.checkpoint.session import Session

_NO_BASE: tuple[str | None, Outlines] = None, {}


class Hold(Session):
    """A hold on a thread, taken when it is made.

    While it lasts nobody else can remove the thread's pieces, so it may refer to any that it
    has seen. `reclaim` fails if that could have stopped being true.
    """

    def __init__(
        self, backend: Backend, packer: Packer, thread_id: str, listed_in: dict[str, Hold] | None
    ) -> None:
        self._backend, self._packer, self._thread_id = backend, packer, thread_id
        self._listed_in = listed_in
        self._splitter = Splitter(packer.codec)
        self._bases: dict[str, tuple[str | None, Outlines]] = {}
        # Guards the I/O. Packing never takes it, so an event loop never waits for a commit.
        self._lock = threading.Lock()
        self._token = unique_number()
        self._writer = backend.acquire(thread_id, self._token)
        self._note_held()

    def _note_held(self) -> None:
        self._held = True
        if self._listed_in is not None:
            self._listed_in[self._thread_id] = self

    def _read(self, ns: str, checkpoint_id: str | None) -> tuple[Stored, Trees] | None:
        query = Query(self._thread_id, ns, checkpoint_id)
        return read_one(self._backend, query, self._packer.recent)

    def load(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        read = self._read(ns, checkpoint_id)
        if read is None:
            return None
        found, outlines = self._packer.unpack(*read)
        if self._splitter.learn(read[1]):
            outlines = {key: outline.detached() for key, outline in outlines.items()}
            self._bases[ns] = read[0].checkpoint.checkpoint_id, outlines
        return found

    def compare_with(self, ns: str, checkpoint_id: str) -> None:
        """Let what is packed next share the pieces of a checkpoint, without decoding it."""
        if read := self._read(ns, checkpoint_id):
            self._splitter.learn(read[1])

    def pack_checkpoint(
        self,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        base_id: str | None,
        changed: Collection[str],
        kept: Mapping[str, int],
    ) -> list[Row]:
        known_id, base = self._bases.get(ns, _NO_BASE)
        if known_id != base_id:
            base = {}
        row, outlines = self._packer.checkpoint(
            self._splitter, ns, parent_id, checkpoint, metadata, base, changed, kept
        )
        if outlines:
            self._bases[ns] = row.checkpoint_id, outlines
        return [row]

    def pack_writes(
        self,
        ns: str,
        checkpoint_id: str,
        task_id: str,
        task_path: str,
        writes: Sequence[tuple[str, Any]],
    ) -> Sequence[Row]:
        return self._packer.writes(self._splitter, ns, checkpoint_id, task_id, task_path, writes)

    def write(self, packed: Sequence[Any]) -> None:
        with self._lock:
            if not self._held:
                raise overtaken(self._thread_id)
            # Every piece made so far goes along, since namespaces share them.
            unsaved = self._splitter.unsaved
            rows: list[Row] = [*unsaved]
            pieces = len(rows)
            for some in packed:
                rows += some
            self._writer = self._backend.add(self._thread_id, self._token, self._writer, rows)
            del unsaved[:pieces]

    def remove(self, what: Removal | None) -> None:
        """Remove rows, or the whole thread. Nothing may be written through this hold afterwards."""
        self._backend.remove(self._thread_id, self._token, self._writer, what)
        self._packer.recent.forget(self._thread_id)

    def release(self) -> None:
        with self._lock:
            if self._held:
                self._held = False
                if self._listed_in is not None and self._listed_in.get(self._thread_id) is self:
                    del self._listed_in[self._thread_id]
                self._backend.release(self._thread_id, self._token)

    def reclaim(self) -> None:
        with self._lock:
            if self._held:
                return
            # A new token, so that a late release of the old hold cannot end this one.
            token = unique_number()
            if self._backend.acquire(self._thread_id, token) != self._writer:
                self._backend.release(self._thread_id, token)
                raise overtaken(self._thread_id)
            self._token = token
            self._note_held()
