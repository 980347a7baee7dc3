"""Messages that tell a front end which components to show."""

import uuid
from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from surestep._langchain.context import get_config, running
from surestep.graph.message import AnyMessage

__all__ = [
    "AnyUIMessage",
    "RemoveUIMessage",
    "UIMessage",
    "delete_ui_message",
    "push_ui_message",
    "ui_message_reducer",
]


class UIMessage(TypedDict):
    type: Literal["ui"]
    id: str
    name: str
    props: dict[str, Any]
    metadata: dict[str, Any]


class RemoveUIMessage(TypedDict):
    type: Literal["remove-ui"]
    id: str


AnyUIMessage: TypeAlias = UIMessage | RemoveUIMessage


def push_ui_message(
    name: str,
    props: dict[str, Any],
    *,
    id: str | None = None,
    metadata: dict[str, Any] | None = None,
    message: AnyMessage | dict[str, Any] | None = None,
    state_key: str | None = "ui",
    merge: bool = False,
) -> UIMessage:
    """Send a component to the ``custom`` stream, and write it to ``state_key``.

    ``message`` is the chat message that it belongs to. With ``merge``, the props are added to
    those of the earlier component with this ``id``.
    """
    config = get_config()
    about = {
        "merge": merge,
        "run_id": config.get("run_id"),
        "tags": config.get("tags"),
        "name": config.get("run_name"),
        **(metadata or {}),
    }
    if message_id := message.get("id") if isinstance(message, dict) else message and message.id:
        about["message_id"] = message_id
    event = UIMessage(type="ui", id=id or str(uuid.uuid4()), name=name, props=props, metadata=about)
    _publish(event, state_key)
    return event


def delete_ui_message(id: str, *, state_key: str = "ui") -> RemoveUIMessage:
    """Take a component away again."""
    event = RemoveUIMessage(type="remove-ui", id=id)
    _publish(event, state_key)
    return event


def _publish(event: AnyUIMessage, state_key: str | None) -> None:
    task: Any = running()
    task.stream(event)
    if state_key:
        task.write([(state_key, event)])


def ui_message_reducer(
    left: list[AnyUIMessage] | AnyUIMessage, right: list[AnyUIMessage] | AnyUIMessage
) -> list[AnyUIMessage]:
    """Add, replace, merge and remove components by id."""
    by_id: dict[str, Any] = {m["id"]: m for m in (left if isinstance(left, list) else [left])}
    for new in right if isinstance(right, list) else [right]:
        old = by_id.get(new["id"])
        if new["type"] == "remove-ui" and old is None:
            raise ValueError(
                f"Attempting to delete an UI message with an ID that doesn't exist ('{new['id']}')"
            )
        if new["type"] == "ui" and old and new.get("metadata", {}).get("merge"):
            new = {**new, "props": old.get("props", {}) | new["props"]}
        by_id[new["id"]] = new
    return [message for message in by_id.values() if message["type"] != "remove-ui"]
