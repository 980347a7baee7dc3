"""What Mermaid itself makes of the text."""

import itertools
import socket
from xml.etree import ElementTree

import pytest
from langchain_core.runnables.graph import MermaidDrawMethod

from surestep.graph import END, START, StateGraph

PNG = b"\x89PNG"
NAMES = [
    *['say "hi"', "<img src=x onerror=f()>", "a & b", "#35;", "%% note", "(x)[y]{z}", "a;b"],
    *["*x*", "`x`", "_x_", "$$x$$", "1. x", "back\\n", "direction TB", "é日本語🙂"],
    *["end", "1end", "graph-x", "default", "style", "constructor", "toString", "o", "x"],
    *["a.b", "a b", "a-b", "a--b", "a_b", "a\u020b"],
]


def nothing(state):
    return {}


def line(names, action=nothing, **options):
    builder = StateGraph(dict).add_edge(START, names[0])
    for name in names:
        builder.add_node(name, action, **options)
    for source, target in itertools.pairwise(names):
        builder.add_conditional_edges(source, nothing, {f"to {target}": target})
    return builder.compile()


def texts(picture):
    """Return the text of every label that the rendered picture shows."""
    labels = ElementTree.fromstring(picture.draw_mermaid_svg()).iterfind(".//{*}foreignObject")
    return sorted(filter(None, ("".join(label.itertext()).strip() for label in labels)))


def test_any_name_or_label_is_drawn_as_text():
    expected = [START, END, *NAMES, *(f"to {name}" for name in NAMES[1:])]
    assert texts(line(NAMES).get_graph()) == sorted(expected)


def test_subgraph_titles_and_metadata_are_drawn_as_text():
    inner = line(["end"], metadata={"<k>": '"v")'})
    middle = line(["end", "a <b>"], inner)
    shown = texts(line(["end"], middle).get_graph(xray=True))
    assert shown == sorted([START, END, "end", "end", "a <b>", "to a <b>", *['end<k> = "v")'] * 2])


def test_a_png_is_rendered_here_whatever_the_arguments(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        pytest.fail("drawing used the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    png = (line(["a"]).get_graph().reid()).draw_mermaid_png(
        draw_method=MermaidDrawMethod.API,
        max_retries=5,
        retry_delay=2.0,
        output_file_path=str(tmp_path / "a.png"),
        frontmatter_config={"title": "a: b", "config": {"theme": "neutral"}},
    )
    assert png.startswith(PNG)
    assert (tmp_path / "a.png").read_bytes() == png


def test_a_notebook_is_given_a_png():
    assert line(["a"])._repr_mimebundle_()["image/png"].startswith(PNG)


def test_a_graph_too_large_to_render_is_refused_but_still_has_text():
    graph = line([f"n{n}" for n in range(600)])
    with pytest.raises(ValueError, match="601 edges"):
        graph.get_graph().draw_mermaid_png()
    assert "n599" in graph._repr_mimebundle_()["text/markdown"]


def test_ascii_marks_a_node_that_leads_to_itself():
    builder = StateGraph(dict).add_node("poll", nothing).add_edge(START, "poll")
    graph = builder.add_conditional_edges("poll", nothing, ["poll", END]).compile()
    assert "| poll (loops) |" in graph.get_graph().draw_ascii()
