"""Performs one attempt of a task: its node, and then its routers."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from surestep._context import current_task
from surestep._core.action import Action
from surestep._core.harmless import is_harmless
from surestep._core.outcome import Outcome, read_result, route
from surestep._core.step import preview
from surestep._engine.caching import cached
from surestep._engine.task import Task
from surestep._engine.tracing import close_spans, open_task_spans, traced_call, traced_output
from surestep._langchain.bases import Runnable
from surestep._langchain.runnables import action_of_runnable
from surestep._scheduling import BLOCKING, Scheduler, drive
from surestep.errors import ParentCommand


async def perform(task: Task, scheduler: Scheduler) -> None:
    """Set ``task.outcome``, or raise. Must be called in a context of the task's own."""
    node, run = task.node, task.run
    if node.blocking and scheduler.is_async and not run.tracers:
        # The outcome is set in the thread, so it is kept even if we are cancelled meanwhile.
        return await scheduler.to_thread(_perform_here, task, lane=run.lane)
    current_task.set(task)
    task.scheduler = scheduler
    arg = task.input()
    spans = await open_task_spans(task, arg) if run.tracers else ()
    try:
        for tap in run.taps:
            tap.enter(task, arg)
        outcome = await (_produce(task, arg) if run.cache is None else cached(task, arg, _produce))
        if node.routers and not outcome.handed_up:
            await ask_routers(task, outcome)
    except BaseException as error:
        if spans:
            await close_spans(scheduler, spans, None, error)
        raise
    finally:
        task.finished = True
        for tap in run.taps:
            tap.leave(task)
    task.outcome = outcome
    if spans:
        await close_spans(scheduler, spans, traced_output(task), None)


async def ask_routers(task: Task, outcome: Outcome) -> None:
    node, run = task.node, task.run
    # After a retry or at an exit the step's values are needed again, so must stay whole.
    values = preview(run.topology, run.state, outcome, run.alone and not node.guarded)
    for router in node.routers:
        state = router.view.read(values, run.stop - task.step)
        extra = router.untyped and type(state) is dict and outcome.returned
        if extra and not extra.keys() <= state.keys():
            state = extra | state
        choice = await (_call_traced if run.tracers else call)(task, router.action, state)
        outcome.goto += route(run.topology, node, router, choice)


def _perform_here(task: Task) -> None:
    drive(perform(task, BLOCKING))


async def _produce(task: Task, arg: Any) -> Outcome:
    node, run = task.node, task.run
    action = node.action
    try:
        if action.graph is not None:
            return await run.run_subgraph(task, arg)
        try:
            result = await (_call_traced if run.tracers else call)(task, action, arg)
            if type(result) is not dict and not node.read and isinstance(result, Runnable):
                result = await call(task, action_of_runnable(result, node.name), arg)
        except BaseException as error:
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
        if run.taps or run.tracers:
            task.result = result
    outcome: Outcome = (node.read or read_result)(run.topology, node, result)
    if task.sent:
        outcome.writes[:0] = task.sent
    return outcome


def _call_traced(task: Task, action: Action, arg: Any) -> Awaitable[Any]:
    return traced_call(task, action, arg, call) if action.span else call(task, action, arg)


def call(task: Task, action: Action, arg: Any) -> Awaitable[Any]:
    """Call a user's function in the way that suits the task's scheduler."""
    if not (action.afunc and task.scheduler.is_async):
        return _call_sync(task, action, arg)
    if action.awants or action.spreads:
        return _bind(task, action, action.afunc, action.awants, arg)()
    return action.afunc(arg)


async def _call_sync(task: Task, action: Action, arg: Any) -> Any:
    scheduler = task.scheduler
    func = action.func
    if func is None:
        raise TypeError(
            f'No synchronous function provided to "{action.name}": it is async. '
            "Run the graph with ainvoke or astream."
        )
    if scheduler.is_async and not action.harmless:
        if action.harmless is None:
            action.harmless = not action.wants and is_harmless(func)
        if not action.harmless:
            bound = _bind(task, action, func, action.wants, arg)
            return await scheduler.to_thread(bound, lane=task.run.lane)
    if action.wants or action.spreads:
        return _bind(task, action, func, action.wants, arg)()
    return func(arg)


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
