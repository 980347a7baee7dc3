"""Opens and closes spans, for runs that some tracer listens to."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import Any

from surestep._core.action import Action
from surestep._engine.spans import Span, Tracer, Work, tracers
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.task import Scope
from surestep._langchain.bases import INSTALLED, var_child_runnable_config
from surestep._scheduling import Scheduler
from surestep.callbacks import GraphInterruptEvent, GraphResumeEvent
from surestep.constants import START, TAG_HIDDEN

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
            await (span.end(output) if error is None else span.fail(error))

    if spans and error and not isinstance(error, Exception):
        await scheduler.shield(close)
    else:
        await close()


class GraphSpans:
    """The spans of a whole run."""

    error: BaseException | None = None
    _spans: Sequence[Span] = ()

    def __init__(self, name: str, id: Any) -> None:
        self._name, self._id = name, id

    async def open(self, scope: Scope, scheduler: Scheduler, input: Any) -> None:
        work = Work("graph", self._name, input, scope.config, (), self._id, scheduler.is_asyncio)
        self._spans = await open_spans(scope.tracers, work)
        for span in self._spans:
            scope.variables.run(span.enter)

    async def announce_resume(self, scope: Scope, status: str) -> None:
        await self._announce("on_resume", GraphResumeEvent, scope, status)

    async def announce_pause(self, scope: Scope, status: str, interrupts: Sequence[Any]) -> None:
        await self._announce("on_interrupt", GraphInterruptEvent, scope, status, tuple(interrupts))

    async def _announce(
        self, method: str, event: Any, scope: Scope, status: str, *more: Any
    ) -> None:
        checkpoint_id = scope.journal.id if scope.journal else scope.unsaved_id
        path = tuple(scope.ns.split("|")) if scope.ns else ()
        for span in self._spans:
            await span.announce(method, lambda id: event(id, status, checkpoint_id, path, *more))

    async def close(self, scheduler: Scheduler, output: Any) -> None:
        spans, self._spans = self._spans, ()
        await close_spans(scheduler, spans, output, self.error)


async def open_task_spans(attempt: Attempt, arg: Any) -> Sequence[Span]:
    task, node = attempt.task, attempt.task.node
    if task.quiet:
        return ()
    var_child_runnable_config.set(attempt.config)  # type: ignore[arg-type]
    shown = _by_name(node.action.source, *arg) if node.action.spreads else arg
    kind: Any = "task" if task.caller else "node"
    return await _open_here(attempt, kind, node.name, shown, [f"graph:step:{task.step.number}"])


async def traced_call(
    attempt: Attempt, action: Action, state: Any, call: Callable[[], Awaitable[Any]]
) -> Any:
    """Make a call within its own span, nested in the task's span."""
    result = None

    async def trace() -> None:
        nonlocal result
        spans = await _open_here(attempt, "router", str(action.span), state, [])
        try:
            result = await call()
        except BaseException as error:
            await close_spans(attempt.scheduler, spans, None, error)
            raise
        await close_spans(attempt.scheduler, spans, result, None)

    callbacks = attempt.config.get("callbacks")
    try:
        await attempt.scheduler.inline(copy_context(), trace())
    finally:
        attempt.config["callbacks"] = callbacks
    return result


async def _open_here(
    attempt: Attempt, kind: Any, name: str, input: Any, tags: list[str]
) -> list[Span]:
    task = attempt.task
    if task.node.name == START:
        tags.append(TAG_HIDDEN)
    on_asyncio, policy = attempt.scheduler.is_asyncio, task.node.trace_policy
    work = Work(kind, name, input, attempt.config, tags, on_asyncio=on_asyncio, policy=policy)
    spans = await open_spans(task.scope.tracers, work)
    for span in spans:
        span.enter()
    return spans


def _by_name(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind_partial(*args, **kwargs).arguments)
    except (TypeError, ValueError):  # The call itself will raise a better error.
        return {"args": args, **kwargs}
