"""Values come back equal, of the same type, and as the same bytes when stored again."""

import enum
import http
import ipaddress
import json
import math
import pathlib
import pickle
import re
import subprocess
import sys
from array import array
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from urllib.parse import urlparse
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import pydantic
import pydantic.v1
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import messages
from langchain_core.agents import AgentAction, AgentFinish
from langchain_core.documents import Document
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables.utils import AddableDict

from surestep.checkpoint.serde import loads_plain
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from surestep.store.base import Item, SearchItem
from surestep.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy

T = TypeVar("T")
serde = JsonPlusSerializer()
NOON = datetime(2025, 3, 29, 12, tzinfo=UTC)


def again(value):
    return serde.loads_typed(serde.dumps_typed(value))


class Colour(enum.Enum):
    RED = (255, 0, 0)
    NONE = None
    ANY = object()


class Level(enum.IntEnum):
    LOW = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


Pair = namedtuple("Pair", "left right")


class Label(str):
    def __str__(self):
        return "not the content"


class Scores(dict):
    def __init__(self, owner):
        self.owner = owner

    def __repr__(self):
        return f"Scores({self.owner!r}, {dict(self)})"


class Steps(list):
    pass


@dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclass
class Doubled:
    amount: int
    factor: InitVar[int] = 2

    def __post_init__(self, factor):
        self.amount *= factor
        self.note = f"times {factor}"


@dataclass
class Late:
    never: int = field(init=False, repr=False, compare=False)


@dataclass
class Holder(Generic[T]):
    item: T

    @cached_property
    def costly(self):
        return object()


@attrs.frozen(cache_hash=True)
class Key:
    _secret: int = attrs.field(converter=lambda n: n + 1)


@attrs.frozen(cache_hash=True, slots=False)
class LooseKey:
    name: str


class Author(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="fullName")
    born: datetime | None = None
    token: str = pydantic.Field("", exclude=True)
    _visits: int = 0

    @pydantic.field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Site(pydantic.BaseModel, frozen=True):
    url: pydantic.HttpUrl
    bare: Annotated[pydantic.AnyUrl, pydantic.UrlConstraints(preserve_empty_path=True)]
    database: pydantic.PostgresDsn
    password: pydantic.SecretStr
    size: pydantic.ByteSize


class Legacy(pydantic.v1.BaseModel):
    name: str
    tags: list[str] = []


@pydantic.dataclasses.dataclass
class Checked:
    count: int = pydantic.Field(default=1)


class Cited(messages.AIMessage):
    sources: list[Document] = []


def visited():
    author = Author(fullName="N", born="2020-01-01T00:00:00+02:00", token="t", mood=(1, 2))
    author._visits = 3
    return author


def scores():
    value = Scores("ann")
    value[1] = 2
    return value


def reordered():
    value = OrderedDict(a=1, b=2)
    value.move_to_end("a")
    return value


CALL = {"name": "add", "args": {"a": (1, 2)}, "id": "c1"}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}

