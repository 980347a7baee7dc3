"""`check_reducer` and `check_reducers`."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NotRequired, TypedDict

import pytest
from hypothesis import strategies as st
from langchain_core.messages import AnyMessage, HumanMessage, MessageLikeRepresentation
from pydantic import BaseModel, Field

from surestep.graph import StateGraph, add_messages
from surestep.testing import check_reducer, check_reducers


class Source(BaseModel):
    rank: int = Field(ge=0)
    cites: list["Source"] = []


class Note(TypedDict):
    text: str
    tags: NotRequired[set[str]]


def append(items: list[str], item: str) -> list[str]:
    return [*items, item]


def in_place(old, new):
    old.update(new)
    return old


class Usual(TypedDict):
    plain: str
    messages: Annotated[list, add_messages]
    history: Annotated[Sequence[AnyMessage], operator.add]
    cost: Annotated[float, operator.add]
    best: Annotated[int, max]
    latest: Annotated[str | None, lambda old, new: old if new is None else new]
    sources: Annotated[list[Source], operator.add]
    notes: NotRequired[Annotated[dict[str, Note], operator.or_]]
    facts: Annotated[dict[str, Any], in_place]
    words: Annotated[Counter[str], operator.add]
    steps: Annotated[list[str], append]


def test_usual_reducers_raise_no_alarm():
    checked = check_reducers(Usual, commutative=["cost"], idempotent=["best"], max_examples=15)
    assert checked == list(Usual.__annotations__)[1:]


def test_messages_are_made_up():
    def keeps_the_last_two(old, new):
        return old[-1:] + new[-2:]

    class Chat(TypedDict):
        turns: Annotated[list[MessageLikeRepresentation], operator.add]
        messages: Annotated[list, keeps_the_last_two]

    with pytest.raises(AssertionError, match=r"(?s)At key 'messages'.*HumanMessage"):
        check_reducers(Chat, max_examples=30)


def test_add_messages_may_give_ids():
    check_reducer(add_messages, st.lists(st.builds(HumanMessage, st.just("hi"))), max_examples=10)


def test_commutativity_is_checked_only_on_request():
    check_reducer(operator.add, st.lists(st.integers()), max_examples=20)
    with pytest.raises(AssertionError) as failure:
        check_reducer(operator.add, st.lists(st.integers()), commutative=True)
    assert "add is not commutative" in str(failure.value)
    assert "add(add([], [0]), [1]) == [0, 1]" in str(failure.value)


def test_commutativity_includes_the_first_update_of_a_key_that_has_no_empty_value():
    def first(old, new):
        return old

    class State(TypedDict):
        zero: Annotated[int, first]
        nothing: Annotated[int | None, first]

    message = r"first is not commutative\.\s+first\(.*starts from its first update"
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        check_reducer(first, st.integers(), commutative=True)
    with pytest.raises(AssertionError, match=f"(?s)At key 'nothing', {message}"):
        check_reducers(State, commutative=["nothing"], max_examples=20)
    assert check_reducers(State, commutative=["zero"], max_examples=20) == ["zero", "nothing"]


def test_a_strategy_can_be_given_for_a_key():
    @dataclass
    class State:
        total: Annotated[int, lambda old, new: abs(old + new)] = field(default=0)

    with pytest.raises(AssertionError, match="At key 'total'"):
        check_reducers(State)
    assert check_reducers(State, values={"total": st.integers(0)}, max_examples=20) == ["total"]


def test_bad_arguments():
    class Client:
        def __init__(self, url): ...

    class State(TypedDict):
        clients: Annotated[list[Client], operator.add]
        hook: Callable

    with pytest.raises(TypeError, match=r"values=\{'clients'"):
        check_reducers(State)

    class More(State):
        total: Annotated[int, max]

    with pytest.warns(UserWarning, match="Key 'clients' was not checked"):
        checked = check_reducers(More, max_examples=5)
    assert (checked, [*checked.unchecked]) == (["total"], ["clients"])
    with pytest.raises(ValueError, match="'hook' is not among"):
        check_reducers(State, commutative=["hook"])
    with pytest.raises(TypeError, match="Hypothesis strategy"):
        check_reducer(max, [1, 2])


def test_a_graph_is_not_taken_for_a_state_class_with_no_reducers():
    with pytest.raises(TypeError, match="takes a state class"):
        check_reducers(StateGraph(Source))
