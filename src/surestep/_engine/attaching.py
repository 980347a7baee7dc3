"""Ties a run to its thread, and unties it again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from surestep._core.records import load_progress
from surestep._engine.config import address, saver_of, thread_id_of
from surestep._engine.journal import LaggingJournal, open_journal
from surestep._engine.ownership import Activity
from surestep._engine.storage import Storage, ask, expecting
from surestep._scheduling import Slots
from surestep._storage.ownership import Owner, acquire, if_busy_of
from surestep.constants import CONF
from surestep.errors import GraphInterrupt, ThreadBusyError

if TYPE_CHECKING:
    from surestep._engine.run import Run


class Abandoned(BaseException):
    """Stops a run, and its subgraphs in other threads, once its stream has been closed."""


async def attach(run: Run, *, answering: bool = False, ns: str = "") -> None:
    """Own the thread, or share the parent's, and open a journal for the run's namespace."""
    checkpointer, parent = run.graph.checkpointer, run.parent
    parents: dict[str, str] = {}
    if checkpointer is False and not ns:
        return
    if parent is not None:
        assert parent.run.journal
        storage, ns, parents = parent.run.journal.storage, run.ns, parent.run.checkpoint_map()
        storage.guests.add(run)
        if parent.finished:  # just now, in another thread, so the step may not have seen this guest
            return storage.guests.discard(run)
        if checkpointer is True:  # parallel calls would each miss what the other adds
            run.turn = await Slots.acquire(run.scheduler, storage.turns.setdefault(ns, Slots(1)))
            await _catch_up(run)
    elif (saver := saver_of(run.graph, run.config)) is None:
        return
    else:
        storage = await _own_thread(run, saver, answering)
    run.journal = open_journal(run, storage, ns, parents)


async def _catch_up(run: Run) -> None:
    """Store the steps that led to a call, before the subgraph remembers anything of it.

    Otherwise a crash could lose them, and the call would be made and remembered twice.
    """
    inner, loop_is_free = run, True
    while (task := inner.parent) and (journal := task.run.journal):
        # An async node that waits for sync code holds up its loop, and any save that needs it.
        loop_is_free &= inner.scheduler is task.scheduler
        if isinstance(journal, LaggingJournal):
            if journal.storage.session:
                await run.scheduler.io(journal.flush)
            elif loop_is_free:
                await journal.save(run.scheduler)
        inner = task.run


async def _own_thread(run: Run, saver: Any, answering: bool) -> Storage:
    thread_id = thread_id_of(run.config)
    if_busy = run.config[CONF].get("if_busy")
    if_busy = if_busy and if_busy_of(saver, if_busy)
    claim = run.claim = Owner(saver, thread_id, Activity(run))
    outer = run.outer
    while outer:
        if outer.run.claim and outer.run.claim is claim.present_owner():
            raise ThreadBusyError(
                thread_id,
                f"is owned by the run that node {outer.node.name!r} is part of. Leave out "
                "thread_id to call a graph as a subgraph, or give it a thread of its own",
            )
        outer = outer.run.outer
    meant: list[str] | None = None

    async def note_questions() -> bool:
        """An answer is for what is open now, not for what may be when its turn comes."""
        nonlocal meant
        if not answering:
            return True
        holder = claim.present_owner()
        if (
            rival := getattr(holder and holder.activity, "run", None)
        ) and rival.stop:  # it may move on while we read
            meant = _open_questions(rival)
        else:
            with expecting(run.topology):
                saved = await ask(run.scheduler, saver, "get_tuple", address(thread_id, ""))
            meant = load_progress(saved).waiting_ids() if saved else []
        return bool(meant)

    own = await acquire(claim, run.scheduler, if_busy, note_questions)
    # The reader of a stream may answer a question that it has seen before the stream is at rest.
    if meant is not None and not own:
        run.resumption.meant = meant
    return Storage(saver, thread_id, claim.session, run.config)


def _open_questions(run: Run) -> list[str]:
    asked = [
        question.id
        for task in run.tasks
        if isinstance(task.pause, GraphInterrupt)
        for question in task.pause.args[0]
    ]
    return list({*run.progress.waiting_ids(), *asked, *(i.id for i in run.interrupts)})


async def park(run: Run) -> None:
    """Let others have the thread, if the run's consumer does not come back from its chunk."""
    assert run.claim and run.journal
    if run.durability == "async":
        await run.journal.close(run.scheduler)
    run.claim.rest()


async def detach(run: Run, error: BaseException | None) -> None:
    """Save what is left and free the thread, even while being cancelled."""
    if run.journal and run.journal.storage.instant:
        await _detach(run, error)
    else:
        await run.scheduler.shield(_detach, run, error)


async def _detach(run: Run, error: BaseException | None) -> None:
    journal, claim = run.journal, run.claim
    saved = False
    try:
        if claim and not isinstance(error, Exception | None):
            claim.stopping = True
        if journal and not journal.storage.broken and (not claim or claim.begin_release()):
            # Under "exit", a subgraph that has finished lives on in its parent's result. But
            # to run it again could repeat a call that some subgraph remembers.
            if run.parent and error is None and not journal.storage.turns:
                journal.discard()
            await journal.close(run.scheduler)
            saved = True
    except ThreadBusyError:
        if not isinstance(error, Abandoned):
            raise
    finally:
        if not saved:
            run.unshown = [task for task in run.unshown if task.error]
        if run.parent and run.parent.run.journal:
            run.parent.run.journal.storage.guests.discard(run)
        if run.turn:
            run.turn.release()
        if claim:
            if journal:
                journal.storage.closed = True
            await claim.release(run.scheduler)
    broken = journal and journal.storage.broken
    if broken and (error is None or isinstance(error, GraphInterrupt)):
        raise broken
