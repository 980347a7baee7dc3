"""Writes one namespace's checkpoints and task results, when its durability says to.

``add_*`` only queues, and `save` sends the queue as one transaction. The order is the promise:
a task's result is saved before it is shown, and a checkpoint before its tasks start.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from surestep._core.outcome import Write
from surestep._core.records import PULL, PUSH, caller_id, dump_state
from surestep._core.step import State
from surestep._core.topology import Topology
from surestep._engine.scheduling import Group, Scheduler, Slots
from surestep._engine.storage import Storage
from surestep.checkpoint.base import CheckpointTuple, get_checkpoint_metadata
from surestep.checkpoint.base.id import new_id, timestamp
from surestep.checkpoint.serde.types import FRONTIER, RESUME, WROTE
from surestep.types import Durability, Overwrite

if TYPE_CHECKING:
    from surestep._engine.task import Task

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


class Journal:
    parent_id: str | None = None
    """The parent of the current checkpoint."""
    metadata: dict[str, Any]
    """The current checkpoint's source, step and parents."""

    _base: str | None = None
    """The last checkpoint that was loaded or queued."""
    _version: Any = None
    _background: Group | None = None

    def __init__(
        self,
        storage: Storage,
        topology: Topology,
        ns: str,
        parents: dict[str, str],
        durability: Durability,
        config: Any,
    ) -> None:
        self.storage, self.ns, self.parents, self.durability = storage, ns, parents, durability
        self._topology = topology
        self._labels = get_checkpoint_metadata(config, {})
        self._queue: list[Any] = []
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._turn = Slots(1)
        self._versions: dict[str, Any] = {}
        """The versions of the base's keys, for a saver that has no session."""
        self._volatile = (*topology.fading, FRONTIER, WROTE)
        """The keys that may change without being written."""
        self._dirty: set[str] = set()
        self._touched: set[int] = set()
        """The keys, and the ids of the list items, that have been written since the base."""
        self._lists: dict[str, list[Any]] = {}
        """Shallow copies of the base's lists, for keys whose reducer only appends or replaces."""
        self._held: State | None = None
        self._held_writes: list[tuple[Any, ...]] = []
        self._id = ""

    def continue_from(self, saved: CheckpointTuple, state: State) -> None:
        checkpoint = saved.checkpoint
        self._id = self._base = state.id
        if saved.parent_config:
            self.parent_id = saved.parent_config["configurable"]["checkpoint_id"]
        self.metadata = dict(saved.metadata)
        if self.storage.session is None:
            self._versions = dict(checkpoint["channel_versions"])
            self._version = max(self._versions.values(), default=None)
        self._lists = {
            key: value.copy()
            for key in self._topology.appending
            if type(value := checkpoint["channel_values"].get(key)) is list
            if key not in state.written
        }
        self.note_changes(state)

    def note_changes(self, state: State) -> None:
        self._dirty.update(state.written)
        # A node may change an item in place and then return it, so what is written has changed.
        for key, write in state.writes if self._lists else ():
            if key in self._lists:
                if type(write) is Overwrite:
                    del self._lists[key]
                else:
                    items = write if isinstance(write, (list, tuple)) else (write,)
                    self._touched.update(id(item) for item in items if type(item) not in _IMMUTABLE)

    def add_checkpoint(self, state: State, source: str, *, sibling: bool = False) -> None:
        """Give ``state`` a new id, as a child of the current checkpoint, or as its sibling."""
        if self.durability != "exit" and not sibling:
            self.parent_id = self._id or None
        self._id = state.id = new_id()
        self.metadata = {"source": source, "step": state.step, "parents": self.parents}
        self.note_changes(state)
        if self.durability == "exit":
            self._held = state
            self._held_writes.clear()
        else:
            self._queue_checkpoint(state)

    def add_writes(self, task: Task, writes: Sequence[Write]) -> None:
        # Savers sort by this text, so it must give the order of the step's tasks.
        index = task.index
        path = f"~{PULL}, {task.node.name}" if index is None else f"~{PUSH}, {index:>010}"
        self.add_writes_as(task.id, path, writes)

    def add_answers(self, answers: dict[str, Any]) -> None:
        self.add_writes_as(caller_id(0), "", [(RESUME, dict(answers))])

    def add_command(self, number: int, writes: Sequence[Write]) -> None:
        if self._held is None:  # a checkpoint that is yet to be encoded will include its effect
            self.add_writes_as(caller_id(number), "", writes)

    def add_writes_as(
        self, task_id: str, path: str, writes: Sequence[Write], checkpoint_id: str | None = None
    ) -> None:
        if self.durability == "exit":
            self._held_writes.append((checkpoint_id or self._id, task_id, path, writes))
        else:
            self._queue_writes(checkpoint_id or self._id, task_id, path, writes)

    def _queue_writes(self, checkpoint_id: str, task_id: str, path: str, writes: Any) -> None:
        storage = self.storage
        if storage.session:
            packed = storage.session.pack_writes(self.ns, checkpoint_id, task_id, path, writes)
        else:
            config = storage.config(self.ns, checkpoint_id)
            lagging = self.durability == "async"
            packed = storage.postpone("put_writes", config, writes, task_id, path, snapshot=lagging)
        with self._lock:
            self._queue.append(packed)

    def _queue_checkpoint(self, state: State) -> None:
        storage, topology = self.storage, self._topology
        values = dump_state(topology, state)
        changed, self._dirty = self._dirty, set()
        checkpoint: Any = {
            "v": 4,
            "id": state.id,
            "ts": timestamp(),
            "channel_values": values,
            "channel_versions": {},
            "versions_seen": {name: {} for name in state.writers},
            "updated_channels": sorted(changed),
        }
        changed.update(self._volatile)
        metadata: Any = self._labels | self.metadata
        if storage.session:
            kept = self._kept(values, changed) if topology.appending or state.wrote else {}
            packed = storage.session.pack_checkpoint(
                self.ns, self.parent_id, checkpoint, metadata, self._base, changed, kept
            )
        else:
            known = self._versions
            changed = changed.intersection(values) | values.keys() - known
            self._version = storage.saver.get_next_version(self._version, None)
            new = dict.fromkeys([*changed, *known.keys() - values.keys()], self._version)
            checkpoint["channel_versions"] = self._versions = known | new
            config, lagging = storage.config(self.ns, self.parent_id), self.durability == "async"
            if WROTE in values:
                values[WROTE] = list(values[WROTE])
            packed = storage.postpone("put", config, checkpoint, metadata, new, snapshot=lagging)
        self._base = state.id
        self._touched.clear()
        with self._lock:
            self._queue.append(packed)

    def _kept(self, values: dict[str, Any], changed: set[str]) -> dict[str, int]:
        """Count the leading items of each changed list that need not be encoded again."""
        kept = {}
        for key in changed:
            new, old = values.get(key), self._lists.pop(key, None)
            if type(new) is not list or not (key == WROTE or key in self._topology.appending):
                continue
            self._lists[key] = new.copy()
            if old:
                kept[key] = _unchanged(old, new, self._touched)
        return kept

    def _take_queue(self) -> list[Any]:
        with self._lock:
            batch, self._queue = self._queue, []
        return batch

    def flush(self) -> None:
        """Write the queue through the session. It blocks, but never waits for an event loop."""
        with self._writing:
            self.storage.write_now(self._take_queue())

    async def save(self, scheduler: Scheduler) -> None:
        """Return once all that is queued is stored."""
        storage = self.storage
        if storage.closed:
            return self._queue.clear()
        if storage.instant:
            return self.flush()
        # Tasks that finish during a write share the next one.
        await Slots.acquire(scheduler, self._turn)
        try:
            if storage.session is None:
                await storage.write(scheduler, self._take_queue())
            elif self._queue or self._writing.locked() or storage.broken:
                await scheduler.io(self.flush)
        finally:
            self._turn.release()

    async def save_step(self, scheduler: Scheduler) -> None:
        """Like `save`. But under "async" durability, wait only for the step before."""
        if self.durability != "async" or self.storage.instant:
            return await self.save(scheduler)
        group = self._background = self._background or scheduler.group()
        await group.settle()
        if group.error:
            raise group.error
        group.start(copy_context(), self.save, scheduler)

    async def close(self, scheduler: Scheduler, *, keep: bool = True) -> None:
        """Store all that is left. Unless ``keep``, drop what was held back until the exit."""
        if self._background:
            await self._background.settle()
        held, self._held = self._held, None
        writes, self._held_writes = self._held_writes, []
        try:
            if keep and held:
                self.parent_id = self._base
                self._queue_checkpoint(held)
            for entry in writes if keep else ():
                self._queue_writes(*entry)
        finally:
            await self.save(scheduler)


def _unchanged(old: list[Any], new: list[Any], touched: set[int]) -> int:
    """Count the leading items that are the same objects as before, and were not written."""
    same = list(map(operator.is_, old, new))
    count = len(same) if all(same) else same.index(False)
    if not touched or touched.isdisjoint(map(id, old)):
        return count
    return next((index for index in range(count) if id(old[index]) in touched), count)
