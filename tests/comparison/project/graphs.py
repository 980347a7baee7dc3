"""The graphs that both servers serve."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import ipaddress
import operator
import os
import pathlib
import re
import uuid
import zoneinfo
from typing import Annotated, Any

import witness
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from langgraph_sdk import get_client
from pydantic import BaseModel, SecretStr
from typing_extensions import TypedDict


class Log(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]
    text: str


def chain(*nodes, state=Log, **schemas):
    builder = StateGraph(state, **schemas).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile()


async def first(state):
    get_stream_writer()({"from": "first"})
    return {"log": ["first"]}


def last(state):
    return {"log": ["last"]}


async def ask(state):
    return {"log": [interrupt({"question": "Go on?"})]}


async def fail(state):
    raise ValueError("It broke.")


steps = chain(first, last)
asking = chain(first, ask, last)
failing = chain(first, fail)


class Text(TypedDict, total=False):
    text: str


async def confirm(state):
    get_stream_writer()({"from": "inner"})
    return {"text": f"confirmed: {interrupt('Sure?')}"}


nested = StateGraph(Log).add_sequence([("inner", chain(confirm, state=Text)), last])
nested = nested.add_edge(START, "inner").compile(name="Nested")


@dataclasses.dataclass
class Context:
    tone: str = "plain"
    size: int = 1


async def look(state, config, runtime: Runtime[Context]):
    witness.note(
        "node",
        config={key: value for key, value in config.items() if key != "callbacks"},
        context=runtime.context,
        server_info=runtime.server_info,
        execution_info=runtime.execution_info,
        has_store=runtime.store is not None,
        greeting=os.environ.get("GREETING"),
    )
    return {"log": ["looked"]}


typed = chain(look, context_schema=Context)
untyped = chain(look).with_config(
    recursion_limit=7, tags=["own"], configurable={"own": 1, "tone": "own"}, metadata={"own": 1}
)


class Shaped(BaseModel):
    text: str = ""
    scratch: int = 0
    answer: str | None = None


class Answer(TypedDict):
    answer: str | None


def reply(state):
    return {"scratch": 1, "answer": state.text.upper()}


shaped = chain(reply, state=Shaped, input_schema=Text, output_schema=Answer)


class Model(BaseChatModel):
    """Calls a tool when it is told to add, and otherwise says three words."""

    _llm_type = "scripted"

    def _stream(self, messages, *args, **options):
        if messages[-1].text == "add":
            call = {"name": "add", "id": f"call-{len(messages)}", "args": '{"a": 1,', "index": 0}
            parts = [call, {"args": ' "b": 2}', "index": 0}]
            chunks = [AIMessageChunk("", tool_call_chunks=[part]) for part in parts]
        else:
            chunks = map(AIMessageChunk, ["Good ", "morning ", "all"])
        return (ChatGenerationChunk(message=chunk) for chunk in chunks)

    def _generate(self, messages, *args, **options):
        head, *rest = (chunk.message for chunk in self._stream(messages))
        whole = message_chunk_to_message(head + rest)
        return ChatResult(generations=[ChatGeneration(message=whole)])


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def model(state):
    return {"messages": [await Model().ainvoke(state["messages"])]}


chat = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([add]))
chat.add_edge(START, "model").add_conditional_edges("model", tools_condition)
chat = chat.add_edge("tools", "model").compile()


@task
def double(text):
    return text * 2


@entrypoint()
def functional(input: dict):
    return {"text": double(input.get("text", "")).result()}


class Colour(enum.Enum):
    RED = "red"


def produce(state):
    values = [
        *map(decimal.Decimal, ["9007199254740993", "1.5", "1.10", "1E+3", "0.1234567890123456789"]),
        *(Shaped(), Context(), Document("page"), Colour.RED, uuid.UUID(int=5), SecretStr("hush")),
        datetime.datetime(2030, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        *(datetime.date(2030, 1, 2), datetime.time(3, 4), datetime.timedelta(seconds=90)),
        *(datetime.UTC, zoneinfo.ZoneInfo("Asia/Tokyo"), pathlib.PurePosixPath("/a/b")),
        *(ipaddress.ip_address("192.0.2.1"), re.compile("a+"), b"bytes", {7}, frozenset({8})),
        *(collections.deque([9]), collections.namedtuple("Pair", "a b")(1, 2), {1: "one"}),
        *(float("nan"), float("inf"), "line\nbreak \u2028 \U0001f600", ValueError("as a value")),
    ]
    for value in values:
        get_stream_writer()({"value": value})
    return {}


rich = chain(produce)


async def wait(state):
    """Stay in this node until the file that the input names exists."""
    witness.note(state["text"])
    while not os.path.exists(state["text"]):
        await asyncio.sleep(0.05)
    return {"log": ["waited"]}


gated = chain(first, wait, last)


async def call_server(state):
    client = get_client()
    return {"log": [await client.runs.wait(None, "steps", input={"text": "inside"})]}


calling = chain(call_server)


class Connection:
    pass


class Opaque(Log, total=False):
    connection: Connection


opaque = chain(last, state=Opaque)
