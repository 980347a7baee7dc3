"""Opens and closes spans, for runs that some tracer listens to."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from surestep._core.action import Action
from surestep._core.outcome import Outcome
from surestep._engine.scheduling import Scheduler
from surestep._langchain.bases import INSTALLED
from surestep._spans import Span, Tracer, Work, tracers
from surestep.constants import START, TAG_HIDDEN

if TYPE_CHECKING:
    from surestep._engine.task import Task

logger = logging.getLogger("surestep")

if INSTALLED:
    from surestep._langchain.tracing import CallbackTracer

    tracers.insert(0, CallbackTracer())


async def open_spans(listening: Sequence[Tracer], work: Work) -> list[Span]:
    return [await tracer.start(work) for tracer in listening]


async def close_spans(
    scheduler: Scheduler, spans: Sequence[Span], output: Any, error: BaseException | None
) -> None:
    async def close() -> None:
        for span in reversed(spans):
            await (span.fail(error) if error else span.end(output))

    if error and not isinstance(error, Exception):
        await scheduler.shield(close)
    else:
        await close()


async def _traced(task: Task, work: Work, body: Awaitable[Any], show: Callable[[Any], Any]) -> Any:
    try:
        spans = await open_spans(task.run.tracers, work)
    except BaseException:
        body.close()  # type: ignore[attr-defined]
        raise
    for span in spans:
        span.enter()
    try:
        result = await body
    except BaseException as error:
        await close_spans(task.scheduler, spans, None, error)
        raise
    await close_spans(task.scheduler, spans, show(result), None)
    return result


async def traced_node(
    task: Task, arg: Any, finish: Callable[[Task, Any], Awaitable[Outcome]]
) -> Outcome:
    node = task.node
    if task.quiet or (node.name == START and not node.routers):
        return await finish(task, arg)
    policy, shown = node.trace_policy, arg
    if node.action.spreads:
        shown = _by_name(node.action.source, *arg)
    tags = [f"graph:step:{task.step}", *[TAG_HIDDEN] * (node.name == START)]
    work = Work(
        "task" if task.caller else "node",
        node.name,
        _process(policy and policy.process_inputs, shown),
        task.config,
        tags,
        on_asyncio=task.scheduler.is_asyncio,
    )
    outcome: Outcome = await _traced(
        task,
        work,
        finish(task, arg),
        lambda _: _process(policy and policy.process_outputs, task.result),
    )
    return outcome


async def traced_router(
    task: Task, action: Action, state: Any, call: Callable[[Task, Action, Any], Awaitable[Any]]
) -> Any:
    config, scheduler, policy = task.config, task.scheduler, task.node.trace_policy
    callbacks = config.get("callbacks")
    work = Work(
        "router",
        action.name,
        _process(policy and policy.process_inputs, state),
        config,
        [TAG_HIDDEN] * (task.node.name == START),
        on_asyncio=scheduler.is_asyncio,
    )
    try:
        body = _traced(task, work, call(task, action, state), lambda choice: choice)
        return await scheduler.inline(copy_context(), body)
    finally:
        config["callbacks"] = callbacks


def _by_name(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind_partial(*args, **kwargs).arguments)
    except (TypeError, ValueError):  # the call itself will say what is wrong
        return {"args": args, **kwargs}


def _process(function: Any, value: Any) -> Any:
    if not function:
        return value
    try:
        return function(value)
    except Exception:
        logger.exception("A trace policy failed, so the value is traced as it is.")
        return value
