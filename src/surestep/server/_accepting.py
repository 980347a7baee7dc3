"""Turns a request into a stored run. From then on the run is never lost."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import attrs

from surestep._core.records import addressed_to, load_progress
from surestep._runs.records import Json, Run, now, options_of
from surestep._runs.tables import Sql, Where
from surestep._storage.sql.database import Transaction
from surestep.errors import StorageError
from surestep.server import _threads
from surestep.server._access import ANY_USER_ID, Access
from surestep.server._bodies import Checkpoint, RunBody
from surestep.server._commands.modes import with_protocol_modes
from surestep.server._configs import allowed_keys, configurable_of, overlay
from surestep.server._database import Database, visible
from surestep.server._errors import Refusal, log, not_found
from surestep.server._records import Assistant, Thread
from surestep.server._services import Services
from surestep.server._terms import Filter

_NO_QUESTION = "0" * 32


@attrs.define
class Draft:
    """A run that the caller may start, if the thread allows."""

    run: Run
    assistant: Assistant
    thread_filter: Filter
    read_filter: Filter
    """What the thread must pass besides, for the caller to be shown its state."""
    new_thread: Thread | None
    """The thread to make if there is none."""
    thread_config: Json
    again: Callable[[], Awaitable[Draft]]
    is_addressed: bool = False
    """Whether it has been given the id of the question that it answers, if it has an answer."""
    is_readable: bool = False
    """Once it is accepted: whether the caller may see its output, which has the thread's state."""


class _AssistantChanged(Exception):
    pass


class _BehindAnswer(Exception):
    """An answer has arrived while the thread is still acting on an earlier one."""

    def __init__(self, draft: Draft, earlier: Any) -> None:
        self.draft, self.earlier = draft, earlier


async def draft(
    services: Services, access: Access, thread_id: str | None, body: RunBody, extra: Json
) -> Draft:
    """``extra`` is more for the graph's ``configurable``, such as headers of the request."""
    if body.context and configurable_of(body.config):
        raise Refusal(400, "Give either context or config.configurable. The graph gets it as both.")
    if body.webhook:
        services.webhooks.check(body.webhook)
    assistant = await access.assistant(body.assistant_id, to_run=True)
    services.graphs.check(assistant.graph_id)
    run = Run(
        run_id=str(uuid4()),
        thread_id=thread_id or str(uuid4()),
        assistant_id=assistant.assistant_id,
        graph_id=assistant.graph_id,
        multitask_strategy=body.multitask_strategy,
        caller=access.user.stored() if access.user else None,
        due_at=now(body.after_seconds) if body.after_seconds else None,
    )
    kwargs = _kwargs(assistant, body, temporary=not thread_id and body.on_completion == "delete")
    configured = list(kwargs["config"]["configurable"])
    kwargs["config"]["configurable"] |= allowed_keys(extra)
    asked_for = _user_ids(kwargs)
    value: Json = {
        "assistant_id": run.assistant_id,
        "thread_id": thread_id,
        "run_id": run.run_id,
        "status": run.status,
        "metadata": dict(body.metadata),
        "prevent_insert_if_inflight": body.multitask_strategy == "reject",
        "multitask_strategy": body.multitask_strategy,
        "if_not_exists": body.if_not_exists,
        "after_seconds": body.after_seconds,
        "kwargs": kwargs,
    }
    to_run, to_read = await access.new_run(thread_id, value)
    for user_id in _user_ids(value["kwargs"]):
        # An id that the handler has put there is the project's own choice. To replace a client's
        # id in silence would give all the users of a backend the same memories.
        if user_id in asked_for and not access.may_act_as(user_id):
            raise Refusal(
                403,
                "user_id is not the caller's identity. Leave it out, or have authenticate give "
                f"a caller that acts for others the permission {ANY_USER_ID!r}.",
            )
    # A factory gets these again when the state is read, so the handler's changes must count.
    final = value["kwargs"]["config"].get("configurable", {})
    thread_config = {"configurable": {key: final[key] for key in configured if key in final}}
    ids = {"graph_id": run.graph_id, "assistant_id": run.assistant_id}
    run.metadata = allowed_keys(body.config.get("metadata", {})) | value["metadata"] | ids
    run.options = options_of(with_protocol_modes(value["kwargs"]))
    new_thread = None
    if not thread_id or value["if_not_exists"] == "create":
        new_thread = await _new_thread(services, access, run, dict(run.metadata), thread_id)
    again = partial(draft, services, access, thread_id, body, extra)
    return Draft(run, assistant, to_run, to_read, new_thread, thread_config, again)


def _user_ids(kwargs: Json) -> list[Any]:
    places = kwargs["config"].get("configurable"), kwargs["context"]
    return [(place or {}).get("user_id") for place in places]


def _kwargs(assistant: Assistant, body: RunBody, *, temporary: bool) -> Json:
    config, context = overlay((assistant.config, assistant.context), (body.config, body.context))
    in_config = Checkpoint.model_validate(body.config.get("configurable", {})).address()
    command = body.command and body.command.model_dump(exclude_defaults=True)
    return {
        "input": None if command else body.input,
        "command": command or None,
        "config": config,
        "context": context,
        "checkpoint": body.address() or in_config,
        "stream_mode": body.stream_mode or ["values"],
        "subgraphs": body.stream_subgraphs,
        "resumable": body.stream_resumable,
        "interrupt_before": body.interrupt_before,
        "interrupt_after": body.interrupt_after,
        "durability": body.durability or ("sync" if body.checkpoint_during else "exit"),
        "checkpoint_during": body.checkpoint_during,
        "feedback_keys": None,
        "strict_resume": body.strict_resume,
        "webhook": body.webhook,
        "temporary": temporary,
    }


