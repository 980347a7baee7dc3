"""Messages in a process that cannot import langchain-core."""

import subprocess
import sys

import pytest
from langchain_core import messages

from surestep._messages import to_message
from surestep._messages.standalone import parse
from surestep.checkpoint.serde import FORMAT
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer

serde = JsonPlusSerializer()
CALL = {"name": "add", "args": {"a": 1}, "id": "c1"}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}

PRELUDE = """
import sys
sys.modules["langchain_core"] = sys.modules["pydantic"] = None
from surestep._messages import *
from surestep.checkpoint.serde import FORMAT
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
serde = JsonPlusSerializer()
chat = serde.loads_typed((FORMAT, sys.stdin.buffer.read()))
"""


def without_langchain(program, chat):
    source = f"{PRELUDE}{program}\nsys.stdout.buffer.write(serde.dumps_typed(chat)[1])"
    done = subprocess.run(
        [sys.executable, "-c", source], input=serde.dumps_typed(chat)[1], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return FORMAT, done.stdout


def test_every_kind_of_message_passes_through_unchanged():
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    chat = [
        messages.SystemMessage("rules", additional_kwargs={"a": (1,)}),
        messages.HumanMessage([{"type": "text", "text": "hi"}], name="ann", mood="good"),
        messages.HumanMessage("", id=None, status="success", extra=1),
        messages.AIMessage("", tool_calls=[CALL], usage_metadata=usage, response_metadata={"a": 1}),
        messages.AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": "{", "index": 0}]),
        messages.ToolMessage("3", tool_call_id="c1", artifact=b"\x00", status="error"),
        messages.ChatMessage("x", role="judge"),
        messages.FunctionMessage("x", name="f"),
        messages.RemoveMessage(id="1"),
    ]
    stored = without_langchain("assert {type(m) for m in chat} == {Message}", chat)
    assert stored == serde.dumps_typed(chat)
    assert serde.loads_typed(stored) == chat


def test_a_chat_is_continued_without_langchain_and_read_with_it():
    program = """
assert (chat[0].type, chat[0].text, chat[0].tool_calls[0]["name"]) == ("ai", "hi", "add")
result = {"role": "tool", "content": "1", "tool_call_id": "c1", "id": "t"}
chat = add_messages(chat, [RemoveMessage(id="gone"), result, "thanks"])
try:
    add_messages(chat, "more", format="langchain-openai")
except ModuleNotFoundError as error:
    assert "surestep[langchain]" in str(error)
else:
    sys.exit("The format needs langchain-core.")
"""
    first = messages.AIMessage([{"type": "text", "text": "hi"}], tool_calls=[CALL])
    chat = serde.loads_typed(without_langchain(program, [first, messages.AIMessage("", id="gone")]))
    assert chat == [
        first,
        messages.ToolMessage("1", tool_call_id="c1", id="t"),
        messages.HumanMessage("thanks", id=chat[2].id),
    ]


@pytest.mark.parametrize(
    "value",
    [
        "hi",
        ("assistant", "hi"),
        ["system", "hi"],
        {"role": "developer", "content": "hi", "cache": True},
        {"type": "human", "content": ["a", {"type": "text", "text": "b"}], "name": "ann", "id": 5},
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "ai", "content": "hi", "tool_calls": [CALL], "response_metadata": {"a": 1}},
        {"role": "tool", "content": "x", "tool_call_id": "c1", "status": "error", "artifact": 3},
    ],
)
def test_a_message_is_made_and_shown_as_langchain_does_it(value):
    ours, theirs = parse(value), to_message(value)
    ours.id = ours.id or theirs.id
    assert serde.dumps_typed(ours) == serde.dumps_typed(theirs)
    assert to_message(ours) == theirs
    assert ours.text == theirs.text
    assert ours.pretty_repr().split() == theirs.pretty_repr().split()


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (3, NotImplementedError, "Unsupported message type"),
        ({"content": "a"}, ValueError, "must contain 'role' and 'content'"),
        (("robot", "a"), ValueError, "Unexpected message type: 'robot'"),
        (("tool", "a"), ValueError, "needs a 'tool_call_id'"),
    ],
)
def test_what_is_no_message_is_refused(value, error, message):
    with pytest.raises(error, match=message):
        parse(value)
