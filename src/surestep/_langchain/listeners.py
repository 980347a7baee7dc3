"""Callback handlers that hear models and tools from inside nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol
from uuid import UUID

from surestep._langchain.bases import INSTALLED, BaseCallbackHandler
from surestep.constants import TAG_NOSTREAM
from surestep.errors import GraphDrained, GraphInterrupt


def handlers_in(callbacks: Any) -> Sequence[Any]:
    return getattr(callbacks, "handlers", callbacks) or ()


def join_callbacks(first: Any, second: Any) -> Any:
    """Combine two ``callbacks`` values, each a list or a manager, without repeating a handler."""
    if not first or not second:
        return first or second
    if isinstance(second, list | tuple):
        first, second = second, first
    if isinstance(second, list | tuple):
        return [*second, *(handler for handler in first if handler not in second)]
    manager = second.copy()
    for handler in handlers_in(first):
        manager.add_handler(handler, inherit=True)
    return manager


def add_listener(config: dict[str, Any], listener: BaseCallbackHandler) -> None:
    """Add to the config's callbacks, as a manager: LangChain repeats the handlers of lists."""
    if INSTALLED:
        from langchain_core.callbacks.base import BaseCallbackManager

        tags = list(config.get("tags", ()))
        manager = BaseCallbackManager([listener], [listener], tags=tags, inheritable_tags=tags[:])
        config["callbacks"] = join_callbacks(manager, config.get("callbacks"))


class Sink(Protocol):
    def origin(self, task_ns: str | None) -> Any:
        """Return the path of the task with this namespace, if the stream wants its events."""

    def message(self, path: Any, message: Any, metadata: dict[str, Any], *, once: bool) -> None: ...

    def tool(self, path: Any, event: dict[str, Any]) -> None: ...


class StreamListener(BaseCallbackHandler):
    """Feeds the ``messages`` and ``tools`` modes of one stream."""

    run_inline = True  # This keeps tokens in order, and saves a trip to a thread for each.
    ignore_chain = True

    def __init__(self, sink: Sink, *, messages: bool, tools: bool) -> None:
        self._sink = sink
        self._messages, self._tools = messages, tools
        self._open: dict[UUID, tuple[Any, Any]] = {}
        if messages:
            # A model streams, even under `invoke`, when a handler has these two.
            self.tap_output_aiter = self.tap_output_iter = lambda run_id, output: output

    def _origin(self, metadata: Any, tags: Any) -> Any:
        if metadata and TAG_NOSTREAM not in (tags or ()):
            return self._sink.origin(metadata.get("langgraph_checkpoint_ns"))
        return None

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any
    ) -> None:
        metadata: Any = details.get("metadata")
        tags = details.get("tags") or ()
        if self._messages and (path := self._origin(metadata, tags)) is not None:
            if tags := [tag for tag in tags if not tag.startswith("seq:step")]:
                metadata = {**metadata, "tags": tags}
            self._open[run_id] = path, metadata

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if (source := self._open.get(run_id)) and hasattr(chunk, "message"):
            self._sink.message(source[0], chunk.message, source[1], once=False)

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if (source := self._open.pop(run_id, None)) and any(response.generations[:1]):
            self._sink.message(source[0], response.generations[0][0].message, source[1], once=True)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._open.pop(run_id, None)

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        path = self._origin(details.get("metadata"), details.get("tags"))
        if self._tools and path is not None:
            call = details.get("tool_call_id") or str(run_id)
            self._open[run_id] = path, call
            name = (serialized or {}).get("name") or details.get("name")
            event = {"event": "tool-started", "tool_call_id": call, "tool_name": name}
            if details.get("inputs") is not None:
                event["input"] = details["inputs"]
            self._sink.tool(path, event)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if source := self._open.pop(run_id, None):
            event = {"event": "tool-finished", "tool_call_id": source[1], "output": output}
            self._sink.tool(source[0], event)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        source = self._open.pop(run_id, None)
        if source and not isinstance(error, GraphInterrupt | GraphDrained):
            event = {"event": "tool-error", "tool_call_id": source[1], "message": str(error)}
            self._sink.tool(source[0], event)


class ProgressListener(BaseCallbackHandler):
    """Counts any callback as a sign of life, for an idle timeout."""

    run_inline = True

    def __init__(self, beat: Callable[[], None]) -> None:
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *args, **kwargs: beat())


def has_parent_run(config: dict[str, Any]) -> bool:
    return getattr(config.get("callbacks"), "parent_run_id", None) is not None
