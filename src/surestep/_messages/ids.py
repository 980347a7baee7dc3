"""Giving messages their ids, once, before they are saved or shown."""

from typing import Any
from uuid import UUID, uuid4, uuid5

from surestep._messages.classes import is_message, to_message

Seed = tuple[UUID, str]
"""A run's id and a state key, from which the ids of the run's input are derived."""

_TYPES = ("human", "ai", "system", "tool", "function", "remove")
_ROLES = ("human", "ai", "system", "tool", "function", "user", "assistant", "developer")


def input_message_id(run_id: str | UUID, key: str, index: int) -> str:
    """Return the id given to the message at ``index`` of ``key`` in a run's input.

    A client that chooses the run's id can thus know its messages' ids in advance.
    """
    return str(uuid5(UUID(str(run_id)), f"input:{key}:{index}"))


def is_batch(update: Any) -> bool:
    """Tell whether an update is several messages. A ``(role, content)`` pair is one message."""
    if isinstance(update, tuple):
        return not (update and isinstance(update[0], str))
    return isinstance(update, list)


def give_ids(update: Any, seed: Seed | None = None) -> Any:
    """Like `prepare`, for a key that may hold anything: values other than messages are left alone.

    As on LangGraph, a dict in a list becomes a message object, and a dict by itself stays a dict.
    """
    if isinstance(update, list):
        return [_give_id(item, seed, index) for index, item in enumerate(update)]
    if isinstance(update, tuple):
        for index, item in enumerate(update):
            if is_message(item):
                _prepare_one(item, seed, index)
    elif is_message(update) or _is_message_dict(update):
        return _prepare_one(update, seed, 0)
    return update


def _give_id(item: Any, seed: Seed | None, index: int) -> Any:
    if is_message(item):
        return _prepare_one(item, seed, index)
    return identified(item, seed, index) if _is_message_dict(item) else item


def _is_message_dict(item: Any) -> bool:
    if not isinstance(item, dict) or "content" not in item:
        return False
    return item.get("role") in _ROLES or item.get("type") in _TYPES


def prepare(update: Any, seed: Seed | None = None) -> Any:
    """Return ``update`` in the same shape, with an id on every message.

    Message objects get their ids in place, dicts are copied, and strings and pairs become
    messages. Any other value raises here, so that it is never saved.
    """
    if is_batch(update):
        return [_prepare_one(item, seed, index) for index, item in enumerate(update)]
    return _prepare_one(update, seed, 0)


def _prepare_one(item: Any, seed: Seed | None, index: int) -> Any:
    if is_message(item):
        if _lacks_id(item.id, seed):
            item.id = _new_id(seed, index)
        return item
    message = identified(item, seed, index)
    if isinstance(item, dict) and not _is_dump(item):
        return {**item, "id": message.id}
    return message


def identified(item: Any, seed: Seed | None = None, index: int = 0) -> Any:
    """Convert ``item`` to a message, which has the item's id or else a new id."""
    message = to_message(item)
    # Read the id from the item, since langchain-core makes up an id while it converts.
    if isinstance(item, dict):
        given = (item["kwargs"] if _is_dump(item) else item).get("id")
    else:
        given = getattr(item, "id", None)
    if _lacks_id(given, seed):
        message.id = _new_id(seed, index)
    return message


def _is_dump(item: dict[str, Any]) -> bool:
    """Recognise langchain-core's ``dumpd`` form, whose own ``id`` names a class."""
    return "lc" in item and "kwargs" in item


def _lacks_id(given: object, seed: Seed | None) -> bool:
    return given is None or (given == "" and seed is not None)


def _new_id(seed: Seed | None, index: int) -> str:
    return str(uuid4()) if seed is None else input_message_id(*seed, index)
