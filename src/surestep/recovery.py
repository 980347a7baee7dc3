"""For supervisors: run an accepted request again after a crash, with its input applied once.

Give each run a ``run_id`` in its ``configurable`` and its ``metadata``, and store the thread's
`Position` before the first attempt. Give a later attempt what `input_left` returns, and set
`RETRYING` in its ``configurable``, so that it stops at a breakpoint that the lost attempt never
reported.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import attrs

from surestep._core.checkpoints import Saved
from surestep._core.records import load_progress
from surestep._engine.loop.stops import RETRYING
from surestep._engine.saving.protocol import expecting
from surestep._ids import new_id
from surestep._keys import FRONTIER, INTERRUPT, NOTE, RESUME, RETURN
from surestep.checkpoint.base import CheckpointTuple
from surestep.errors import ThreadBusyError
from surestep.types import Command

__all__ = ["RETRYING", "Position", "input_left", "take_back"]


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
    def of(cls, saved: CheckpointTuple | None, resume: Any = None) -> Position:
        if saved is None:
            return cls()
        progress = load_progress(saved.pending_writes)
        return cls(
            saved.checkpoint["id"],
            saved.metadata.get("run_id"),
            sorted(id for id, record in progress.records.items() if record.done),
            sorted(progress.answers),
            sorted(progress.waiting_ids() if resume is None else progress.open_to(resume)),
        )

    @classmethod
    async def read(cls, graph: Any, thread_id: str, input: Any = None) -> Position:
        """Return where a thread stands. A question whose answer ``input`` replaces is waiting."""
        resume = input.resume if isinstance(input, Command) else None
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        with expecting(graph.topology):
            return cls.of(await graph.checkpointer.aget_tuple(config), resume)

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


async def take_back(graph: Any, thread_id: str, start: Position) -> None:
    """Undo what a run added to the step that was due at ``start``: answers, Commands and results.

    Delete the run's own checkpoints first. The run's other writes belong to older checkpoints, so
    each of these gets a copy without those writes. The copies keep their tasks' ids, so the same
    questions are open again.
    """
    saver, head = graph.checkpointer, None
    inner: dict[str, Saved] = {}
    with expecting(graph.topology):
        async for found in saver.alist({"configurable": {"thread_id": thread_id}}):
            saved = Saved(found)
            if saved.ns:
                inner.setdefault(saved.ns, saved)
                continue
            head = head or saved
            if saved.id <= (head.lineage.seed or head.id):  # The step began here.
                break
    if head is None or head.id != start.checkpoint_id or Position.of(head.found) == start:
        return
    for saved in inner.values():
        done = {id for id, record in saved.progress.records.items() if record.done}
        if (kept := done & _beside_questions(saved, start.waiting)) != done:
            await _put_copy(saver, saved, kept, start)
    # The head goes last, so that an interrupted rollback can be repeated.
    await _put_copy(saver, head, start.done, start)


def _beside_questions(saved: Saved, waiting: list[str]) -> set[str]:
    """Return the tasks of a subgraph's step whose results cannot depend on an answer.

    A `Position` does not list a subgraph's tasks. A call of a ``@task`` may have come after the
    answer, and so may every task of a step that asked nothing.
    """
    records = saved.progress.records
    asking = {id for id, r in records.items() if any(i.id in waiting for i in r.interrupts or ())}
    calls = {id for id, r in records.items() if any(key == RETURN for key, _ in r.writes)}
    return records.keys() - asking - calls if asking else set()


async def _put_copy(saver: Any, saved: Saved, done: Collection[str], start: Position) -> None:
    """Store a copy of a checkpoint, with the questions and answers that it had at ``start``."""
    id, checkpoint = new_id(), saved.found.checkpoint
    place = {"thread_id": saved.thread_id, "checkpoint_ns": saved.ns}
    answered, asked = {*start.answered} - {*start.waiting}, {*start.answered, *start.waiting}
    writes: dict[str, list[tuple[str, Any]]] = {}
    for task, key, value in saved.found.pending_writes or ():
        if key == RESUME:
            value = {question: value[question] for question in value if question in answered}
        is_old_question = key == INTERRUPT and all(one["id"] in asked for one in value)
        if task in done or is_old_question or key == NOTE or (key == RESUME and value):
            writes.setdefault(task, []).append((key, value))
    # The checkpoint goes last, so that no reader finds it without its writes.
    for task, its_own in writes.items():
        await saver.aput_writes({"configurable": place | {"checkpoint_id": id}}, its_own, task)
    frontier = saved.frontier | saved.lineage.of_copy(saved.id).dump()
    versions = checkpoint["channel_versions"]
    changed = {FRONTIER: saver.get_next_version(max(versions.values(), default=None), None)}
    copy = {"id": id, "channel_values": saved.values | {FRONTIER: frontier}}
    await saver.aput(
        {"configurable": place | {"checkpoint_id": saved.parent_id}},
        checkpoint | copy | {"channel_versions": versions | changed},
        saved.metadata | {"source": "fork"},
        changed,
    )