async def _new_thread(
    services: Services, access: Access, run: Run, metadata: Json, named: str | None
) -> Thread | None:
    """A thread that outlasts its run is made only for those who may make threads."""
    value: Json = {"metadata": metadata, "if_exists": "raise"}
    if access.user and not run.options.temporary:
        if named and await services.db.count(services.db.threads, Where(thread_id=named)):
            return None
        await access.new_thread(run.thread_id, value, is_named=bool(named))
    return _threads.new(services, run.thread_id, value["metadata"])


async def accept(
    services: Services,
    drafts: Sequence[Draft],
    along: Callable[[Sql], None] | None = None,
    *,
    unseen: bool = False,
) -> list[Run]:
    """Store all the runs or none, and return them as stored. ``along`` joins the transaction.

    A handler may let a user run on a thread that the user may not read. Such a run is refused,
    unless the route says with ``unseen`` that it shows no output without `Draft.is_readable`.
    """
    given, drafts = drafts, list(drafts)

    def store(tx: Transaction) -> list[tuple[Run, bool, list[Run]]]:
        # Two batches must lock their threads in the same order.
        in_order = sorted(drafts, key=lambda draft: draft.run.thread_id)
        stored = [_store(tx, services.db, draft, unseen) for draft in in_order]
        if along:
            along(tx)
        return stored

    while True:
        try:
            stored = await services.db.transact(store)
            break
        except _AssistantChanged:
            services.known_assistants.clear()
            drafts = [await _redraft(draft) for draft in drafts]
        except _BehindAnswer as behind:
            await _address_answer(services, behind.draft, behind.earlier)
    for run, is_first, cancelled in stored:
        # The run is accepted now. If its client were told of a failure, it would send it again.
        try:
            await services.dispatcher.worker.stop(cancelled)
        except StorageError:
            log.exception("Runs of thread %s will be cancelled in their turn.", run.thread_id)
        await services.dispatcher.wake(run.thread_id, attrs.evolve(run) if is_first else None)
    for first, last in zip(given, drafts):
        first.is_readable = last.is_readable
    by_id = {run.run_id: run for run, _, _ in stored}
    return [by_id[draft.run.run_id] for draft in drafts]


async def _redraft(old: Draft) -> Draft:
    """Keep the old ids, to which somebody may be listening, and whatever the route has added."""
    new = await old.again()
    new.run.run_id, new.run.thread_id = old.run.run_id, old.run.thread_id
    new.run.metadata = old.run.metadata | new.run.metadata
    new.new_thread = old.new_thread
    return new


def _store(
    tx: Transaction, db: Database, draft: Draft, unseen: bool
) -> tuple[Run, bool, list[Run]]:
    """Return the run as stored, whether its thread was free, and the runs that it cancels."""
    id, assistant = draft.run.thread_id, draft.assistant
    *made, found, is_current = tx.execute_all(
        [
            *([db.threads.inserting(draft.new_thread)] if draft.new_thread else ()),
            db.threads.locking(visible(thread_id=id)),
            db.assistants.selecting(
                Where(assistant_id=assistant.assistant_id, updated_at=assistant.updated_at),
                columns="1",
            ),
        ]
    )
    thread = db.threads.decode(found[0]) if found else None
    if thread is None or not (any(made) or draft.thread_filter.matches(thread.metadata)):
        raise not_found("Thread", id)
    draft.is_readable = any(made) or draft.read_filter.matches(thread.metadata)
    if not draft.is_readable and (draft.run.options.webhook or not unseen):
        raise Refusal(403, f"The run would show thread {id}, which you may not read.")
    if not is_current:
        raise _AssistantChanged
    run = attrs.evolve(
        draft.run, metadata=assistant.metadata | thread.metadata | draft.run.metadata
    )
    is_busy = thread.status == "busy"
    if is_busy and not draft.is_addressed and _is_bare(_answer_in(run)):
        newest = db.runs.select(tx, Where(thread_id=id).active(), "ORDER BY arrival DESC LIMIT 1")
        if newest and (earlier := _answer_in(newest[0])) is not None:
            raise _BehindAnswer(draft, earlier)
    cancelled = db.queue.add(tx, run, is_busy=is_busy)
    changes: Json = {"status": "busy", "config": draft.thread_config, "updated_at": run.created_at}
    ids = {"graph_id": run.graph_id, "assistant_id": run.assistant_id}
    if (metadata := thread.metadata | ids) != thread.metadata:
        changes["metadata"] = metadata
    tx.defer(*db.threads.updating(Where(thread_id=id), **changes))
    return run, not is_busy, cancelled


def _answer_in(run: Run) -> Any:
    return None if run.options.checkpoint else (run.options.command or {}).get("resume")


def _is_bare(answer: Any) -> bool:
    return answer is not None and not addressed_to(answer)


async def _address_answer(services: Services, draft: Draft, earlier: Any) -> None:
    """Tie an answer to what has been asked by now, or a second click would answer what is next."""
    options, answer = draft.run.options, _answer_in(draft.run)
    config = {"configurable": {"thread_id": draft.run.thread_id, "checkpoint_ns": ""}}
    head = await services.saver.aget_tuple(config)
    progress = load_progress(head and head.pending_writes)
    asked = progress.open_to(answer) or progress.asked()[-1:] or [_NO_QUESTION]
    draft.is_addressed = True
    if len(asked) == 1:  # With several, the engine asks for their ids.
        options.command = {**(options.command or {}), "resume": {asked[0]: answer}}
        # A repeat may come too late and have no effect, but another answer must not seem to count.
        options.strict_resume |= answer != earlier