VALUES = [
    *(None, True, 0, -(2**63), 2**64, -(10**400), 0.1, -0.0, 1e300, math.inf, -math.inf),
    *("", "a\x00b\n\u2028", "\ud800", "\ud83d\ude00", "😀", '{"$":"tuple","v":[]}'),
    *(b"", b"\x00\xff", bytearray(b"ab"), 1 - 2j, complex(-0.0, math.inf), ...),
    *((), ((1,), [2]), {(3, 4)}, frozenset({frozenset({1})}), range(2, 2**70, 3), slice(1, None)),
    *([0.1, -0.0, math.inf] * 9, [-1, 2**70] * 9, [1, 10**400] * 9, ["a b", '"'] * 9),
    *([1, True] * 9, [1.0, 1] * 9, ["a", Label("b")] * 9, [1.0, np.float64(1)] * 9),
    *({"b": 1, "a": 2}, {1: "a", "1": "b", None: 2, (1, 2): 3, 2.5: 4}, {Level.LOW: True}),
    *({"$": "tuple", "v": [1]}, {"a": 1, "$": "human"}, {"$ref": "#"}, {"lc": 1, "id": ["os"]}),
    *(deque([1, (2,)], maxlen=3), deque(), reordered(), Counter(a=2, b=0), ChainMap({1: 2}, {})),
    *(defaultdict(list, a=[1]), defaultdict(Counter), defaultdict(None, {1: 2})),
    *(MappingProxyType({"a": 1}), SimpleNamespace(a=(1,)), array("d", [1.5])),
    *(Decimal("1.10"), Decimal("-Infinity"), Fraction(2, 7), UUID(int=5)),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a"), pathlib.PurePosixPath("/")),
    *(ipaddress.ip_address("192.0.2.1"), ipaddress.ip_network("2001:db8::/32")),
    *(ipaddress.ip_interface("192.0.2.1/24"), re.compile("a+", re.I), re.compile(b"\\d")),
    *(date.min, datetime.max, NOON, time(1, 2, 3, 4), time(1, tzinfo=ZoneInfo("Asia/Tokyo"))),
    datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    datetime(2025, 1, 1, tzinfo=timezone(timedelta(hours=-5, microseconds=1), "EST")),
    *(timedelta.max, timedelta(microseconds=-1), UTC, urlparse("https://example.com/a?b")),
    *(Colour.RED, Colour.NONE, Colour.ANY, Level.LOW, http.HTTPStatus.OK, re.I | re.M),
    *(Access.READ, Access.READ | Access.WRITE, Access(0)),
    *(Point(1, (2,)), Pair(1, 2), Label("text"), scores(), Steps([1]), AddableDict(a=1)),
    *({Frozen((1,))}, Doubled(2, 3), Late(), Holder[int](1), {Key(1)}, {LooseKey("a")}),
    *(visited(), Page[Author](items=[visited()]), Page(items=[Frozen(1)])),
    Page[dict[str, tuple[int, ...] | None]](items=[{"a": (1,)}]),
    Page[Page[Literal["a", 1]]](items=[{"items": ["a"]}]),
    Page[Annotated[int, pydantic.Field(gt=0)]](items=[1]),
    pydantic.RootModel[list[Level]]([1]),
    Site(
        url="https://example.com/?q=é",
        bare="https://example.com",
        database="postgres://u@a:1,b:2/db",
        password="hunter2",
        size="1KiB",
    ),
    *(pydantic.SecretBytes(b"k"), pydantic.NameEmail("N", "n@example.com")),
    *(Legacy(name="a"), Checked("2")),
    messages.HumanMessage([{"type": "text", "text": "hi"}], name="ann", mood="good"),
    messages.HumanMessage("", id=None),
    messages.SystemMessage("rules", additional_kwargs={"$": 1}),
    messages.AIMessage("", tool_calls=[CALL], usage_metadata=USAGE, response_metadata={"a": 1}),
    messages.AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": "{", "index": 0}]),
    messages.ToolMessage("3", tool_call_id="c1", artifact=[Document("d")], status="error"),
    messages.ToolMessage("3", tool_call_id="", artifact=0),
    *(messages.ChatMessage("x", role="judge"), messages.FunctionMessage("x", name="f")),
    *(messages.RemoveMessage(id="1"), Cited("x", sources=[Document("d", id="1")])),
    *(AgentAction("tool", {"a": 1}, "log"), AgentFinish({"output": 1}, "log")),
    LLMResult(generations=[[ChatGeneration(message=messages.AIMessage("x"))]]),
    ChatPromptTemplate([("system", "{rules}"), ("user", "{ask}")]),
    ChatPromptValue(messages=[messages.HumanMessage("x")]),
    *(Send("node", {"a": (1,)}), Send("node", 1, timeout=TimeoutPolicy(run_timeout=2))),
    Command(graph=Command.PARENT, update={"a": 1}, goto=[Send("b", 2), "c"], resume=False),
    *(Interrupt({"ask": 1}, id="abc"), Overwrite([1])),
    Item(value={"a": (1,)}, key="k", namespace=("n",), created_at=NOON, updated_at=NOON),
    SearchItem(("n",), "k", {}, NOON, NOON, score=0.5),
    *(np.float32(1.5), np.float64(2), np.bool_(True), np.str_(""), np.datetime64("2025-01-01")),
]

ARRAYS = [
    np.arange(6, dtype=">i2").reshape(2, 3).T,
    np.array(1.5),
    np.empty((0, 3)),
    np.array(["a", "bé"]),
    np.array(["a", "b\x00"], dtype="T"),
    np.array([[1, None], ["a", Decimal(1)]], dtype=object),
    np.fromiter([[1], [2]], object),
    np.array([(1, [2.0, 3.0])], dtype=[("a", "u1"), ("b", "f4", (2,))]),
    np.array(["2025-01-01"], dtype="datetime64[s]"),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_was(value):
    stored = serde.dumps_typed(value)
    restored = serde.loads_typed(stored)
    assert (type(restored), restored, repr(restored)) == (type(value), value, repr(value))
    assert serde.dumps_typed(restored) == stored
    json.dumps(loads_plain(stored), allow_nan=False)


@pytest.mark.parametrize("value", ARRAYS, ids=lambda value: str(value.dtype))
def test_an_array_keeps_its_dtype_and_shape(value):
    restored = again(value)
    assert (restored.dtype, restored.shape) == (value.dtype, value.shape)
    assert (restored == value).all()
    assert restored.flags.writeable


def test_another_process_reads_and_writes_the_same_bytes():
    stored = [serde.dumps_typed(value) for value in (*VALUES, *ARRAYS, set("abcdefgh"))]
    program = f"""
import importlib.util, pickle, sys
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
spec = importlib.util.spec_from_file_location({__name__!r}, {__file__!r})
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
serde = JsonPlusSerializer()
stored = pickle.load(sys.stdin.buffer)
pickle.dump([serde.dumps_typed(value) for value in serde.loads_many(stored)], sys.stdout.buffer)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(stored), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == stored


def test_nan_and_very_long_numbers_survive():
    nan, decimal, long = again([math.nan, Decimal("NaN"), 7**20_000])
    assert math.isnan(nan)
    assert decimal.is_nan()
    assert long == 7**20_000


def test_a_model_remembers_which_fields_were_set():
    for model in (Author(fullName="N", mood=1), visited()):
        assert again(model).model_fields_set == model.model_fields_set
    assert again(visited()).token == "t"
    assert again(Legacy(name="a")).dict(exclude_unset=True) == {"name": "a"}


def test_attributes_that_are_not_fields_are_kept():
    assert again(Doubled(2, 3)).note == "times 3"


def test_reading_a_cached_property_does_not_change_the_bytes():
    holder = Holder(1)
    before = serde.dumps_typed(holder)
    assert holder.costly
    assert serde.dumps_typed(holder) == before


def test_restored_messages_share_nothing():
    first, second = again([messages.AIMessage("a"), messages.AIMessage("b")])
    first.tool_calls.append(CALL)
    first.additional_kwargs["a"] = first.extra = 1
    assert second == messages.AIMessage("b", id=second.id)


def test_an_exception_comes_back_as_its_repr():
    assert again({"error": KeyError("k")}) == {"error": "KeyError('k')"}


def test_a_messages_text_comes_back_as_a_plain_string():
    restored = again(messages.AIMessage("hi").text)
    assert (type(restored), restored) == (str, "hi")


def test_a_foreign_time_zone_is_kept_only_if_its_offset_is_fixed():
    class Zone(tzinfo):
        def __init__(self, fixed):
            self.fixed = fixed

        def utcoffset(self, moment):
            return timedelta(hours=2) if moment or self.fixed else None

        def tzname(self, moment):
            return "EET"

    moment = datetime(2025, 1, 1, tzinfo=Zone(fixed=True))
    assert (again(moment), again(moment).tzname()) == (moment, "EET")
    with pytest.raises(SerializationError, match=r"Zone\. Use a zoneinfo\.ZoneInfo"):
        again(moment.replace(tzinfo=Zone(fixed=False)))


hashable = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(exclude_categories=()))
    | st.sampled_from(["$", "v", "tuple", "class"])
    | st.binary()
    | st.datetimes(timezones=st.sampled_from([None, UTC])),
    lambda inner: st.tuples(inner, inner) | st.builds(Frozen, inner),
    max_leaves=4,
)
anything = st.recursive(
    hashable,
    lambda inner: st.lists(inner) | st.dictionaries(hashable, inner) | st.builds(Holder, inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(anything, max_size=3))
def test_any_list_survives_whole_or_item_by_item(values):
    items = [serde.dumps_typed(value) for value in values]
    whole = serde.dumps_typed(values)
    assert repr(serde.loads_typed(whole)) == repr(serde.loads_many(items)) == repr(values)
