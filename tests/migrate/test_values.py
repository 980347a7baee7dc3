"""Values come out of a migrated thread as LangGraph would have given them back."""

import datetime
import decimal
import enum
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import langgraph.graph
import numpy
import pydantic
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, ToolMessage

import surestep.graph
from surestep._storage.serializer.records import Recipe
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from surestep.migrate import migrate

CONFIG = {"configurable": {"thread_id": "t"}}
T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1


@dataclass(frozen=True)
class Seat:
    row: int
    colour: Colour


@dataclass
class Basket:
    items: list
    size: int = field(init=False, default=0)


class Point(NamedTuple):
    x: int


class Line(pydantic.BaseModel):
    unit_price: decimal.Decimal = pydantic.Field(alias="unitPrice")


class Order(pydantic.BaseModel, Generic[T]):
    lines: list[Line]
    said: AnyMessage
    extra: T


NOON = datetime.datetime(2030, 5, 1, 12, tzinfo=datetime.UTC)
VALUES = [
    *(None, True, 2**63, 1.5, "", "nul \0 é", b"\xff", {1: 2, "$": [{}]}),
    *({1}, frozenset("a"), deque([1]), uuid.UUID(int=7), decimal.Decimal("1.10"), re.compile("a")),
    *(NOON, NOON.date(), NOON.timetz(), datetime.timedelta(1, 2), zoneinfo.ZoneInfo("Asia/Tokyo")),
    *(pathlib.Path("/a/b"), ipaddress.ip_network("192.0.2.0/24"), pydantic.SecretStr("s")),
    *(Colour.RED, {Seat(1, Colour.RED)}, Point(1), Document("text", metadata={"page": 1})),
    Order(lines=[Line(unitPrice=2)], said=AIMessage("hi", id="1"), extra=1),
    AIMessage("", id="2", tool_calls=[{"name": "f", "args": {"a": 1}, "id": "c"}], custom=1),
    *(AIMessageChunk("par", id="3"), ToolMessage("ok", tool_call_id="c", artifact={"a": [1]})),
]


@pytest.fixture
def carry(databases):
    def carry(value, annotation=Any):
        schema = TypedDict("State", {"value": annotation})  # noqa: UP013

        def build(engine, saver):
            builder = engine.graph.StateGraph(schema).add_node("a", lambda state: None)
            return builder.add_edge("__start__", "a").compile(saver)

        source, target = databases.new(), databases.new()
        build(langgraph, databases.saver("langgraph", source)).invoke({"value": value}, CONFIG)
        assert [result.reason for result, _ in migrate(source, target)] == [""]
        graph = build(surestep, databases.saver("surestep", target))
        graph.invoke({}, CONFIG)  # so that the value is also written anew
        return graph.get_state(CONFIG).values["value"]

    return carry


def test_values_keep_their_types(carry):
    assert [(type(value), value) for value in carry(VALUES)] == [(type(v), v) for v in VALUES]


def test_arrays_keep_their_shape(carry):
    array = numpy.arange(6.0).reshape(2, 3).T
    assert carry([array])[0].tolist() == array.tolist()


def test_objects_that_their_constructors_would_not_make(carry):
    basket, line = Basket([1]), Line(unitPrice=1)
    basket.size, line.unit_price = 1, "free"
    generic = Order[int](lines=[], said=AIMessage("hi", id="1"), extra=1)
    with pytest.warns(UserWarning, match="serializer warnings"):
        assert carry([basket, line, generic]) == [basket, line, generic]


def test_a_class_that_cannot_be_imported_is_found_in_the_schema(carry):
    @dataclass
    class Local:
        name: str

    assert carry(Local("x"), Local) == Local("x")


def test_a_field_that_the_class_has_lost_is_dropped():
    serde = JsonPlusSerializer()
    stored = serde.dumps_typed(Recipe(f"{__name__}:Basket", {"items": [1], "owner": "Ann"}))
    assert serde.loads_typed(stored) == Basket([1])


def test_a_recipe_builds_only_data_classes(tmp_path):
    serde, made = JsonPlusSerializer(), tmp_path / "made"
    stored = serde.dumps_typed(Recipe("io:FileIO", {"file": str(made), "mode": "w"}))
    with pytest.raises(SerializationError, match="not a data class"):
        serde.loads_typed(stored)
    assert not made.exists()
