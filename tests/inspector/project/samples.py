"""Small graphs, each with the features that one part of the page must get right."""

import asyncio
import operator
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from pydantic import BaseModel, SecretStr

from surestep.graph import START, StateGraph
from surestep.types import Command, Send, interrupt


class State(TypedDict, total=False):
    n: int
    qty: int
    value: Any
    log: Annotated[list, operator.add]


def note(text):
    return lambda state: {"log": [text]}


async def count(state):
    await asyncio.sleep(0.05)
    return {"n": state["n"] + 1}


counting = (
    StateGraph(State)
    .add_node(count)
    .add_edge(START, "count")
    .add_conditional_edges("count", lambda state: "count")
    .compile()
)


@dataclass
class Mode:
    is_fixed: bool = False


class OnlyN(TypedDict):
    n: int


def price(state: OnlyN, runtime):
    return {"log": ["priced" if runtime.context.is_fixed else state["qty"]]}


pricing = (
    StateGraph(State, Mode)
    .add_node("prepare", note("prepared"))
    .add_node(price)
    .add_edge(START, "prepare")
    .add_edge("prepare", "price")
    .compile()
)
failing = StateGraph(State, Mode).add_node("pricing", pricing).add_edge(START, "pricing").compile()

asking = (
    StateGraph(State)
    .add_node("ask", lambda state: {"log": [interrupt(f"Ship item {state['n']}?")]})
    .add_edge(START, "ask")
    .compile()
)
fan_out = (
    StateGraph(State)
    .add_node("ship", lambda item: {"log": asking.invoke(item)["log"]})
    .add_conditional_edges(
        START, lambda s: [Send("ship", {"value": "shared " * 40, "n": n}) for n in range(s["n"])]
    )
    .compile()
)


@dataclass
class Sizes:
    largest_small: int = 9


def size_of(state, runtime):
    return "large" if state["n"] > runtime.context.largest_small else "small"


routed = (
    StateGraph(State, Sizes)
    .add_node("split", lambda state: Command(goto=["left", "right"], update={"log": ["split"]}))
    .add_node("left", note("left"))
    .add_node("right", note("right"))
    .add_node("after_left", note("after left"))
    .add_node("small", note("small"))
    .add_node("large", note("large"))
    .add_edge(START, "split")
    .add_edge("left", "after_left")
    .add_conditional_edges("right", size_of)
    .compile()
)


class Address(BaseModel):
    city: str = "Nowhere"
    since: date = date(2020, 1, 2)


class Account(BaseModel):
    name: str
    token: SecretStr


class Profile(BaseModel):
    topic: str = ""
    retries: int = 3
    address: Address = Address()
    account: Account | None = None
    chat: Annotated[list, operator.add] = []
    seen: str = ""


@dataclass
class Limits:
    tokens: int = 10
    seconds: int = 10


@dataclass
class Settings:
    user: int = 0
    limits: Limits = field(default_factory=Limits)


def greet(state):
    account = Account(name="ana", token=SecretStr("hunter2"))
    return {"account": account, "chat": [AIMessage("Hello", id="1"), AIMessage("Bye", id="2")]}


def look(state, runtime):
    kinds = [type(message).__name__ for message in state.chat]
    is_real = state.account.token.get_secret_value() == "hunter2"
    return {"seen": f"{kinds} {state.account.name} {is_real} {runtime.context}"}


typed = StateGraph(Profile, Settings).add_sequence([greet, look]).add_edge(START, "greet").compile()
