"""The nodes in which a ready-made agent calls its model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import attrs
from langchain_core.messages import AIMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable

from surestep.nodes import RunnableCallable, drive, in_thread
from surestep.prebuilt._agent_state import MODEL_INPUT, with_messages
from surestep.prebuilt._calling import invoke
from surestep.prebuilt._inputs import value_of
from surestep.prebuilt._models import structured
from surestep.runtime import Runtime

_OUT_OF_STEPS = "Sorry, need more steps to process this request."


def node(body: Callable[..., Coroutine[Any, Any, Any]]) -> RunnableCallable:
    """Make a node, with a sync and an async form, of a method of `Agent`."""

    def func(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return drive(body(state, config, runtime, blocking=True))

    async def afunc(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return await body(state, config, runtime, blocking=False)

    return RunnableCallable(func, afunc, name=body.__name__)


def read_prompt(prompt: Any) -> list[SystemMessage] | Runnable[Any, Any]:
    if prompt is None:
        return []
    if isinstance(prompt, str | SystemMessage):
        return [SystemMessage(prompt) if isinstance(prompt, str) else prompt]
    if isinstance(prompt, Runnable):
        return prompt
    if callable(prompt):
        return RunnableCallable(prompt, name="Prompt")
    raise ValueError(
        f"Got unexpected type for `prompt`: {type(prompt)}. "
        "Give a text, a SystemMessage, or a function or Runnable of the state."
    )


@attrs.frozen
class Agent:
    model: Any
    """A Runnable, or a function of the state and the runtime that returns a Runnable."""
    prompt: list[SystemMessage] | Runnable[Any, Any] = attrs.field(converter=read_prompt)
    """Messages to put first, or what makes the model's whole input from the state."""
    response_format: Any
    name: str | None
    has_pre_hook: bool

    async def call_model(
        self, state: Any, config: RunnableConfig, runtime: Runtime[Any], *, blocking: bool
    ) -> dict[str, Any]:
        model = await self._choose(state, runtime, blocking=blocking)
        cleared: dict[str, Any] = {}
        if self.has_pre_hook and (chosen := value_of(state, MODEL_INPUT)):
            state = with_messages(state, chosen)
            # Clear the key, or the model would read an old conversation when the hook next sets
            # nothing.
            cleared = {MODEL_INPUT: []}
        messages = value_of(state, "messages")
        check_history(messages)
        input = [*self.prompt, *messages] if isinstance(self.prompt, list) else self.prompt
        while isinstance(input, Runnable):  # A prompt function may return a template to fill.
            input = await invoke(input, state, config, blocking=blocking)
        reply = await invoke(model, input, config, blocking=blocking)
        remaining = value_of(state, "remaining_steps")
        # If no step is left to run the tools, unanswered calls would leave the thread unusable.
        if remaining is not None and remaining < 2 and getattr(reply, "tool_calls", None):
            reply = AIMessage(_OUT_OF_STEPS, id=reply.id)
        elif reply.name != self.name:
            reply = reply.model_copy(update={"name": self.name})
        return {"messages": [reply], **cleared}

    async def generate_structured_response(
        self, state: Any, config: RunnableConfig, runtime: Runtime[Any], *, blocking: bool
    ) -> dict[str, Any]:
        schema, messages = self.response_format, value_of(state, "messages")
        if isinstance(schema, tuple):
            instructions, schema = schema
            messages = [SystemMessage(instructions), *messages]
        model = structured(await self._choose(state, runtime, blocking=blocking), schema)
        return {"structured_response": await invoke(model, messages, config, blocking=blocking)}

    async def _choose(self, state: Any, runtime: Runtime[Any], *, blocking: bool) -> Any:
        choose = self.model
        if isinstance(choose, Runnable):
            return choose
        if not inspect.iscoroutinefunction(choose):
            model = choose(state, runtime) if blocking else await in_thread(choose, state, runtime)
        elif not blocking:
            model = await choose(state, runtime)
        else:
            raise RuntimeError(
                "Async model callable provided but agent invoked synchronously. "
                "Run it with ainvoke or astream."
            )
        return coerce_to_runnable(model)


def unanswered(calls: Sequence[ToolCall], messages: Sequence[Any]) -> list[ToolCall]:
    answered = {m.tool_call_id for m in messages if isinstance(m, ToolMessage)}
    return [call for call in calls if call["id"] not in answered]


def check_history(messages: Sequence[Any]) -> None:
    """Raise `ValueError` if a tool call has no result."""
    calls = [call for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
    if open_calls := unanswered(calls, messages):
        raise ValueError(
            "Found AIMessages with tool_calls that do not have a corresponding ToolMessage. "
            f"Here are the first few of those tool calls: {open_calls[:3]}. Providers refuse "
            "such a conversation: add a ToolMessage for each, or remove the AIMessage."
        )
