"""Tool calls that have no result."""

from typing import Any

from surestep._messages.classes import is_message, to_message

Call = dict[str, Any]

_UNFINISHED = (
    "This tool call did not complete: the conversation moved on before it returned a result. "
    "If it had started, some of its effects may have taken place."
)


def answered_call(value: Any) -> str | None:
    """Return the id of the call that ``value`` answers, if it is a tool's message."""
    return value.tool_call_id if is_message(value) and value.type == "tool" else None


def _calls_of(value: Any) -> list[Call]:
    if not is_message(value):
        return []
    # A call whose arguments could not be parsed is sent back to the provider like any other.
    return getattr(value, "tool_calls", []) + getattr(value, "invalid_tool_calls", [])


def open_calls(messages: Any) -> list[Call]:
    """Return the calls at the end of a conversation that no result follows."""
    answered: set[str] = set()
    for message in reversed(messages) if type(messages) is list else ():
        if not (call_id := answered_call(message)):
            return [call for call in _calls_of(message) if call["id"] not in {None, *answered}]
        answered.add(call_id)
    return []


def unanswered(calls: list[Call], messages: list[Any]) -> list[Call]:
    """Return the calls among ``calls`` that the conversation still holds without a result."""
    waiting: set[str | None] = set()
    for message in messages:
        waiting.update(call["id"] for call in _calls_of(message))
        waiting.discard(answered_call(message))
    return [call for call in calls if call["id"] in waiting]


def unfinished_result(call: Call) -> Any:
    fields = {"tool_call_id": call["id"], "name": call["name"], "status": "error"}
    return to_message({"role": "tool", "content": _UNFINISHED, **fields})
