"""What a project's code finds around it outside a node: a config, the store, and worker threads.

Sync code that calls its own server holds an OS thread until it has the reply. If the work for that
reply needed a thread of the same small pool, enough callers at once would hang the process.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any

import anyio.to_thread

from surestep._langchain.bases import var_child_runnable_config
from surestep._langchain.context import RUNTIME
from surestep._runs.records import Json
from surestep._scheduling.threads import Job, ThreadPool
from surestep.runtime import Runtime

_THREADS_EACH = 32
"""The most that asyncio's own executor ever has."""
_own_pool: ContextVar[ThreadPool] = ContextVar("own_pool")


@contextmanager
def ambient_config(store: Any, config: Json | None = None) -> Iterator[None]:
    """Make `get_config` and `get_store` work."""
    config = config or {"configurable": {}}
    whole: Any = config | {"configurable": config["configurable"] | {RUNTIME: Runtime(store=store)}}
    token = var_child_runnable_config.set(whole)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


@contextmanager
def own_threads() -> Iterator[None]:
    """Give a run or a request its own threads for ``asyncio.to_thread`` and the like."""
    token = _own_pool.set(ThreadPool(_THREADS_EACH))
    try:
        yield
    finally:
        _own_pool.reset(token)


def unshare_thread_pools() -> None:
    asyncio.get_running_loop().set_default_executor(_Executor())
    # anyio has one limiter for the whole event loop, so that limit can only be lifted.
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf


class _Executor(ThreadPoolExecutor):
    """Uses the caller's own pool, if it has one. asyncio takes only this class of executor."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (pool := _own_pool.get(None)) is None:
            return super().submit(work, *args, **kwargs)
        future: Future[Any] = Future()

        def call() -> Any:
            return work(*args, **kwargs) if future.set_running_or_notify_cancel() else None

        def report(job: Job) -> None:
            if job.error is not None:
                future.set_exception(job.error)
            elif not future.cancelled():
                future.set_result(job.result)

        pool.submit(Job(Context(), call, (), report))
        return future
