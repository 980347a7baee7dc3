"""What a subgraph hands back unchanged undoes nothing that a caller has written since it began."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END, START, StateGraph, add_messages
from surestep.types import Command, Send, interrupt
from tests.support.graphs import chain, parallel, thread


class Order(TypedDict, total=False):
    address: str
    approved: str
    messages: Annotated[list, add_messages]


def approve(state):
    return {"approved": interrupt("Ship it?")}


def paused(shape):
    """Return a graph that waits for an approval, after a subgraph was given the old values."""
    asking, quiet = chain(Order, ask=approve).compile(), chain(Order, a=lambda _: None).compile()
    sending = StateGraph(Order).add_node("inner", asking)
    graph = {
        "paused": chain(Order, inner=asking),
        "nested": chain(Order, middle=chain(Order, inner=asking).compile()),
        "sent": sending.add_conditional_edges(START, lambda state: Send("inner", state)),
        "finished": parallel(Order, inner=quiet, ask=approve),
    }[shape].compile(InMemorySaver())
    messages = [HumanMessage(text, id=text) for text in ("kept", "edited", "removed")]
    graph.invoke({"address": "old", "messages": messages}, thread())
    return graph


EDIT = {"address": "new", "messages": [HumanMessage("new", id="edited"), RemoveMessage("removed")]}


def summary(values):
    return values["address"], [message.content for message in values["messages"]]


@pytest.mark.parametrize("shape", ["paused", "nested", "sent", "finished"])
@pytest.mark.parametrize("with_answer", [True, False], ids=["with the answer", "before it"])
def test_a_commands_update_stands(shape, with_answer):
    graph = paused(shape)
    if not with_answer:
        graph.invoke(Command(update=EDIT), thread())
        assert summary(graph.get_state(thread()).values) == ("new", ["kept", "new"])
    result = graph.invoke(Command(resume="yes", update=EDIT if with_answer else None), thread())
    assert (result["approved"], *summary(result)) == ("yes", "new", ["kept", "new"])


def test_a_commands_update_stands_when_new_input_abandons_the_step():
    graph = paused("finished")
    graph.invoke(Command(update=EDIT), thread())
    assert summary(graph.invoke({"approved": ""}, thread())) == ("new", ["kept", "new"])


def test_an_amendment_stands():
    graph = paused("finished")
    graph.update_state(thread(), EDIT, as_node="__amend__")
    graph.invoke(None, thread())
    assert summary(graph.invoke(Command(resume="yes"), thread())) == ("new", ["kept", "new"])


def test_the_subgraphs_router_sees_the_update():
    seen = []
    builder = chain(Order, inner=chain(Order, ask=approve).compile())
    builder.add_conditional_edges("inner", lambda state: seen.append(state["address"]) or END)
    graph = builder.compile(InMemorySaver())
    graph.invoke({"address": "old"}, thread())
    result = graph.invoke(Command(resume="yes", update={"address": "new"}), thread())
    assert (seen, result["address"]) == (["new"], "new")


def test_what_the_subgraph_really_writes_comes_after_the_update():
    def move(state):
        return {"address": interrupt("Where?"), "messages": [HumanMessage("inner", id="1")]}

    graph = chain(Order, inner=chain(Order, move=move).compile()).compile(InMemorySaver())
    graph.invoke({"address": "old", "messages": [HumanMessage("old", id="1")]}, thread())
    update = {"address": "caller", "messages": [HumanMessage("caller", id="1")]}
    result = graph.invoke(Command(resume="inner", update=update), thread())
    assert summary(result) == ("inner", ["inner"])
