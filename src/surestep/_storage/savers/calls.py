"""Packs a run's steps as calls of the saver protocol, for a saver that has no session."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from surestep._keys import WROTE
from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.snapshots import Snapshots
from surestep._storage.protocols.saver import CheckpointTuple
from surestep._storage.session import Draft, Packer, spell_out
from surestep._values.copying import copy_data

Call = tuple[str, Sequence[Any]]
"""The name of a saver's method, and its arguments."""


class CallPacker(Packer):
    def __init__(
        self,
        saver: Any,
        config_at: Callable[[str | None], Any],
        labels: dict[str, Any],
        *,
        lagging: bool,
    ) -> None:
        """With ``lagging``, the run goes on while the saver is called, so values are copied."""
        self._saver, self._config_at, self._lagging = saver, config_at, lagging
        self._labels = labels
        self._versions: dict[str, Any] = {}
        self._version: Any = None
        self._digests: dict[str, bytes | None] = {}
        """Each value's digest when last stored. A saver may skip a value whose version is old."""

    def follow(self, saved: CheckpointTuple) -> None:
        self._versions = dict(saved.checkpoint["channel_versions"])
        self._version = max(self._versions.values(), default=None)
        values = saved.checkpoint["channel_values"]
        self._digests = {key: self._digest(value) for key, value in values.items()}

    def checkpoint(self, parent_id: str | None, draft: Draft, metadata: dict[str, Any]) -> Call:
        checkpoint, known = spell_out(*draft), self._versions
        values, written = draft[1], draft[4]
        digests = {key: self._digest(value) for key, value in values.items()}
        edited = [key for key, now in digests.items() if not now or now != self._digests.get(key)]
        self._digests = digests
        changed = values.keys() & {*edited, *written} | values.keys() ^ known.keys()
        self._version = self._saver.get_next_version(self._version, None)
        new = dict.fromkeys(changed, self._version)
        checkpoint["channel_versions"] = self._versions = known | new
        if WROTE in values:
            values[WROTE] = list(values[WROTE])
        return self._call("put", parent_id, checkpoint, self._labels | metadata, new)

    def writes(
        self, checkpoint_id: str, task_id: str, task_path: str, writes: Sequence[tuple[str, Any]]
    ) -> list[Call]:
        return [self._call("put_writes", checkpoint_id, writes, task_id, task_path)]

    def _digest(self, value: Any) -> bytes | None:
        taken = Snapshots(self._encode).take([value])
        return taken.digest() if taken else None

    def _encode(self, value: Any) -> Any:
        return Codec(self._saver.serde, in_memory=False).plaintext(value)

    def _call(self, method: str, checkpoint_id: str | None, *args: Any) -> Call:
        given = copy_data(args, everything=True) if self._lagging else args
        return method, (self._config_at(checkpoint_id), *given)
