"""A supervisor that hands parts of a job to two agents, each with tools of its own.

    python examples/supervisor_team.py "What do three nights in Ghent cost for two?"

Needs langchain-openai, and reads OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL.
"""

import os
import sys

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from surestep.graph import END, START, MessagesState, StateGraph
from surestep.prebuilt import create_react_agent
from surestep.types import Send

PRICES = {"ghent": (39, 110), "lyon": (84, 125), "porto": (140, 90)}


@tool
def train_fare(city: str) -> str:
    """Give the price of one return ticket to a city."""
    prices = PRICES.get(city.lower())
    return f"{prices[0]} EUR a person" if prices else f"No train goes to {city}."


@tool
def room_rate(city: str) -> str:
    """Give the price of a double room in a city."""
    prices = PRICES.get(city.lower())
    return f"{prices[1]} EUR a night" if prices else f"We know no hotel in {city}."


TEAM = {
    "transport": ("Works out the cost of getting somewhere.", [train_fare]),
    "lodging": ("Works out the cost of staying somewhere.", [room_rate]),
}


def handoff(name, skill):
    """Describe a team member to the supervisor's model, as a tool."""
    parameters = {"type": "object", "properties": {"job": {"type": "string"}}, "required": ["job"]}
    return {"name": name, "description": skill, "parameters": parameters}


def member(model, name, skill, tools):
    """Make a node of an agent. It reads only its own job, and reports only its last word."""
    agent = create_react_agent(model, tools, prompt=f"Your role: {skill}", name=name)

    def work(call):
        done = agent.invoke({"messages": [("user", call["args"]["job"])]})
        report = done["messages"][-1].text
        return {"messages": [ToolMessage(report, name=name, tool_call_id=call["id"])]}

    return work


def build_graph(checkpointer=None):
    model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"))
    boss = model.bind_tools([handoff(name, skill) for name, (skill, _) in TEAM.items()])

    def supervisor(state):
        role = ("system", "You lead a travel desk. Hand out jobs, then sum up the reports.")
        return {"messages": [boss.invoke([role, *state["messages"]])]}

    def assign(state):
        return [Send(call["name"], call) for call in state["messages"][-1].tool_calls] or END

    builder = StateGraph(MessagesState)
    builder.add_node(supervisor)
    builder.add_edge(START, "supervisor")
    builder.add_conditional_edges("supervisor", assign, [*TEAM, END])
    for name, (skill, tools) in TEAM.items():
        builder.add_node(name, member(model, name, skill, tools))
        builder.add_edge(name, "supervisor")
    return builder.compile(checkpointer)


def main(request):
    for update in build_graph().stream({"messages": [("user", request)]}):
        for node, written in update.items():
            message = written["messages"][-1]
            for call in getattr(message, "tool_calls", ()):
                print(f"{node} -> {call['name']}: {call['args']['job']}")
            if message.text:
                print(f"{node}: {message.text}")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "What do three nights in Ghent cost for two, by train?")
