"""What a tool node takes, what it returns, and which errors the model hears of."""

import dataclasses
import pickle
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.prebuilt import ToolNode as TheirToolNode
from langgraph.runtime import Runtime as TheirRuntime

from surestep.errors import GraphBubbleUp
from surestep.graph.message import REMOVE_ALL_MESSAGES
from surestep.prebuilt import ToolNode, tools_condition
from surestep.prebuilt.tool_node import ToolInvocationError, msg_content_output
from surestep.types import Command, Overwrite, Send
from tests.support.scripted import asking, call, said


def add(a: int, b: int):
    """Add."""
    return a + b


def fail(kind: str):
    """Raise."""
    kinds = {"value": ValueError, "key": KeyError, "tool": ToolException, "graph": GraphBubbleUp}
    raise kinds[kind]("bad")


def returning(value):
    return StructuredTool.from_function(lambda: value, name="give", description="Return.")


def answer(id="1", **fields):
    return ToolMessage("ok", tool_call_id=id, **fields)


@dataclasses.dataclass
class Chat:
    chat: list


def test_the_output_has_the_form_of_the_input():
    node, calls = ToolNode([add], messages_key="chat"), [call("add", a=1, b=2)]
    messages = [AIMessage("", tool_calls=calls), HumanMessage("and hurry")]
    with_state = {"__type": "tool_call_with_context", "tool_call": calls[0], "state": {}}

    outputs = [node.invoke(i) for i in ({"chat": messages}, Chat(messages), calls, with_state)]

    assert [[m.content for m in output["chat"]] for output in outputs] == [["3"]] * 4
    assert [(m.name, m.tool_call_id) for m in node.invoke(messages)] == [("add", "1")]
    assert node.invoke({"chat": [AIMessage("no calls")]}) == {"chat": []}


@pytest.mark.parametrize(
    "input, complaint",
    [([], "No message"), ({"chat": []}, "under 'messages'"), ([HumanMessage("")], "No AIMessage")],
)
def test_input_with_nothing_to_run(input, complaint):
    with pytest.raises(ValueError, match=complaint):
        ToolNode([add]).invoke(input)


def on_key_error(error: KeyError):
    return "no such key"


@pytest.mark.parametrize(
    "options",
    [{}, {"handle_tool_errors": lambda error: repr(error)}]
    + [
        {"handle_tool_errors": form}
        for form in (True, False, "oops", ValueError, (KeyError, ToolException), on_key_error)
    ],
)
def test_errors_are_reported_or_raised_as_in_langgraph(options):
    calls = [call("fail", kind=kind) for kind in ("value", "key", "tool")]
    calls += [call("add", a="x"), call("subtract")]

    def outcomes(node, config=None):
        for one in calls:
            try:
                [message] = node.invoke([one], config)["messages"]
                yield message.content, message.status, message.name
            except Exception as error:
                yield type(error).__name__, str(error)

    theirs = TheirToolNode([add, fail], **options)
    config = {"configurable": {"__pregel_runtime": TheirRuntime()}}
    assert list(outcomes(ToolNode([add, fail], **options))) == list(outcomes(theirs, config))


def test_a_handler_may_be_an_object_with_a_union_annotation():
    class Handler:
        def __call__(self, error: "KeyError | ToolException"):
            return "handled"

    node = ToolNode([fail], handle_tool_errors=Handler())

    assert said(node.invoke([call("fail", kind="tool")])) == ["handled"]
    with pytest.raises(ValueError, match="bad"):
        node.invoke([call("fail", kind="value")])


@pytest.mark.parametrize("form", [[KeyError], (KeyError, int), add])
def test_a_bad_handler_is_refused_before_any_tool_fails(form):
    with pytest.raises(ValueError, match="handle_tool_errors"):
        ToolNode([add], handle_tool_errors=form)


def test_the_graphs_own_signals_are_never_handled():
    with pytest.raises(GraphBubbleUp):
        ToolNode([fail], handle_tool_errors=True).invoke([call("fail", kind="graph")])


def test_an_invocation_error_survives_pickling():
    with pytest.raises(ToolInvocationError) as caught:
        ToolNode([add], handle_tool_errors=False).invoke([call("add", a=1)])

    copy = pickle.loads(pickle.dumps(caught.value))

    assert (copy.tool_name, copy.tool_kwargs, str(copy)) == ("add", {"a": 1}, str(caught.value))


def test_a_command_comes_back_beside_plain_results_and_is_not_changed_in_place():
    command = Command(update={"messages": [answer("2")], "n": 1}, goto="next")

    plain, given = ToolNode([add, returning(command)]).invoke(
        [call("add", a=1, b=1), call("give", "2")]
    )

    assert said(plain) == ["2"]
    assert (given.goto, given.update["n"], given.update["messages"][0].name) == ("next", 1, "give")
    assert command.update["messages"][0].name is None


@pytest.mark.parametrize(
    "result",
    [
        Command(goto="next"),
        Command(graph=Command.PARENT, update={"n": 1}),
        Command(update={"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]}),
        Command(update={"messages": [{"role": "tool", "content": "", "tool_call_id": "1"}]}),
        Command(update={"messages": answer()}),
        Command(update={"messages": Overwrite([answer()])}),
    ],
)
def test_commands_that_need_nothing_added(result):
    assert ToolNode([returning(result)]).invoke(asking(call("give"))) == [result]


@pytest.mark.parametrize(
    "result, complaint",
    [
        (Command(update={"n": 1}), "matching ToolMessage"),
        (Command(update={"messages": [answer("other")]}), "matching ToolMessage"),
        (Command(update={"messages": [RemoveMessage("x")]}), "matching ToolMessage"),
        (Command(update=[answer()]), "only when using list of messages"),
        ([Command(update={"n": 1})], "0 messages bound"),
        ([answer(), Command(update={"messages": [answer()]})], "2 messages bound"),
    ],
)
def test_results_that_would_leave_a_broken_conversation(result, complaint):
    with pytest.raises(ValueError, match=complaint):
        ToolNode([returning(result)]).invoke(asking(call("give")))


def test_sends_to_the_parent_are_merged_and_no_update_is_lost():
    bare = Command(graph=Command.PARENT, goto=[Send("a", 1)])
    updating = dataclasses.replace(bare, update={"n": 1})
    calls = [call("give", "1"), call("give", "2")]

    assert ToolNode([returning(bare)]).invoke(calls) == [
        Command(graph=Command.PARENT, goto=[Send("a", 1)] * 2)
    ]
    assert ToolNode([returning(updating)]).invoke(calls) == [updating] * 2


def test_content_is_text_or_blocks():
    blocks = [{"type": "text", "text": "a"}]
    listed = ToolMessage(["é", {"n": 1}], tool_call_id="1")

    assert said(ToolNode([returning(listed)]).invoke([call("give")])) == ['["é", {"n": 1}]']
    assert [msg_content_output(value) for value in (blocks, {1})] == [blocks, "{1}"]


def test_tools_condition():
    state = asking(call("add"))

    assert tools_condition(state) == tools_condition(state["messages"]) == "tools"
    assert tools_condition(Chat([*state["messages"], answer()]), "chat") == "__end__"
    with pytest.raises(ValueError, match="No messages found"):
        tools_condition(state, "chat")


def test_without_langchain_the_error_names_the_extra():
    program = "import sys; sys.modules['langchain_core'] = None; import surestep.prebuilt"

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "surestep[langchain]" in done.stderr.splitlines()[-1]
