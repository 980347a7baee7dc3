"""Timeouts, retries and error handlers, around `perform`."""

from __future__ import annotations

import logging
import math
from contextvars import copy_context
from itertools import count
from time import monotonic

from surestep._engine.tasks.attempt import Watchdog
from surestep._engine.tasks.perform import perform
from surestep._engine.tasks.task import Handler, Task
from surestep._keys import ERROR, SCHEDULED
from surestep._scheduling import Scheduler, within
from surestep._storage.serializer.exceptions import describe_error
from surestep.errors import (
    GraphBubbleUp,
    NodeTimeoutError,
    StorageError,
    ThreadBusyError,
    is_invalid_resume,
)
from surestep.types import RetryPolicy, TimeoutPolicy
from surestep.types._policies import retry_delay

logger = logging.getLogger("surestep")


def sync_timeout_error(name: str) -> ValueError:
    return ValueError(
        "Node timeouts are only supported for async nodes, since a thread cannot be stopped. "
        f"Make {name!r} async and run it with ainvoke or astream, or remove its timeout."
    )


async def perform_guarded(task: Task, scheduler: Scheduler) -> None:
    """Like `perform`, under the node's policies."""
    handler, journal = task.node.handler, task.scope.journal
    record = task.step.progress.records.get(task.id) if handler and task.revisit else None
    failure: Exception
    # The node failed in an earlier run, and only the error's text is stored.
    if record and record.handling:
        failure = RuntimeError(record.error)
    else:
        try:
            return await _retry(task, scheduler)
        except Exception as error:
            if handler is None or not _is_the_nodes_own(task, error):
                raise
            failure = error
        if journal:
            task.record(journal, [(ERROR, describe_error(failure)), (SCHEDULED, handler.name)])
            await journal.save(scheduler)
    assert handler
    substitute = task.handler = Handler(task, handler, failure)
    try:
        await _retry(substitute, scheduler)
    finally:
        task.outcome = substitute.outcome


def _is_the_nodes_own(task: Task, error: Exception) -> bool:
    """Tell whether policies apply. They do not to a pause, a bad answer or a lost thread."""
    journal = task.scope.journal
    if journal and journal.thread.failure and isinstance(error, StorageError | ThreadBusyError):
        return False
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)


async def _retry(task: Task, scheduler: Scheduler) -> None:
    policies = task.node.retry_policy or (() if task.quiet else task.scope.graph.retry_policy)
    is_sent = task.send and not isinstance(task, Handler)
    limits = (task.send and is_sent and task.send.timeout) or task.node.timeout
    task.first_attempt_time  # noqa: B018  # It is fixed when it is first read.
    for number in count(1):
        try:
            if limits:
                await _limit(task, scheduler, limits)
            else:
                await scheduler.inline(copy_context(), perform(task, scheduler))
            return
        except Exception as error:
            if not _is_the_nodes_own(task, error):
                raise
            policy = next((p for p in policies if _matches(p, error)), None)
            if not policy or number >= policy.max_attempts:
                raise
            delay = retry_delay(policy, number, error)
            logger.info("Retrying %r in %.2f s after %r.", task.node.name, delay, error)
        await scheduler.sleep(delay)
        task.outcome, task.revisit = None, True


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    rule = policy.retry_on
    if isinstance(rule, type):
        return isinstance(error, rule)
    return rule(error) if callable(rule) else isinstance(error, tuple(rule))


async def _limit(task: Task, scheduler: Scheduler, limits: TimeoutPolicy) -> None:
    action = task.node.action
    if not scheduler.is_async or not action.afunc:
        raise sync_timeout_error(task.node.name)
    run_timeout, idle_timeout = limits.run_timeout, limits.idle_timeout
    assert isinstance(run_timeout, float | None) and isinstance(idle_timeout, float | None)
    began = monotonic()
    watchdog = Watchdog(idle_timeout is not None and limits.refresh_on == "auto", began)
    deadline = began + (run_timeout or math.inf)

    def time_left() -> float:
        left = min(deadline, watchdog.last_beat + (idle_timeout or math.inf)) - monotonic()
        watchdog.has_expired = left <= 0
        return left

    if not await within(scheduler, time_left, lambda: perform(task, scheduler, watchdog)):
        task.outcome = None
        idle = watchdog.last_beat + (idle_timeout or math.inf) < deadline
        raise NodeTimeoutError(
            task.node.name,
            monotonic() - began,
            kind="idle" if idle else "run",
            idle_timeout=idle_timeout,
            run_timeout=run_timeout,
        )
