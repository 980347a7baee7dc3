"""State that holds a conversation."""

from typing import TYPE_CHECKING, Annotated, Any

from typing_extensions import TypedDict

from surestep._compat_names import add_compat_names
from surestep._langchain.bases import INSTALLED
from surestep._langchain.context import running
from surestep._messages import (
    REMOVE_ALL_MESSAGES,
    Message,
    RemoveMessage,
    add_messages,
    input_message_id,
    to_message,
)

if TYPE_CHECKING or INSTALLED:
    from langchain_core.messages import AnyMessage
else:
    AnyMessage = Any

if TYPE_CHECKING:
    from surestep._messages.classes import MessageLike

__all__ = [
    "REMOVE_ALL_MESSAGES",
    "AnyMessage",
    "Message",
    "MessagesState",
    "RemoveMessage",
    "add_messages",
    "input_message_id",
    "push_message",
]


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


def push_message(message: "MessageLike", *, state_key: str | None = "messages") -> AnyMessage:
    """Send a message to the ``messages`` stream now, and write it to ``state_key``.

    Raises `ValueError` if it has no id.
    """
    task: Any = running()
    whole: AnyMessage = to_message(message)
    if whole.id is None:
        raise ValueError("Message ID is required: give the message an id before pushing it.")
    task.stream_message(whole)
    if state_key:
        task.write([(state_key, whole)])
    return whole


add_compat_names(__name__)
