"""Tutorial programs with several agents."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from surestep.graph import END, START, StateGraph
from tests.support.tutorials import exhibit, museum_graph, texts


def test_three_agent_pipeline(api, llm):
    class Kitchen(TypedDict):
        messages: Annotated[list, operator.add]
        turn: str
        served: bool

    def station(name, following, **also):
        def work(state: Kitchen) -> Kitchen:
            answer = llm.invoke(
                [{"role": "system", "content": f"Act as {name}."}, *state["messages"]]
            )
            note = AIMessage(content=f"{name}: {answer.content}")
            return {"messages": [note], "turn": following, **also}

        return work

    # One router serves three edges. Its annotation lists more than each path map does.
    def whose_turn(state: Kitchen) -> Literal["cook", "waiter", "end"]:
        return state["turn"]

    line = StateGraph(Kitchen)
    line.add_node("buyer", station("buyer", "cook"))
    line.add_node("cook", station("cook", "waiter"))
    line.add_node("waiter", station("waiter", "end", served=True))
    line.add_edge(START, "buyer")
    line.add_conditional_edges("buyer", whose_turn, {"cook": "cook"})
    line.add_conditional_edges("cook", whose_turn, {"waiter": "waiter"})
    line.add_conditional_edges("waiter", whose_turn, {"end": END})
    api.play(["leeks bought", "soup made", "table four"])

    result = line.compile().invoke(
        {"messages": [HumanMessage(content="Leek soup")], "turn": "buyer", "served": False}
    )

    story = ["Leek soup", "buyer: leeks bought", "cook: soup made", "waiter: table four"]
    assert texts(result["messages"]) == story
    assert (result["turn"], result["served"]) == ("end", True)
    assert api.requests[2].texts == ["Act as waiter.", *story[:3]]


def test_supervisor_that_asks_the_model(api, llm):
    class Site(TypedDict):
        messages: Annotated[list, operator.add]
        up_next: str
        finished: list[str]

    trades = ["plumber", "tiler", "painter"]

    def foreman(state: Site) -> Site:
        answer = llm.invoke(
            [
                {"role": "system", "content": "Name the next trade, or say FINISH."},
                {"role": "user", "content": f"So far: {state.get('finished', [])}"},
            ]
        )
        return {"up_next": answer.content.strip().lower()}

    def hire(trade: str):
        def node(state: Site) -> Site:
            answer = llm.invoke([{"role": "system", "content": trade}, *state["messages"]])
            return {
                "messages": [AIMessage(content=f"{trade}: {answer.content}")],
                "finished": [*state.get("finished", []), trade],
            }

        return node

    def dispatch(state: Site) -> Literal["plumber", "tiler", "painter", "end"]:
        return "end" if state["up_next"] == "finish" else state["up_next"]

    site = StateGraph(Site)
    site.add_node("foreman", foreman)
    site.add_edge(START, "foreman")
    for trade in trades:
        site.add_node(trade, hire(trade))
        site.add_edge(trade, "foreman")
    site.add_conditional_edges("foreman", dispatch, {**{t: t for t in trades}, "end": END})
    app = site.compile()
    job = {"messages": [HumanMessage(content="Redo the bathroom")], "finished": []}

    api.play(["Plumber\n", "pipes in", "painter", "walls white", " tiler", "floor down", "FINISH"])
    result = app.invoke(job)

    assert result["finished"] == ["plumber", "painter", "tiler"]
    assert texts(result["messages"])[1:] == [
        "plumber: pipes in",
        "painter: walls white",
        "tiler: floor down",
    ]
    assert api.requests[-1].last == "So far: ['plumber', 'painter', 'tiler']"

    # A name outside the path map stops the run, and the error says which name.
    api.play(["roofer"])
    with pytest.raises(KeyError, match="roofer"):
        app.invoke(job)


def test_supervisor_with_rules_and_end_key(api, llm):
    app = museum_graph(llm).compile()
    api.play(["Cast in 1620.", "Bell, 1620"])

    result = app.invoke(exhibit("a bronze bell"))

    assert (result["provenance"], result["label"]) == ("Cast in 1620.", "Bell, 1620")
    assert result["next"] == "FINISH"
    assert texts(result["messages"]) == ["a bronze bell", "Cast in 1620.", "Bell, 1620"]
    assert all(m.id for m in result["messages"])
    assert api.requests[1].last == "Turn into a wall label: Cast in 1620."

    api.play(["Woven in 1800.", "Rug, 1800"])
    visited = [node for update in app.stream(exhibit("a rug")) for node in update]
    assert visited == ["curator", "archivist", "curator", "labeller", "curator"]
