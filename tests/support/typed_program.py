"""A user's typed program. It is checked by type checkers, and run."""

import operator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict, assert_type

from langchain_core.messages import AIMessage
from pydantic import BaseModel

from surestep.checkpoint.memory import InMemorySaver
from surestep.config import RunnableConfig, get_stream_writer
from surestep.errors import NodeError
from surestep.func import entrypoint, task
from surestep.graph import END, START, MessagesState, StateGraph, add_messages
from surestep.graph.state import CompiledStateGraph
from surestep.managed import RemainingSteps
from surestep.runtime import Runtime, get_runtime
from surestep.store.base import BaseStore
from surestep.store.memory import InMemoryStore
from surestep.types import (
    Command,
    GraphOutput,
    RetryPolicy,
    Send,
    StateSnapshot,
    StreamWriter,
    interrupt,
)


class Order(TypedDict):
    item: str
    log: Annotated[list[str], operator.add]
    left: NotRequired[RemainingSteps]


class Receipt(TypedDict):
    log: list[str]


@dataclass
class Shop:
    owner: str


def check(order: Order, runtime: Runtime[Shop]) -> Command[Literal["pack", "__end__"]]:
    assert_type(runtime.context, Shop)
    assert_type(get_runtime(Shop).context.owner, str)
    if order["item"]:
        return Command(update={"log": [runtime.context.owner]}, goto="pack")
    return Command(goto="__end__")


def give_up(order: Order, error: NodeError) -> Command[Literal["pack", "__end__"]]:
    return Command(goto=END)


def pack(order: Order, config: RunnableConfig, writer: StreamWriter, store: BaseStore) -> Receipt:
    writer("packing")
    return {"log": ["packed"]}


def choose(order: Order) -> Literal["pack", "__end__"]:
    return END


def spread(order: Order) -> list[Send]:
    return []


builder = StateGraph(Order, Shop)
builder.add_node(check, retry_policy=RetryPolicy(retry_on=OSError), error_handler=give_up)
builder.add_node("pack", pack).add_edge(START, "check")
builder.add_conditional_edges("pack", choose).add_conditional_edges("pack", spread, ["pack"])
builder.add_conditional_edges("pack", lambda order: not order["item"], {False: END})
graph: CompiledStateGraph[Order, Shop] = builder.compile(InMemorySaver(), store=InMemoryStore())
narrow = (
    StateGraph(Order, Shop, output_schema=Receipt).add_node("all", graph).add_edge(START, "all")
)

thread: RunnableConfig = {"configurable": {"thread_id": "1"}}
order: Order = {"item": "lamp", "log": []}
shop = Shop("ann")

assert graph.invoke({"item": "lamp", "log": []}, thread, context=shop)["log"] == ["ann", "packed"]
assert_type(graph.invoke(order, thread, context=shop, version="v2"), GraphOutput[Order])
assert_type(narrow.compile().invoke(order, context=shop, version="v2").value, Receipt)
assert_type(graph.get_state(thread), StateSnapshot)
for mode, data in graph.stream(order, thread, context=shop, stream_mode=["updates", "custom"]):
    assert mode in ("updates", "custom") and data
for part in graph.stream(order, thread, context=shop, stream_mode="values", version="v2"):
    if part["type"] == "values":
        assert_type(part["data"], Order)


class Chat(MessagesState):
    topic: str


class Form(BaseModel):
    messages: Annotated[list[Any], add_messages] = []


async def reply(chat: Chat) -> dict[str, Any]:
    return {"messages": add_messages(chat["messages"], [AIMessage("hi")])}


async def talk() -> None:
    chat = StateGraph(Chat).add_sequence([reply, ("again", reply)]).add_edge(START, "reply")
    await chat.compile().ainvoke({"messages": [], "topic": "tides"})
    async with aclosing(chat.compile().astream(Command(resume=True), version="v2")) as parts:
        async for part in parts:
            assert_type(part["ns"], tuple[str, ...])
    assert_type(await fetch(1), str)
    assert_type(await double(1), int)
    await StateGraph(Form).compile().ainvoke(Form())


@task
def double(number: int) -> int:
    return 2 * number


@task(retry_policy=RetryPolicy(max_attempts=2))
async def fetch(number: int) -> str:
    return str(number)


@entrypoint(checkpointer=InMemorySaver())
def total(number: int, *, previous: int | None = None) -> entrypoint.final[int, int]:
    get_stream_writer()("adding")
    doubled = assert_type(double(number).result(), int)
    extra = assert_type(interrupt("How many more?", response_schema=int), int)
    return entrypoint.final(value=doubled + extra, save=doubled + (previous or 0))


total.invoke(2, thread)
assert total.invoke(Command(resume=1), thread) == 5
