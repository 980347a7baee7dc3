"""New input on a thread that was in the middle of something."""

import operator
import uuid
from contextlib import nullcontext
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import MessagesState
from surestep.graph.message import REMOVE_ALL_MESSAGES, input_message_id
from surestep.prebuilt import ToolNode
from surestep.types import Command, Send, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread


def fails(state):
    raise OSError


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("sibling", [asks("ok?"), fails])
def test_results_that_were_shown_are_kept(sibling, durability):
    def first_time(node):
        return lambda state: None if "new" in state["log"] else node(state)

    graph = parallel(a=first_time(logs("a")), b=first_time(sibling)).compile(InMemorySaver())
    with pytest.raises(OSError) if sibling is fails else nullcontext():
        graph.invoke({"log": ["old"]}, {**thread(), "max_concurrency": 1}, durability=durability)
    assert graph.get_state(thread()).values["log"] == ["old", "a"]
    assert graph.invoke({"log": ["new"]}, thread())["log"] == ["old", "a", "new"]


async def test_results_of_a_cancelled_step_are_kept():
    async def slow(state):
        if "new" not in state["log"]:
            await anyio.sleep_forever()

    graph = parallel(a=logs("a"), slow=slow).compile(InMemorySaver())
    stream = graph.astream({}, thread())
    assert await anext(stream) == {"a": {"log": ["a"]}}
    await stream.aclose()
    assert (await graph.ainvoke({"log": ["new"]}, thread()))["log"] == ["a", "new", "a"]


