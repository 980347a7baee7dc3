"""Performs one attempt of a task: its node, and then its routers."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from surestep._core.action import Action
from surestep._core.outcome import Outcome, read_result, route
from surestep._core.step import preview
from surestep._engine.tasks.attempt import Attempt, Watchdog
from surestep._engine.tasks.caching import cached
from surestep._engine.tasks.task import Task
from surestep._engine.tasks.tracing import close_spans, open_task_spans, traced_call
from surestep._langchain.bases import Runnable, var_child_runnable_config
from surestep._langchain.context import LazyConfig, current_attempt
from surestep._langchain.runnables import action_of_runnable
from surestep._scheduling import BLOCKING, Scheduler, Semaphore, current_scheduler, drive
from surestep.errors import ParentCommand


async def perform(task: Task, scheduler: Scheduler, watchdog: Watchdog | None = None) -> None:
    """Set ``task.outcome``, or raise. Each attempt needs its own `contextvars` context."""
    node, scope = task.node, task.scope
    if node.passive:  # The node runs no code, so it needs no context, worker, span or cache.
        task.outcome = read_result(scope.topology, node, task.input())
        return
    if node.blocking and scheduler.is_async and not scope.tracers:
        # The outcome is set in the thread, so it is kept even if we are cancelled meanwhile.
        return await scheduler.to_thread(_perform_here, task, pool=task.pool)
    attempt = Attempt(task, scheduler)
    if watchdog:
        attempt.watchdog = watchdog
    enter(attempt)
    arg = task.input()
    spans = await open_task_spans(attempt, arg) if scope.tracers else ()
    audience = scope.audience
    taps = audience.taps if audience and not task.quiet else ()
    try:
        for tap in taps:
            tap.enter(task.ns, audience.path, arg)  # type: ignore[union-attr]
        if scope.resources.cache is None:
            outcome = await _run_node(attempt, arg)
        else:
            outcome = await cached(attempt, arg, _run_node)
        if node.routers and not outcome.handed_up:
            await ask_routers(attempt, outcome)
    except BaseException as error:
        if attempt.returned and scope.journal and not isinstance(error, Exception | GeneratorExit):
            # If this fails, the node runs again and raises the error then.
            with suppress(Exception):
                await scheduler.shield(_conclude, attempt, attempt.returned[0])
        if spans:
            await close_spans(scheduler, spans, None, error)
        raise
    finally:
        attempt.finished = True
        for tap in taps:
            tap.leave(task.ns)
    task.outcome = outcome
    if attempt.used_answers:
        task.step.resumption.spent.update(attempt.used_answers)
    if spans:
        await close_spans(scheduler, spans, attempt.result, None)


def _perform_here(task: Task) -> None:
    drive(perform(task, BLOCKING))


def enter(attempt: Attempt) -> None:
    """Make this the running attempt, for the rest of the present context."""
    current_attempt.set(attempt)
    config = LazyConfig()
    config.attempt = attempt
    var_child_runnable_config.set(config)  # type: ignore[arg-type]


async def _run_node(attempt: Attempt, arg: Any) -> Outcome:
    task, scope = attempt.task, attempt.scope
    node = task.node
    try:
        if node.action.graph is not None:
            return await scope.run_subgraph(task, arg)
        if scope.journal:
            # A sync run may be inside an async task, as in a notebook, and its calls see that task.
            scheduler = attempt.scheduler if attempt.scheduler.is_async else current_scheduler()
            attempt.home = id(scheduler.caller())
        try:
            result, pending = _call(attempt, node.action, arg)
            if pending:
                result = await pending
            if type(result) is not dict and not node.read and isinstance(result, Runnable):
                result = await _result(attempt, action_of_runnable(result, node.name), arg)
        except BaseException as error:
            if attempt.has_numbers and isinstance(error, Exception):
                await _let_approved_subgraphs_finish(attempt)
            if attempt.calls:
                await attempt.calls.close(error)
            raise
        if attempt.calls:
            await attempt.calls.close(None)
    except ParentCommand as handed_up:
        if task.caller:
            raise
        result = list(handed_up.args)
    else:
        if scope.tracers or scope.audience:
            attempt.result = result
    return _read(attempt, result)


async def _let_approved_subgraphs_finish(attempt: Attempt) -> None:
    """Wait for approved subgraphs, which may still be acting when another subgraph pauses."""
    if attempt.task.step.resumption.progress.answers:
        for closed in [*attempt.numbers.running]:
            await Semaphore.acquire(attempt.scheduler, closed)


def _read(attempt: Attempt, result: Any) -> Outcome:
    if attempt.has_numbers:
        attempt.numbers.finish()
    outcome: Outcome = (attempt.task.node.read or read_result)(
        attempt.scope.topology, attempt.task.node, result
    )
    if attempt.early_writes:
        outcome.writes[:0] = attempt.early_writes
    return outcome


async def _conclude(attempt: Attempt, result: Any) -> None:
    """Keep the result of a sync node that finished in its worker thread despite a cancellation."""
    outcome = _read(attempt, result)
    if attempt.task.node.routers and not outcome.handed_up:
        await ask_routers(attempt, outcome)
    attempt.task.outcome = outcome


async def ask_routers(attempt: Attempt, outcome: Outcome) -> None:
    node, step, topology = attempt.task.node, attempt.task.step, attempt.scope.topology
    # A retry needs the step's values again, so no reducer may change them in place.
    values = preview(topology, step.state, outcome, step.alone and not node.guarded)
    for router in node.routers:
        state = router.view.read(values, step.remaining)
        extra = router.untyped and type(state) is dict and outcome.returned
        if extra and not state.keys() >= extra.keys():
            state = extra | state
        choice, pending = _call(attempt, router.action, state)
        if pending:
            choice = await pending
        if type(choice) is not str and isinstance(choice, Runnable):
            choice = await _result(attempt, action_of_runnable(choice, router.action.name), state)
        outcome.goto += route(topology, node, router, choice)


def _call(
    attempt: Attempt, action: Action, arg: Any, in_span: bool = False
) -> tuple[Any, Awaitable[Any] | None]:
    """Call a user's function in the way that suits the task's scheduler.

    Return the result and None, or else None and an awaitable. Most calls are over at once.
    """
    if action.span and attempt.scope.tracers and not in_span:
        return None, traced_call(attempt, action, arg, partial(_result, attempt, action, arg))
    scheduler, func = attempt.scheduler, action.func
    if action.afunc and scheduler.is_async:
        if action.awants or action.spreads:
            return None, _bind(attempt, action, action.afunc, action.awants, arg)()
        return None, action.afunc(arg)
    if func is None:
        raise TypeError(
            f'No synchronous function provided to "{action.name}": it is async. '
            "Run the graph with ainvoke or astream."
        )
    if scheduler.is_async and not (action.cannot_block and action.cannot_block(arg)):
        bound = _bind(attempt, action, func, action.wants, arg)
        if action is attempt.task.node.action:
            bound = partial(_keeping_result, attempt, bound)
        return None, scheduler.to_thread(bound, pool=attempt.task.pool)
    if action.wants or action.spreads:
        return _bind(attempt, action, func, action.wants, arg)(), None
    return func(arg), None


def _keeping_result(attempt: Attempt, call: Callable[[], Any]) -> Any:
    attempt.home = id(current_scheduler().caller())
    result = call()
    # A cancellation also ends the node's calls, so the result may be incomplete.
    if not attempt.calls:
        attempt.returned = (result,)
    return result


async def _result(attempt: Attempt, action: Action, arg: Any) -> Any:
    result, pending = _call(attempt, action, arg, in_span=True)
    return await pending if pending else result


def _bind(
    attempt: Attempt, action: Action, function: Callable[..., Any], wants: Any, arg: Any
) -> Callable[[], Awaitable[Any]]:
    if not action.spreads:
        return partial(function, arg, **attempt.arguments(wants))
    args, kwargs = arg
    if wants:
        given = inspect.signature(function).bind_partial(*args, **kwargs).arguments
        kwargs = kwargs | attempt.arguments([name for name in wants if name not in given])
    return partial(function, *args, **kwargs)
