"""Calls LangChain's tools and Runnables from sync code, asyncio or trio.

Where a function takes ``blocking``, it never suspends if that is set, so `drive` can run it.
langchain-core's async methods work on asyncio alone, so on trio its sync ones run in a thread.
"""

from __future__ import annotations

import asyncio
from functools import partial, wraps
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool

from surestep.nodes import RunnableCallable, in_thread

_STOCK = {
    getattr(kind, method)
    for kind in (BaseTool, StructuredTool, Tool)
    for method in ("ainvoke", "arun", "_arun")
}


async def invoke(
    runnable: Runnable[Any, Any], input: Any, config: RunnableConfig, *, blocking: bool
) -> Any:
    if blocking:
        return runnable.invoke(input, config)
    if isinstance(runnable, RunnableCallable):
        awaitable = runnable.afunc is not None
    else:
        awaitable = _on_asyncio() and not _is_sync_tool(runnable)
    if awaitable:
        return await runnable.ainvoke(input, config)
    if isinstance(runnable, StructuredTool | Tool) and runnable.coroutine:
        runnable = _calling_back(runnable)
    return await in_thread(runnable.invoke, input, config)


def _on_asyncio() -> bool:
    return asyncio._get_running_loop() is not None


def _is_sync_tool(runnable: Any) -> bool:
    """Tell whether ``ainvoke`` would only start a thread, which it abandons if cancelled."""
    kind = type(runnable)
    return (
        issubclass(kind, BaseTool)
        and not getattr(runnable, "coroutine", None)
        and {kind.ainvoke, kind.arun, kind._arun} <= _STOCK
    )


def _calling_back(tool: StructuredTool | Tool) -> BaseTool:
    """Return a copy of an async tool that, invoked in a thread, runs on the present loop."""
    import anyio.from_thread
    import anyio.lowlevel

    coroutine: Any = tool.coroutine
    token = anyio.lowlevel.current_token()

    @wraps(coroutine)
    def func(*args: Any, **kwargs: Any) -> Any:
        return anyio.from_thread.run(partial(coroutine, *args, **kwargs), token=token)

    return tool.model_copy(update={"func": func})
