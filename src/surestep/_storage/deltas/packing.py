"""Turns checkpoints and writes into rows.

A row's data is one call of the serializer, on ``[body, splits]``. The body holds the small
values in place, and ``None`` for each large value, which ``splits`` describes.

In memory, where most rows are never read, a checkpoint's body stays a draft until it is read.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable, Sequence
from typing import Any

from surestep._core.retention import lookback_of
from surestep._storage.deltas.codec import DEFAULT_SERDE, MARSHAL, Codec, Encoded
from surestep._storage.deltas.metadata import hide
from surestep._storage.deltas.parts import SplitValue
from surestep._storage.deltas.pieces import Splits, Splitter
from surestep._storage.deltas.sizing import SCALARS, is_small
from surestep._storage.protocols.saver import WRITES_IDX_MAP, Checkpoint
from surestep._storage.rows import Fields, pack_refs
from surestep._storage.session import Draft, Packer, spell_out
from surestep.errors import SerializationError

_ATOMS = SCALARS | {str}


class RowPacker(Packer):
    def __init__(self, codec: Codec, splitter: Splitter, ns: str, labels: dict[str, Any]) -> None:
        self._codec, self._splitter, self._ns, self._labels = codec, splitter, ns, labels
        self._marshals = codec.marshals
        self._plain_labels = codec.marshals and _ATOMS.issuperset(map(type, labels.values()))
        self._run_id = None if labels.get("run_id") is None else str(labels["run_id"])
        self._checkpoints = 0
        self._immutable: dict[str, tuple[str | bytes, SplitValue]] = {}
        """The last string or bytes of each key, which needs no comparison if it comes again."""

    def checkpoint(self, parent_id: str | None, draft: Draft, metadata: dict[str, Any]) -> Fields:
        id, values = draft[:2]
        body = draft if self._marshals else spell_out(*draft)
        return self._row(id, parent_id, body, values, metadata)

    def given(self, parent_id: str | None, checkpoint: Checkpoint) -> Fields:
        """Pack a checkpoint that comes in the protocol's form, with the labels as its metadata."""
        values = dict(checkpoint["channel_values"])
        body = {**checkpoint, "channel_values": values}
        return self._row(checkpoint["id"], parent_id, body, values, {})

    def _row(
        self,
        id: str,
        parent_id: str | None,
        body: Any,
        values: dict[str, Any],
        metadata: dict[str, Any],
    ) -> Fields:
        """Pack a row. ``values`` is a part of ``body``, and loses its large values to pieces."""
        splits, lookback = {}, lookback_of(values)
        for key, value in values.items():
            if type(value) not in SCALARS and not is_small(value):
                splits[key] = self._split_value(key, value)
                values[key] = None
        self._checkpoints += 1
        metadata = self._labels | metadata
        labelled = _dump_metadata(metadata, self._plain_labels)
        if self._codec.encrypts:
            labelled = hide(body, metadata, labelled)
        refs, form, data = self._seal(body, splits, values.items())
        return self._ns, id, parent_id, self._run_id, lookback, *labelled, refs, form, data

    def writes(
        self, checkpoint_id: str, task_id: str, task_path: str, writes: Sequence[tuple[str, Any]]
    ) -> list[Fields]:
        rows: list[Fields] = []
        body: list[Any] = []
        splits: Splits = {}
        for key, value in writes:
            if key in WRITES_IDX_MAP:
                rows.append(
                    (self._ns, checkpoint_id, task_id, *self._special(key, value, task_path))
                )
            elif type(value) in SCALARS or is_small(value):
                body.append([key, value])
            else:
                splits[len(body)] = self._split(key, value)
                body.append([key, None])
        if body:
            refs, form, data = self._seal(body, splits, writes)
            rows.append((self._ns, checkpoint_id, task_id, 0, task_path, refs, form, data))
        return rows

    def _special(self, key: str, value: Any, task_path: str) -> Fields:
        """Return the last fields of the row for a write that has its own slot, such as an error."""
        splits = {} if is_small(value) else {0: self._split(key, value)}
        body = [[key, None if splits else value]]
        return WRITES_IDX_MAP[key], task_path, *self._seal(body, splits, [(key, value)])

    def _split_value(self, key: str, value: Any) -> SplitValue:
        if type(value) not in (str, bytes):
            # Merging segments pays only if the parts stay, so only every fourth checkpoint merges.
            return self._split(key, value, merge=self._checkpoints % 4 == 3)
        if key not in self._immutable or self._immutable[key][0] is not value:
            self._immutable[key] = value, self._split(key, value)
        return self._immutable[key][1]

    def _split(self, key: str, value: Any, *, merge: bool = False) -> SplitValue:
        try:
            return self._splitter.split(value, merge=merge)
        except Exception as error:
            raise _unstorable(key, error) from error

    def _seal(
        self, body: Any, splits: Splits, named: Iterable[tuple[str, Any]]
    ) -> tuple[bytes, str, bytes]:
        refs, described = b"", []
        if splits:
            for place, split in splits.items():
                refs += pack_refs(split.refs())
                described.append([place, split.describe()])
        if self._marshals:
            try:
                return refs, MARSHAL, marshal.dumps([body, described], 2)
            except ValueError:
                pass  # marshal refuses subclasses of str as keys, and objects outside the values.
        try:
            return refs, *self._codec.dumps([body, described])
        except Exception:
            for key, value in named:
                try:
                    self._codec.dumps(value)
                except Exception as error:
                    raise _unstorable(key, error) from error
            raise


def _dump_metadata(metadata: dict[str, Any], plain: bool) -> Encoded:
    if plain:
        try:
            return MARSHAL, marshal.dumps(metadata, 2)
        except ValueError:
            pass  # A key is of a subclass of str.
    try:
        return DEFAULT_SERDE.dumps_typed(metadata)
    except SerializationError as error:
        raise _unstorable("metadata", error) from error


def _unstorable(key: str, error: Exception) -> SerializationError:
    return SerializationError(f"Cannot store the value of {key!r}: {error}")