def test_a_branch_from_the_past_has_nothing_of_the_step_that_it_leaves():
    graph = parallel(a=logs("a"), b=asks("ok?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    paused = graph.get_state(thread()).config
    graph.invoke(Command(resume="b"), thread())
    assert graph.invoke({"log": ["new"]}, paused)["log"] == ["new", "a"]


def pay() -> str:
    """Pay."""
    return interrupt("pay?")


def book() -> str:
    """Book."""
    return "booked"


def note(call: Annotated[str, InjectedToolCallId]) -> Command:
    """Take a note."""
    return Command(
        update={"notes": ["taken"], "messages": [ToolMessage("noted", tool_call_id=call)]}
    )


class Chat(MessagesState):
    notes: Annotated[list, operator.add]


def agent(*names, **options):
    def model(state):
        calls = [{"name": name, "args": {}, "id": name} for name in names]
        if state["messages"][-1].content == "go":
            return {"messages": AIMessage("", tool_calls=calls, id="asks")}
        return Command(goto="__end__")

    builder = parallel(Chat, model=model).add_node("tools", ToolNode([pay, book, note]))
    builder.add_conditional_edges(
        "model", lambda s: "tools" if s["messages"][-1].type == "ai" else []
    )
    graph = builder.compile(InMemorySaver(), **options)
    graph.invoke({"messages": "go"}, thread())
    return graph


def after_the_calls(graph, messages):
    chat = graph.invoke({"messages": messages}, thread())["messages"]
    return [(m.tool_call_id, m.status) if m.type == "tool" else m.content for m in chat[2:]]


def test_open_tool_calls_are_closed_before_the_new_message():
    graph = agent("pay", "book", interrupt_before=["tools"])
    assert after_the_calls(graph, "stop") == [("pay", "error"), ("book", "error"), "stop"]
    assert "did not complete" in graph.get_state(thread()).values["messages"][2].content


def test_a_call_that_finished_beside_a_question_gets_its_own_result():
    graph = agent("pay", "book", "note")
    closed = [("pay", "error"), ("book", "success"), ("note", "success"), "stop"]
    assert after_the_calls(graph, "stop") == closed
    assert graph.get_state(thread()).values["notes"] == ["taken"]


def test_a_call_that_the_input_answers_is_left_to_it():
    given = [{"role": "tool", "content": "no", "tool_call_id": "pay"}, "stop"]
    graph = agent("pay", "book", interrupt_before=["tools"])
    assert after_the_calls(graph, given) == [("book", "error"), ("pay", "success"), "stop"]


@pytest.mark.parametrize("removed", ["asks", REMOVE_ALL_MESSAGES])
def test_a_call_that_the_input_removes_gets_no_result(removed):
    given = [RemoveMessage(id=removed), HumanMessage("stop")]
    chat = agent("pay").invoke({"messages": given}, thread())["messages"]
    assert {message.type for message in chat} == {"human"}


def test_a_call_that_a_finished_run_left_open_stays_open():
    graph = agent("pay")
    graph.update_state(thread(), None, as_node="__end__")
    assert after_the_calls(graph, "stop") == ["stop"]


@pytest.mark.parametrize("where", ["config", "configurable"])
def test_a_run_id_that_is_used_again_replaces_no_message(where):
    graph, run_id = chain(MessagesState, a=lambda s: None).compile(InMemorySaver()), uuid.uuid4()
    config = {**thread(), "run_id": run_id} if where == "config" else thread(run_id=run_id)
    for text, given in [("1", config), ("2", config), ("3", thread()), ("4", config)]:
        chat = graph.invoke({"messages": text}, given)["messages"]
    assert [message.content for message in chat] == ["1", "2", "3", "4"]
    assert (chat[0].id == input_message_id(run_id, "messages", 0)) == (where == "configurable")


class Outer(TypedDict):
    value: object


def remembering(seen):
    def work(state):
        seen.append(state["log"])
        return {"log": [len(seen)]}

    return chain(work=work).compile(checkpointer=True)


@pytest.mark.parametrize("how", ["node", "function", "send"])
def test_a_subgraph_remembers_a_shared_key_that_its_parent_forgets(how):
    seen = []
    middle = chain(begin=logs("m"), inner=remembering(seen)).compile()
    node = (lambda state: middle.invoke({}) and None) if how == "function" else middle
    builder = chain(Outer, middle=node)
    if how == "send":
        builder = chain(Log, first=lambda s: Command(goto=Send("middle", {}))).add_node(
            "middle", node
        )
    graph = builder.compile(InMemorySaver())
    for _ in range(3):
        graph.invoke({"value": 0}, thread())
    assert seen == [["m"], ["m", 1, "m"], ["m", 1, "m", 2, "m"]]


def test_it_doubles_nothing_when_that_parent_calls_it_twice():
    seen = []
    middle = chain(begin=logs("m"), inner=remembering(seen))
    middle.add_conditional_edges("inner", lambda s: "inner" if len(seen) % 2 else "__end__")
    graph = chain(Outer, middle=middle.compile()).compile(InMemorySaver())
    for _ in range(2):
        graph.invoke({"value": 0}, thread())
    assert seen == [["m"], ["m", 1], ["m", 1, 2, "m"], ["m", 1, 2, "m", 3]]


def test_it_doubles_nothing_when_the_key_comes_from_further_out():
    seen = []
    graph = chain(middle=chain(inner=remembering(seen)).compile()).compile(InMemorySaver())
    for turn in "ab":
        result = graph.invoke({"log": [turn]}, thread())
    assert (seen, result["log"]) == ([["a"], ["a", 1, "b"]], ["a", 1, "b", 2])


def test_results_come_before_another_message_that_a_finished_task_wrote():
    calls = [{"name": name, "args": {}, "id": name} for name in "ab"]
    done = {"messages": [ToolMessage("", tool_call_id="a"), HumanMessage("see the picture")]}
    graph = parallel(
        MessagesState, a=lambda s: None if len(s["messages"]) > 1 else done, b=asks("?")
    )
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": AIMessage("", tool_calls=calls)}, thread())
    chat = graph.invoke({"messages": "stop"}, thread())["messages"]
    assert [message.type for message in chat] == ["ai", "tool", "tool", "human", "human"]


def test_finished_tasks_that_conflict_keep_their_other_writes():
    def writes(name):
        return lambda state: None if state["log"] else {"log": [name], "value": name}

    graph = parallel(a=writes("a"), b=writes("b"), c=asks("?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke({"log": ["new"]}, thread())["log"] == ["a", "b", "new"]
