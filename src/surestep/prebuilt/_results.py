"""Checks what tools return, and combines the results into one update."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import attrs
from langchain_core.messages import RemoveMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from surestep.graph.message import REMOVE_ALL_MESSAGES
from surestep.types import Command, Overwrite, Send


def msg_content_output(output: Any) -> str | list[dict[str, Any]]:
    """Return ``output`` as the content of a message: text and content blocks stay as they are."""
    if isinstance(output, str) or (isinstance(output, list) and all(map(_is_block, output))):
        return output
    try:
        return json.dumps(output, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(output)


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES


@attrs.frozen
class Results:
    """The form of a node's updates: a bare list of messages, or a dict with them under ``key``."""

    key: str
    bare: bool

    def check(self, call: ToolCall, result: Any) -> Any:
        """Return a tool's result ready for use, or raise if it leaves ``call`` unanswered.

        Providers refuse a conversation with an unanswered call, so the thread would be stuck.
        """
        if isinstance(result, ToolMessage):
            content = msg_content_output(result.content)
            unchanged = content is result.content
            return result if unchanged else result.model_copy(update={"content": content})
        if isinstance(result, Command):
            return self._check_command(call, result, alone=True)
        if isinstance(result, list) and all(isinstance(r, ToolMessage | Command) for r in result):
            return self._check_list(call, result)
        raise TypeError(
            f"Tool {call['name']} returned unexpected type: {type(result)}. The call needs an "
            "id, and the result must become a ToolMessage, a Command or a list of them."
        )

    def _check_list(self, call: ToolCall, results: list[Any]) -> list[Any]:
        answers = sum(
            _answers(message, call)
            for result in results
            for message in (self._messages(result) if isinstance(result, Command) else [result])
        )
        if answers != 1:
            raise ValueError(
                f"Tool {call['name']} returned a list with {answers} messages bound to "
                f"tool_call_id {call['id']!r}; expected exactly one terminating ToolMessage."
            )
        return [
            self._check_command(call, result, alone=False)
            if isinstance(result, Command)
            else self.check(call, result)
            for result in results
        ]

    def _check_command(self, call: ToolCall, command: Command[Any], *, alone: bool) -> Command[Any]:
        update, name = command.update, call["name"]
        if not isinstance(update, dict | list):
            return command
        if isinstance(update, list) != self.bare:
            given = "a dict" if self.bare else "a list of messages"
            needed = f"dict with {self.key!r} key" if self.bare else "list of messages"
            raise ValueError(
                f"Tools can provide {given} in Command.update only when using {needed} as "
                f"ToolNode input. Make the update of tool {name!r} match the node's input."
            )
        messages = self._messages(command)
        if alone and command.graph is None and not _settles(messages, call):
            raise ValueError(
                f"Expected to have a matching ToolMessage in Command.update for tool {name!r}. "
                f"Add ToolMessage(..., tool_call_id={call['id']!r}) to its messages: a "
                "ToolRuntime parameter gives the tool that id."
            )
        written = update if isinstance(update, list) else update.get(self.key)
        if not isinstance(written, list):
            return command
        named = [m.model_copy(update={"name": name}) if _answers(m, call) else m for m in written]
        return replace(command, update={**update, self.key: named} if not self.bare else named)  # type: ignore[dict-item]

    def _messages(self, command: Command[Any]) -> Sequence[Any]:
        written = command.update
        if isinstance(written, dict):
            written = written.get(self.key, [])
        elif not isinstance(written, list):
            return []
        if isinstance(written, Overwrite):
            written = written.value
        many = isinstance(written, list | tuple)
        return convert_to_messages(written if many else [written])

    def combine(self, results: Sequence[Any]) -> Any:
        """Return what the node returns, given what each of its calls did."""
        flat = [part for r in results for part in (r if isinstance(r, list) else [r])]
        if not any(isinstance(part, Command) for part in flat):
            return self._update(flat)
        sends = [send for part in flat if _only_sends_up(part) for send in part.goto]
        updates = [
            part if isinstance(part, Command) else self._update([part])
            for part in flat
            if not _only_sends_up(part)
        ]
        return [*updates, Command(graph=Command.PARENT, goto=sends)] if sends else updates

    def _update(self, messages: list[Any]) -> Any:
        return messages if self.bare else {self.key: messages}


def _answers(message: Any, call: ToolCall) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call["id"]


def _settles(messages: Sequence[Any], call: ToolCall) -> bool:
    """Tell whether ``messages`` answer the call, or do nothing but wipe it from the history."""
    match messages:
        case [RemoveMessage(id=removed)]:
            return removed == REMOVE_ALL_MESSAGES
    return any(_answers(message, call) for message in messages)


def _only_sends_up(part: Any) -> bool:
    return (
        isinstance(part, Command)
        and part.graph == Command.PARENT
        and part.update is None
        and isinstance(part.goto, list)
        and {type(target) for target in part.goto} == {Send}
    )
