"""Reports runs, nodes and routers to LangChain's callbacks, and so to LangSmith."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.globals import get_debug
from langchain_core.runnables import config as configs
from langchain_core.tracers import context as tracing

from surestep._langchain.listeners import StreamListener, handlers_in
from surestep._spans import Span, Work
from surestep.callbacks import GraphCallbackHandler


class CallbackTracer:
    def listens(self, config: dict[str, Any]) -> bool:
        callbacks = config.get("callbacks")
        if callbacks and not all(type(h) is StreamListener for h in handlers_in(callbacks)):
            return True
        for hook in tracing._configure_hooks:  # collect_runs(), get_openai_callback() and so on
            if hook[0].get() is not None:
                return True
        return bool(get_debug() or tracing._tracing_v2_is_enabled())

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
        started = manager.on_chain_start(None, work.input, name=work.name, run_id=work.run_id)
        span = _ChainSpan(await started if work.on_asyncio else started, work)
        config["callbacks"] = span.run.get_child(None if work.kind == "graph" else "seq:step:1")
        return span


class _ChainSpan(Span):
    def __init__(self, run: Any, work: Work) -> None:
        self.run = run
        self._work = work

    async def _do(self, result: Any) -> None:
        if self._work.on_asyncio:
            await result

    async def end(self, output: Any) -> None:
        if self._work.on_asyncio and self._work.kind == "node":
            # This is how astream_events learns of a node's output as a chunk.
            for handler in self.run.handlers:
                if tap := getattr(handler, "tap_output_aiter", None):
                    async for _ in tap(self.run.run_id, _once(output)):
                        pass
        await self._do(self.run.on_chain_end(output))

    async def fail(self, error: BaseException) -> None:
        await self._do(self.run.on_chain_error(error))

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        handlers: Any = [h for h in self.run.handlers if isinstance(h, GraphCallbackHandler)]
        if handlers:
            handle = ahandle_event if self._work.on_asyncio else handle_event
            await self._do(handle(handlers, method, None, event(self.run.run_id)))


async def _once(item: Any) -> AsyncIterator[Any]:
    yield item
