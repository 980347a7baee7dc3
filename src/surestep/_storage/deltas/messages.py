"""Makes fresh copies of stored messages, at a third of the cost of decoding them again.

Every turn of a chat loads all its messages, and must be given objects of its own to change.
"""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from surestep._messages.classes import LANGCHAIN_CLASSES
from surestep._storage.deltas.snapshots import Snapshots, is_stock_message

if LANGCHAIN_CLASSES:
    from pydantic import BaseModel

    _SLOTS = "__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__"
    _SETTERS = [vars(BaseModel)[slot].__set__ for slot in _SLOTS]


class KeptMessages:
    def __init__(self, messages: Sequence[Any]) -> None:
        self._classes = list(map(type, messages))
        self._fields = marshal.dumps(list(map(attrgetter(*_SLOTS), messages)))

    @classmethod
    def of(cls, parts: Sequence[Any], snapshots: Snapshots) -> KeptMessages | None:
        """Keep the parts, if they are messages whose fields marshal copies faithfully."""
        taken = all(map(is_stock_message, map(type, parts))) and snapshots.take(parts)
        return cls(parts) if taken and not taken.inner_classes else None

    def copies(self) -> list[Any]:
        set_values, set_extra, set_given, set_private = _SETTERS
        messages: list[Any] = list(map(object.__new__, self._classes))
        for message, (values, extra, given, private) in zip(messages, marshal.loads(self._fields)):
            set_values(message, values)
            set_extra(message, extra)
            set_given(message, given)
            set_private(message, private)
        return messages
