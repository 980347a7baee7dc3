"""Interrupts and resuming. Each docstring is a promise."""

import asyncio

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError, InvalidUpdateError
from surestep.func import task
from surestep.graph import MessagesState
from surestep.types import Command, interrupt
from tests.support.promises import Box, Log, in_parallel, in_sequence, logs, run, thread


def test_answer_reaches_the_call_that_asked():
    """Among parallel ToolNode calls, an answer goes to the call that asked, whatever the timing."""
    from langchain_core.messages import AIMessage

    from surestep.prebuilt import ToolNode

    delay = {"archive": 0, "erase": 0.05}

    async def archive() -> str:
        """Archive the folder."""
        await asyncio.sleep(delay["archive"])
        return interrupt("archive?")

    async def erase() -> str:
        """Erase the folder."""
        await asyncio.sleep(delay["erase"])
        return interrupt("erase?")

    graph = in_sequence(MessagesState, act=ToolNode([archive, erase])).compile(InMemorySaver())
    request = AIMessage("", tool_calls=[{"name": n, "args": {}, "id": n} for n in delay])
    decisions = {"archive?": "approved", "erase?": "denied"}

    async def main():
        result = await graph.ainvoke({"messages": [request]}, thread())
        await asyncio.sleep(0.08)
        delay.update(archive=0.05, erase=0)
        for _ in range(4):
            if pending := result.get("__interrupt__"):
                answers = {item.id: decisions[item.value] for item in pending}
                result = await graph.ainvoke(Command(resume=answers), thread())
        return result

    replies = {m.tool_call_id: m.content for m in run(main())["messages"][1:]}
    assert replies == {"archive": "approved", "erase": "denied"}


def test_answered_interrupt_is_not_asked_again():
    """Once one of two parallel interrupts is answered, only the other is still pending."""
    graph = in_parallel(
        Log,
        legal=lambda state: {"log": [interrupt("legal?")]},
        budget=lambda state: {"log": [interrupt("budget?")]},
    ).compile(InMemorySaver())
    ids = {item.value: item.id for item in graph.invoke({}, thread())["__interrupt__"]}

    result = graph.invoke(Command(resume={ids["legal?"]: "legal ok"}), thread())
    assert [item.value for item in result["__interrupt__"]] == ["budget?"]
    assert [item.value for item in graph.get_state(thread()).interrupts] == ["budget?"]

    result = graph.invoke(Command(resume={ids["budget?"]: "budget ok"}), thread())
    assert sorted(result["log"]) == ["budget ok", "legal ok"]


def test_node_waiting_on_its_second_question_is_still_next():
    """A thread paused at a node's second interrupt does not look finished."""
    graph = in_sequence(
        Log, form=lambda state: {"log": [interrupt("city?"), interrupt("street?")]}
    ).compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.invoke(Command(resume="Oslo"), thread())

    snapshot = graph.get_state(thread())
    assert snapshot.next == ("form",)
    assert [item.value for item in snapshot.interrupts] == ["street?"]


def test_finished_task_in_a_subgraph_is_not_repeated_on_resume():
    """Work that finished before an interrupt inside a subgraph happens once."""
    reservations = []

    @task
    def reserve():
        reservations.append("seat")
        return "seat 4"

    def book(state):
        return {"value": [reserve().result(), interrupt("confirm?")]}

    child = in_sequence(Box, book=book).compile()
    graph = in_sequence(Box, child=child).compile(InMemorySaver())
    graph.invoke({"value": None}, thread())

    assert graph.invoke(Command(resume="yes"), thread()) == {"value": ["seat 4", "yes"]}
    assert reservations == ["seat"]


def test_one_answer_for_two_questions_in_a_subgraph_is_refused():
    """An answer without an id is refused while a subgraph has several interrupts pending."""
    child = in_parallel(
        Log,
        left=lambda state: {"log": [interrupt("left?")]},
        right=lambda state: {"log": [interrupt("right?")]},
    ).compile()
    graph = in_sequence(Log, child=child).compile(InMemorySaver())
    graph.invoke({}, thread())

    with pytest.raises(RuntimeError):
        graph.invoke(Command(resume="yes"), thread())
    assert len(graph.get_state(thread()).interrupts) == 2


def test_dict_with_non_string_keys_is_an_ordinary_answer():
    """A dict whose keys cannot be interrupt ids is delivered as the answer."""
    graph = in_sequence(Box, ask=lambda state: {"value": interrupt("rate each")}).compile(
        InMemorySaver()
    )
    graph.invoke({}, thread())

    result = graph.invoke(Command(resume={1: "good", 2: "poor"}), thread())
    assert result == {"value": {1: "good", 2: "poor"}}


def test_resume_with_none_is_delivered_or_cleanly_refused():
    """Command(resume=None) delivers None or is refused as bad input; it never crashes inside."""
    graph = in_sequence(Log, ask=lambda state: {"log": [interrupt("note?")]}).compile(
        InMemorySaver()
    )
    graph.invoke({}, thread())

    try:
        result = graph.invoke(Command(resume=None), thread())
    except (EmptyInputError, InvalidUpdateError, ValueError):
        assert graph.invoke(Command(resume="hi"), thread()) == {"log": ["hi"]}
    else:
        assert result == {"log": [None]}


def test_time_travel_into_a_subgraph_starts_at_that_checkpoint():
    """Going back to a checkpoint of a subgraph continues from there and repeats no node."""
    ran = []

    def step(name):
        def node(state):
            ran.append(name)
            return {"value": state["value"] + [name]}

        return node

    child = in_sequence(Box, fetch=step("fetch"), draft=step("draft"), send=step("send"))
    graph = in_sequence(Box, child=child.compile()).compile(InMemorySaver())
    graph.invoke({"value": []}, thread())
    outer = next(s for s in graph.get_state_history(thread()) if s.next == ("child",))
    inner = next(s for s in graph.get_state_history(outer.tasks[0].state) if s.next == ("send",))
    ran.clear()

    assert graph.invoke(None, inner.config) == {"value": ["fetch", "draft", "send"]}
    assert ran == ["send"]


def test_resume_after_a_router_failure_routes_again():
    """A run that failed in a conditional edge is unfinished, and resuming it completes it."""
    outages = [ConnectionError("lookup failed")]

    def route(state):
        if outages:
            raise outages.pop()
        return "ship"

    builder = in_sequence(Log, pack=logs("pack")).add_node("ship", logs("ship"))
    graph = builder.add_conditional_edges("pack", route, ["ship"]).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        graph.invoke({}, thread())

    assert graph.get_state(thread()).next != ()
    assert graph.invoke(None, thread()) == {"log": ["pack", "ship"]}
