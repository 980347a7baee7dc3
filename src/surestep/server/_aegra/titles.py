"""Names a thread after its first message. Chat lists made for Aegra show that ``thread_name``."""

from __future__ import annotations

from typing import Any

from surestep._runs.tables import Sql, Where
from surestep.server._aegra.owners import THREAD_OWNER
from surestep.server._database import Database

TITLE = "thread_name"
_LONGEST = 100


def title_of(input: Any) -> str:
    """Return the start of the first text that a person wrote in a run's input, if it has any."""
    for message in _objects_in(input.get("messages") if isinstance(input, dict) else None):
        is_human = (message.get("role") or message.get("type")) in ("human", "user")
        if is_human and (text := _text_of(message.get("content")).strip()):
            return text if len(text) <= _LONGEST else text[:_LONGEST].rsplit(" ", 1)[0] + "..."
    return ""


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    blocks = (block for block in _objects_in(content) if block.get("type") == "text")
    return " ".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def _objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


async def name_thread(db: Database, thread_id: str, owner: str, title: str) -> bool:
    """Give the owner's thread a title, unless it has one. Tell whether the thread exists."""
    this = Where(thread_id=thread_id)

    def needs_title(metadata: dict[str, Any]) -> bool:
        return metadata.get(THREAD_OWNER) == owner and not metadata.get(TITLE)

    def name(tx: Sql) -> None:
        if (locked := db.threads.lock(tx, this)) and needs_title(locked.metadata):
            db.threads.update(tx, this, metadata=locked.metadata | {TITLE: title})

    thread = await db.get(db.threads, this)
    if thread and needs_title(thread.metadata):
        await db.transact(name)
    return thread is not None
