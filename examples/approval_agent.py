"""A shop assistant that looks orders up by itself, but asks you before each refund.

    python examples/approval_agent.py "Refund orders A1 and B2"

Needs langchain-openai, and reads OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL.
"""

import os
import sys

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from surestep.checkpoint.memory import InMemorySaver
from surestep.prebuilt import create_react_agent
from surestep.types import Command, interrupt

ORDERS = {"A1": ("kettle", 35), "B2": ("toaster", 48), "C3": ("teapot", 19)}
refunds = []  # stands for a payment provider


@tool
def look_up_order(order_id: str) -> str:
    """Say what was ordered, and at what price."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    item, price = ORDERS[order_id]
    return f"{order_id}: one {item}, {price} EUR"


@tool
def refund_order(order_id: str) -> str:
    """Pay an order back in full."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    item, price = ORDERS[order_id]
    # The tool starts again from its top when it is answered, so it acts only below this line.
    if not interrupt(f"Refund {price} EUR for the {item} ({order_id})?"):
        return f"The manager declined to refund {order_id}."
    refunds.append(order_id)
    return f"Refunded {price} EUR for {order_id}."


def build_graph(checkpointer=None):
    return create_react_agent(
        ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini")),
        [look_up_order, refund_order],
        prompt="You help the customers of a kitchen shop. Be brief.",
        checkpointer=checkpointer or InMemorySaver(),
    )


def main(request):
    graph = build_graph()
    config = {"configurable": {"thread_id": "customer-1"}}
    result = graph.invoke({"messages": [("user", request)]}, config)
    while questions := result.get("__interrupt__"):
        answers = {q.id: input(f"{q.value} [y/N] ").strip().lower() == "y" for q in questions}
        result = graph.invoke(Command(resume=answers), config)
    print(result["messages"][-1].text)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Please refund orders A1 and B2.")
