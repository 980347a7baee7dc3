"""The ``"langchain-openai"`` format: LangChain messages that hold OpenAI's content blocks."""

from typing import Any

from surestep._extras import needs_extra

_MEDIA_BLOCKS = frozenset({"image_url", "input_audio", "file"})


def reformat(message: Any) -> list[Any]:
    """Convert one message. Each tool result among its blocks becomes a message of its own."""
    if message.type == "remove":
        return [message]
    with needs_extra("langchain", "add_messages(format='langchain-openai')"):
        from langchain_core.messages import convert_to_messages, convert_to_openai_messages

    parts = convert_to_messages(convert_to_openai_messages([message]))
    for index, part in enumerate(parts):
        # Derived rather than random, so that a replay gives the same ids.
        part.id = f"{message.id}-{index}" if index else message.id
    return parts


def conform(message: Any) -> list[Any]:
    """Apply `reformat` to an old message, which is nearly always in the format already."""
    if isinstance(message.content, str):
        return [message]
    kinds = {block.get("type") if isinstance(block, dict) else None for block in message.content}
    if (media := kinds - {"text"}) and media <= _MEDIA_BLOCKS:
        return [message]
    parts = reformat(message)
    return [message] if parts == [message] else parts
