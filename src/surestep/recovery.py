"""For supervisors: run an accepted request again after a crash, with its input applied once.

Give each run a ``run_id`` in its ``configurable`` and its ``metadata``, and store the thread's
`Position` before the first attempt. Give a later attempt what `input_left` returns, and set
`RETRYING` in its ``configurable``, so that it stops at a breakpoint that nobody was told of.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import attrs

from surestep._core.records import load_progress
from surestep._engine.loop.stops import RETRYING
from surestep._engine.saving.protocol import expecting
from surestep.checkpoint.base import CheckpointTuple
from surestep.errors import ThreadBusyError
from surestep.types import Command

__all__ = ["RETRYING", "Position", "input_left"]


@attrs.frozen
class Position:
    """A thread's newest checkpoint, and what has been written to it. It holds only ids."""

    checkpoint_id: str = ""
    run_id: str | None = None
    """The run that made the checkpoint."""
    done: list[str] = attrs.Factory(list)
    """The tasks that have finished, and the Commands that callers have given."""
    answered: list[str] = attrs.Factory(list)
    waiting: list[str] = attrs.Factory(list)

    @classmethod
    def of(cls, saved: CheckpointTuple | None) -> Position:
        if saved is None:
            return cls()
        progress = load_progress(saved.pending_writes)
        return cls(
            saved.checkpoint["id"],
            saved.metadata.get("run_id"),
            sorted(id for id, record in progress.records.items() if record.done),
            sorted(progress.answers),
            sorted(progress.waiting_ids()),
        )

    @classmethod
    async def read(cls, graph: Any, thread_id: str) -> Position:
        """Return where a thread of a compiled graph stands now."""
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        with expecting(graph.topology):
            return cls.of(await graph.checkpointer.aget_tuple(config))

    def dumps(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def loads(cls, text: str) -> Position:
        return cls(**json.loads(text))


def input_left(input: Any, thread_id: str, run_id: str, start: Position, now: Position) -> Any:
    """Return what to give the engine, for a run that began at ``start``. None continues it.

    The engine saves input as a checkpoint, and a Command as writes to the newest checkpoint,
    before it runs any node. So the thread itself shows whether an earlier attempt got that far.
    """
    if now.run_id == run_id:
        return None
    if now.checkpoint_id != start.checkpoint_id:
        raise ThreadBusyError(
            thread_id,
            "was changed by another caller while its run was moving between workers. "
            "Read its state, and start a new run from there",
        )
    if not isinstance(input, Command):
        return input
    if (now.answered, now.waiting) != (start.answered, start.waiting):
        return None
    if now.done == start.done:
        return input
    # An answer that is given at a breakpoint is saved only once its question has been asked.
    return None if input.resume is None else replace(input, update=None, goto=())
