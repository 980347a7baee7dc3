"""Calls LangChain's tools and Runnables from sync code, asyncio or trio.

With ``blocking`` set, a function here never suspends, so `drive` can run it.
langchain-core's async methods work on asyncio alone, so on trio its sync methods run in a thread.
"""

from __future__ import annotations

from functools import partial, wraps
from typing import Any

import anyio.from_thread
import anyio.to_thread
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool

from surestep._scheduling import current_scheduler
from surestep.nodes import RunnableCallable, in_thread

_STOCK = {
    getattr(kind, method)
    for kind in (BaseTool, StructuredTool, Tool)
    for method in ("ainvoke", "arun", "_arun")
}


async def invoke(
    runnable: Runnable[Any, Any],
    input: Any,
    config: RunnableConfig,
    *,
    blocking: bool,
    node: object = None,
) -> Any:
    if blocking:
        return runnable.invoke(input, config)
    if isinstance(runnable, RunnableCallable):
        awaitable = runnable.afunc is not None
    else:
        awaitable = current_scheduler().is_asyncio and not _is_sync_tool(runnable)
    if awaitable:
        return await runnable.ainvoke(input, config)
    if isinstance(runnable, StructuredTool | Tool) and runnable.coroutine:
        return await _invoke_on_trio(runnable, input, config)
    return await in_thread(runnable.invoke, input, config, node=node)


def _is_sync_tool(runnable: Any) -> bool:
    """Tell whether ``ainvoke`` would only start a thread, which it abandons if cancelled."""
    kind = type(runnable)
    return (
        issubclass(kind, BaseTool)
        and not getattr(runnable, "coroutine", None)
        and {kind.ainvoke, kind.arun, kind._arun} <= _STOCK
    )


async def _invoke_on_trio(tool: StructuredTool | Tool, input: Any, config: RunnableConfig) -> Any:
    """Run an async tool's own code in this task, and langchain-core's part in a thread."""
    coroutine: Any = tool.coroutine

    @wraps(coroutine)
    def func(*args: Any, **kwargs: Any) -> Any:
        return anyio.from_thread.run(partial(coroutine, *args, **kwargs))

    calling_back = tool.model_copy(update={"func": func})
    # With a shared limit, tools that wait for other tools could take every thread.
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(calling_back.invoke, input, config, limiter=limiter)
