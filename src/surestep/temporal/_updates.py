"""Reads a run's updates from its thread's checkpoints.

So streaming costs the worker nothing, and a move between workers loses and repeats no chunk.
"""

from __future__ import annotations

from typing import Any

import attrs

from surestep._core.checkpoints import Saved
from surestep._engine.config import address
from surestep._engine.saving.protocol import expecting
from surestep._engine.streaming.audience import as_update
from surestep._keys import INTERRUPT
from surestep.checkpoint.base import CheckpointTuple
from surestep.constants import START
from surestep.recovery import Position
from surestep.temporal._tickets import Tickets

Chunk = dict[str, Any]


@attrs.define
class Updates:
    _tickets: Tickets
    _run_id: str
    _thread_id: str
    _cursor: Position | None = None
    """All before this has been read, and so have the tasks that it lists as done."""
    _activity: object = None
    _unfinished: bool = False
    """Whether the run's newest checkpoint has tasks due."""

    def read(self) -> list[Chunk]:
        """Return the updates that have been saved since the last call. It blocks."""
        tickets, ids = self._tickets, (self._run_id, self._thread_id)
        cursor = self._cursor = self._cursor or tickets.extent(*ids).start
        if cursor is None:
            return []
        activity = cursor.checkpoint_id, tickets.activity(self._thread_id, cursor.checkpoint_id)
        if activity == self._activity and not tickets.extent(*ids).finish:
            return []
        self._activity = activity

        steps: list[tuple[str, dict[str, Chunk | None]]] = []
        with expecting(tickets.graph.topology):
            for saved in tickets.saver.list(address(self._thread_id, "")):
                id = saved.checkpoint["id"]
                if id == cursor.checkpoint_id or saved.metadata.get("run_id") == self._run_id:
                    steps.append((id, self._tasks(saved)))
                if id <= cursor.checkpoint_id:
                    break
        # Read last, so that what a later run has added to our last step is never taken for ours.
        finish = tickets.extent(*ids).finish
        chunks = []
        for id, tasks in reversed(steps):
            done = {task for task, chunk in tasks.items() if chunk is not None}
            if finish and finish.checkpoint_id == id:
                done.intersection_update(finish.done)
            new = done.difference(cursor.done)
            chunks += [chunk for task, chunk in tasks.items() if chunk and task in new]
            self._cursor, self._unfinished = Position(id, done=list(done)), bool(tasks)
        return chunks

    def _tasks(self, saved: CheckpointTuple) -> dict[str, Chunk | None]:
        """Return each task's chunk: None if it has not finished, and empty if it is not shown."""
        topology = self._tickets.graph.topology
        checkpoint = Saved(saved)
        checkpoint.check_step(topology)
        tasks: dict[str, Chunk | None] = {}
        for name, _, id, record, outcome in checkpoint.due(topology, checkpoint.restore(topology)):
            if outcome and name != START:
                tasks[id] = {outcome.node.name: as_update(topology.shown, outcome.writes)}
            else:
                tasks[id] = {} if record.done else None
        return tasks

    def pause(self, result: Any) -> Chunk | None:
        """Return the chunk that ends the stream of a run that has paused."""
        questions = result.get(INTERRUPT, ()) if isinstance(result, dict) else ()
        return {INTERRUPT: tuple(questions)} if self._unfinished else None
