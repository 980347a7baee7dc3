"""Attaches a run to its thread, and detaches the run at its end.

The outermost run owns the thread. A subgraph shares the thread, and writes to a namespace of its
own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from surestep._core.lineage import Place
from surestep._core.records import addressed_to, caller_id
from surestep._engine.config import address, saver_of, thread_id_of
from surestep._engine.saving.journal import Journal, LaggingJournal, journal_class
from surestep._engine.saving.protocol import read_checkpoint
from surestep._engine.saving.thread import Thread
from surestep._engine.streaming.consumer import Consumer
from surestep._engine.tasks.task import Scope, Step, Task
from surestep._scheduling import Cancelled, Scheduler, Semaphore
from surestep._storage.ownership import Owner, acquire, if_busy_of
from surestep.channels import LastValue
from surestep.channels.base import ValueChannel
from surestep.constants import CONF
from surestep.errors import GraphInterrupt, ThreadBusyError
from surestep.types import Command, Overwrite


class Attachment(ABC):
    step: Step | None = None
    """The step that the run is at."""
    open_on_arrival: Sequence[str] | None = None
    """If an answer had to wait for the thread, the questions that were open when it arrived."""
    journal: Journal | None = None
    """None until the run has something to store."""
    _written: Collection[str] = ()

    def __init__(self, scope: Scope, scheduler: Scheduler) -> None:
        self._scope, self._scheduler = scope, scheduler

    @abstractmethod
    async def attach(self, input: Any) -> Journal:
        """Wait for the right to write. Call `detach` afterwards, even if this raises."""

    @abstractmethod
    async def _finish(self, error: BaseException | None) -> bool: ...

    def _open_journal(self, thread: Thread, ns: str, parents: Place) -> Journal:
        scope = self._scope
        kind = journal_class(scope.durability, thread)
        scope.journal = kind(thread, scope.topology, scope.config, ns, parents)
        return scope.journal

    async def _save_the_rest(self, journal: Journal, *, releases: bool = False) -> None:
        await journal.save_all(self._scheduler, is_last=releases and not self._written)
        if self.step and self._written and not journal.thread.closed:
            await self._save_changes_in_place(journal, self.step.state.values)

    async def _save_changes_in_place(self, journal: Journal, values: dict[str, Any]) -> None:
        """Store the in-place changes that an unfinished step's finished tasks made.

        The records of these tasks hold only their writes, and the tasks will not run again.
        """
        topology = self._scope.topology
        keys = [
            key
            for key in sorted(topology.keys.intersection(self._written))
            if key in values and _can_be_overwritten(topology.channels[key])
        ]
        if not keys:
            return
        saved = await journal.thread.peek(self._scheduler, topology, journal.ns, journal.id)
        stored = saved.restore(topology).values
        if changed := [key for key in keys if _differ(stored.get(key), values[key])]:
            id = caller_id(len(saved.progress.commands()) + 1)
            journal.add_command(id, [(key, Overwrite(values[key])) for key in changed])
            await journal.save_all(self._scheduler)

    async def detach(self, error: BaseException | None, written: Collection[str] = ()) -> None:
        """Save what is left and release the thread, even while being cancelled.

        ``written`` has the keys that tasks have written in a step that was not committed.
        """
        saved, journal, self._written = False, self._scope.journal, written

        async def finish() -> None:
            nonlocal saved
            saved = await self._finish(error)

        try:
            await (
                finish() if journal and journal.thread.in_memory else self._scheduler.shield(finish)
            )
        except ThreadBusyError:
            if not isinstance(error, Cancelled):  # A cancelled run has no caller to tell.
                raise
        finally:
            if self.step and not saved:  # What has not been stored is never shown.
                self.step.unshown[:] = [task for task in self.step.unshown if task.error]
            self.step = None
        failure = journal and journal.thread.failure
        if failure and (error is None or isinstance(error, GraphInterrupt)):
            raise failure


class Sharing(Attachment):
    """A subgraph's attachment to its parent's thread."""

    _turn: Semaphore | None = None
    _closed: Semaphore | None = None

    def __init__(
        self, scope: Scope, scheduler: Scheduler, parent: Task, thread: Thread, *, streamed: bool
    ) -> None:
        super().__init__(scope, scheduler)
        self._parent, self._thread = parent, thread
        self._numbers = parent.attempt.numbers if parent.node.action.graph is None else None
        self._is_streamed = streamed

    async def attach(self, input: Any) -> Journal:
        ns = self._scope.ns
        if self._numbers and not self._is_streamed:
            self._closed = Semaphore(0)
            self._numbers.running.add(self._closed)
        remembers = self._scope.graph.checkpointer is True
        if remembers:  # Parallel calls would each miss what the other adds.
            turns = self._thread.turns.setdefault(ns, Semaphore(1))
            self._turn = await Semaphore.acquire(self._scheduler, turns)
        if remembers or _has_notes(self._parent):
            await self._catch_up()
        return self._open_journal(self._thread, ns, self._parent.step.place())

    async def _catch_up(self) -> None:
        """Store the steps that led to a call, and its note, before the subgraph stores anything.

        Otherwise a crash could lose those steps, and the subgraph would store the call twice, or a
        rerun would confuse it with another call.
        """
        scheduler, loop_is_free = self._scheduler, True
        task: Task | None = self._parent
        while task and (journal := task.scope.journal):
            # An async node that waits for sync code blocks its event loop, and any save that needs
            # the loop.
            loop_is_free &= task.attempt.scheduler is scheduler
            if _has_notes(task) or isinstance(journal, LaggingJournal):
                if journal.thread.in_memory:
                    journal.flush()
                elif journal.thread.session:
                    await scheduler.io(journal.flush)
                elif loop_is_free:
                    await journal.save(scheduler)
            task = task.scope.parent

    async def _finish(self, error: BaseException | None) -> bool:
        try:
            if not self.journal or self._thread.failure:
                return False
            # Under "exit", a finished subgraph need not be stored, since its parent stores the
            # result. The exceptions are where a rerun could repeat an approved action, or a call of
            # a subgraph with checkpointer=True.
            some_remember = bool(self._thread.turns)
            if error is None and not (some_remember or self._parent.answered):
                self.journal.discard()
            await self._save_the_rest(self.journal)
            return True
        finally:
            if self._turn:
                self._turn.release()
            if self._closed and self._numbers:
                self._numbers.running.discard(self._closed)
                self._closed.release()


class Ownership(Attachment):
    """The outermost run's attachment to its thread. It is also the owner's `Activity`."""

    def __init__(
        self,
        scope: Scope,
        scheduler: Scheduler,
        saver: Any,
        consumer: Consumer | None,
        ns: str = "",
    ) -> None:
        super().__init__(scope, scheduler)
        self._consumer, self._ns = consumer, ns
        self.owner = Owner(saver, thread_id_of(scope.config), self)

    async def attach(self, input: Any) -> Journal:
        scope, owner = self._scope, self.owner
        if if_busy := scope.config[CONF].get("if_busy"):
            if_busy_of(owner.saver, if_busy)
        if scope.outer:
            self._refuse_own_thread(scope.outer)
        answer = input.resume if isinstance(input, Command) else None
        changes_thread = None if answer is None else partial(self._note_questions, answer)
        if await acquire(owner, self._scheduler, if_busy, changes_thread):
            # The reader of a stream may answer a question before the stream has stored the pause.
            self.open_on_arrival = None
        return self._open_journal(Thread(owner, scope.config), self._ns, {})

    def _refuse_own_thread(self, outer: Task | None) -> None:
        rival = self._local_rival()
        while outer and rival:
            if outer.scope is rival._scope:
                raise ThreadBusyError(
                    self.owner.thread_id,
                    f"is owned by the run that node {outer.node.name!r} is part of. Leave out "
                    "thread_id to call a graph as a subgraph, or give it a thread of its own",
                )
            outer = outer.scope.outer

    def _local_rival(self) -> Ownership | None:
        present = self.owner.present_owner()
        activity = present and present.activity
        return activity if isinstance(activity, Ownership) and activity is not self else None

    async def _note_questions(self, answer: Any) -> bool:
        """Record the open questions, and tell whether the answer is for one of them."""
        rival = self._local_rival()
        if step := rival and rival.step:  # A run in this process may know more than is stored.
            questions = list({*step.progress.open_to(answer), *(step.questions or ())})
        else:
            owner, topology = self.owner, self._scope.topology
            config = address(owner.thread_id, "")
            saved = await read_checkpoint(self._scheduler, owner.saver, topology, config)
            questions = saved.progress.open_to(answer) if saved else []
        self.open_on_arrival = questions
        return not set(questions).isdisjoint(addressed_to(answer) or questions)

    async def rest(self) -> None:
        """Become idle, since the stream's reader may never ask for another chunk."""
        if isinstance(self.journal, LaggingJournal):
            await self.journal.save_all(self._scheduler)
        self.owner.rest()

    async def _finish(self, error: BaseException | None) -> bool:
        owner, journal = self.owner, self.journal
        if not isinstance(error, Exception | None):
            owner.stopping = True
        try:
            if not (owner.begin_release() and journal) or journal.thread.failure:
                return False
            await self._save_the_rest(journal, releases=not owner.stopping)
            return True
        finally:
            if journal and not owner.evicted:
                journal.thread.closed = True
            await owner.release(self._scheduler)

    # The methods of `Activity`

    def is_read_by_caller(self) -> bool:
        return self._consumer is not None and self._consumer.is_calling()

    def is_pausing(self) -> bool:
        step = self.step
        return step is not None and step.questions is not None

    def is_cancelled(self) -> bool:
        cancelled = self._scheduler.is_cancelled(self._scope.cancellation.task)
        return cancelled or (self._consumer is not None and self._consumer.is_cancelled())

    def cancel(self, error: Exception) -> None:
        self._scope.cancellation.cancel(error)

    async def save(self, scheduler: Scheduler) -> None:
        if self.journal:
            await self.journal.save_all(scheduler)


def _has_notes(task: Task) -> bool:
    return bool(task.attempt.has_numbers and task.attempt.numbers.noted)


def _can_be_overwritten(channel: ValueChannel[Any]) -> bool:
    return channel.tracked and (bool(channel.reducer) or type(channel) is LastValue)


def _differ(stored: Any, present: Any) -> bool:
    try:
        return bool(stored != present)
    except Exception:  # Comparing arrays gives no single bool.
        return True


def attachment_for(
    scope: Scope, scheduler: Scheduler, consumer: Consumer | None
) -> Attachment | None:
    """Return a run's attachment to its thread, or None if the run is not saved."""
    if scope.graph.checkpointer is False:
        return None
    if parent := scope.parent:
        journal = parent.scope.journal
        return (
            Sharing(scope, scheduler, parent, journal.thread, streamed=consumer is not None)
            if journal
            else None
        )
    saver = saver_of(scope.graph, scope.config)
    return None if saver is None else Ownership(scope, scheduler, saver, consumer)
