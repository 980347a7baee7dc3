"""Small graphs and helpers that the tutorial programs share."""

import operator
from typing import Annotated, Literal, TypedDict

from langchain_core.messages import (
    BaseMessage,
    HumanMessage,
)
from langchain_core.tools import tool

from surestep.graph import END, START, StateGraph
from surestep.graph.message import add_messages


def kinds(messages):
    return [m.type for m in messages]


def texts(messages):
    return [m.content for m in messages]


def thread(name):
    return {"configurable": {"thread_id": name}}


def say(app, text, config):
    return texts(app.invoke({"messages": [HumanMessage(content=text)]}, config)["messages"])


def bike_shop_tools():
    @tool
    def stock_level(part: str) -> str:
        """Say how many of a spare part are on the shelf."""
        shelf = {"chain": 4, "saddle": 1}
        return f"{shelf.get(part, 0)} x {part}"

    @tool
    def opening_hours(day: str) -> str:
        """Give the workshop's hours on a weekday."""
        return f"{day}: 9-17"

    @tool
    def rental_price(bikes: int, hours: int) -> str:
        """Price a group rental."""
        return f"{bikes * hours * 6} EUR"

    return [stock_level, opening_hours, rental_price]


def bike_shop_workflow(llm):
    """An agent and a hand-written tool node, joined by a router with a path map."""

    tools = {t.name: t for t in bike_shop_tools()}
    model = llm.bind_tools(list(tools.values()))

    class Desk(TypedDict):
        messages: Annotated[list, operator.add]
        verdict: str

    def clerk(state: Desk) -> Desk:
        answer = model.invoke(state["messages"])
        return {"messages": [answer], "verdict": "tool" if answer.tool_calls else "end"}

    def stockroom(state: Desk) -> Desk:
        wanted = state["messages"][-1].tool_calls
        return {"messages": [tools[c["name"]].invoke(c) for c in wanted], "verdict": "clerk"}

    def pick(state: Desk) -> Literal["tool", "end"]:
        return state["verdict"]

    workflow = StateGraph(Desk)
    workflow.add_node("clerk", clerk)
    workflow.add_node("stockroom", stockroom)
    workflow.add_edge(START, "clerk")
    workflow.add_conditional_edges("clerk", pick, {"tool": "stockroom", "end": END})
    workflow.add_edge("stockroom", "clerk")
    return workflow


def museum_graph(llm):
    """A rule-based supervisor and two specialists who share one state."""

    class Exhibit(TypedDict):
        messages: Annotated[list[BaseMessage], add_messages]
        next: str
        provenance: str
        label: str

    def archivist(state: Exhibit) -> dict:
        found = llm.invoke(f"Trace the history of: {state['messages'][-1].content}")
        return {"provenance": found.content, "messages": [found]}

    def labeller(state: Exhibit) -> dict:
        written = llm.invoke("Turn into a wall label: " + state["provenance"])
        return {"label": written.content, "messages": [written]}

    def curator(state: Exhibit) -> dict:
        for key, specialist in (("provenance", "archivist"), ("label", "labeller")):
            if not state.get(key):
                return {"next": specialist}
        return {"next": "FINISH"}

    def follow(state: Exhibit) -> Literal["archivist", "labeller", "__end__"]:
        return "__end__" if state["next"] == "FINISH" else state["next"]

    graph = StateGraph(Exhibit)
    graph.add_node("curator", curator)
    graph.add_node("archivist", archivist)
    graph.add_node("labeller", labeller)
    graph.add_edge(START, "curator")
    graph.add_conditional_edges(
        "curator", follow, {"archivist": "archivist", "labeller": "labeller", "__end__": END}
    )
    graph.add_edge("archivist", "curator")
    graph.add_edge("labeller", "curator")
    return graph


def exhibit(name):
    return {"messages": [HumanMessage(content=name)], "next": "", "provenance": "", "label": ""}
