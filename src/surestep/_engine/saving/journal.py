"""Writes one namespace's checkpoints and task results, when its durability says to.

``add_*`` only queues, and `save` sends the queue as one transaction. The journal promises this
order: a task's result is saved before it is shown, and a checkpoint before its tasks start.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Mapping, Sequence
from contextvars import copy_context
from time import time_ns
from typing import Any

from surestep._core.checkpoints import Saved, dump_state
from surestep._core.lineage import NO_LINEAGE, Lineage, Place
from surestep._core.outcome import Write
from surestep._core.records import Note
from surestep._core.step import State
from surestep._core.topology import Topology
from surestep._engine.saving.thread import Thread
from surestep._ids import new_id
from surestep._keys import NOTE
from surestep._scheduling import DONE, Group, Scheduler, Semaphore
from surestep.types import Durability


class Journal:
    """The journal for "sync" durability."""

    # The current checkpoint.
    id = ""
    parent_id: str | None = None
    metadata: dict[str, Any] = {}
    lineage: Lineage = NO_LINEAGE
    writers: Sequence[str] = ()
    """The nodes that ran last. An edit without ``as_node`` acts as this node."""
    sent: Sequence[str] = ()
    """The nodes that ran for Sends beside the `writers`. ``interrupt_after`` checks them too."""
    is_complete = False
    """Whether an outermost run has queued its last rows, so that writing them frees the thread."""
    _strays: dict[str, Any] = {}
    _dirty: dict[str, Any] = {}
    """The keys that have been written, and are in no checkpoint yet."""

    def __init__(
        self, thread: Thread, topology: Topology, config: Any, ns: str, parents: Place
    ) -> None:
        self.thread, self.ns, self.parents, self._topology = thread, ns, parents, topology
        self._packer = thread.packer(ns, config, lagging=type(self) is LaggingJournal)
        self._queue: list[Any] = []
        """Tasks in any OS thread add to the queue, so it is only ever changed in place."""
        self._writing = threading.Lock()
        self._turn = None if thread.in_memory else Semaphore(1)

    def continue_from(self, saved: Saved) -> State:
        """Make a checkpoint that was just loaded the current checkpoint, and return its state."""
        state = saved.restore(self._topology)
        self.id, self.parent_id, self.metadata = saved.id, saved.parent_id, dict(saved.metadata)
        self.lineage, self.writers = saved.lineage, saved.writers
        self.sent = saved.ran[len(saved.writers) :]
        self._strays = saved.strays(self._topology)
        self._packer.follow(saved.found)
        self.note_changes(state)
        return state

    def note_changes(self, state: State) -> None:
        self._dirty = self._dirty | state.written

    def add_checkpoint(
        self, state: State, source: str, lineage: Lineage | None = None, *, sibling: bool = False
    ) -> None:
        """Queue a child of the current checkpoint, or a sibling, and make it current."""
        if not sibling:
            self.parent_id = self.id or None
        self.id, self.lineage = new_id(), lineage or self.lineage.of_child()
        self.metadata = {"source": source, "step": state.step, "parents": self.parents}
        self._add_state(state)

    def _add_state(self, state: State) -> None:
        values = dump_state(self._topology, state, self.lineage, self._strays, self.sent)
        written = state.written
        if self._dirty:
            written, self._dirty = self._dirty | written, {}
        draft = self.id, values, time_ns(), self.writers, [*written]
        self._queue.append(self._packer.checkpoint(self.parent_id, draft, self.metadata))

    def add_writes(
        self, task_id: Any, writes: Sequence[Write], path: str = "", at: str | None = None
    ) -> None:
        """Add to a task's record, by default at the current checkpoint."""
        self._queue += self._packer.writes(at or self.id, task_id, path, writes)

    def add_command(self, task_id: str, writes: Sequence[Write]) -> None:
        """Record a caller's `Command`, which has already been applied to the run's state."""
        self.add_writes(task_id, writes)

    def add_notes(self, notes: Mapping[str, Note]) -> None:
        for id, note in notes.items():
            self.add_writes(id, [(NOTE, list(note))])

    def _take_queue(self) -> list[Any]:
        batch = self._queue.copy()
        del self._queue[: len(batch)]
        return batch

    def flush(self) -> None:
        """Write the queue through the session. It blocks, but never waits for an event loop."""
        thread = self.thread
        with self._writing:
            # A failed write in another OS thread may have held our rows.
            if thread.failure and not thread.closed:
                raise thread.failure
            # Read the flag first, since it is set after rows are queued.
            is_last = self.is_complete
            if (rows := self._take_queue()) and thread.session and not thread.closed:
                thread.write_rows(thread.session, rows, is_last=is_last)

    def save(self, scheduler: Scheduler) -> Awaitable[None]:
        """Return once all that is queued is stored. A write that has begun is never cancelled."""
        if self._turn:
            return self._save_in_turn(scheduler, self._turn)
        self.flush()
        return DONE

    async def _save_in_turn(self, scheduler: Scheduler, turn: Semaphore) -> None:
        thread = self.thread
        if thread.closed:
            return self._queue.clear()
        # Tasks that finish during a write share the next write.
        await Semaphore.acquire(scheduler, turn)
        try:
            if thread.failure:
                raise thread.failure
            if thread.session is None:
                if calls := self._take_queue():
                    await scheduler.shield(thread.make_calls, scheduler, calls)
            elif self._queue or self._writing.locked():
                await scheduler.io(self.flush)
        finally:
            turn.release()

    save_step = save
    """Return once the next step may start."""

    async def save_all(self, scheduler: Scheduler, *, is_last: bool = False) -> None:
        """Store the queue and all held-back rows. ``is_last`` says that no write will follow."""
        self.is_complete |= is_last
        await self.save(scheduler)

    def discard(self) -> None:
        """Forget what has been held back until the exit."""


