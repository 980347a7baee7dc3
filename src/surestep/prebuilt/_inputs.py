"""Finds the tool calls, and the state that goes with them, in a tool node's input."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import attrs
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig

# Written as a call because a class body would mangle the name `__type`.
ToolCallWithContext = TypedDict(
    "ToolCallWithContext",
    {"tool_call": ToolCall, "__type": Literal["tool_call_with_context"], "state": Any},
)
"""What to `Send` to a tool node to give one call a state of its own."""


@attrs.frozen
class Batch:
    calls: Sequence[ToolCall]
    state: Any
    bare: bool = False
    """Whether the state is just a list of messages, as updates then must be."""


def value_of(state: Any, key: str, default: Any = None) -> Any:
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)


def last_ai_message(messages: Sequence[Any]) -> AIMessage | None:
    return next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)


def read_batch(input: Any, messages_key: str, config: RunnableConfig) -> Batch:
    if isinstance(input, dict) and input.get("__type") == "tool_call_with_context":
        return Batch([input["tool_call"]], input["state"])
    bare = isinstance(input, list)
    if bare and input and isinstance(input[-1], dict) and input[-1].get("type") == "tool_call":
        read_state = config["configurable"].get("__pregel_read_state", dict)
        return Batch(input, read_state())
    messages = input if bare else value_of(input, messages_key)
    if not messages:
        raise ValueError(
            f"No message found in input {reprlib.repr(input)}. A ToolNode takes a state with "
            f"messages under {messages_key!r}, a list of messages or a list of tool calls."
        )
    if (message := last_ai_message(messages)) is None:
        raise ValueError("No AIMessage found in input. A ToolNode runs the last one's tool calls.")
    return Batch(message.tool_calls, input, bare)
