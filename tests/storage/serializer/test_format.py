"""The bytes of format 1, which every later release must read. Never edit a row: add one."""

import enum
import json
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from langchain_core.messages import AIMessage, ToolMessage

from surestep.checkpoint.serde import PlainSerializer, loads_plain
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.types import Send
from tests.storage.serializer.samples import ARRAYS, VALUES

T = TypeVar("T")
serde = JsonPlusSerializer()


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Box:
    size: Size


class Page(pydantic.BaseModel, Generic[T]):
    item: T
    last: bool = False


ROWS = [
    ({"a": [1, 2.0, None, "é"]}, '{"a":[1,2.0,null,"é"]}', {"a": [1, 2.0, None, "é"]}),
    (({"b", "a"},), '{"$":"tuple","v":[{"$":"set","v":["a","b"]}]}', [["a", "b"]]),
    ({1: 2, "$": 3}, '{"$":"dict","v":[[1,2],["$",3]]}', {"1": 2, "$": 3}),
    ({1: 2, "1": 3}, '{"$":"dict","v":[[1,2],["1",3]]}', [[1, 2], ["1", 3]]),
    (float("-inf"), '{"$":"float","v":"-inf"}', "-inf"),
    (2**1024, '{"$":"int","v":"0x1' + "0" * 256 + '"}', "0x1" + "0" * 256),
    ([1.0] * 18, '{"$":"floats","v":"' + "AAAAAAAA8D8AAAAAAADwPwAAAAAAAPA/" * 6 + '"}', [1.0] * 18),
    (b"\xff", '{"$":"bytes","v":"/w=="}', "/w=="),
    (Decimal("1.10"), '{"$":"decimal","v":"1.10"}', "1.10"),
    (UUID(int=0), f'{{"$":"uuid","v":"{UUID(int=0)}"}}', str(UUID(int=0))),
    (Counter(a=1), '{"$":"counter","v":{"a":1}}', {"a": 1}),
    (deque([1], 2), '{"$":"deque","v":[1],"maxlen":2}', [1]),
    (defaultdict(list), '{"$":"defaultdict","v":{},"factory":"list"}', {}),
    (timedelta(1, 2), '{"$":"timedelta","v":[1,2,0]}', "1 day, 0:00:02"),
    (
        datetime(2025, 1, 2, fold=1, tzinfo=ZoneInfo("Asia/Tokyo")),
        '{"$":"datetime","v":"2025-01-02T00:00:00","zone":{"$":"zoneinfo","v":"Asia/Tokyo"},'
        '"fold":1}',
        "2025-01-02T00:00:00[Asia/Tokyo]",
    ),
    (timezone(timedelta(hours=-1)), '{"$":"timezone","v":-3600.0}', "-01:00"),
    (pydantic.SecretStr("key"), '{"$":"secretstr","v":"key"}', "**********"),
    (np.int8(1), '{"$":"numpy","dtype":"|i1","v":"AQ=="}', {"dtype": "|i1", "v": "AQ=="}),
    (
        Box(Size.SMALL),
        '{"$":"object","class":"HERE:Box","fields":'
        '{"size":{"$":"enum","class":"HERE:Size","name":"SMALL","v":"s"}}}',
        {"size": "s"},
    ),
    (
        Page[list[int]](item=[1]),
        '{"$":"object","class":["HERE:Page",["list","int"]],'
        '"fields":{"item":[1],"last":false},"unset":["last"]}',
        {"item": [1], "last": False},
    ),
    (
        Send("a", 1),
        '{"$":"object","class":"surestep.types:Send","fields":{"node":"a","arg":1,"timeout":null}}',
        {"node": "a", "arg": 1, "timeout": None},
    ),
    (
        AIMessage("hi", id="1"),
        '{"$":"ai","content":"hi","id":"1"}',
        {"type": "ai", "content": "hi", "id": "1"},
    ),
    (
        ToolMessage("", id=None, tool_call_id="c"),
        '{"$":"tool","content":"","tool_call_id":"c"}',
        {"type": "tool", "content": "", "tool_call_id": "c"},
    ),
]


@pytest.mark.parametrize(("value", "text", "plain"), ROWS, ids=[type(r[0]).__name__ for r in ROWS])
def test_the_stored_form_is_fixed(value, text, plain):
    stored = "surestep1", text.replace("HERE", __name__).encode()
    assert serde.dumps_typed(value) == stored
    assert serde.loads_typed(stored) == value
    assert loads_plain(stored) == plain


def test_plain_data_needs_no_class():
    stored = b'{"$":"object","class":"nowhere:Invoice","fields":{"total":5}}'
    assert loads_plain(("surestep1", stored)) == {"total": 5}


def fixture(name):
    lines = (Path(__file__).parent / "fixtures" / name).read_bytes().splitlines()
    return [("surestep1", line) for line in lines]


def test_what_the_first_release_stored_opens_whole():
    for stored, value in zip(fixture("first-release.txt"), [*VALUES, *ARRAYS], strict=True):
        loaded = serde.loads_typed(stored)
        assert (type(loaded), repr(loaded)) == (type(value), repr(value))
        assert serde.dumps_typed(loaded) == serde.dumps_typed(value)
        json.dumps(PlainSerializer().loads_typed(stored), allow_nan=False)
