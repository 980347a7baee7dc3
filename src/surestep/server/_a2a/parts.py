"""Turns a message's parts into a graph's input, and a graph's values into parts."""

from __future__ import annotations

import base64
from typing import Any

from a2a.helpers import get_data_parts, new_data_part
from a2a.types import Message, Part, Role
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from surestep._runs.records import Json
from surestep.server import _adapting, _json

_ROLES = {"human": Role.ROLE_USER, "ai": Role.ROLE_AGENT}


def input_in(message: Message, schema: Json) -> Json:
    """Text and files make the chat's next message, and data gives the input's other keys."""
    input: Json = {}
    for data in _data_in(message):
        if not isinstance(data, dict):
            raise InvalidParamsError("A data part must be an object, with keys of the input.")
        input |= data
    blocks = [_block(part) for part in message.parts if not part.HasField("data")]
    if not blocks:
        return input
    if "messages" not in (keys := schema.get("properties", ["messages"])):
        raise ContentTypeNotSupportedError(f"Send only data parts, with any of {list(keys)}.")
    is_text = all(block["type"] == "text" for block in blocks)
    content = "\n".join(block["text"] for block in blocks) if is_text else blocks
    return input | {"messages": [{"type": "human", "content": content, "id": message.message_id}]}


def _block(part: Part) -> Json:
    if part.HasField("text"):
        return {"type": "text", "text": part.text}
    if not (part.url or part.raw):
        raise InvalidParamsError("A part must have text, data, a url or raw bytes.")
    kind = part.media_type.partition("/")[0]
    block = {"type": kind if kind in ("image", "audio", "video") else "file"}
    block |= {"url": part.url} if part.url else {"base64": base64.b64encode(part.raw).decode()}
    block |= {"filename": part.filename} if part.filename else {}
    return block | {"mime_type": part.media_type or "application/octet-stream"}


def answer_in(message: Message) -> Any:
    """The answer is a data part's ``resume``, or else that data, or else the message's text."""
    for data in _data_in(message):
        return data.get("resume", data) if isinstance(data, dict) else data
    if not all(part.HasField("text") for part in message.parts):
        raise ContentTypeNotSupportedError("An answer must be text or data.")
    return "\n".join(part.text for part in message.parts)


def _data_in(message: Message) -> list[Any]:
    return [_with_integers(data) for data in get_data_parts(message.parts)]


def _with_integers(value: Any) -> Any:
    """The SDK holds every number as a float, but a graph that is sent 3 expects an int."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def text_part(text: str) -> Part:
    return Part(text=_json.plain(text))


def data_part(value: Any) -> Part:
    return new_data_part(_json.plain(value))


def reply_parts(output: Any) -> list[Part]:
    text, rest = _adapting.split_reply(output)
    parts = [text_part(text)] if text else []
    return parts if rest in (None, {}) else [*parts, data_part(rest)]


def history(output: Any, context_id: str) -> list[Message]:
    """Return what the user and the agent have said in the context, without the work of tools."""
    return [
        Message(
            message_id=message.id or str(index),
            context_id=context_id,
            role=_ROLES[message.type],
            parts=[text_part(str(message.text))],
        )
        for index, message in enumerate(_adapting.messages_in(output))
        if message.type in _ROLES and message.text
    ]
