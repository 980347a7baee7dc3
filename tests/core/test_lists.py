import operator
from typing import Annotated, TypedDict

import pytest

from surestep._core.lists import Lists
from surestep._core.step import State
from surestep.graph import START, StateGraph
from surestep.types import Overwrite


class Logs(TypedDict):
    added: Annotated[list, operator.add]
    custom: Annotated[list, lambda old, new: old + new]


A, B, C = {"a": 1}, {"b": 2}, {"c": 3}


@pytest.fixture
def lists():
    graph = StateGraph(Logs).add_node("n", lambda state: None).add_edge(START, "n").compile()
    made = Lists(graph.topology)
    made.follow(State({"added": [A, B], "custom": [A, B]}))
    return made


@pytest.mark.parametrize(
    ("write", "value", "kept"),
    [
        ([C], [A, B, C], {"added": 2}),
        ([B], [A, B, B], {"added": 1}),  # the node may have changed it in place
        ([C], [A, dict(B), C], {"added": 1}),
        (Overwrite([A, B]), [A, B], {}),
    ],
)
def test_only_the_same_unwritten_items_are_kept(lists, write, value, kept):
    assert lists.kept({"added": value}, ["added"], [("added", write)]) == kept


def test_a_reducer_of_the_users_is_not_trusted(lists):
    assert lists.kept({"custom": [A, B, C]}, ["custom"], [("custom", [C])]) == {}


def test_each_save_is_the_base_of_the_next(lists):
    lists.kept({"added": [A, B, C]}, ["added"], [("added", [C])])
    assert lists.kept({"added": [A, B, C, 4]}, ["added"], [("added", [4])]) == {"added": 3}
