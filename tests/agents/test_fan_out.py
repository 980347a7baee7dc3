"""Tutorial programs with branches and subgraphs."""

import operator
import threading
from typing import Annotated, TypedDict

from surestep.graph import END, START, StateGraph
from surestep.types import Send
from tests.support.fake_services import PATIENCE


def test_parallel_branches():
    class Trip(TypedDict):
        city: str
        train: str
        hotel: str
        plan: str

    both_running = threading.Barrier(2, timeout=PATIENCE)
    merges = []

    def find_train(state: Trip) -> Trip:
        both_running.wait()
        return {"train": f"08:12 to {state['city']}"}

    def find_hotel(state: Trip) -> Trip:
        both_running.wait()
        return {"hotel": "room by the river"}

    def merge(state: Trip) -> Trip:
        merges.append(state)
        return {"plan": f"{state['train']}, {state['hotel']}"}

    graph = StateGraph(Trip)
    graph.add_node("trains", find_train)
    graph.add_node("hotels", find_hotel)
    graph.add_node("merge", merge)
    graph.add_edge(START, "trains")
    graph.add_edge(START, "hotels")
    graph.add_edge("trains", "merge")
    graph.add_edge("hotels", "merge")
    graph.add_edge("merge", END)

    result = graph.compile().invoke({"city": "Ghent"})

    assert result["plan"] == "08:12 to Ghent, room by the river"
    assert len(merges) == 1


def test_send_fan_out(api, llm):
    class Glossary(TypedDict):
        terms: list[str]
        entries: Annotated[list, operator.add]
        page: str

    terms = ["keel", "jib", "boom"]
    all_running = threading.Barrier(len(terms), timeout=PATIENCE)

    def define(task):
        assert list(task) == ["term"]
        all_running.wait()
        return {"entries": [llm.invoke(task["term"]).content]}

    builder = StateGraph(Glossary)
    builder.add_node("define", define)
    builder.add_node("bind", lambda state: {"page": " / ".join(state["entries"])})
    builder.add_conditional_edges(
        START, lambda state: [Send("define", {"term": t}) for t in state["terms"]], ["define"]
    )
    builder.add_edge("define", "bind")
    builder.add_edge("bind", END)
    api.play(lambda request: request.last.upper())

    # Results keep the order of the Sends, whichever finishes first.
    assert builder.compile().invoke({"terms": terms})["page"] == "KEEL / JIB / BOOM"


def test_compiled_subgraph_as_node(api, llm):
    class Parcel(TypedDict):
        address: str
        sticker: str

    class Cleanup(TypedDict):
        address: str
        postcode: str

    inner = StateGraph(Cleanup)
    inner.add_node("look_up", lambda s: {"postcode": llm.invoke(s["address"]).content})
    inner.add_node("append", lambda s: {"address": f"{s['address']}, {s['postcode']}"})
    inner.add_edge(START, "look_up")
    inner.add_edge("look_up", "append")
    inner.add_edge("append", END)

    outer = StateGraph(Parcel)
    outer.add_node("cleanup", inner.compile())
    outer.add_node("print", lambda s: {"sticker": s["address"].upper()})
    outer.add_edge(START, "cleanup")
    outer.add_edge("cleanup", "print")
    outer.add_edge("print", END)
    graph = outer.compile()
    api.play(lambda request: "9000")

    # The shared key crosses the boundary and the private one does not.
    assert graph.invoke({"address": "Mill Lane"}) == {
        "address": "Mill Lane, 9000",
        "sticker": "MILL LANE, 9000",
    }
    steps = [
        ([part.partition(":")[0] for part in namespace], *update)
        for namespace, update in graph.stream({"address": "Mill Lane"}, subgraphs=True)
    ]
    assert steps == [
        (["cleanup"], "look_up"),
        (["cleanup"], "append"),
        ([], "cleanup"),
        ([], "print"),
    ]
    assert {"cleanup:look_up", "cleanup:append"} <= set(graph.get_graph(xray=True).nodes)
