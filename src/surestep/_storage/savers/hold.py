"""The session of the built-in savers."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from surestep._storage.deltas.packing import RowPacker
from surestep._storage.deltas.pieces import Splitter
from surestep._storage.deltas.unpacking import Unpacker
from surestep._storage.savers.reading import read_one
from surestep._storage.savers.rows import Backend, Fields, Query, Removal, overtaken
from surestep._storage.savers.session import Flight, Session
from surestep.checkpoint.base import CheckpointTuple


class Hold(Session):
    """A hold on a thread, taken when it is made.

    While it lasts nobody else can remove the thread's pieces, so it may refer to any that it
    has seen. `reclaim` fails if that could have stopped being true.
    """

    def __init__(
        self,
        backend: Backend,
        unpacker: Unpacker,
        thread_id: str,
        token: int,
        listed_in: dict[str, Hold] | None,
    ) -> None:
        """A hold that is ``listed_in`` its saver is bypassed: `put` looks for it there."""
        self._backend, self._unpacker, self._thread_id = backend, unpacker, thread_id
        self._listed_in, self.bypassed = listed_in, listed_in is not None
        self._splitter = Splitter(unpacker.codec)
        # Guards the I/O. Packing never takes it, so an event loop is never blocked by a commit.
        self._lock = threading.Lock()
        self._token = token
        self._writer = backend.acquire(thread_id, self._token)
        self._note_held()

    def _note_held(self) -> None:
        self._held = True
        if self._listed_in is not None:
            self._listed_in[self._thread_id] = self

    def load(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        if self._writer is None:  # The thread is empty.
            return None
        query = Query(self._thread_id, ns, checkpoint_id)
        if (read := read_one(self._backend, query, self._unpacker.recent)) is None:
            return None
        stored, trees = read
        found, outlines = self._unpacker.unpack(stored, trees)
        if trees:
            self._splitter.learn(stored.checkpoint, trees, outlines)
        return found

    def compare_with(self, ns: str, checkpoint_id: str) -> None:
        """Let what is packed next share the pieces of a checkpoint, without decoding it."""
        query = Query(self._thread_id, ns, checkpoint_id)
        if read := read_one(self._backend, query, self._unpacker.recent):
            self._splitter.learn(read[0].checkpoint, read[1], {})

    def packer(self, ns: str, labels: dict[str, Any], volatile: Collection[str]) -> RowPacker:
        return RowPacker(self._unpacker.codec, self._splitter, ns, labels, volatile)

    def write(self, packed: Sequence[Fields]) -> None:
        with self._lock:
            if not self._held:
                raise overtaken(self._thread_id)
            # Every piece made so far goes along, since namespaces share them.
            pieces = self._splitter.unsaved.copy()
            rows = [*pieces.values(), *packed] if pieces else packed
            self._writer = self._backend.add(self._thread_id, self._token, self._writer, rows)
            if pieces:
                self._note_saved(pieces)

    def send(self, packed: Sequence[Fields]) -> Flight | None:
        if not (self._backend.remote and self._held):
            return None
        self._flying = self._splitter.unsaved.copy()
        rows = [*self._flying.values(), *packed]
        return self._backend.send(self._thread_id, self._token, self._writer, rows)

    def land(self, flight: Flight) -> None:
        self._writer = self._backend.land(self._thread_id, self._token, flight)
        self._note_saved(self._flying)

    def _note_saved(self, pieces: Iterable[int]) -> None:
        for number in pieces:
            self._splitter.unsaved.pop(number, None)

    def remove(self, what: Removal | None) -> None:
        """Remove rows, or the whole thread. Nothing may be written through this hold afterwards."""
        self._backend.remove(self._thread_id, self._token, self._writer, what)
        self._unpacker.recent.forget(self._thread_id)

    def release(self, stopped: bool) -> None:
        with self._lock:
            if self._held:
                self._held = False
                self._unlist()
                self._backend.release(self._thread_id, self._token)

    def _unlist(self) -> None:
        if self._listed_in is not None and self._listed_in.get(self._thread_id) is self:
            del self._listed_in[self._thread_id]

    def may_have_lapsed(self) -> bool:
        return False

    def confirm(self) -> None:
        pass
