"""What the serializer promises also holds for a graph that pauses, on every saver."""

from typing import Any, TypedDict

import pandas as pd
import pydantic

from surestep.graph import START, StateGraph
from surestep.types import Command, interrupt

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    value: Any


class Login(pydantic.BaseModel):
    visits: list[str] = []
    passphrase: str = pydantic.Field("", exclude=True)


def after_a_pause(saver, value):
    builder = StateGraph(State).add_node("ask", lambda state: interrupt("ok?") and None)
    graph = builder.add_edge(START, "ask").compile(saver)
    graph.invoke({"value": value}, CONFIG)
    return graph.invoke(Command(resume="yes"), CONFIG)["value"]


def test_an_excluded_field_is_not_kept_in_a_small_model_or_a_large_one(saver):
    for count in (1, 2000):
        visits = [f"page {n}" for n in range(count)]
        login = Login(visits=visits, passphrase="open sesame")
        assert after_a_pause(saver, login) == Login(visits=visits)


def test_a_frame_is_kept(saver):
    frame = pd.DataFrame({"n": range(3000), "day": pd.Timestamp("2030-01-01", tz="Asia/Tokyo")})
    pd.testing.assert_frame_equal(after_a_pause(saver, {"sales": [frame]})["sales"][0], frame)
