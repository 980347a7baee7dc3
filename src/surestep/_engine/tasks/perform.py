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
from surestep._engine.tasks.caching import cached
from surestep._engine.tasks.task import Task
from surestep._engine.tasks.tracing import close_spans, open_task_spans, traced_call
from surestep._langchain.bases import Runnable, var_child_runnable_config
from surestep._langchain.context import LazyConfig, current_task
from surestep._langchain.runnables import action_of_runnable
from surestep._scheduling import BLOCKING, Scheduler, Semaphore, drive
from surestep.errors import ParentCommand


async def perform(task: Task, scheduler: Scheduler) -> None:
    """Set ``task.outcome``, or raise. Must be called in a context of the task's own."""
    node, scope = task.node, task.scope
    if node.passive:  # It runs no code, so needs no context, thread, span or cache.
        task.outcome = read_result(scope.topology, node, task.input())
        return
    if node.blocking and scheduler.is_async and not scope.tracers:
        # The outcome is set in the thread, so it is kept even if we are cancelled meanwhile.
        return await scheduler.to_thread(_perform_here, task, pool=task.pool)
    enter(task, scheduler)
    arg = task.input()
    spans = await open_task_spans(task, arg) if scope.tracers else ()
    audience = scope.audience
    taps = audience.taps if audience and not task.quiet else ()
    try:
        for tap in taps:
            tap.enter(task.ns, audience.path, arg)  # type: ignore[union-attr]
        if scope.cache is None:
            outcome = await _run_node(task, arg)
        else:
            outcome = await cached(task, arg, _run_node)
        if node.routers and not outcome.handed_up:
            await ask_routers(task, outcome)
    except BaseException as error:
        if task.returned and scope.journal and not isinstance(error, Exception | GeneratorExit):
            with suppress(Exception):  # The node then runs again, and the error comes out there.
                await scheduler.shield(_conclude, task, task.returned[0])
        if spans:
            await close_spans(scheduler, spans, None, error)
        raise
    finally:
        task.finished = True
        for tap in taps:
            tap.leave(task.ns)
    task.outcome = outcome
    if spans:
        await close_spans(scheduler, spans, task.result, None)


def enter(task: Task, scheduler: Scheduler) -> None:
    """Make this the running task, for the rest of the present context."""
    task.scheduler = scheduler
    current_task.set(task)
    config = LazyConfig()
    config.task = task
    var_child_runnable_config.set(config)  # type: ignore[arg-type]


def _perform_here(task: Task) -> None:
    drive(perform(task, BLOCKING))


async def _run_node(task: Task, arg: Any) -> Outcome:
    node, scope = task.node, task.scope
    try:
        if node.action.graph is not None:
            return await scope.run_subgraph(task, arg)
        if scope.journal:
            task.home = id(task.scheduler.caller())
        try:
            result, pending = _call(task, node.action, arg)
            if pending:
                result = await pending
            if type(result) is not dict and not node.read and isinstance(result, Runnable):
                result = await _result(task, action_of_runnable(result, node.name), arg)
        except BaseException as error:
            if task.subgraphs and isinstance(error, Exception):
                await _let_approved_subgraphs_finish(task)
            if task.calls:
                await task.calls.close(error)
            raise
        if task.calls:
            await task.calls.close(None)
    except ParentCommand as handed_up:
        if task.caller:
            raise
        result = list(handed_up.args)
    else:
        if scope.tracers or scope.audience:
            task.result = result
    return _read(task, result)


async def _let_approved_subgraphs_finish(task: Task) -> None:
    """A node that gathers subgraphs ends with the first that pauses, while others may be acting."""
    if task.step.resumption.progress.answers:
        for closed in task.subgraphs:
            await Semaphore.acquire(task.scheduler, closed)


def _read(task: Task, result: Any) -> Outcome:
    if task.numberings:  # The node may have caught the error.
        task.check_numbers()
    outcome: Outcome = (task.node.read or read_result)(task.scope.topology, task.node, result)
    if task.early_writes:
        outcome.writes[:0] = task.early_writes
    return outcome


async def _conclude(task: Task, result: Any) -> None:
    """Keep the result of a sync node that was cancelled, and so waited for, in its thread."""
    outcome = _read(task, result)
    if task.node.routers and not outcome.handed_up:
        await ask_routers(task, outcome)
    task.outcome = outcome


async def ask_routers(task: Task, outcome: Outcome) -> None:
    node, step, topology = task.node, task.step, task.scope.topology
    # After a retry the step's values are needed again, so they must stay whole.
    values = preview(topology, step.state, outcome, step.alone and not node.guarded)
    for router in node.routers:
        state = router.view.read(values, step.remaining)
        extra = router.untyped and type(state) is dict and outcome.returned
        if extra and not state.keys() >= extra.keys():
            state = extra | state
        choice, pending = _call(task, router.action, state)
        if pending:
            choice = await pending
        if type(choice) is not str and isinstance(choice, Runnable):
            choice = await _result(task, action_of_runnable(choice, router.action.name), state)
        outcome.goto += route(topology, node, router, choice)


def _call(
    task: Task, action: Action, arg: Any, in_span: bool = False
) -> tuple[Any, Awaitable[Any] | None]:
    """Call a user's function in the way that suits the task's scheduler.

    Returns its result, or else what to await for that. Most calls are over at once.
    """
    if action.span and task.scope.tracers and not in_span:
        return None, traced_call(task, action, arg, partial(_result, task, action, arg))
    scheduler, func = task.scheduler, action.func
    if action.afunc and scheduler.is_async:
        if action.awants or action.spreads:
            return None, _bind(task, action, action.afunc, action.awants, arg)()
        return None, action.afunc(arg)
    if func is None:
        raise TypeError(
            f'No synchronous function provided to "{action.name}": it is async. '
            "Run the graph with ainvoke or astream."
        )
    if scheduler.is_async and not (action.cannot_block and action.cannot_block(arg)):
        bound = _bind(task, action, func, action.wants, arg)
        if action is task.node.action:
            bound = partial(_keeping_result, task, bound)
        return None, scheduler.to_thread(bound, pool=task.pool)
    if action.wants or action.spreads:
        return _bind(task, action, func, action.wants, arg)(), None
    return func(arg), None


def _keeping_result(task: Task, call: Callable[[], Any]) -> Any:
    task.home = id(BLOCKING.caller())
    result = call()
    if not task.calls:  # A cancellation also ends its calls, which it may not have waited for.
        task.returned = (result,)
    return result


async def _result(task: Task, action: Action, arg: Any) -> Any:
    result, pending = _call(task, action, arg, in_span=True)
    return await pending if pending else result


def _bind(
    task: Task, action: Action, function: Callable[..., Any], wants: Any, arg: Any
) -> Callable[[], Awaitable[Any]]:
    if not action.spreads:
        return partial(function, arg, **task.arguments(wants))
    args, kwargs = arg
    if wants:
        given = inspect.signature(function).bind_partial(*args, **kwargs).arguments
        kwargs = kwargs | task.arguments([name for name in wants if name not in given])
    return partial(function, *args, **kwargs)
