"""Values of many kinds, and their classes.

``fixtures/first-release.txt`` holds `VALUES` and `ARRAYS`, one a line, as commit 9b8204c stored
them. So keep these two lists and the name of this module as they are.
"""

import enum
import http
import ipaddress
import math
import pathlib
import re
from array import array
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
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
from langchain_core import messages
from langchain_core.agents import AgentAction, AgentFinish
from langchain_core.documents import Document
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables.utils import AddableDict

from surestep.store.base import Item, SearchItem
from surestep.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy

T = TypeVar("T")
NOON = datetime(2025, 3, 29, 12, tzinfo=UTC)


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
    author = Author(fullName="N", born="2020-01-01T00:00:00+02:00", mood=(1, 2))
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
    messages.HumanMessage([{"type": "text", "text": "hi"}], name="ann", mood="good", id="1"),
    messages.HumanMessage("", id=None),
    messages.SystemMessage("rules", additional_kwargs={"$": 1}, id="1"),
    messages.AIMessage(
        "", tool_calls=[CALL], usage_metadata=USAGE, response_metadata={"a": 1}, id="1"
    ),
    messages.AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": "{", "index": 0}], id="1"),
    messages.ToolMessage("3", tool_call_id="c1", artifact=[Document("d")], status="error", id="1"),
    messages.ToolMessage("3", tool_call_id="", artifact=0, id="1"),
    *(
        messages.ChatMessage("x", role="judge", id="1"),
        messages.FunctionMessage("x", name="f", id="1"),
    ),
    *(messages.RemoveMessage(id="1"), Cited("x", sources=[Document("d", id="1")], id="1")),
    *(AgentAction("tool", {"a": 1}, "log"), AgentFinish({"output": 1}, "log")),
    LLMResult(generations=[[ChatGeneration(message=messages.AIMessage("x", id="1"))]]),
    ChatPromptTemplate([("system", "{rules}"), ("user", "{ask}")]),
    ChatPromptValue(messages=[messages.HumanMessage("x", id="1")]),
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
