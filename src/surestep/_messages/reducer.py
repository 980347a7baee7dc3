"""``add_messages``: merging updates into a conversation by message id."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, Literal, overload

from surestep._messages import openai
from surestep._messages.classes import is_whole
from surestep._messages.ids import identified, is_batch, prepare

if TYPE_CHECKING:
    from surestep._messages.classes import Messages

Format = Literal["langchain-openai"] | None

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
"""As the id of a ``RemoveMessage``: drop every message that comes before it."""

_id_of = attrgetter("id")


@overload
def add_messages(left: Messages, right: Messages, *, format: Format = None) -> list[Any]: ...
@overload
def add_messages(*, format: Format = None) -> Callable[[Messages, Messages], list[Any]]: ...
def add_messages(left: Any = None, right: Any = None, *, format: Format = None) -> Any:
    """Merge the messages of ``right`` into those of ``left``, and return a new list.

    A message replaces the one that has its id, and is otherwise appended. A ``RemoveMessage``
    drops the one that has its id. Strings, ``(role, content)`` pairs and dicts become messages,
    and a message without an id is given one.

    Args:
        left: The conversation so far.
        right: One message or a list of them.
        format: ``"langchain-openai"`` converts contents to OpenAI's blocks. Given alone, it
            makes a reducer: ``Annotated[list, add_messages(format="langchain-openai")]``.

    Raises:
        ValueError: A message to remove does not exist, or only one side was given.
    """
    if format not in _REDUCERS:
        raise ValueError(f"Unrecognized format={format!r}. Use 'langchain-openai' or None.")
    if left is None and right is None:
        return _REDUCERS[format]
    if left is None or right is None:
        raise ValueError(
            "Must specify non-null arguments for both 'left' and 'right'. "
            f"Only received: {'right' if left is None else 'left'!r}."
        )
    return fold(left, (right,), as_openai=format is not None)


def fold(current: Any, updates: Iterable[Any], *, as_openai: bool = False) -> list[Any]:
    """Apply ``updates`` in turn to a copy of ``current``, in time linear in their total size."""
    conversation = _Conversation(current, as_openai)
    for update in updates:
        messages = _messages_of(update)
        if as_openai:
            messages = [part for message in messages for part in openai.reformat(message)]
        conversation.merge(messages)
    return conversation.result()


def _messages_of(value: Any) -> list[Any]:
    return [
        item if is_whole(type(item)) and item.id is not None else identified(item)
        for item in (value if is_batch(value) else (value,))
    ]


class _Conversation:
    """A list of messages under edit.

    Removed messages stay in the list until `result`, so that positions hold. A message is
    live if it stands at or after ``_cutoffs[its id]``.
    """

    __slots__ = ("_cutoffs", "_ids", "_live", "_messages", "_positions")

    def __init__(self, current: Any, as_openai: bool) -> None:
        # A conversation is long and nearly always in order, so check it without a Python loop.
        if type(current) is list and all(map(is_whole, set(map(type, current)))):
            self._start(current.copy())
            if None in self._live:
                self._start(_messages_of(current))
        else:
            self._start(_messages_of(current))
        if as_openai:
            self._start([part for old in self._messages for part in openai.conform(old)])

    def _start(self, messages: list[Any]) -> None:
        self._messages = messages
        self._live = set(map(_id_of, messages))
        self._positions: dict[str, int] = {}  # Filled when a message is first replaced.
        self._cutoffs: dict[str, int] = {}

    def merge(self, update: list[Any]) -> None:
        """Apply one update. Its removals take effect at its end, unless it undoes them."""
        wiped: set[str] = set()
        for index in range(len(update) - 1, -1, -1):
            if update[index].id == REMOVE_ALL_MESSAGES and update[index].type == "remove":
                wiped = self._live.union(map(_id_of, update[:index]))
                update = update[index + 1 :]
                self._start([])
                break

        messages, live, removed = self._messages, self._live, set()
        for message in update:
            id = message.id
            if message.type == "remove":
                if id not in live and id not in wiped:
                    raise ValueError(
                        f"Attempting to delete a message with an ID that doesn't exist ({id!r})"
                    )
                removed.add(id)
                continue
            removed.discard(id)
            if id in live:
                if not self._positions:
                    self._positions.update(zip(map(_id_of, messages), range(len(messages))))
                messages[self._positions[id]] = message
            else:
                if self._positions:
                    self._positions[id] = len(messages)
                live.add(id)
                messages.append(message)
        for id in removed:
            live.discard(id)
            self._cutoffs[id] = len(messages)

    def result(self) -> list[Any]:
        if not self._cutoffs:
            return self._messages
        cutoff = self._cutoffs.get
        return [m for index, m in enumerate(self._messages) if index >= cutoff(m.id, 0)]


def _for_engine(reducer: Callable[..., Any], fold: Callable[..., Any]) -> Callable[..., Any]:
    """Attach `fold` and `prepare`, which the engine looks for on a reducer."""
    vars(reducer).update(fold=fold, prepare=prepare)
    return reducer


# Each format has a single reducer object, so that two schemas with the same format agree.
_REDUCERS = {
    None: _for_engine(add_messages, fold),
    "langchain-openai": _for_engine(
        partial(add_messages, format="langchain-openai"), partial(fold, as_openai=True)
    ),
}
