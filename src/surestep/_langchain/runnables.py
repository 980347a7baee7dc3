"""LangChain Runnables as nodes and routers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from surestep._core.action import Action, is_async, name_of, wanted_by
from surestep._langchain.bases import INSTALLED, Runnable, RunnableConfig, var_child_runnable_config
from surestep._langchain.context import RUNTIME, current_attempt, find_running
from surestep.constants import CONF
from surestep.runtime import Runtime

if INSTALLED:
    from langchain_core.runnables import RunnableLambda, ensure_config


class RunnableCallable(Runnable[Any, Any]):
    """A node or router with a sync form, an async form or both, that is also a Runnable.

    A graph calls the functions directly, so each may ask for ``config``, ``runtime`` and the
    other injected parameters. ``kwargs`` are passed to every call. With ``recurse``, a Runnable
    that a function returns is invoked on the same input.
    """

    def __init__(
        self,
        func: Callable[..., Any] | None,
        afunc: Callable[..., Awaitable[Any]] | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        trace: bool = True,
        recurse: bool = True,
        **kwargs: Any,
    ) -> None:
        if func is None and afunc is None:
            raise ValueError("At least one of func or afunc must be provided.")
        if afunc is None and is_async(func):
            func, afunc = None, func
        self.func, self.afunc = func, afunc
        self.name = name or name_of(func or afunc)
        self.tags, self.trace, self.recurse, self.kwargs = tags, trace, recurse, kwargs

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self.func is None:
            raise TypeError(f'No synchronous function provided to "{self.name}". Use ainvoke.')
        with _Called(self, self.func, config, kwargs) as arguments:
            result = self.func(input, **arguments)
        if self.recurse and isinstance(result, Runnable):
            return result.invoke(input, config)
        return result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self.afunc is None:
            import anyio.to_thread

            return await anyio.to_thread.run_sync(lambda: self.invoke(input, config, **kwargs))
        with _Called(self, self.afunc, config, kwargs) as arguments:
            result = await self.afunc(input, **arguments)
        if self.recurse and isinstance(result, Runnable):
            return await result.ainvoke(input, config)
        return result


class _Called:
    """Gives the arguments, and the ambient config, for a call from outside the engine."""

    def __init__(self, owner: RunnableCallable, function: Any, config: Any, kwargs: Any) -> None:
        config = ensure_config(config) if INSTALLED else {CONF: {}, **(config or {})}
        task = find_running()
        runtime = config[CONF].get(RUNTIME) or (task.runtime if task else Runtime())
        values: dict[str, Callable[[], Any]] = {
            "config": lambda: config,
            "runtime": lambda: runtime,
            "store": lambda: runtime.store,
            "writer": lambda: runtime.stream_writer,
            "previous": lambda: runtime.previous,
        }
        injected = {name: values[name]() for name in wanted_by(function) if name in values}
        self._config, self._arguments = config, injected | owner.kwargs | kwargs

    def __enter__(self) -> Any:
        self._token = var_child_runnable_config.set(self._config)
        return self._arguments

    def __exit__(self, *_: object) -> None:
        var_child_runnable_config.reset(self._token)


def action_of_runnable(runnable: Any, name: str) -> Action:
    kind = type(runnable)
    stock = (kind.invoke, kind.ainvoke) == (RunnableCallable.invoke, RunnableCallable.ainvoke)
    if stock and not runnable.kwargs:
        func, afunc = runnable.func, runnable.afunc
        wants, awants = (wanted_by(f) if f else () for f in (func, afunc))
        span = runnable.name if runnable.trace else None
        return Action(name, runnable, func, afunc, wants, awants, span=span)
    # Runnable's own ainvoke would hand a sync function to asyncio's executor, which trio lacks
    # and which does not wait for it when cancelled.
    sync_only = INSTALLED and (
        kind.ainvoke is Runnable.ainvoke
        or (kind is RunnableLambda and not hasattr(runnable, "afunc"))
    )
    return Action(
        name,
        runnable,
        lambda state: runnable.invoke(state, current_attempt.get().config),
        None if sync_only else lambda state: runnable.ainvoke(state, current_attempt.get().config),
    )


def as_runnable(thing: Any) -> Any:
    """Make a Runnable of a dict of Runnables or a generator function, as LangChain does."""
    if not INSTALLED:
        raise TypeError(
            f"Expected a function that returns its result, got {thing!r}. To use a generator "
            "or a dict of functions, install surestep[langchain]."
        )
    from langchain_core.runnables.base import coerce_to_runnable

    return RunnableLambda(thing) if callable(thing) else coerce_to_runnable(thing)
