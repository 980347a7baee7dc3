"""What is copied for code that may work in place, and what stays shared."""

import dataclasses
import threading
from typing import Any

import attrs
import pydantic
import pytest

from surestep._core.copying import copy_data
from surestep._messages import to_message


@dataclasses.dataclass(frozen=True)
class AsDataclass:
    items: list
    client: Any


@attrs.frozen
class AsAttrs:
    items: list
    client: Any


class AsModel(pydantic.BaseModel, frozen=True):
    items: list
    client: Any


@pytest.mark.parametrize("kind", [AsDataclass, AsAttrs, AsModel])
def test_record_is_copied_down_to_what_is_not_data(kind):
    record = kind(items=[[1]], client=threading.Lock())
    twin = copy_data(record, {})
    assert twin == record
    twin.items[0].append(2)
    assert record.items == [[1]]
    assert twin.client is record.client


def test_messages_are_shared():
    chat = [to_message("hello")]
    twin = copy_data(chat, {})
    assert twin is not chat and twin[0] is chat[0]
