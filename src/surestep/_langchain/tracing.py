"""Reports runs, nodes and routers to LangChain's callbacks, and so to the tracers among them."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable
from contextvars import copy_context
from functools import partial
from inspect import iscoroutinefunction
from types import FunctionType, MethodType
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.callbacks import manager as managers
from langchain_core.globals import get_debug
from langchain_core.runnables import config as configs
from langchain_core.tracers import context as tracing
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langchain_core.tracers.langchain import LangChainTracer
from langchain_core.tracers.log_stream import LogStreamCallbackHandler
from langsmith.utils import tracing_is_enabled

from surestep._engine.spans import Span, Work
from surestep._langchain.listeners import StreamListener, handlers_in
from surestep._scheduling import current_scheduler
from surestep.callbacks import GraphCallbackHandler

_BASES, _MANAGERS = "langchain_core.callbacks.base", "langchain_core.callbacks.manager"
# The tracers of these packages (Langfuse and OpenLLMetry) do not derive from LangChain's.
_TRACING_PACKAGES = ("langfuse.", "opentelemetry.")
# langchain-core has no public way to show its hooks and patches. If a release renames these two
# private names, every run configures a callback manager, which costs only time.
_CAN_INSPECT = hasattr(managers, "_configure") and hasattr(tracing, "_configure_hooks")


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
        run_id, handlers = work.run_id, manager.handlers
        audiences = _audiences(handlers, "on_chain_start", work, work.input, work.recorded_input)
        for audience, input in audiences:
            manager.handlers = audience
            run = manager.on_chain_start(None, input, name=work.name, run_id=run_id)
            run = await run if work.on_asyncio else run
            run_id = run.run_id
        run.handlers = handlers
        config["callbacks"] = run.get_child(None if work.kind == "graph" else "seq:step:1")
        return _ChainSpan(run, work)


def _may_add_handlers() -> bool:
    """Whether langchain-core could add a handler of its own accord.

    Having it configure a manager would tell, but adds a third to a short run. It adds none while
    its functions are unpatched, none of its hooks is set, and debugging and LangSmith are off.
    """
    if not _CAN_INSPECT:
        return True
    for function in (
        managers._configure,
        CallbackManager.configure,
        CallbackManager.__init__,
        AsyncCallbackManager.__init__,
    ):
        if _home(function) not in (_MANAGERS, _BASES):
            return True
    for variable, _, _, switch in tracing._configure_hooks:
        if variable.get() is not None or (switch and switch in os.environ):
            return True
    return bool(get_debug() or tracing.tracing_v2_callback_var.get() or tracing_is_enabled())


def _home(function: Any) -> str | None:
    """The module in which a function was written. A patch copies its name, but not its globals."""
    if type(function) is MethodType:
        function = function.__func__
    return function.__globals__.get("__name__") if type(function) is FunctionType else None


def _audiences(
    handlers: list[Any], event: str, work: Work, real: Any, recorded: Callable[[], Any]
) -> list[tuple[list[Any], Any]]:
    """Group the handlers by the value that they are told: only tracers heed a `TracePolicy`.

    A handler that has the base class's empty method for the event is left out, because on asyncio
    LangChain would send that call to a thread.
    """
    handlers = [handler for handler in handlers if _home(getattr(handler, event, None)) != _BASES]
    tracers = [handler for handler in handlers if _is_tracer(handler)] if work.policy else []
    if not tracers or (value := recorded()) is real:
        return [(handlers, real)]
    return [(tracers, value), ([handler for handler in handlers if handler not in tracers], real)]


def _unshielded_end(run: Any) -> Any:
    """Return the function inside a run's async ``on_chain_end``, if it needs no shield.

    LangChain starts a task to shield that function from cancellation, which takes three turns of
    the event loop. While all the handlers run inline and none can wait, no cancellation can reach
    the function.
    """
    for handler in run.handlers:
        if not handler.run_inline or iscoroutinefunction(getattr(handler, "on_chain_end", None)):
            return None
    inner = getattr(run.on_chain_end, "__wrapped__", None)
    return inner if _home(run.on_chain_end) == _home(inner) == _MANAGERS else None


def _is_tracer(handler: Any) -> bool:
    bases = type(handler).__mro__
    if BaseTracer in bases or AsyncBaseTracer in bases:
        return LogStreamCallbackHandler not in bases  # That handler feeds astream_log.
    return any(base.__module__.startswith(_TRACING_PACKAGES) for base in bases)


class _ChainSpan(Span):
    def __init__(self, run: Any, work: Work) -> None:
        self._run = run
        self._work = work

    async def _finish(self, call: Any) -> None:
        if self._work.on_asyncio:
            await call

    def enter(self) -> None:
        """Make this span what LangSmith's ``get_current_run_tree()`` returns inside a node."""
        is_traced = any(isinstance(handler, LangChainTracer) for handler in self._run.handlers)
        if is_traced and self._work.kind != "graph":
            # LangChain sets the span in a copy of the context, but the node runs in this context.
            with configs.set_config_context(cast("Any", self._work.config)) as context:
                for variable, value in context.items():
                    if variable is not configs.var_child_runnable_config:
                        variable.set(value)

    async def end(self, output: Any) -> None:
        run, work = self._run, self._work
        if work.on_asyncio and work.kind in ("node", "task"):
            # This is how astream_events gets a node's or task's output as a chunk.
            for handler in run.handlers:
                tap = getattr(handler, "tap_output_aiter", None)
                if tap and type(handler) is not StreamListener:
                    async for _ in tap(run.run_id, _once(output)):
                        pass
        elif work.kind == "task":  # A sync entrypoint may be running under astream_events.
            for handler in run.handlers:
                tap = getattr(handler, "tap_output_iter", None)
                if tap and type(handler) is not StreamListener:
                    list(tap(run.run_id, iter([output])))
        recorded = partial(work.recorded_output, output)
        for audience, told in _audiences(run.handlers, "on_chain_end", work, output, recorded):
            if audience:
                run.handlers = audience
                if work.on_asyncio and (end := _unshielded_end(run)):
                    await current_scheduler().inline(copy_context(), end(run, told))
                else:
                    await self._finish(run.on_chain_end(told))

    async def fail(self, error: BaseException) -> None:
        await self._finish(self._run.on_chain_error(error))

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        handlers: Any = [h for h in self._run.handlers if isinstance(h, GraphCallbackHandler)]
        if handlers:
            handle = managers.ahandle_event if self._work.on_asyncio else managers.handle_event
            await self._finish(handle(handlers, method, None, event(self._run.run_id)))


async def _once(item: Any) -> AsyncIterator[Any]:
    yield item
