"""Turns rows back into checkpoints and writes."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from surestep._core.unreadable import Unreadable
from surestep._storage.deltas.codec import DEFAULT_SERDE, Codec
from surestep._storage.deltas.metadata import take_hidden
from surestep._storage.deltas.parts import BUILDERS, SplitValue
from surestep._storage.deltas.pieces import Unloaded
from surestep._storage.deltas.sharing import begin_checkpoint, new_joiner
from surestep._storage.deltas.trees import Joined, RecentTrees, Trees
from surestep._storage.protocols.saver import CheckpointTuple, PendingWrite
from surestep._storage.rows import CheckpointRow, Stored, WritesRow, unpack_refs
from surestep._storage.session import spell_out
from surestep.errors import SerializationError

_ORDER = attrgetter("task_path", "task_id", "slot")


class Unpacker:
    builders = BUILDERS

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.recent = RecentTrees()

    def unpack(self, stored: Stored, trees: Trees) -> tuple[CheckpointTuple, list[Joined]]:
        """Decode a checkpoint and its writes. A value that cannot be loaded is `Unreadable`."""
        thread_id, row, write_rows = stored
        begin_checkpoint()
        body, splits = self._open(thread_id, row)
        checkpoint = spell_out(*body) if type(body) is tuple else body
        loaded: list[Joined] = []
        for key, split in splits.items():
            checkpoint["channel_values"][key] = self._join(thread_id, key, split, trees, loaded)
        writes: list[PendingWrite] = []
        for written in sorted(write_rows, key=_ORDER) if len(write_rows) > 1 else write_rows:
            body, splits = self._open(thread_id, written)
            for index, (key, value) in enumerate(body):
                if index in splits:
                    value = self._join(thread_id, key, splits[index], trees, loaded)
                writes.append((written.task_id, key, value))
        found = CheckpointTuple(
            config_of(thread_id, row.ns, row.checkpoint_id),
            checkpoint,
            take_hidden(checkpoint) or self._readable_metadata(row),
            config_of(thread_id, row.ns, row.parent_id) if row.parent_id else None,
            writes,
        )
        return found, loaded

    def _open(
        self, thread_id: str, row: CheckpointRow | WritesRow
    ) -> tuple[Any, dict[Any, SplitValue]]:
        """Return a row's body, which is plain data, and the split forms of its other values."""
        try:
            body, described = self.codec.loads((row.format, row.data))
        except SerializationError as error:
            raise SerializationError(f"Thread {thread_id!r} cannot be read. {error}") from error
        if not described:
            return body, {}
        refs = iter(unpack_refs(row.refs))
        return body, {place: SplitValue.read(split, refs) for place, split in described}

    def _join(
        self, thread_id: str, key: str, split: SplitValue, trees: Trees, loaded: list[Joined]
    ) -> Any:
        joiner = new_joiner(self.codec, self.builders)
        try:
            value = joiner.join(split, trees)
        except (MemoryError, RecursionError):
            raise  # These errors do not mean that the value is unreadable.
        except Exception as cause:
            pieces = {piece.id: piece for ref in split.refs() for piece in trees[ref].pieces}
            unloaded = Unloaded(split, pieces, self.codec)
            return Unreadable(_unreadable(thread_id, key, cause), unloaded)
        loaded += joiner.joined
        return value

    def metadata(self, row: CheckpointRow) -> Any:
        """Without the saver's cipher, this gives only the metadata that is not encrypted."""
        hidden = self.codec.encrypts and take_hidden(self.codec.loads((row.format, row.data))[0])
        return hidden or self._readable_metadata(row)

    def _readable_metadata(self, row: CheckpointRow) -> Any:
        return self.codec.loads((row.metadata_format, row.metadata), DEFAULT_SERDE)


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> Any:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": ns,
            "checkpoint_id": checkpoint_id,
        }
    }


def _unreadable(thread_id: str, key: str, cause: Exception) -> SerializationError:
    reason = str(cause) if isinstance(cause, SerializationError) else f"{cause!r}."
    error = SerializationError(
        f"The value of {key!r} in thread {thread_id!r} cannot be read. {reason} It is still "
        "stored: run code that can read it, or replace it with update_state() or new input."
    )
    error.__cause__ = cause
    return error
