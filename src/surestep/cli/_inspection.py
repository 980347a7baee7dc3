"""Describes checkpoints as plain data, without the program that wrote them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from surestep._core.records import Progress, load_progress
from surestep._ids import task_id
from surestep._keys import FRONTIER, WROTE
from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.outlines import BUILDERS, GROUP
from surestep._storage.deltas.unpacking import Unpacker
from surestep._storage.savers.reading import complete, walk
from surestep._storage.savers.rows import Backend, Query, Row
from surestep._unreadable import Unreadable
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.serde import FORMAT, PlainSerializer, loads_plain


def _plain_dict(parts: list[Any]) -> dict[str, Any]:
    keys = (key if isinstance(key, str) else json.dumps(key) for key in parts[::2])
    return dict(zip(keys, parts[1::2]))


class _WithoutClasses(PlainSerializer):
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return loads_plain(data)

    def join_record(self, parts: dict[str, Any]) -> Any:
        return parts.get("fields") or parts.get("v", {})


class _PlainUnpacker(Unpacker):
    builders = {**BUILDERS, "dict": _plain_dict, "set": list, "overwrite": list, "command": list}

    def __init__(self) -> None:
        super().__init__(Codec(_WithoutClasses(), in_memory=False))

    def metadata(self, row: Any) -> Any:
        return loads_plain((row.metadata_format, row.metadata))


def time_of(checkpoint_id: str) -> datetime | None:
    """Return when an id was made, which can be read even where the checkpoint cannot."""
    if not (parts := re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-", checkpoint_id)):
        return None
    ticks = int("".join(parts.groups()), 16)
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=ticks // 10)


def describe(backend: Backend, thread_id: str, ns: str = "") -> Iterator[dict[str, Any]]:
    """Yield a namespace's checkpoints, newest first."""
    unpacker = _PlainUnpacker()
    for stored, trees in complete(backend, walk(backend, Query(thread_id, ns))):
        row = stored.checkpoint
        made = time_of(row.checkpoint_id)
        facts = {
            "checkpoint_id": row.checkpoint_id,
            "parent_id": row.parent_id,
            "created_at": made and made.isoformat(),
            "metadata": unpacker.metadata(row),
        }
        parts: list[Row] = [row, *stored.writes, *(p for t in trees.values() for p in t.pieces)]
        if {part.format for part in parts} <= {FORMAT, GROUP}:
            yield facts | _contents(unpacker.unpack(stored, trees)[0])
        else:  # Only its own serializer or key can open it.
            unknown = dict.fromkeys(("next", "interrupts", "errors", "values"))
            yield {**facts, "status": "sealed", **unknown}


def _next(checkpoint_id: str, frontier: dict[str, Any], progress: Progress) -> list[str]:
    """Name the tasks that have yet to finish, or all the tasks of a step that did finish."""
    names = [*frontier.get("start", ())[:1], *frontier.get("nodes", ())]
    due: list[tuple[str, int | None]] = [(name, None) for name in names]
    due += [(send[0], index) for index, send in enumerate(frontier.get("sends", ()))]

    def is_done(name: str, index: int | None) -> bool:
        id = task_id(frontier.get("seed") or checkpoint_id, name, index)
        record = progress.records.get(frontier.get("inherited", {}).get(id, id))
        return record is not None and record.done

    return [task[0] for task in due if not is_done(*task)] or [name for name, _ in due]


def _contents(found: CheckpointTuple) -> dict[str, Any]:
    values = found.checkpoint["channel_values"]
    for value in (*values.values(), *(write[2] for write in found.pending_writes or ())):
        if isinstance(value, Unreadable):  # No class is needed here, so it is damaged.
            raise value.error
    values.pop(WROTE, None)
    frontier = values.pop(FRONTIER, {})
    progress = load_progress(found.pending_writes)
    due = _next(found.checkpoint["id"], frontier, progress)
    records = progress.records.values()
    questions = [{"id": i.id, "value": i.value} for r in records for i in progress.waiting(r)]
    errors = [record.error for record in records if record.error and not record.done]
    status = "failed" if errors else "waiting" if questions else "unfinished" if due else "done"
    return {
        "status": status,
        "next": due,
        "interrupts": questions,
        "errors": errors,
        "values": values,
    }
