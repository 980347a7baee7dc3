"""The reducer for a conversation in a `DeltaChannel`, which deepagents uses."""

from collections.abc import Sequence
from typing import Any

from surestep._messages.classes import is_message, to_message
from surestep._messages.ids import Seed, give_ids, prepare
from surestep._messages.reducer import REMOVE_ALL_MESSAGES


def merge_message_writes(state: Sequence[Any], writes: Sequence[Any]) -> list[Any]:
    """Merge a step's writes, each a message or a list of messages, into a conversation.

    Unlike `add_messages`, this gives no ids and ignores the removal of an unknown id, so the result
    is the same however the writes are batched.
    """
    merged = [item if is_message(item) else to_message(item) for item in state]
    positions = {message.id: position for position, message in enumerate(merged)}
    for write in writes:
        for item in write if isinstance(write, list) else [write]:
            message = item if is_message(item) else to_message(item)
            if message.type == "remove" and message.id == REMOVE_ALL_MESSAGES:
                merged, positions = [], {}
            elif message.type == "remove":
                if message.id in positions:
                    merged[positions.pop(message.id)] = None
            elif message.id is not None and message.id in positions:
                merged[positions[message.id]] = message
            else:
                positions[message.id] = len(merged)
                merged.append(message)
    return [message for message in merged if message is not None]


def _prepare(write: Any, seed: Seed | None = None) -> Any:
    """Give ids to all messages. For this reducer, strings and pairs are messages too."""
    return prepare(give_ids(write, seed), seed)


vars(merge_message_writes).update(prepare=_prepare)  # The channel looks for this attribute.
