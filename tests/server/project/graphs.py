"""The graphs that the tests serve. None has a checkpointer or a store: the server adds them."""

import asyncio
import contextlib
import dataclasses
import datetime
import enum
import json
import operator
import os
import uuid
from pathlib import Path
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.pregel.remote import RemoteGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from langgraph_sdk import get_client
from langgraph_sdk.runtime import ServerRuntime
from pydantic import BaseModel
from typing_extensions import TypedDict  # pydantic makes no schema of typing's before Python 3.12


class Log(TypedDict):
    log: Annotated[list[Any], operator.add]


def chain(state, context=None, **nodes):
    """Compile the nodes in a row."""
    builder = StateGraph(state, context_schema=context).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile()


def say(word):
    async def node(state):
        return {"log": [word]}

    return node


def ask(question):
    async def node(state):
        return {"log": [interrupt({"question": question})]}

    return node


# echo: the trivial graph. Its state does not grow, so it also serves the benchmark.
class Echo(TypedDict, total=False):
    text: str
    reply: str


async def shout(state: Echo):
    return {"reply": state["text"].upper()}


echo = chain(Echo, shout=shout)


# chat: "add A B" calls a tool; anything else is repeated, one word in each chunk.
# "together" waits until a thousand runs have said it, and then each chunk takes a moment.
CROWD = asyncio.Barrier(1000)


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _script(self, messages):
        last = messages[-1]
        words = last.text.split()
        if last.type == "human" and words[0] == "add":
            args = json.dumps({"a": int(words[1]), "b": int(words[2])})
            parts = [("add", f"call-{len(messages)}", args[:5]), (None, None, args[5:])]
            return [
                AIMessageChunk("", tool_call_chunks=[{"name": n, "id": i, "args": a, "index": 0}])
                for n, i, a in parts
            ]
        lead = ["sum", "is"] if last.type == "tool" else ["you", "said"]
        return [AIMessageChunk((" " if i else "") + w) for i, w in enumerate(lead + words)]

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        first, *rest = self._script(messages)
        whole = message_chunk_to_message(first + rest)
        return ChatResult(generations=[ChatGeneration(message=whole)])

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        in_crowd = messages[-1].text.startswith("together")
        if in_crowd:
            await CROWD.wait()
        for chunk in self._script(messages):
            if in_crowd:
                await asyncio.sleep(0.05)
            yield ChatGenerationChunk(message=chunk)


@tool
async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


MODEL = ScriptedModel()


async def call_model(state: MessagesState):
    return {"messages": [await MODEL.ainvoke(state["messages"])]}


chat = (
    StateGraph(MessagesState)
    .add_node("model", call_model)
    .add_node("tools", ToolNode([add]))
    .add_edge(START, "model")
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)

# review: one question. twin: two at once.
review = chain(Log, draft=say("drafted"), approve=ask("send?"), send=say("sent"))
twin = (
    StateGraph(Log)
    .add_node("left", ask("left?"))
    .add_node("right", ask("right?"))
    .add_edge(START, "left")
    .add_edge(START, "right")
    .compile()
)


# nested: a subgraph, which asks a question when `pause` is set.
class Nested(TypedDict, total=False):
    pause: bool
    trail: str


async def enter(state: Nested):
    get_stream_writer()({"from": "inner"})
    return {"trail": "in"}


async def confirm(state: Nested):
    answer = interrupt("inner?") if state.get("pause") else "auto"
    return {"trail": f"{state['trail']}>{answer}"}


async def leave(state: Nested):
    return {"trail": f"{state['trail']}>out"}


nested = chain(Nested, child=chain(Nested, enter=enter, confirm=confirm), leave=leave)


# slow: writes a custom event every 0.1 s, `ticks` times.
class Slow(Log, total=False):
    tag: str
    ticks: int


async def begin(state: Slow):
    return {"log": [f"begin {state['tag']}"]}


async def work(state: Slow):
    write = get_stream_writer()
    for tick in range(state["ticks"]):
        write({"tick": tick})
        await asyncio.sleep(0.1)
    return {"log": [f"end {state['tag']}"]}


slow = chain(Slow, begin=begin, work=work)


