"""Finds the checkpoint that a run, or a subgraph's run, starts from."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from surestep._core.checkpoints import Saved
from surestep._engine.saving.journal import Journal
from surestep._engine.saving.resumption import Resumption
from surestep._engine.tasks.task import Scope, Task
from surestep._scheduling import Scheduler


class Found(NamedTuple):
    saved: Saved
    is_head: bool = True
    """Whether the run may add to the checkpoint. An older checkpoint must be copied first."""


class Finder:
    """Looks through the namespace of one run."""

    def __init__(self, scope: Scope, scheduler: Scheduler, journal: Journal) -> None:
        self._scope, self._scheduler = scope, scheduler
        self._thread, self._ns = journal.thread, journal.ns

    async def _load(self, checkpoint_id: str | None) -> Saved | None:
        topology = self._scope.topology
        return await self._thread.load(self._scheduler, topology, self._ns, checkpoint_id)

    async def by_id(self, checkpoint_id: str | None) -> Found | None:
        """Find a checkpoint: by default, the newest."""
        head = await self._load(None)
        if checkpoint_id is None or (head and head.id == checkpoint_id):
            return Found(head) if head else None
        if saved := await self._load(checkpoint_id):
            return Found(saved, is_head=False)
        raise ValueError(
            f"Thread {self._thread.id!r} has no checkpoint {checkpoint_id!r}. Take one from "
            "get_state_history, or leave checkpoint_id out to use the newest."
        )

    async def peek(self, ns: str, checkpoint_id: str) -> Saved:
        """Look at the questions and lineage of a checkpoint of any namespace."""
        return await self._thread.peek(self._scheduler, self._scope.topology, ns, checkpoint_id)

    async def newest(self, head: Saved, test: Callable[[Saved], bool]) -> Saved | None:
        """Return the newest checkpoint that passes ``test``."""
        if test(head):
            return head
        return await self._thread.search(self._scheduler, self._scope.topology, self._ns, test)

    async def newest_at_any_depth(self, test: Callable[[Saved], bool]) -> Saved | None:
        return await self._thread.search(self._scheduler, self._scope.topology, None, test)

    async def for_call(self, parent: Task, resumption: Resumption) -> Found | None:
        """Find where a subgraph starts: at an old question, in this call, or in its memory."""
        remembers = self._scope.graph.checkpointer is True
        if not (remembers or parent.revisit) or not (head := await self._load(None)):
            return None
        saved = None
        rewound = frozenset() if resumption.has_gone_back(head.id) else resumption.rewound
        if rewound:
            saved = await self.newest(head, lambda s: not rewound.isdisjoint(s.progress.asked()))
        if saved is None and parent.revisit:
            saved = await self._of_this_call(head, parent)
            if saved and saved.is_over and parent.attempts > 1 and not remembers:
                return None  # This call's result may be what made the last attempt fail.
        if saved is None and remembers:
            saved = await self.newest(head, lambda s: is_on_branch(s, resumption))
        if saved is None:
            return None
        # If a later call has added checkpoints, this call still continues from its own. But an old
        # question needs a copy, and so does memory from a branch that the thread has left.
        is_old_question = bool(rewound) and saved is not head
        was_left = remembers and (
            not is_on_branch(saved, resumption) or _was_gone_back_to(saved, resumption)
        )
        if saved is not head:
            saved = await self._load(saved.id) or saved
        return Found(saved, is_head=not (is_old_question or was_left))

    async def _of_this_call(self, head: Saved, parent: Task) -> Saved | None:
        call, step = self._scope.call_id, parent.step
        # This call's checkpoints are all younger than the step that made the call.
        began = step.lineage.seed or step.checkpoint_id
        saved = await self.newest(head, lambda s: s.lineage.caller == call or s.id < began)
        return saved if saved and saved.lineage.caller == call else None


def is_on_branch(saved: Saved, resumption: Resumption) -> bool:
    """Tell whether a subgraph's checkpoint is on the thread's current branch."""
    outermost = resumption.journal
    return not (outermost and outermost.lineage.has_left(saved.ns, saved.id, saved.parents))


def _was_gone_back_to(saved: Saved, resumption: Resumption) -> bool:
    """Tell whether the thread went back to this checkpoint, which discards its tasks' results."""
    left = resumption.journal.lineage.left if resumption.journal else ()
    return any(branch.returned_to.get(saved.ns) == saved.id for branch in left)
