"""Tutorial programs that wait for a person."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from surestep.checkpoint.memory import MemorySaver
from surestep.graph import END, START, StateGraph
from surestep.types import Command, interrupt
from tests.support.tutorials import say, texts, thread


def test_interrupt_before_update_state_and_resume(api, llm):
    class Greenhouse(TypedDict):
        messages: Annotated[list, operator.add]
        risky: bool
        cleared: bool

    ran = []

    def adviser(state: Greenhouse) -> Greenhouse:
        ran.append("adviser")
        advice = llm.invoke(state["messages"])
        return {"messages": [advice], "risky": "spray" in advice.content.lower()}

    def grower(state: Greenhouse) -> Greenhouse:
        ran.append("grower")
        return {"cleared": state.get("cleared", False)}

    def act(state: Greenhouse) -> Greenhouse:
        ran.append("act")
        return {"messages": [AIMessage(content="Sprayed.")]}

    def gate(state: Greenhouse) -> Literal["ask", "go", "end"]:
        if state.get("cleared"):
            return "go"
        return "ask" if state.get("risky") else "end"

    graph = StateGraph(Greenhouse)
    graph.add_node("adviser", adviser)
    graph.add_node("grower", grower)
    graph.add_node("act", act)
    graph.add_edge(START, "adviser")
    graph.add_conditional_edges("adviser", gate, {"ask": "grower", "go": "act", "end": END})
    graph.add_edge("grower", "adviser")
    graph.add_edge("act", END)
    app = graph.compile(checkpointer=MemorySaver(), interrupt_before=["grower"])
    config = thread("bed-3")
    api.play(["Spray the roses.", "Leave them be."])

    paused = app.invoke({"messages": [HumanMessage(content="Aphids!")]}, config)
    state = app.get_state(config)

    assert texts(paused["messages"]) == ["Aphids!", "Spray the roses."]
    assert state.values.get("risky") is True and "cleared" not in state.values
    assert state.next == ("grower",)

    # The edit counts as the last node's output, so its router runs again and the
    # node the graph stopped in front of is skipped.
    app.update_state(config, {"cleared": True})
    assert app.get_state(config).next == ("act",)
    final = app.invoke(None, config)

    assert texts(final["messages"]) == ["Aphids!", "Spray the roses.", "Sprayed."]
    assert ran == ["adviser", "act"]
    assert app.get_state(config).next == ()

    # Harmless advice never pauses.
    assert say(app, "Ladybirds!", thread("bed-4")) == ["Ladybirds!", "Leave them be."]
    assert app.get_state(thread("bed-4")).next == ()


@pytest.mark.parametrize("answer, outcome", [(True, "published"), (False, "withdrawn")])
def test_interrupt_and_command_resume(api, llm, answer, outcome):
    class Notice(TypedDict):
        text: str
        outcome: str

    def compose(state):
        return {"text": llm.invoke("Announce the pool closure").content}

    def sign_off(state):
        agreed = interrupt({"publish": state["text"]})
        return {"outcome": "published" if agreed else "withdrawn"}

    builder = StateGraph(Notice)
    builder.add_node("compose", compose)
    builder.add_node("sign_off", sign_off)
    builder.add_edge(START, "compose")
    builder.add_edge("compose", "sign_off")
    builder.add_edge("sign_off", END)
    graph = builder.compile(checkpointer=MemorySaver())
    config = thread("notice")
    api.play(["Closed on Monday."])

    paused = graph.invoke({"text": ""}, config)

    assert [i.value for i in paused["__interrupt__"]] == [{"publish": "Closed on Monday."}]
    assert "outcome" not in paused
    assert graph.get_state(config).next == ("sign_off",)
    assert graph.invoke(Command(resume=answer), config) == {
        "text": "Closed on Monday.",
        "outcome": outcome,
    }
    assert len(api.requests) == 1
