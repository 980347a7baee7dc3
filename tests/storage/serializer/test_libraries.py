"""Subclasses of standard values, and the values of other libraries.

``fixtures/libraries.txt`` holds `VALUES` and `TABLES`, one a line, as they were first stored.
"""

import json
import pathlib
from collections import OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import pydantic.v1
import pytest
import pytz
from asyncpg.pgproto import pgproto
from dateutil import tz

from surestep.checkpoint.serde import FORMAT, PlainSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

serde = JsonPlusSerializer()


def again(value):
    return serde.loads_typed(serde.dumps_typed(value))


class RowId(UUID): ...


class Price(Decimal): ...


class Day(date): ...


class Moment(datetime): ...


class Recent(OrderedDict): ...


class Groups(defaultdict): ...


class Window(deque): ...


class Timed(pydantic.BaseModel):
    at: Annotated[datetime, pydantic.PlainSerializer(lambda at: at.timestamp())]


class Harbour(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=2 if 4 <= moment.month <= 10 else 1)

    def dst(self, moment):
        return None

    def tzname(self, moment):
        return "Harbour"


VALUES = [
    *(RowId(int=5), Price("1.10"), Day(2030, 1, 2), Recent(b=1, a=2), Groups(list, a=[1])),
    Window([1], maxlen=2),
    Moment(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Paris")),
    pendulum.datetime(2030, 3, 30, 12, tz="Europe/Paris"),
    pendulum.parse("2030-01-01T00:00:00+05:30"),
    *(pendulum.date(2030, 1, 2), pendulum.time(1, 2), pendulum.duration(months=1, seconds=2)),
    pendulum.datetime(2030, 1, 1) - pendulum.datetime(2031, 2, 3),
    pd.Timestamp("2030-01-01 00:00:00.000000001"),
    pd.Timestamp("2030-07-01", tz="Europe/Paris").as_unit("s"),
    *(pytz.timezone("Europe/Paris"), pytz.utc),
    *(pd.Timedelta(1), pd.Period("2030-02", "M"), pd.Interval(1, 2)),
    *(pydantic.v1.SecretStr("k"), Timed(at=datetime(2030, 1, 1, tzinfo=UTC))),
]

DAYS = pd.date_range("2030-03-30", periods=2, tz="Europe/Paris", name="day")
FRAME = pd.DataFrame(
    {
        "int": np.array([1, 2], "int8"),
        "float": [0.5, np.nan],
        "text": ["a", None],
        "object": pd.Series(["a", "b"], dtype=object),
        "mixed": [Decimal(1), [pd.NaT, pd.NA]],
        "nullable": pd.array([2**62 + 1, None], "Int64"),
        "string": pd.array(["a", None], "string"),
        "category": pd.Categorical(["b", None], ["b", "a"], ordered=True),
        "naive": pd.to_datetime(["2030-01-01", None]),
        "zoned": DAYS,
        "span": pd.to_timedelta([1, 2], "s"),
        "month": pd.period_range("2030-01", periods=2, freq="M"),
        "bins": pd.cut([1, 5], 2),
    }
)
FRAME.attrs["source"] = "test"
TABLES = [
    *(FRAME, FRAME.set_index(["text", "category"]), FRAME.iloc[:0], FRAME[[]], pd.DataFrame()),
    pd.DataFrame([[1, 2], [3, 4]], index=[0, 0], columns=["a", "a"]),
    FRAME.groupby("object").agg({"int": ["min", "max"]}),
    *(FRAME["object"], pd.Series([1, 2], DAYS, name=("a", 1)), FRAME["bins"].value_counts()),
]


def assert_same(loaded, value):
    if isinstance(value, pd.DataFrame):
        pd.testing.assert_frame_equal(loaded, value, check_index_type=True, check_exact=True)
        assert loaded.attrs == value.attrs
    elif isinstance(value, pd.Series):
        pd.testing.assert_series_equal(loaded, value, check_index_type=True, check_exact=True)
    else:
        assert (type(loaded), loaded) == (type(value), value)
        assert isinstance(value, pydantic.BaseModel) or repr(loaded) == repr(value)


@pytest.mark.parametrize("value", [*VALUES, *TABLES], ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_was(value):
    stored = serde.dumps_typed(value)
    assert_same(serde.loads_typed(stored), value)
    assert serde.dumps_typed(serde.loads_typed(stored)) == stored
    json.dumps(PlainSerializer().loads_typed(stored), allow_nan=False)


def test_what_was_stored_before_opens_whole():
    lines = (pathlib.Path(__file__).parent / "fixtures/libraries.txt").read_bytes().splitlines()
    for line, value in zip(lines, [*VALUES, *TABLES], strict=True):
        assert_same(serde.loads_typed((FORMAT, line)), value)


def test_a_subclass_that_is_written_in_c_comes_back_as_the_standard_value():
    loaded = again(pgproto.UUID(str(UUID(int=5))))
    assert (type(loaded), loaded) == (UUID, UUID(int=5))


@pytest.mark.parametrize(
    "moment",
    [
        *(datetime(2031, 7, 5, tzinfo=z) for z in (Harbour(), tz.UTC, tz.tzoffset("X", 60))),
        datetime(2031, 7, 5, tzinfo=tz.tzlocal()),
        pytz.timezone("Europe/Paris").localize(datetime(2031, 7, 5)),
        datetime(2031, 7, 5, tzinfo=pytz.utc),
        time(1, tzinfo=Harbour()),
    ],
    ids=lambda moment: type(moment.tzinfo).__name__,
)
def test_a_time_in_any_other_zone_keeps_its_instant_and_offset(moment):
    assert (again(moment), again(moment).isoformat()) == (moment, moment.isoformat())


def test_a_stored_zone_is_never_opened_as_a_path():
    with pytest.raises(SerializationError, match="absolute paths"):
        serde.loads_typed((FORMAT, b'{"$":"dateutil.zone","v":"/no/such/zone"}'))


def test_a_loaded_frame_can_be_changed():
    frame = again(FRAME)
    frame.loc[0, "int"] = 9
    assert frame["int"].tolist() == [9, 2]
