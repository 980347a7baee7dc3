"""The session of the built-in savers."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from surestep._storage.deltas.packing import RowPacker
from surestep._storage.deltas.pieces import Splitter
from surestep._storage.deltas.unpacking import Unpacker
from surestep._storage.ownership import Lease, Owner
from surestep._storage.protocols.saver import CheckpointTuple
from surestep._storage.rows import Backend, Fields, Grant, Query, Removal, overtaken
from surestep._storage.savers.reading import read_one
from surestep._storage.session import Session


class RowSession(Session):
    """Cached piece ids stay valid: pruning changes the revision, so our next write would fail."""

    def __init__(
        self,
        backend: Backend,
        unpacker: Unpacker,
        owner: Owner,
        grant: Grant,
        lease: Lease | None,
        *,
        bypassed: bool,
    ) -> None:
        self._backend, self._unpacker, self._lease = backend, unpacker, lease
        self._thread_id, self._token = owner.thread_id, owner.token
        self.revision, self.follows, self._head = grant
        self.bypassed = bypassed
        self._splitter = Splitter(unpacker.codec)
        # The lock guards the I/O. Packing never takes the lock, so a commit never blocks an event
        # loop.
        self._lock = threading.Lock()
        self._held = True

    def load(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        if self.revision is None:  # The thread is empty.
            return None
        query = Query(self._thread_id, ns, checkpoint_id)
        head = None if ns or checkpoint_id else self._head
        if (read := read_one(self._backend, query, self._unpacker.recent, head)) is None:
            return None
        stored, trees = read
        found, loaded = self._unpacker.unpack(stored, trees)
        if trees:
            self._splitter.learn(trees, loaded)
        return found

    def compare_with(self, ns: str, checkpoint_id: str) -> None:
        """Let what is packed next share the pieces of a checkpoint, without decoding it."""
        query = Query(self._thread_id, ns, checkpoint_id)
        if read := read_one(self._backend, query, self._unpacker.recent):
            self._splitter.learn(read[1])

    def packer(self, ns: str, labels: dict[str, Any]) -> RowPacker:
        return RowPacker(self._unpacker.codec, self._splitter, ns, labels)

    def write(self, packed: Sequence[Fields], *, release: bool = False) -> None:
        with self._lock:
            if not self._held:
                raise overtaken(self._thread_id)
            # Store every piece made so far, since namespaces share pieces.
            pieces = self._splitter.unsaved.copy()
            rows = [*pieces.values(), *packed] if pieces else packed
            add = self._backend.add_and_release if release else self._backend.add
            self._head = None
            self.revision = add(self._thread_id, self._token, self.revision, rows)
            for number in pieces:
                self._splitter.unsaved.pop(number, None)
            if release:
                self.end()

    def remove(self, what: Removal | None) -> None:
        """Remove rows, or the whole thread."""
        self.revision = self._backend.remove(self._thread_id, self._token, self.revision, what)
        self._unpacker.recent.forget(self._thread_id)
        self._head, self._splitter = None, Splitter(self._unpacker.codec)

    def release(self, stopped: bool) -> None:
        with self._lock:
            if self.end():
                self._backend.release(self._thread_id, self._token, stopped)

    def end(self) -> bool:
        """Stop writing and renewing. Tell whether the database may still record our lease."""
        lease, self._lease, self._held = self._lease, None, False
        if lease:
            lease.end()
        return lease is not None

    def may_have_lapsed(self) -> bool:
        return self._lease is not None and self._lease.may_have_lapsed()

    def confirm(self) -> None:
        if self._lease and not self._lease.renew():
            raise overtaken(self._thread_id)