async def explode(state: Log):
    raise ValueError("it broke")


boom = chain(Log, before=say("before"), explode=explode)


# settings: reports what the server handed to the run.
@dataclasses.dataclass
class Context:
    tone: str = "plain"
    size: int = 1


class Seen(TypedDict, total=False):
    seen: dict


async def report(state: Seen, config: RunnableConfig, runtime: Runtime[Context]):
    conf = config["configurable"]
    user = conf.get("langgraph_auth_user")
    context = runtime.context
    ids = {k: conf.get(k) and str(conf[k]) for k in ("thread_id", "run_id", "assistant_id")}
    seen = {
        **ids,
        "graph_id": conf.get("graph_id"),
        "colour": conf.get("colour"),
        "context": context and dataclasses.asdict(context),
        "user": user and user.identity,
        "env": os.environ.get("GREETING"),
    }
    return {"seen": seen}


settings = chain(Seen, Context, report=report)


def make_graph(config: RunnableConfig):
    """A factory: the run's config decides what is built."""
    flavour = config.get("configurable", {}).get("flavour", "default")
    return chain(Log, only=say(flavour))


# memory: uses the server's store.
class Memory(TypedDict, total=False):
    box: str
    found: Any


async def remember(state: Memory):
    store = get_store()
    item = await store.aget((state["box"],), "from-client")
    await store.aput((state["box"],), "from-graph", {"n": 2})
    return {"found": item and item.value}


memory = chain(Memory, remember=remember)


# rich: values that JSON lacks.
class Point(BaseModel):
    x: int


@dataclasses.dataclass
class Pair:
    a: int
    b: tuple


class Colour(enum.Enum):
    RED = "red"


async def produce(state: Seen):
    seen = {
        "model": Point(x=1),
        "dataclass": Pair(1, (2, 3)),
        "when": datetime.datetime(2030, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        "uuid": uuid.UUID(int=5),
        "set": {7},
        "enum": Colour.RED,
        "bytes": b"hi",
        "nan": float("nan"),
        "keys": {1: "one"},
        "huge": 2**70,
        "text": "line\nbreak \u2028 \U0001f600",
    }
    return {"seen": seen}


rich = chain(Seen, produce=produce)


# gated: stops in two nodes until a file appears, so that a test decides when it goes on.
class Gated(Slow, total=False):
    gate: str
    ask: bool


async def pass_gate(state: Gated):
    get_stream_writer()("waiting")
    while state.get("gate") and not Path(state["gate"]).exists():
        await asyncio.sleep(0.02)
    return {"log": [f"end {state['tag']}"]}


async def maybe_ask(state: Gated):
    return {"log": [interrupt("go on?")] if state.get("ask") else []}


gated = chain(Gated, begin=begin, ask=maybe_ask, wait=pass_gate, last=lambda state: {})


# caller: calls the server that it runs in, from its event loop and from an OS thread.
async def call_server(state: Log):
    return {"log": [await get_client().runs.wait(None, "echo", input={"text": "inside"})]}


caller = chain(Log, direct=call_server, threaded=lambda state: asyncio.run(call_server(state)))


async def listen_to_server(state: Gated):
    """The run that it streams ends only once this has heard from it."""
    input = {"tag": "inner", "gate": state["gate"]}
    async for part in get_client().runs.stream(None, "gated", input=input, stream_mode="custom"):
        if part.data == "waiting":
            Path(state["gate"]).touch()
    return {"log": [part.data["status"]]}


listener = chain(Gated, listen=listen_to_server)
delegate = chain(Log, remote=RemoteGraph("review"))


async def die(state: Log):
    await asyncio.sleep(0.2)
    os._exit(1)


crash = chain(Log, die=die)


async def write_much(state: Log):
    for number in range(60):
        get_stream_writer()({"number": number, "filler": "x" * 2**20})
        await asyncio.sleep(0)


flood = chain(Log, write_much=write_much)


@contextlib.asynccontextmanager
async def connected(runtime: ServerRuntime[Context]):
    running = runtime.execution_runtime
    yield chain(Log, only=say(running and [runtime.user.identity, running.context.tone]))
