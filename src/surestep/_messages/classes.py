"""Which classes messages have: langchain-core's where it is installed, otherwise our own."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeAlias

from surestep._langchain.bases import INSTALLED
from surestep._messages import standalone
from surestep._messages.standalone import Message

__all__ = [
    "LANGCHAIN_CLASSES",
    "RemoveMessage",
    "is_message",
    "is_whole",
    "only_messages",
    "to_message",
]

LANGCHAIN_CLASSES: dict[str, Any] = {}
"""langchain-core's message classes, by their ``type``."""

if TYPE_CHECKING or INSTALLED:
    from langchain_core import messages as langchain
    from langchain_core.messages import RemoveMessage

    LANGCHAIN_CLASSES.update(
        human=langchain.HumanMessage,
        ai=langchain.AIMessage,
        system=langchain.SystemMessage,
        tool=langchain.ToolMessage,
        chat=langchain.ChatMessage,
        function=langchain.FunctionMessage,
        remove=langchain.RemoveMessage,
        HumanMessageChunk=langchain.HumanMessageChunk,
        AIMessageChunk=langchain.AIMessageChunk,
        SystemMessageChunk=langchain.SystemMessageChunk,
        ToolMessageChunk=langchain.ToolMessageChunk,
        ChatMessageChunk=langchain.ChatMessageChunk,
        FunctionMessageChunk=langchain.FunctionMessageChunk,
    )
    _WHOLE, _CHUNK = langchain.BaseMessage, langchain.BaseMessageChunk

    def _convert(value: Any) -> Any:
        if isinstance(value, Message):
            return LANGCHAIN_CLASSES[value.type](**{"id": None, **value.model_dump()})
        return langchain.message_chunk_to_message(langchain.convert_to_messages([value])[0])

else:
    RemoveMessage = standalone.RemoveMessage
    _WHOLE, _CHUNK = Message, ()
    _convert = standalone.parse

if TYPE_CHECKING:
    MessageLike: TypeAlias = langchain.MessageLikeRepresentation | Message
    Messages: TypeAlias = MessageLike | Sequence[MessageLike]


# The answers are kept because isinstance() on a pydantic class is slow.
_is_message_class: Callable[[type], bool] = lru_cache(256)(
    lambda cls: issubclass(cls, (_WHOLE, Message))
)
is_whole: Callable[[type], bool] = lru_cache(256)(
    lambda cls: issubclass(cls, _WHOLE) and not issubclass(cls, _CHUNK)
)
"""Tells whether a class is a complete message, which a conversation holds without conversion."""


def is_message(value: object) -> bool:
    """Tell whether ``value`` is a message object, as opposed to a dict, pair or string."""
    return _is_message_class(type(value))


def only_messages(values: Sequence[Any]) -> Iterable[Any]:
    """Pick out the message objects. The loop runs in C, which matters for a long chat."""
    return compress(values, map(_is_message_class, map(type, values)))


def to_message(value: object) -> Any:
    """Convert a chunk, dict, ``(role, content)`` pair or string to a complete message.

    A complete message is returned as it is.
    """
    return value if is_whole(type(value)) else _convert(value)
