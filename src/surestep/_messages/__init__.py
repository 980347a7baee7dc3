"""Chat messages and their reducer, with or without langchain-core."""

from surestep._messages.classes import RemoveMessage, is_message, only_messages, to_message
from surestep._messages.ids import give_ids, input_message_id
from surestep._messages.reducer import REMOVE_ALL_MESSAGES, add_messages
from surestep._messages.standalone import Message

__all__ = [
    "REMOVE_ALL_MESSAGES",
    "Message",
    "RemoveMessage",
    "add_messages",
    "give_ids",
    "input_message_id",
    "is_message",
    "only_messages",
    "to_message",
]
