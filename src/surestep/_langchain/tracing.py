"""Reports runs, nodes and routers to LangChain's callbacks, and so to the tracers among them."""

from __future__ import annotations

import copy
import os
from collections.abc import AsyncIterator, Callable, Iterator
from types import FunctionType
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.callbacks import manager as managers
from langchain_core.globals import get_debug
from langchain_core.runnables import config as configs
from langchain_core.tracers import context as tracing
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langchain_core.tracers.langchain import LangChainTracer
from langchain_core.tracers.log_stream import LogStreamCallbackHandler
from langsmith.run_helpers import _set_tracing_context

from surestep._langchain.listeners import StreamListener, handlers_in
from surestep._spans import Span, Work
from surestep.callbacks import GraphCallbackHandler

# The tracers of these packages (Langfuse and OpenLLMetry) do not derive from LangChain's.
_TRACING_PACKAGES = ("langfuse.", "opentelemetry.")


class CallbackTracer:
    def listens(self, config: dict[str, Any]) -> bool:
        callbacks = config.get("callbacks")
        if _may_add_handlers():
            callbacks = CallbackManager.configure(callbacks)
        return any(type(handler) is not StreamListener for handler in handlers_in(callbacks))

    async def start(self, work: Work) -> Span:
        config: Any = work.config
        manager: Any
        if work.on_asyncio:
            manager = configs.get_async_callback_manager_for_config(config)
        else:
            manager = configs.get_callback_manager_for_config(config)
        manager.add_tags(list(work.tags), inherit=False)
        if "ls_integration" not in manager.metadata:
            manager.add_metadata({"ls_integration": "langgraph"})
        run_id = work.run_id
        for audience, input in _audiences(manager, work, work.input, work.recorded_input):
            run = audience.on_chain_start(None, input, name=work.name, run_id=run_id)
            run = await run if work.on_asyncio else run
            run_id = run.run_id
        run.handlers = manager.handlers
        config["callbacks"] = run.get_child(None if work.kind == "graph" else "seq:step:1")
        return _ChainSpan(run, work)


def _may_add_handlers() -> bool:
    """Whether langchain-core could add a handler of its own accord.

    Having it configure a manager would tell, but adds a third to a short run. It adds none while
    its functions are unpatched, none of its hooks is set, and debugging and LangSmith are off.
    """
    for function in (
        managers._configure,
        CallbackManager.__init__,
        AsyncCallbackManager.__init__,
        getattr(CallbackManager.configure, "__func__", None),
    ):
        # A patch may copy the name of the function that it wraps, but not its globals.
        if type(function) is not FunctionType:
            return True
        if function.__globals__.get("__package__") != "langchain_core.callbacks":
            return True
    for variable, _, _, switch in tracing._configure_hooks:
        if variable.get() is not None or (switch and switch in os.environ):
            return True
    return bool(get_debug() or tracing._tracing_v2_is_enabled())


def _audiences(
    manager: Any, work: Work, real: Any, recorded: Callable[[], Any]
) -> Iterator[tuple[Any, Any]]:
    """Split a manager by what its handlers are to be told: only tracers heed a `TracePolicy`."""
    tracers = [h for h in manager.handlers if _is_tracer(h)] if work.policy else []
    if not tracers or (value := recorded()) is real:
        yield manager, real
        return
    others = [handler for handler in manager.handlers if handler not in tracers]
    for handlers, told in ((tracers, value), (others, real)):
        if handlers:
            audience = copy.copy(manager)
            audience.handlers = handlers
            yield audience, told


def _is_tracer(handler: Any) -> bool:
    if isinstance(handler, BaseTracer | AsyncBaseTracer):
        return not isinstance(handler, LogStreamCallbackHandler)  # That one feeds astream_log.
    return any(kind.__module__.startswith(_TRACING_PACKAGES) for kind in type(handler).__mro__)


class _ChainSpan(Span):
    def __init__(self, run: Any, work: Work) -> None:
        self._run = run
        self._work = work

    async def _finish(self, call: Any) -> None:
        if self._work.on_asyncio:
            await call

    def enter(self) -> None:
        # This is what LangSmith's get_current_run_tree() returns inside a node.
        for handler in self._run.handlers if self._work.kind != "graph" else ():
            if isinstance(handler, LangChainTracer):
                _set_tracing_context({"parent": handler.run_map.get(str(self._run.run_id))})

    async def end(self, output: Any) -> None:
        run, work = self._run, self._work
        if work.on_asyncio and work.kind == "node":
            # This is how astream_events learns of a node's output as a chunk.
            for handler in run.handlers:
                if tap := getattr(handler, "tap_output_aiter", None):
                    async for _ in tap(run.run_id, _once(output)):
                        pass
        for audience, told in _audiences(run, work, output, lambda: work.recorded_output(output)):
            await self._finish(audience.on_chain_end(told))

    async def fail(self, error: BaseException) -> None:
        await self._finish(self._run.on_chain_error(error))

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        handlers: Any = [h for h in self._run.handlers if isinstance(h, GraphCallbackHandler)]
        if handlers:
            handle = managers.ahandle_event if self._work.on_asyncio else managers.handle_event
            await self._finish(handle(handlers, method, None, event(self._run.run_id)))


async def _once(item: Any) -> AsyncIterator[Any]:
    yield item
