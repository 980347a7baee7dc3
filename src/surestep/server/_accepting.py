"""Turns a request into a stored run. From then on it is never lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import attrs

from surestep.errors import StorageError
from surestep.server import _assistants, _ending, _threads
from surestep.server._auth import ANY_USER_ID, Caller
from surestep.server._bodies import Checkpoint, RunBody
from surestep.server._configs import allowed_keys, configurable_of, overlay
from surestep.server._database import Database, Sql, Where
from surestep.server._errors import Refusal, log, not_found
from surestep.server._records import Assistant, Json, Run, Thread, now
from surestep.server._services import Services
from surestep.server._terms import Terms, matches


@attrs.frozen
class Draft:
    """A run that the caller may start, if the thread allows."""

    run: Run
    thread_filter: Terms
    new_thread: Thread | None
    """The thread to make if there is none."""
    thread_config: Json


async def draft(
    services: Services,
    caller: Caller,
    thread_id: str | None,
    body: RunBody,
    extra: Json,
) -> Draft:
    """``extra`` is more for the graph's ``configurable``, such as headers of the request."""
    if body.context and configurable_of(body.config):
        raise Refusal(400, "Give either context or config.configurable. The graph gets it as both.")
    if body.webhook:
        services.webhooks.check(body.webhook)
    assistant = await _assistants.find(services, caller, body.assistant_id, to_run=True)
    services.graphs.check(assistant.graph_id)
    run = Run(
        run_id=str(uuid4()),
        thread_id=thread_id or str(uuid4()),
        assistant_id=assistant.assistant_id,
        graph_id=assistant.graph_id,
        multitask_strategy=body.multitask_strategy,
        caller=dict(caller.user) if caller.user else None,
        due_at=now(body.after_seconds) if body.after_seconds else None,
    )
    kwargs = _kwargs(assistant, body, temporary=not thread_id and body.on_completion == "delete")
    thread_config = {"configurable": dict(kwargs["config"]["configurable"])}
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
    terms = await caller.authorize("threads", "create_run", value)
    for user_id in _user_ids(value["kwargs"]):
        # One that the handler has put there is the server's own choice. To replace any other
        # in silence would give all the users of a backend the same memories.
        if user_id in asked_for and not caller.may_act_as(user_id):
            raise Refusal(
                403,
                "user_id is not the caller's identity. Leave it out, or have authenticate give "
                f"a caller that acts for others the permission {ANY_USER_ID!r}.",
            )
    if "user_id" in thread_config["configurable"]:
        thread_config["configurable"]["user_id"] = _user_ids(value["kwargs"])[0]
    if thread_id and not terms:
        # A run shows the thread's state, so a filter on reading holds where it has none itself.
        try:
            terms = await caller.authorize("threads", "read", {"thread_id": thread_id})
        except Refusal:
            if not caller.handler_for("threads", "create_run"):  # Nothing has allowed the run.
                raise
    ids = {"graph_id": run.graph_id, "assistant_id": run.assistant_id}
    run.metadata = assistant.metadata | value["metadata"] | ids
    run.kwargs = value["kwargs"]
    new_thread = None
    if not thread_id or body.if_not_exists == "create":
        new_thread = await _new_thread(services, caller, run, value["metadata"] | ids)
    return Draft(run, terms, new_thread, thread_config)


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
        "strict_resume": body.strict_resume,
        "webhook": body.webhook,
        "temporary": temporary,
    }


async def _new_thread(
    services: Services, caller: Caller, run: Run, metadata: Json
) -> Thread | None:
    """A thread that outlasts its run is made only for those who may make threads."""
    value: Json = {"thread_id": run.thread_id, "metadata": metadata, "if_exists": "raise"}
    if caller.user and not run.kwargs["temporary"]:
        if await services.db.count(services.db.threads, Where(thread_id=run.thread_id)):
            return None
        await caller.authorize("threads", "create", value)
    return _threads.new(services, run.thread_id, value["metadata"])


async def accept(
    services: Services, drafts: Sequence[Draft], along: Callable[[Sql], None] | None = None
) -> None:
    """Store all the runs or none, and hand them to the runner. ``along`` joins the transaction."""
    # Two batches must lock their threads in the same order.
    drafts = sorted(drafts, key=lambda draft: draft.run.thread_id)

    def store(tx: Sql, at_once: list[bool]) -> list[tuple[Run, bool, list[Run]]]:
        stored = [_store(tx, services.db, one, may_begin=may) for one, may in zip(drafts, at_once)]
        if along:
            along(tx)
        return stored

    with ExitStack() as reserved:
        at_once = [reserved.enter_context(services.runner.reserve(d.run.thread_id)) for d in drafts]
        for run, first, displaced in await services.db.transact(store, at_once):
            # The run is accepted now. If its client were told of a failure, it would send it again.
            try:
                await _ending.stop(services, displaced)
            except StorageError:
                log.exception("Runs of thread %s will be cancelled in their turn.", run.thread_id)
            await services.runner.submit(run, first=first)


def _store(tx: Sql, db: Database, draft: Draft, *, may_begin: bool) -> tuple[Run, bool, list[Run]]:
    """Return the run as stored, whether its thread was free, and the runs that it cancels."""
    run = attrs.evolve(draft.run)
    strategy = run.multitask_strategy
    made = draft.new_thread is not None and db.threads.insert(tx, draft.new_thread)
    thread = draft.new_thread if made else db.threads.lock(tx, Where(thread_id=run.thread_id))
    if thread is None or thread.status == "deleting":
        raise not_found("Thread", run.thread_id)
    if not (made or matches(thread.metadata, draft.thread_filter)):
        raise not_found("Thread", run.thread_id)
    busy, displaced = thread.status == "busy", []
    if busy and strategy == "reject":
        raise Refusal(
            409, f"Thread {run.thread_id} is busy. Wait, or choose another multitask_strategy."
        )
    if busy and strategy != "enqueue":
        displaced = _ending.mark_cancelled(tx, db, Where(thread_id=run.thread_id), strategy, None)
    if may_begin and not (busy or run.due_at):
        run.begin_attempt()
    db.runs.insert(tx, run)
    db.threads.update(
        tx,
        Where(thread_id=run.thread_id),
        status="busy",
        metadata=thread.metadata | {"graph_id": run.graph_id, "assistant_id": run.assistant_id},
        config=draft.thread_config,
        updated_at=run.created_at,
    )
    return run, not busy, displaced
