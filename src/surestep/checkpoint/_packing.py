"""Turns checkpoints and writes into rows, and rows back into them.

A row's data is one call of the serializer, on ``[body, outlines]``. The body holds the small
values in place, and ``None`` for each large one, which ``outlines`` describes.
"""

from __future__ import annotations

import marshal
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from surestep.checkpoint._codec import Codec, Encoded
from surestep.checkpoint._pieces import BUILDERS, SMALL, Outline, Splitter, weigh
from surestep.checkpoint._pruning import lookback_of
from surestep.checkpoint._recent import RecentTrees
from surestep.checkpoint._rows import (
    CheckpointRow,
    Stored,
    WritesRow,
    pack_refs,
    unpack_refs,
)
from surestep.checkpoint._trees import Trees, join
from surestep.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointTuple,
    PendingWrite,
)
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.checkpoint.serde.types import FRONTIER, ROUTE
from surestep.errors import SerializationError

Outlines = dict[Any, Outline]
_MARSHAL = "marshal"
_TEXT = frozenset({str})
_ATOMS = frozenset({str, int, float, bool, type(None)})
_NAMED_IN = {FRONTIER: "nodes", ROUTE: "goto"}
_METADATA_SERDE = JsonPlusSerializer()


class Packer:
    """Encodes and decodes with one serializer."""

    builders = BUILDERS

    def __init__(self, serde: SerializerProtocol, *, in_memory: bool) -> None:
        self.serde = serde
        self.codec = Codec(serde)
        self.recent = RecentTrees()
        # marshal copies plain data several times faster than any codec. It is neither stable
        # across versions of Python nor safe on foreign bytes, so it never meets a database.
        self._marshals = in_memory and type(serde) is JsonPlusSerializer

    def checkpoint(
        self,
        splitter: Splitter,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Any,
        base: Outlines,
        changed: Collection[str],
        kept: Mapping[str, int],
    ) -> tuple[CheckpointRow, Outlines]:
        """Encode a checkpoint. ``base`` holds the outlines that ``changed`` and ``kept`` mean."""
        values = checkpoint["channel_values"]
        outlines: Outlines = {}
        for key, value in values.items():
            if key in base and key not in changed:
                outlines[key] = base[key]
            elif type(value) is not int and _is_large(key, value):
                outline = _split(splitter, key, value, base.get(key), kept.get(key, 0))
                outlines[key] = outline.detached()
        if outlines:
            checkpoint = {**checkpoint, "channel_values": values | dict.fromkeys(outlines)}
        run_id = metadata.get("run_id")
        form, data = self._dump_metadata(metadata)
        row = CheckpointRow(
            ns,
            checkpoint["id"],
            parent_id,
            None if run_id is None else str(run_id),
            lookback_of(values),
            form,
            data,
            *self._seal(checkpoint, outlines, checkpoint["channel_values"].items()),
        )
        return row, outlines

    def _dump_metadata(self, metadata: Any) -> Encoded:
        if self._marshals and _is_flat(metadata):
            try:
                return _MARSHAL, marshal.dumps(metadata, 2)
            except ValueError:
                pass  # A key is of a subclass of str.
        try:
            return _METADATA_SERDE.dumps_typed(metadata)
        except SerializationError as error:
            raise _unstorable("metadata", error) from error

    def writes(
        self,
        splitter: Splitter,
        ns: str,
        checkpoint_id: str,
        task_id: str,
        task_path: str,
        writes: Sequence[tuple[str, Any]],
    ) -> list[WritesRow]:
        slots: dict[int, tuple[list[Any], Outlines]] = {}
        for key, value in writes:
            slot = WRITES_IDX_MAP.get(key, 0)
            if slot or 0 not in slots:
                slots[slot] = [], {}
            body, outlines = slots[slot]
            if type(value) is not int and _is_large(key, value):
                outlines[len(body)], value = _split(splitter, key, value), None
            body.append([key, value])
        rows = []
        for slot, (body, outlines) in slots.items():
            refs, form, data = self._seal(body, outlines, body)
            rows.append(WritesRow(ns, checkpoint_id, task_id, slot, task_path, refs, form, data))
        return rows

    def _seal(
        self, body: Any, outlines: Outlines, named: Iterable[Sequence[Any]]
    ) -> tuple[bytes, str, bytes]:
        refs, described = b"", []
        for place, outline in outlines.items():
            refs += pack_refs(outline.refs())
            described.append([place, outline.describe()])
        if self._marshals:
            try:
                return refs, _MARSHAL, marshal.dumps([body, described], 2)
            except ValueError:
                pass  # Someone has put objects beside a checkpoint's values.
        try:
            return refs, *self.codec.dumps([body, described])
        except Exception:
            for key, value in named:
                _check(self.serde, key, value)
            raise

    def unpack(self, stored: Stored, trees: Trees) -> tuple[CheckpointTuple, Outlines]:
        """Decode a checkpoint and its writes. The outlines are those of its large values."""
        thread_id, row, write_rows = stored
        checkpoint, values, outlines = self._unseal(row, trees)
        if values:
            checkpoint["channel_values"].update(values)
        writes: list[PendingWrite] = []
        for written in sorted(write_rows, key=lambda w: (w.task_path, w.task_id, w.slot)):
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
        body, described = self._loads(self.serde, row.format, row.data)
        values: dict[Any, Any] = {}
        outlines: Outlines = {}
        if described:
            refs = iter(unpack_refs(row.refs))
            for place, description in described:
                values[place], outlines[place] = join(
                    self.codec, self.builders, trees, description, refs
                )
        return body, values, outlines

    def metadata(self, row: CheckpointRow) -> Any:
        return self._loads(_METADATA_SERDE, row.metadata_format, row.metadata)

    def _loads(self, serde: SerializerProtocol, form: str, data: bytes) -> Any:
        if form == _MARSHAL and self._marshals:
            return marshal.loads(data)
        return serde.loads_typed((form, data))


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> Any:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": ns,
            "checkpoint_id": checkpoint_id,
        }
    }


def _is_large(key: str, value: Any) -> bool:
    # Most of the engine's own records hold only the names of nodes, which need no weighing.
    if key in _NAMED_IN and type(value) is dict and len(value) == 1:
        names = value.get(_NAMED_IN[key])
        if type(names) is list and _TEXT.issuperset(map(type, names)):
            return False
    return weigh(value) >= SMALL


def _is_flat(metadata: Mapping[str, Any]) -> bool:
    for value in metadata.values():
        if type(value) not in _ATOMS and (
            type(value) is not dict or (value and not _ATOMS.issuperset(map(type, value.values())))
        ):
            return False
    return True


def _split(
    splitter: Splitter, key: str, value: Any, base: Outline | None = None, kept: int = 0
) -> Outline:
    try:
        return splitter.split(value, base, kept)
    except Exception as error:
        raise _unstorable(key, error) from error


def _check(serde: SerializerProtocol, key: str, value: Any) -> None:
    try:
        serde.dumps_typed(value)
    except Exception as error:
        raise _unstorable(key, error) from error


def _unstorable(key: str, error: Exception) -> SerializationError:
    return SerializationError(f"Cannot store the value of {key!r}: {error}")
