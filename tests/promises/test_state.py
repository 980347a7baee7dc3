"""State and reducers. Each docstring is a promise."""

import operator
import time
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import InvalidUpdateError
from surestep.graph import END
from surestep.graph.message import REMOVE_ALL_MESSAGES, add_messages
from surestep.types import Overwrite
from tests.support.promises import Box, in_parallel, in_sequence, thread


def test_reducer_field_starts_from_its_declared_default():
    """A reducer field that the input omits starts from the default its schema declares."""

    class Wallet(BaseModel):
        owner: str
        credits: Annotated[int, operator.add] = 100

    graph = in_sequence(Wallet, spend=lambda state: {"credits": -30}).compile()
    assert graph.invoke({"owner": "a"})["credits"] == 70
    assert graph.invoke({"owner": "b"})["credits"] == 70


def test_input_replaces_a_reducer_fields_default():
    """A value given in the input takes the place of the default and is not added to it."""

    class Wallet(BaseModel):
        credits: Annotated[int, operator.add] = 100

    graph = in_sequence(Wallet, spend=lambda state: {"credits": -30}).compile()
    assert graph.invoke({"credits": 50})["credits"] == 20
    assert graph.invoke(Wallet())["credits"] == 70


def test_overwrite_as_the_first_write_stores_its_value():
    """Overwrite is unwrapped even when the field has no value yet."""

    class State(TypedDict):
        tags: Annotated[list | None, operator.add]

    graph = in_sequence(State, reset=lambda state: {"tags": Overwrite(["new"])}).compile()
    assert graph.invoke({}) == {"tags": ["new"]}


def test_reducer_is_honoured_beside_other_annotations():
    """A reducer applies even when other metadata follows it in Annotated."""

    class State(TypedDict):
        notes: Annotated[list, operator.add, "everything noted so far"]

    graph = in_sequence(
        State, one=lambda state: {"notes": [1]}, two=lambda state: {"notes": [2]}
    ).compile()
    assert graph.invoke({"notes": []}) == {"notes": [1, 2]}


def test_in_place_reducer_applies_each_write_once():
    """A reducer that mutates its first argument counts a write once, conditional edge or not."""

    def extend(current, update):
        current.extend(update)
        return current

    class State(TypedDict):
        items: Annotated[list, extend]

    routed_on = []

    def route(state):
        routed_on.append(list(state["items"]))
        return END

    builder = in_sequence(State, add=lambda state: {"items": ["pear"]})
    graph = builder.add_conditional_edges("add", route).compile()
    assert graph.invoke({"items": ["fig"]}) == {"items": ["fig", "pear"]}
    assert routed_on == [["fig", "pear"]]


def test_history_is_not_rewritten_by_later_steps():
    """A checkpoint holds the state as of its own step, even if saving lags and values mutate."""

    class SlowSaver(InMemorySaver):
        def put(self, *args, **kwargs):
            time.sleep(0.03)
            return super().put(*args, **kwargs)

    def appends(item):
        def node(state):
            state["value"].append(item)
            return {"value": state["value"]}

        return node

    graph = in_sequence(Box, a=appends("a"), b=appends("b"), c=appends("c")).compile(SlowSaver())
    graph.invoke({"value": []}, thread())

    steps = [s for s in graph.get_state_history(thread()) if s.metadata["source"] == "loop"]
    assert [s.values["value"] for s in reversed(steps)] == [[], ["a"], ["a", "b"], ["a", "b", "c"]]


def test_invalid_value_does_not_ruin_the_thread():
    """After a value fails the state's validation, the thread can be read, repaired and reused."""

    class Order(BaseModel):
        text: str = ""
        quantity: int = 0

    graph = in_sequence(
        Order,
        parse=lambda state: {"quantity": int(state.text) if state.text.isdigit() else None},
        check=lambda state: None,
    ).compile(InMemorySaver())
    with pytest.raises((ValueError, InvalidUpdateError)):
        graph.invoke({"text": "several"}, thread())

    assert graph.get_state(thread()).values["text"] == "several"
    assert list(graph.get_state_history(thread()))
    assert graph.invoke({"text": "3", "quantity": 0}, thread())["quantity"] == 3


def test_state_model_may_use_field_aliases():
    """A pydantic state with aliased fields accepts an instance, or a dict keyed by alias."""

    class Query(BaseModel):
        origin: str = Field(alias="from")

    seen = []
    graph = in_sequence(Query, read=lambda state: seen.append(state.origin)).compile()
    graph.invoke(Query(**{"from": "Lima"}))
    graph.invoke({"from": "Quito"})
    assert seen == ["Lima", "Quito"]


def test_parallel_subgraphs_do_not_conflict_on_keys_they_only_read():
    """A key that a subgraph never wrote does not count as a competing write in its parent."""

    class Trip(TypedDict, total=False):
        city: str
        hotel: str
        train: str

    hotel = in_sequence(Trip, find=lambda state: {"hotel": f"inn at {state['city']}"})
    train = in_sequence(Trip, find=lambda state: {"train": f"express to {state['city']}"})
    graph = in_parallel(Trip, lodging=hotel.compile(), travel=train.compile()).compile()

    assert graph.invoke({"city": "Bern"}) == {
        "city": "Bern",
        "hotel": "inn at Bern",
        "train": "express to Bern",
    }


def test_messages_after_remove_all_are_merged_as_usual():
    """Messages that follow a remove-all marker still replace and remove each other by id."""
    from langchain_core.messages import AIMessage, RemoveMessage

    update = [
        RemoveMessage(id=REMOVE_ALL_MESSAGES),
        AIMessage("draft", id="summary"),
        AIMessage("aside", id="aside"),
        AIMessage("final", id="summary"),
        RemoveMessage(id="aside"),
    ]
    merged = add_messages([AIMessage("old", id="old")], update)
    assert [(m.id, m.content) for m in merged] == [("summary", "final")]
