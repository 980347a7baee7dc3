"""What is copied for code that may work in place, and what stays shared."""

import dataclasses
import threading
from typing import Any

import attrs
import pydantic
import pytest

from surestep._messages import to_message
from surestep._values.copying import copy_data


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
    twin = copy_data(record)
    assert twin == record
    twin.items[0].append(2)
    assert record.items == [[1]]
    assert twin.client is record.client


def test_messages_are_shared():
    chat = [to_message("hello")]
    twin = copy_data(chat)
    assert twin is not chat and twin[0] is chat[0]


def test_shared_parts_and_cycles_keep_their_shape():
    inner = [1]
    value = {"pair": (inner, {2}), "again": inner}
    value["self"] = value
    twin = copy_data(value)
    assert twin["pair"] == ([1], {2})
    assert twin["pair"][0] is twin["again"] is not inner
    assert twin["pair"][1] is not value["pair"][1]
    assert twin["self"] is twin


def test_everything_is_copied_on_request_except_what_cannot_be():
    message, record = to_message("hello"), AsAttrs([1], threading.Lock())
    twins = copy_data([message, record], everything=True)
    assert twins == [message, record]
    assert twins[0] is not message
    assert twins[1].items is not record.items
