"""Which boxes and arrows a graph has. LangGraph is the oracle for ordinary graphs."""

import importlib
import subprocess
import sys
from typing import Literal, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.graph import CurveStyle, NodeStyles
from langchain_core.tools import Tool

from surestep.graph import END, START, StateGraph
from surestep.types import Command


class State(TypedDict):
    n: int


def never(state):
    raise AssertionError("drawing ran a node or a router")


def build(package, edges, routers=(), options=None, **compiling):
    builder = importlib.import_module(f"{package}.graph").StateGraph(State)
    pairs = [edge.split(">") for edge in edges.split()]
    names = [name for pair in pairs for side in pair for name in side.split("+")]
    for name in dict.fromkeys([*names, *(options or {})]):
        if name:
            builder.add_node(name, **{"action": never, **(options or {}).get(name, {})})
    for source, target in pairs:
        builder.add_edge(source.split("+") if "+" in source else source or START, target or END)
    for source, path_map in routers:
        builder.add_conditional_edges(source, never, path_map)
    return builder.compile(**compiling)


def with_subgraphs(package):
    line = build(package, ">a a>b", interrupt_before=["b"])
    loop = build(package, ">think act>think", [("think", ["act", END])])
    middle = build(package, ">first first>line", options={"line": {"action": line}})
    options = {
        "middle": {"action": middle},
        "loop": {"action": lambda state: loop.invoke(state)},
    }
    return build(package, ">a middle>loop", [("a", {"go": "middle", "stop": END})], options)


def with_entrypoint(package):
    @importlib.import_module(f"{package}.func").entrypoint()
    def main(n):
        return n

    return main


def with_tools(package):
    tools = [Tool(name, never, "A tool.") for name in ("look_up", "add")]
    node = importlib.import_module(f"{package}.prebuilt").ToolNode(tools)
    return build(package, ">tools", options={"tools": {"action": node}}, interrupt_before=["tools"])


ORDINARY = {
    "tools": with_tools,
    "line": lambda package: build(package, ">b b>a a>"),
    "tool loop": lambda package: build(package, ">model tools>model", [("model", ["tools", END])]),
    "labels": lambda package: build(package, ">a b>a c>", [("a", {"go on": "b", True: "c"})]),
    "routed start": lambda package: build(package, "a> b>", [(START, {"x": "a", "y": "b"})]),
    "join": lambda package: build(
        package,
        ">a a>b a>c c>d b+d>e",
        options={"e": {"defer": True, "metadata": {"owner": "ops"}}},
        interrupt_before=["b", "c"],
        interrupt_after=["c"],
    ),
    "destinations": lambda package: build(
        package, ">a b> c>", options={"a": {"destinations": {"b": "to b", "c": "to c"}}}
    ),
    "subgraphs": with_subgraphs,
    "entrypoint": with_entrypoint,
}


def arrows(graph, **options):
    return {tuple(edge) for edge in graph.get_graph(**options).edges}


def as_json(picture):
    found = picture.to_json()
    for node in found["nodes"]:
        node.get("data", {}).pop("id", None)  # the path of the class
    return found


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_graphs_are_drawn_as_langgraph_draws_them(name, xray):
    ours, theirs = (ORDINARY[name](p).get_graph(xray=xray) for p in ("surestep", "langgraph"))
    assert ours.edges == theirs.edges
    assert as_json(ours) == as_json(theirs)
    assert ours.draw_mermaid() == theirs.draw_mermaid()


def test_styles_are_written_as_langgraph_writes_them():
    ours, theirs = (ORDINARY["labels"](p).get_graph() for p in ("surestep", "langgraph"))
    style = {"curve_style": CurveStyle.BASIS, "node_colors": NodeStyles(first="fill:red")}
    assert ours.draw_mermaid(**style) == theirs.draw_mermaid(**style)
    assert ours.draw_mermaid(with_styles=False) == theirs.draw_mermaid(with_styles=False)


def test_a_router_without_a_path_map_leads_to_the_end_and_to_stranded_nodes():
    assert arrows(build("surestep", ">model tools>model", [("model", None)])) == {
        (START, "model", None, False),
        ("model", "tools", None, True),
        ("model", END, None, True),
        ("tools", "model", None, False),
    }


def test_parallel_arrows_become_one_with_all_labels():
    def review(state) -> Command[Literal["b"]]: ...

    routers = [("a", {"redo": "b", "again": "b", "also": "c"})]
    found = arrows(build("surestep", ">a a>c b>", routers, {"a": {"action": review}}))
    assert {("a", "b", "redo, again", True), ("a", "c", "also", False)} <= found


def test_an_error_handler_hangs_from_its_node():
    graph = build("surestep", ">a", options={"a": {"error_handler": never}})
    assert ("a", "__error_handler__a", "error", True) in arrows(graph)


def test_a_graph_that_calls_itself_stays_a_box():
    graph = build("surestep", ">a", options={"a": {"action": lambda state: graph.invoke(state)}})
    assert list(graph.get_graph(xray=True).nodes) == [START, "a", END]


def test_later_changes_to_the_builder_are_not_drawn():
    builder = StateGraph(State).add_node("a", never).add_edge(START, "a")
    graph = builder.compile()
    builder.add_node("b", never).add_edge("a", "b")
    assert arrows(graph) == {(START, "a", None, False), ("a", END, None, False)}


def test_a_runnable_node_holds_the_object_that_was_added():
    tools = RunnableLambda(never)
    graph = build("surestep", ">tools", options={"tools": {"action": tools}})
    assert graph.get_graph().nodes["tools"].data is tools


@pytest.mark.parametrize("edges", [">a a>b", ">a a>b b>a"])
def test_a_chain_that_contains_a_graph_can_be_drawn(edges):
    chain = RunnableLambda(never) | build("surestep", edges) | RunnableLambda(never)
    assert "a --> b" in chain.get_graph().draw_mermaid()


BARE = """
import sys
sys.modules.update(langchain_core=None, mermaidx=None, grandalf=None)
from surestep.graph import START, StateGraph
graph = StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a").compile()
print(graph._repr_mimebundle_()["text/markdown"])
for method in ("draw_mermaid_png", "draw_ascii", "to_json"):
    try:
        getattr(graph.get_graph(), method)()
    except (ImportError, AttributeError) as error:
        print(error)
"""


def test_a_bare_install_gives_mermaid_text_and_names_the_extras():
    printed = subprocess.check_output([sys.executable, "-c", BARE], text=True)
    assert "__start__ --> a;" in printed
    assert (printed.count("surestep[draw]"), printed.count("surestep[langchain]")) == (2, 1)
