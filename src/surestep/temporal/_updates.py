"""Reads a run's updates from its thread's checkpoints.

So streaming costs the worker nothing, and a move between workers loses and repeats no chunk.
"""

from __future__ import annotations

from typing import Any

import attrs

from surestep._core.records import load_outcome, load_state
from surestep._core.step import plan
from surestep._engine.config import address
from surestep._engine.events import _update
from surestep._engine.storage import expecting
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.base.id import task_id
from surestep.checkpoint.serde.types import INTERRUPT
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
        state, progress = load_state(topology, saved)
        tasks: dict[str, Chunk | None] = {}
        for name, index, _ in plan(state):
            id = task_id(state.seed or state.id, name, index)
            record = progress.records.get(id)
            if not (record and record.done):
                tasks[id] = None
            elif name == START or name not in topology.nodes:
                tasks[id] = {}
            else:
                outcome = load_outcome(topology, topology.nodes[name], record)
                tasks[id] = {outcome.node.name: _update(topology.shown, outcome.writes)}
        return tasks

    def pause(self, result: Any) -> Chunk | None:
        """Return the chunk that ends the stream of a run that has paused."""
        questions = result.get(INTERRUPT, ()) if isinstance(result, dict) else ()
        return {INTERRUPT: tuple(questions)} if self._unfinished else None
