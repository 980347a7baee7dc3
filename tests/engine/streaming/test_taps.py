"""Where the ``messages`` and ``tools`` modes find what they show."""

import dataclasses
from types import SimpleNamespace

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from surestep._engine.streaming.messages import Tap
from surestep.types import Command
from tests.support.graphs import chain

A, B = AIMessage("a", id="a"), AIMessage("b", id="b")


@dataclasses.dataclass
class Record:
    reply: object
    unset: object = dataclasses.field(init=False, repr=False)


class Model(BaseModel):
    replies: list


def without_id():
    return A.model_copy(update={"id": None})


def shown(result, mode="messages"):
    messages = []
    Tap([mode], lambda path, mode, data: messages.append(data[0])).show_result((), result, dict)
    return messages


@pytest.mark.parametrize(
    ("result", "messages"),
    [
        pytest.param(A, [A], id="bare"),
        pytest.param({"first": [A], "second": B}, [A, B], id="several keys"),
        pytest.param(Record(A), [A], id="dataclass"),
        pytest.param(Model(replies=[A, B]), [A, B], id="model"),
        pytest.param(Command(update={"reply": A}), [A], id="command"),
        pytest.param(Command(update={"reply": A}, graph=Command.PARENT), [], id="for the parent"),
        pytest.param(Record, [], id="class"),
        pytest.param(SimpleNamespace(reply=A), [], id="other object"),
        pytest.param(7, [], id="number"),
    ],
)
def test_the_messages_of_a_result(result, messages):
    assert shown(result) == messages


def test_messages_that_are_shown_get_ids_of_their_own():
    first, second = shown([without_id(), without_id()])
    assert first.id and second.id and first.id != second.id


def test_tools_mode_leaves_messages_alone():
    message = without_id()
    assert shown(message, mode="tools") == []
    assert message.id is None


def test_a_nodes_own_message_says_where_it_came_from():
    graph = chain(a=lambda state: {"value": A}).compile()
    (part,) = graph.stream({}, stream_mode="messages", version="v2")
    message, metadata = part["data"]
    assert (part["ns"], message) == ((), A)
    assert metadata.items() >= {"ls_integration": "langgraph", "langgraph_node": "a"}.items()


def test_a_model_is_not_heard_for_a_node_that_has_ended():
    model, configs = GenericFakeChatModel(messages=iter(["late"])), []

    def late(state):
        model.invoke("hi", configs[0])

    graph = chain(early=lambda state, config: configs.append(config), late=late).compile()
    assert list(graph.stream({}, stream_mode="messages")) == []


def test_a_task_may_leave_a_tap_that_it_never_entered():
    # That happens when an earlier tap fails to read the task's input.
    tap = Tap(["messages"], print)
    tap.leave("a:id")
    assert tap.origin("a:id") is None


def test_tools_mode_shows_the_start_and_end_of_a_call():
    @tool
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    graph = chain(a=lambda state: {"value": double.invoke({"number": 2})}).compile()
    parts = graph.stream({}, stream_mode="tools", version="v2")
    assert [(part["type"], part["ns"], part["data"]["event"]) for part in parts] == [
        ("tools", (), "tool-started"),
        ("tools", (), "tool-finished"),
    ]


def test_other_modes_add_no_callback_handler():
    graph = chain(a=lambda state, config: {"value": config.get("callbacks")}).compile()
    assert list(graph.stream({}, stream_mode="updates")) == [{"a": {"value": None}}]
