"""Where a ready-made agent goes after its model, its hook and its tools."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any

import attrs
from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from surestep.constants import END
from surestep.nodes import RunnableCallable
from surestep.prebuilt._agent import unanswered
from surestep.prebuilt._inputs import last_ai_message, value_of
from surestep.types import Send


def router(choose: Callable[[Sequence[Any]], Any]) -> RunnableCallable:
    """Make a router of a method of `Routes`. Its async form saves a trip to a thread."""

    def func(state: Any) -> Any:
        return choose(value_of(state, "messages"))

    async def afunc(state: Any) -> Any:
        return func(state)

    return RunnableCallable(func, afunc, name=choose.__name__)


@attrs.frozen
class Routes:
    first: str
    """The node with which each turn starts."""
    last: str
    """Where to go once the model has no more calls to make."""
    task_per_call: bool
    direct: Collection[str]
    """The tools whose result ends the run."""

    def should_continue(self, messages: Sequence[Any]) -> Any:
        reply = messages[-1]
        if not (isinstance(reply, AIMessage) and reply.tool_calls):
            return self.last
        return self._send(reply.tool_calls) if self.task_per_call else "tools"

    def post_model_hook_router(self, messages: Sequence[Any]) -> Any:
        """Route after the hook, which may have answered some or all of the calls itself."""
        reply = last_ai_message(messages)
        if reply and (calls := unanswered(reply.tool_calls, messages)):
            return self._send(calls)
        return self.first if messages and isinstance(messages[-1], ToolMessage) else self.last

    def route_tool_responses(self, messages: Sequence[Any]) -> str:
        # A task sees only its own result, so it also looks at the calls of the sibling tasks.
        results = list(takewhile(lambda m: isinstance(m, ToolMessage), reversed(messages)))
        asking = messages[-len(results) - 1 :][:1]
        names = {call["name"] for m in asking for call in getattr(m, "tool_calls", ())}
        names |= {result.name for result in results}
        return self.first if names.isdisjoint(self.direct) else END

    def _send(self, calls: list[ToolCall]) -> list[Send]:
        # The tool node reads the state itself, so no Send holds a copy of the conversation.
        calls = [{**call, "type": "tool_call"} for call in calls]
        if self.task_per_call:
            return [Send("tools", [call]) for call in calls]
        return [Send("tools", calls)]
