"""Mistakes that beginners make."""

from typing import Literal, TypedDict

import pytest

from surestep.errors import InvalidUpdateError
from surestep.graph import END, START, StateGraph


def test_unknown_returned_key_is_ignored():
    class Tally(TypedDict):
        count: int

    seen = []
    builder = StateGraph(Tally)
    builder.add_node("bump", lambda state: {"count": state["count"] + 1, "cuont": 99})
    builder.add_node("look", lambda state: seen.append(dict(state)))
    builder.add_edge(START, "bump")
    builder.add_edge("bump", "look")
    builder.add_edge("look", END)

    assert builder.compile().invoke({"count": 1}) == {"count": 2}
    assert seen == [{"count": 2}]


def test_router_label_without_path_map_is_rejected():
    class Tally(TypedDict):
        count: int

    def again_or_stop(state) -> Literal["bump", "end"]:
        return "end"

    builder = StateGraph(Tally)
    builder.add_node("bump", lambda state: {"count": state["count"] + 1})
    builder.add_edge(START, "bump")
    builder.add_conditional_edges("bump", again_or_stop)

    with pytest.raises(ValueError, match=r"\bend\b"):
        builder.compile()


def test_two_branches_writing_one_plain_key_is_an_error():
    class Tally(TypedDict):
        count: int

    builder = StateGraph(Tally)
    for name in ("left", "right"):
        builder.add_node(name, lambda state: {"count": state["count"] + 1})
        builder.add_edge(START, name)

    with pytest.raises(InvalidUpdateError, match="count"):
        builder.compile().invoke({"count": 0})
