"""Values survive a checkpoint. Each docstring is a promise."""

import enum
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from tests.support.promises import Box, in_sequence, thread

T = TypeVar("T")


class Priority(enum.StrEnum):
    HIGH = "high"


class Ticket:
    class Status(enum.Enum):
        OPEN = "open"


class Author(BaseModel):
    name: str


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclass
class Timer:
    label: str
    laps: int = field(init=False, default=0)


@dataclass
class Invoice:
    total: int


def page_of_authors():
    # Inside a function, Page[Author] gets no module-level name of its own.
    return Page[Author](items=[Author(name="N")])


def assert_survives_a_checkpoint(value):
    graph = in_sequence(Box, store=lambda state: {"value": value}).compile(InMemorySaver())
    graph.invoke({}, thread())
    serde = JsonPlusSerializer()
    for restored in (
        graph.get_state(thread()).values["value"],
        serde.loads_typed(serde.dumps_typed(value)),
    ):
        assert (type(restored), restored, repr(restored)) == (type(value), value, repr(value))


@pytest.mark.parametrize(
    "value",
    [
        pytest.param({(3, 4)}, id="set-of-tuples"),
        pytest.param(2**100, id="big-int"),
        pytest.param(Fraction(2, 7), id="fraction"),
        pytest.param(range(2, 20, 3), id="range"),
        pytest.param(Counter(yes=3, no=1), id="counter"),
        pytest.param(datetime(2025, 3, 29, 9, tzinfo=ZoneInfo("Europe/Paris")), id="zoned-time"),
    ],
)
def test_standard_values_survive_a_checkpoint(value):
    """Standard numbers, containers, paths and times come back with type and settings intact."""
    assert_survives_a_checkpoint(value)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(Ticket.Status.OPEN, id="nested-enum"),
        pytest.param(page_of_authors(), id="generic-model"),
        pytest.param(Timer("boil"), id="dataclass-non-init-field"),
    ],
)
def test_user_types_survive_a_checkpoint(value):
    """Importable enums, dataclasses and models come back as themselves, with every field."""
    assert_survives_a_checkpoint(value)


@pytest.mark.parametrize(
    "value", [pytest.param("a\x00b", id="nul"), pytest.param(Priority.HIGH, id="str-enum")]
)
def test_text_survives_a_checkpoint(value):
    """Text comes back unchanged, and string enums stay enums."""
    assert_survives_a_checkpoint(value)


def test_loading_a_checkpoint_calls_nothing_but_data_types(monkeypatch):
    """By default, loading never calls a function or non-data class that stored bytes name."""
    serde = JsonPlusSerializer()
    stored = serde.dumps_typed(Invoice(total=5))
    calls = []
    monkeypatch.setattr(sys.modules[__name__], "Invoice", lambda *a, **k: calls.append((a, k)))

    with suppress(Exception):
        serde.loads_typed(stored)
    assert calls == []
