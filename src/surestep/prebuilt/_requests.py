"""What a tool, or an interceptor around it, is told about one call."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypedDict, Unpack

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools.base import BaseTool, _DirectlyInjectedToolArg
from pydantic_core import core_schema
from typing_extensions import TypeVar

from surestep.nodes import emit
from surestep.runtime import ExecutionInfo, ServerInfo
from surestep.store.base import BaseStore
from surestep.types import Command, StreamWriter

ContextT = TypeVar("ContextT", default=None)
StateT = TypeVar("StateT", default=dict[str, Any])


# langchain-core hides a parameter with a bare annotation only if its class has this private base.
@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """Given to a tool that has a parameter of this type, which the model never sees."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None

    def emit_output_delta(self, delta: Any) -> None:
        """Send a piece of this call's output to the ``tools`` stream, if anyone is reading it."""
        event = {"event": "tool-output-delta", "tool_call_id": self.tool_call_id, "delta": delta}
        emit("tools", event)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # A tool dumps its validated arguments only to learn their names. Left to pydantic,
        # that would copy the whole conversation on every call.
        nothing = core_schema.plain_serializer_function_ser_schema(lambda runtime: None)
        return core_schema.any_schema(serialization=nothing)


class _RequestFields(TypedDict, total=False):
    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]


@dataclass
class ToolCallRequest:
    """A call on its way to a tool. ``tool`` is None if the node has none of that name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **overrides: Unpack[_RequestFields]) -> ToolCallRequest:
        """Return a copy with some fields replaced."""
        return replace(self, **overrides)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            warnings.warn(
                f"Setting attribute {name!r} on ToolCallRequest is deprecated. "
                "Use the override() method, which leaves other interceptors' requests alone.",
                DeprecationWarning,
                stacklevel=2,
            )
        self.__dict__[name] = value


ToolResult = ToolMessage | Command[Any]
ToolCallWrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], ToolResult]], ToolResult]
AsyncToolCallWrapper = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], Awaitable[ToolResult]]], Awaitable[ToolResult]
]
