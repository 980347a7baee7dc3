"""A workflow with a subgraph, parallel questions and a form, and a graph that waits to be told."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from pydantic import BaseModel, SecretStr

from surestep.graph import END, START, StateGraph
from surestep.types import interrupt


class Claim(TypedDict, total=False):
    title: str
    amount: int
    receipt: int
    verdict: dict
    account: SecretStr
    log: Annotated[list[str], operator.add]


class Verdict(BaseModel):
    decision: Literal["pay", "refuse"]
    limit: int = 100
    note: str | None = None


def read(claim: Claim):
    if claim["amount"] < 0:
        raise ValueError(f"{claim['amount']} is not an amount")
    return {"account": SecretStr("hunter2"), "log": ["read"]}


def manager(claim: Claim):
    return {"verdict": interrupt("Pay this claim?", response_schema=Verdict).model_dump()}


review = (
    StateGraph(Claim)
    .add_node("check_budget", lambda claim: {"log": ["within budget"]})
    .add_node(manager)
    .add_edge(START, "check_budget")
    .add_edge("check_budget", "manager")
    .compile()
)

graph = (
    StateGraph(Claim)
    .add_node(read)
    .add_node("review", review)
    .add_node("finance", lambda claim: {"log": [f"centre {interrupt('Which cost centre?')}"]})
    .add_node("pay", lambda claim: {"log": [f"paid {claim['amount']}"]})
    .add_node("archive", lambda claim: None)  # Nothing leads here, which `check_graph` finds.
    .add_edge(START, "read")
    .add_conditional_edges(
        "read",
        lambda claim: ["review", "finance"] if claim["amount"] > 100 else "pay",
        ["review", "finance", "pay"],
    )
    .add_edge(["review", "finance"], "pay")
    .add_edge("pay", END)
    .compile()
)


class Gated(TypedDict):
    gate: str
    said: str


async def speak(state: Gated):
    reply = await GenericFakeChatModel(messages=iter(["These words come first"])).ainvoke("")
    while not Path(state["gate"]).exists():
        await asyncio.sleep(0.02)
    return {"said": reply.text}


gated = StateGraph(Gated).add_node(speak).add_edge(START, "speak").compile()
