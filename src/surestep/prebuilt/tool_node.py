"""A node that runs the tool calls of a model's message."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from pydantic import ValidationError

from surestep._compat_names import add_compat_names
from surestep.config import get_config
from surestep.errors import is_invalid_resume
from surestep.nodes import RunnableCallable, drive, in_parallel, in_thread
from surestep.prebuilt._calling import invoke
from surestep.prebuilt._failures import (
    INVALID_TOOL_NAME_ERROR_TEMPLATE,
    TOOL_CALL_ERROR_TEMPLATE,
    TOOL_INVOCATION_ERROR_TEMPLATE,
    ErrorHandling,
    ErrorPolicy,
    ToolInvocationError,
    bad_arguments,
    error_message,
    explain_bad_arguments,
)
from surestep.prebuilt._injection import InjectedState, InjectedStore, Injections
from surestep.prebuilt._inputs import ToolCallWithContext, read_batch
from surestep.prebuilt._requests import (
    AsyncToolCallWrapper,
    ToolCallRequest,
    ToolCallWrapper,
    ToolRuntime,
)
from surestep.prebuilt._results import Results, msg_content_output
from surestep.runtime import Runtime
from surestep.typing import StateLike

__all__ = [
    "INVALID_TOOL_NAME_ERROR_TEMPLATE",
    "TOOL_CALL_ERROR_TEMPLATE",
    "TOOL_INVOCATION_ERROR_TEMPLATE",
    "AsyncToolCallWrapper",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolCallWithContext",
    "ToolCallWrapper",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "msg_content_output",
    "tools_condition",
]


class ToolNode(RunnableCallable):
    """Runs the tool calls of the last `AIMessage` at once, and returns a message for each.

    Its input is a state, a list of messages or a list of tool calls. In a graph each call has
    its own interrupts, and a finished call is not repeated when the node runs again.

    Args:
        tools: LangChain tools, or functions with docstrings.
        handle_tool_errors: Which errors the model is told about; the others are raised. By
            default, only bad arguments. True means all, False none, and an exception class or a
            tuple of them just those. A text is sent for every error. A function makes the text,
            for the errors that its first parameter is annotated with.
        messages_key: Where in the state the messages are.
        wrap_tool_call: Called as ``wrap_tool_call(request, execute)`` in place of each tool. It
            may call ``execute(request)`` any number of times, and returns the result.
        awrap_tool_call: Its async form, which async runs prefer.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = explain_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
    ) -> None:
        super().__init__(self._func, self._afunc, name=name, tags=tags, trace=False)
        made = [tool if isinstance(tool, BaseTool) else make_tool(tool) for tool in tools]
        self._tools_by_name = {tool.name: tool for tool in made}
        self._inspected = {tool.name: (tool, Injections.of(tool)) for tool in made}
        self._handle_tool_errors = handle_tool_errors
        self._errors = ErrorPolicy(handle_tool_errors)
        self._messages_key = messages_key
        self._wrap_tool_call, self._awrap_tool_call = wrap_tool_call, awrap_tool_call

    @property
    def tools_by_name(self) -> dict[str, BaseTool]:
        return self._tools_by_name

    def inject_tool_args(self, tool_call: ToolCall, input: Any, store: Any) -> ToolCall:
        """Return the call, ready to `Send` here in a list. Older LangGraph programs ask for this.

        The node fills in the state and the store when it runs the call, so neither is saved.
        """
        return {**tool_call, "type": "tool_call"}

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return drive(self._run_all(input, config, runtime, blocking=True))

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return await self._run_all(input, config, runtime, blocking=False)

    async def _run_all(
        self, input: Any, config: RunnableConfig, runtime: Runtime[Any], *, blocking: bool
    ) -> Any:
        batch = read_batch(input, self._messages_key, config)
        results = Results(self._messages_key, batch.bare)

        async def run(call: ToolCall) -> Any:
            own = ensure_config(config) if len(batch.calls) == 1 else _config_of_branch(config)
            own["metadata"] = {**own.get("metadata", {}), "lc_tool_call_id": call["id"]}
            given = ToolRuntime(
                state=batch.state,
                context=runtime.context,
                config=own,
                stream_writer=runtime.stream_writer,
                tool_call_id=call["id"],
                store=runtime.store,
                tools=list(self._tools_by_name.values()),
                execution_info=runtime.execution_info,
                server_info=runtime.server_info,
            )
            request = ToolCallRequest(
                call, self._tools_by_name.get(call["name"]), batch.state, given
            )
            return await self._intercept(request, own, results, blocking=blocking)

        keys = [str(call["id"]) for call in batch.calls]
        return results.combine(await in_parallel(run, batch.calls, keys, blocking=blocking))

    async def _intercept(
        self, request: ToolCallRequest, config: RunnableConfig, results: Results, *, blocking: bool
    ) -> Any:
        async def aexecute(request: ToolCallRequest) -> Any:
            return await self._execute(request, config, results, blocking=blocking)

        def execute(request: ToolCallRequest) -> Any:
            return drive(self._execute(request, config, results, blocking=True))

        wrap, awrap = self._wrap_tool_call, None if blocking else self._awrap_tool_call
        try:
            if awrap:
                return await awrap(request, aexecute)
            if wrap:
                return (
                    wrap(request, execute)
                    if blocking
                    else await in_thread(wrap, request, execute, node=self)
                )
        except Exception as error:
            return self._errors.answer(request.tool_call, error)
        return await aexecute(request)

    async def _execute(
        self, request: ToolCallRequest, config: RunnableConfig, results: Results, *, blocking: bool
    ) -> Any:
        call, tool = request.tool_call, request.tool
        if tool is None:
            if call["name"] in self._tools_by_name:
                raise TypeError(
                    f"The request to execute for {call['name']!r} has no tool. An interceptor "
                    "that changes a call's name must override `tool` as well."
                )
            text = INVALID_TOOL_NAME_ERROR_TEMPLATE.format(
                requested_tool=call["name"], available_tools=", ".join(self._tools_by_name)
            )
            return error_message(call, text)
        known, injections = self._inspected.get(tool.name, (None, None))
        if injections is None or known is not tool:  # An interceptor supplied its own tool.
            injections = Injections.of(tool)
        arguments = injections.arguments(request, self._messages_key)
        filled = {**call, "args": arguments, "type": "tool_call"}
        try:
            try:
                result = await invoke(tool, filled, config, blocking=blocking, node=self)
            except ValidationError as error:
                if is_invalid_resume(error):
                    raise
                raise bad_arguments(call, error, injections.hidden) from error
            return results.check(call, result)
        except Exception as error:
            return self._errors.answer(call, error)


def _config_of_branch(config: RunnableConfig) -> RunnableConfig:
    """Tie the node's config to one of its calls, so that a graph run there belongs to that call."""
    own = ensure_config(config)
    own.pop("run_id", None)
    current = get_config()["configurable"].items()
    own["configurable"] |= {key: value for key, value in current if key.startswith("__pregel")}
    return own


def tools_condition(
    state: StateLike, messages_key: str = "messages"
) -> Literal["tools", "__end__"]:
    """Route to the node ``"tools"`` if the last message has tool calls, and else to the end."""
    # Calling only builtins lets an async run see that this needs no worker thread.
    if isinstance(state, Mapping):
        messages = state.get(messages_key)
    else:
        messages = state if isinstance(state, list) else getattr(state, messages_key, None)
    if not messages:
        raise ValueError(
            f"No messages found in input state: tools_condition needs some under {messages_key!r}."
        )
    return "tools" if getattr(messages[-1], "tool_calls", None) else "__end__"


add_compat_names(__name__)
