"""Writes one namespace's checkpoints and task results, when its durability says to.

``add_*`` only queues, and `save` sends the queue as one transaction. The order is the promise:
a task's result is saved before it is shown, and a checkpoint before its tasks start.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import copy_context
from time import time_ns
from typing import TYPE_CHECKING, Any

from surestep._core.outcome import Write
from surestep._core.records import PULL, PUSH, caller_id, dump_state
from surestep._core.step import State
from surestep._engine.storage import Storage
from surestep._scheduling import Group, Scheduler, Slots
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.base.id import new_id
from surestep.checkpoint.serde.types import RESUME

if TYPE_CHECKING:
    from surestep._engine.run import Run
    from surestep._engine.task import Task

_ANSWERS = caller_id(0)


class Journal:
    metadata: dict[str, Any]
    """The current checkpoint's source, step and parents."""

    def __init__(self, run: Run, storage: Storage, ns: str, parents: dict[str, str]) -> None:
        self.storage, self.ns, self.parents = storage, ns, parents
        self.id: str | None = None
        self.parent_id: str | None = None
        """The current checkpoint, and its parent."""
        topology = self._topology = run.topology
        self._packer = storage.packer(ns, run.config, topology, run.durability)
        self._dirty: dict[str, Any] = {}
        """The keys that have been written, and are in no checkpoint yet."""
        self._queue: list[Any] = []
        """Tasks in any thread add to it, so it is only ever changed in place."""
        self._writing = threading.Lock()
        self._turn = None if storage.instant else Slots(1)

    def continue_from(self, saved: CheckpointTuple, state: State) -> None:
        self.id, self.metadata = state.id, dict(saved.metadata)
        if saved.parent_config:
            self.parent_id = saved.parent_config["configurable"]["checkpoint_id"]
        self._packer.follow(saved)
        if state.written:
            self.note_changes(state)

    def note_changes(self, state: State) -> None:
        self._dirty |= state.written

    def add_checkpoint(self, state: State, source: str, *, sibling: bool = False) -> None:
        """Give ``state`` a new id, as a child of the current checkpoint, or as its sibling."""
        if not sibling:
            self.parent_id = self.id
        self.id = state.id = new_id()
        self.metadata = {"source": source, "step": state.step, "parents": self.parents}
        self._add_state(state)

    def _add_state(self, state: State) -> None:
        values, written = dump_state(self._topology, state), state.written
        if self._dirty:
            written, self._dirty = self._dirty | written, {}
        draft = state.id, values, time_ns(), state.writers, [*written]
        # A node may have changed a value in place without writing it, and the caller will see that.
        changed = written if state.nodes or state.sends or state.start else [*values]
        self._queue.append(self._packer.checkpoint(self.parent_id, draft, self.metadata, changed))

    def add_writes(self, task: Task, writes: Sequence[Write]) -> None:
        # Savers sort by this text, so it must give the order of the step's tasks.
        name, index = task.node.name, task.index
        path = f"~{PULL}, {name}" if index is None else f"~{PUSH}, {index:>010}"
        derived = self.storage.instant and not (task.caller or task.run.state.inherited)
        self.add_writes_as(
            self.id, (task.anchor, name, index) if derived else task.id, path, writes
        )

    def add_answers(self, answers: dict[str, Any]) -> None:
        self.add_writes_as(self.id, _ANSWERS, "", [(RESUME, dict(answers))])

    def add_command(self, number: int, writes: Sequence[Write]) -> None:
        self.add_writes_as(self.id, caller_id(number), "", writes)

    def add_writes_as(self, at: Any, task_id: Any, path: str, writes: Sequence[Write]) -> None:
        self._queue += self._packer.writes(at, task_id, path, writes)

    def _take_queue(self) -> list[Any]:
        batch = self._queue.copy()
        del self._queue[: len(batch)]
        return batch

    def flush(self) -> None:
        """Write the queue through the session. It blocks, but never waits for an event loop."""
        storage = self.storage
        with self._writing:
            if storage.broken:  # perhaps by another thread's write, which took ours with it
                raise storage.broken
            if (batch := self._take_queue()) and storage.session and not storage.closed:
                storage.attempt(storage.session.write, batch)

    async def save(self, scheduler: Scheduler) -> None:
        """Return once all that is queued is stored."""
        storage = self.storage
        if storage.closed:
            return self._queue.clear()
        if self._turn is None:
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
        await self.save(scheduler)

    async def close(self, scheduler: Scheduler) -> None:
        """Store all that is left."""
        await self.save(scheduler)

    def discard(self) -> None:
        """Forget what has been held back until the exit."""


class LaggingJournal(Journal):
    """For "async" durability: a step waits only for the save of the step before."""

    _background: Group | None = None

    async def save_step(self, scheduler: Scheduler) -> None:
        group = self._background = self._background or scheduler.group()
        await group.settle()
        if group.error:
            raise group.error
        group.start(copy_context(), self.save, scheduler)

    async def close(self, scheduler: Scheduler) -> None:
        if self._background:
            await self._background.settle()
        await self.save(scheduler)


class ExitJournal(Journal):
    """For "exit" durability: holds back the last checkpoint and its writes, and drops the rest."""

    def __init__(self, run: Run, storage: Storage, ns: str, parents: dict[str, str]) -> None:
        super().__init__(run, storage, ns, parents)
        self._stored: str | None = None
        self._state: State | None = None
        self._writes: list[tuple[Any, ...]] = []

    def continue_from(self, saved: CheckpointTuple, state: State) -> None:
        super().continue_from(saved, state)
        self._stored = state.id

    def add_checkpoint(self, state: State, source: str, *, sibling: bool = False) -> None:
        super().add_checkpoint(state, source, sibling=True)

    def _add_state(self, state: State) -> None:
        self.note_changes(state)
        self._state = state
        self._writes.clear()

    def add_command(self, number: int, writes: Sequence[Write]) -> None:
        if self._state is None:  # a checkpoint that is yet to be encoded will include its effect
            super().add_command(number, writes)

    def add_writes_as(self, at: Any, task_id: Any, path: str, writes: Sequence[Write]) -> None:
        self._writes.append((at, task_id, path, writes))

    def discard(self) -> None:
        self._state, self._writes = None, []

    async def close(self, scheduler: Scheduler) -> None:
        state, writes = self._state, self._writes
        self.discard()
        try:
            if state:
                self.parent_id = self._stored
                super()._add_state(state)
            for entry in writes:
                super().add_writes_as(*entry)
        finally:
            await self.save(scheduler)


def open_journal(run: Run, storage: Storage, ns: str, parents: dict[str, str]) -> Journal:
    if run.durability == "async" and not storage.instant:
        return LaggingJournal(run, storage, ns, parents)
    return (ExitJournal if run.durability == "exit" else Journal)(run, storage, ns, parents)
