"""Agents made by LangChain: one with a helper agent and approvals, and a team with a supervisor."""

from collections import Counter

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI

from surestep.graph import END, START, MessagesState, StateGraph
from surestep.types import Command

model = ChatOpenAI(model="stand-in", max_retries=0)


@tool
def search_policies(query: str) -> str:
    """Search the shop's policies."""
    return "Section 4.2: goods that arrive damaged are refunded in full within 30 days."


helper = create_agent(model, [search_policies])


@tool
def ask_policy_agent(question: str) -> str:
    """Ask what the shop's policy is."""
    return helper.invoke({"messages": [("user", question)]})["messages"][-1].text


@tool
def find_order(number: int) -> dict:
    """Look up an order."""
    if number == 500:
        raise ConnectionError("orders.internal refused the connection")
    return {"number": number, "item": "Copper kettle", "paid": 64.5, "delivered": "2 days ago"}


tracked = Counter()


@tool
def track_parcel(number: int, runtime: ToolRuntime) -> str:
    """Ask the carrier about a parcel."""
    tracked[runtime.tool_call_id] += 1
    times = f" Times asked: {tracked[runtime.tool_call_id]}." if number == 500 else ""
    raise ToolException(f"The carrier has no record of this parcel.{times}")


track_parcel.handle_tool_error = True


@tool
def refund(number: int, amount: float) -> str:
    """Pay a customer back."""
    return f"Refunded {amount:.2f} for order {number}."


@tool
def send_email(to: str, body: str) -> str:
    """Write to a customer."""
    return f"Sent to {to}."


@tool
def delete_file(path: str, version: int = 0, dry_run: bool = False) -> str:
    """Delete a file."""
    return f"{'Would delete' if dry_run else 'Deleted'} {path}, version {version}."


def with_approvals(mode):
    guarded = [refund, send_email, delete_file]
    approvals = HumanInTheLoopMiddleware({one.name: True for one in guarded}, interrupt_mode=mode)
    tools = [find_order, track_parcel, ask_policy_agent, *guarded]
    return create_agent(model, tools, middleware=[approvals])


agent, per_call = with_approvals("batched"), with_approvals("per_call")

WORKERS = ("researcher", "order_clerk", "policy_expert", "refund_officer", "letter_writer")


@tool
def hand_over(worker: str, runtime: ToolRuntime) -> Command:
    """Give the case to a worker."""
    result = ToolMessage(f"Over to {worker}.", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], result]}
    return Command(goto=worker, update=update, graph=Command.PARENT)


builder = StateGraph(MessagesState).add_edge(START, "supervisor")
builder.add_node("supervisor", create_agent(model, [hand_over]), destinations=(*WORKERS, END))
for name in WORKERS:
    builder.add_node(name, create_agent(model, [find_order])).add_edge(name, "supervisor")
team = builder.compile()
