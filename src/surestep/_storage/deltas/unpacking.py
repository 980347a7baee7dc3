"""Turns rows back into checkpoints and writes."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from surestep._storage.deltas.codec import METADATA_SERDE, Codec
from surestep._storage.deltas.pieces import BUILDERS, Outlines
from surestep._storage.deltas.recent import RecentTrees
from surestep._storage.deltas.trees import Trees, join
from surestep._storage.savers.rows import CheckpointRow, Stored, WritesRow, unpack_refs
from surestep._storage.savers.session import spell_out
from surestep.checkpoint.base import CheckpointTuple, PendingWrite

_ORDER = attrgetter("task_path", "task_id", "slot")


class Unpacker:
    builders = BUILDERS

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.recent = RecentTrees()

    def unpack(self, stored: Stored, trees: Trees) -> tuple[CheckpointTuple, Outlines]:
        """Decode a checkpoint and its writes. The outlines are those of its large values."""
        thread_id, row, write_rows = stored
        body, values, outlines = self._unseal(row, trees)
        checkpoint = spell_out(*body) if type(body) is tuple else body
        if values:
            checkpoint["channel_values"].update(values)
        writes: list[PendingWrite] = []
        for written in sorted(write_rows, key=_ORDER) if len(write_rows) > 1 else write_rows:
            body, values, _ = self._unseal(written, trees)
            for index, (key, value) in enumerate(body):
                writes.append((written.task_id, key, values.get(index, value)))
        found = CheckpointTuple(
            config_of(thread_id, row.ns, row.checkpoint_id),
            checkpoint,
            self.metadata(row),
            config_of(thread_id, row.ns, row.parent_id) if row.parent_id else None,
            writes,
        )
        return found, outlines

    def _unseal(
        self, row: CheckpointRow | WritesRow, trees: Trees
    ) -> tuple[Any, dict[Any, Any], Outlines]:
        codec = self.codec
        body, described = codec.loads((row.format, row.data))
        values: dict[Any, Any] = {}
        outlines: Outlines = {}
        if described:
            refs = iter(unpack_refs(row.refs))
            for place, description in described:
                values[place], outlines[place] = join(
                    codec, self.builders, trees, description, refs
                )
        return body, values, outlines

    def metadata(self, row: CheckpointRow) -> Any:
        return self.codec.loads((row.metadata_format, row.metadata), METADATA_SERDE)


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> Any:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": ns,
            "checkpoint_id": checkpoint_id,
        }
    }
