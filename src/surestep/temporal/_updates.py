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
from surestep._runs.records import Run
from surestep.checkpoint.base import CheckpointTuple
from surestep.constants import START
from surestep.recovery import Position
from surestep.temporal._host import FleetHost

Chunk = dict[str, Any]
# This count changes whenever a task finishes, at that checkpoint or later.
_WRITES = (
    "SELECT count(*) FROM surestep_writes WHERE thread_id = ? AND ns = '' AND checkpoint_id >= ?"
)


@attrs.define
class Updates:
    _host: FleetHost
    _cursor: Position | None = None
    """All before this has been read, and so have the tasks that it lists as done."""
    _activity: object = None
    _unfinished: bool = False
    """Whether the run's newest checkpoint has tasks due."""

    async def read(self, run: Run) -> list[Chunk]:
        """Return the updates that have been saved since the last call."""
        if run.start_position is None:
            return []
        db, cursor = self._host.db, self._cursor or Position.loads(run.start_position)
        activity = (
            cursor.checkpoint_id,
            await db.read((_WRITES, (run.thread_id, cursor.checkpoint_id))),
        )
        if activity == self._activity and not run.end_position:
            return []
        self._activity = activity
        steps = await db.call(self._steps, run, cursor)
        # Read last, so that what a later run has added to our last step is never taken for ours.
        end = (await db.find(run.thread_id, run.run_id)).end_position
        finish = Position.loads(end) if end else None
        chunks = []
        for id, tasks in reversed(steps):
            done = {task for task, chunk in tasks.items() if chunk is not None}
            if finish and finish.checkpoint_id == id:
                done.intersection_update(finish.done)
            new = done.difference(cursor.done)
            chunks += [chunk for task, chunk in tasks.items() if chunk and task in new]
            self._cursor, self._unfinished = Position(id, done=list(done)), bool(tasks)
        return chunks

    def _steps(self, run: Run, cursor: Position) -> list[tuple[str, dict[str, Chunk | None]]]:
        steps = []
        with expecting(self._host.graph.topology):
            for saved in self._host.saver.list(address(run.thread_id, "")):
                id = saved.checkpoint["id"]
                if id == cursor.checkpoint_id or saved.metadata.get("run_id") == run.run_id:
                    steps.append((id, self._tasks(saved)))
                if id <= cursor.checkpoint_id:
                    break
        return steps

    def _tasks(self, saved: CheckpointTuple) -> dict[str, Chunk | None]:
        """Return each task's chunk: None if it has not finished, and empty if it is not shown."""
        topology = self._host.graph.topology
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