class LaggingJournal(Journal):
    """The journal for "async" durability: a step waits only for the previous step's save."""

    _background: Group | None = None

    async def save_step(self, scheduler: Scheduler) -> None:
        group = self._background = self._background or scheduler.group()
        await group.settle()
        if group.error:
            raise group.error
        group.start(copy_context(), self._save_soon, scheduler)

    async def _save_soon(self, scheduler: Scheduler) -> None:
        await self.save(scheduler)

    async def save_all(self, scheduler: Scheduler, *, is_last: bool = False) -> None:
        if self._background:
            await self._background.settle()
        await super().save_all(scheduler, is_last=is_last)


class ExitJournal(Journal):
    """The journal for "exit" durability, which stores only the last checkpoint and its writes."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._stored: str | None = None
        self._state: State | None = None
        self._writes: list[tuple[Any, ...]] = []

    def continue_from(self, saved: Saved) -> State:
        self._stored = saved.id
        return super().continue_from(saved)

    def add_checkpoint(
        self, state: State, source: str, lineage: Lineage | None = None, *, sibling: bool = False
    ) -> None:
        super().add_checkpoint(state, source, lineage, sibling=True)

    def _add_state(self, state: State) -> None:
        self.note_changes(state)
        self._state = state
        self._writes.clear()

    def add_writes(
        self, task_id: Any, writes: Sequence[Write], path: str = "", at: str | None = None
    ) -> None:
        self._writes.append((task_id, writes, path, at))

    def add_command(self, task_id: str, writes: Sequence[Write]) -> None:
        if self._state is None:  # A held-back checkpoint will include the Command's effect.
            self.add_writes(task_id, writes)

    def discard(self) -> None:
        self._state, self._writes = None, []

    async def save_all(self, scheduler: Scheduler, *, is_last: bool = False) -> None:
        state, writes = self._state, self._writes
        self.discard()
        try:
            if state:
                self.parent_id = self._stored
                super()._add_state(state)
            for entry in writes:
                super().add_writes(*entry)
        finally:
            await super().save_all(scheduler, is_last=is_last)


def journal_class(durability: Durability, thread: Thread) -> type[Journal]:
    if durability == "async" and not thread.in_memory:
        return LaggingJournal
    return ExitJournal if durability == "exit" else Journal
