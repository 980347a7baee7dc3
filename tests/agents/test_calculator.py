"""The calculator that tutorials build, and its pictures."""

import operator
import os
import socket
import struct
import zlib
from typing import Annotated, Literal, TypedDict

from langchain.chat_models import init_chat_model
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from surestep.graph import END, START, StateGraph
from tests.support.fake_services import call
from tests.support.tutorials import museum_graph


def edges(app):
    return {(e.source, e.target, e.conditional) for e in app.get_graph().edges}


def geometry_calculator(api):
    model = init_chat_model(
        "local-model",
        model_provider="openai",
        base_url=api.base_url + "/",
        api_key=os.getenv("OPENAI_API_KEY"),
        temperature=0,
    )

    @tool
    def area(width: int, depth: int) -> int:
        """Area of a rectangle.

        Args:
            width: Metres across
            depth: Metres along
        """
        return width * depth

    @tool
    def share(total: int, parts: int) -> float:
        """Split an amount evenly.

        Args:
            total: The amount
            parts: How many get a share
        """
        return total / parts

    toolbox = {t.name: t for t in (area, share)}
    equipped = model.bind_tools(list(toolbox.values()))

    class MessagesState(TypedDict):
        messages: Annotated[list[AnyMessage], operator.add]
        rounds: int

    # The nodes are annotated with plain `dict`, not with the state class.
    def think(state: dict):
        answer = equipped.invoke([SystemMessage(content="Do geometry.")] + state["messages"])
        return {"messages": [answer], "rounds": state.get("rounds", 0) + 1}

    def compute(state: dict):
        return {
            "messages": [
                ToolMessage(content=toolbox[c["name"]].invoke(c["args"]), tool_call_id=c["id"])
                for c in state["messages"][-1].tool_calls
            ]
        }

    def more_to_do(state: MessagesState) -> Literal["compute", END]:
        return "compute" if state["messages"][-1].tool_calls else END

    builder = StateGraph(MessagesState)
    builder.add_node("think", think)
    builder.add_node("compute", compute)
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", more_to_do, ["compute", END])
    builder.add_edge("compute", "think")
    return builder.compile()


def test_calculator_agent(api, capsys):
    agent = geometry_calculator(api)
    api.play([call("area", width=6, depth=5), call("share", total=30, parts=4), "7.5 each."])

    result = agent.invoke({"messages": [HumanMessage(content="Split a 6 by 5 plot four ways.")]})
    for message in result["messages"]:
        message.pretty_print()

    assert result["rounds"] == 3
    assert [m.content for m in result["messages"] if m.type == "tool"] == ["30", "7.5"]
    printed = capsys.readouterr().out
    assert [printed.count(f" {kind} Message ") for kind in ("Human", "Ai", "Tool")] == [1, 3, 2]
    assert "width: 6" in printed and printed.rstrip().endswith("7.5 each.")


def test_calculator_diagram_as_mermaid_text(api):
    agent = geometry_calculator(api)

    assert edges(agent) == {
        ("__start__", "think", False),
        ("think", "compute", True),
        ("think", "__end__", True),
        ("compute", "think", False),
    }
    diagram = agent.get_graph(xray=True).draw_mermaid()
    for line in ("__start__ --> think;", "think -.-> compute;", "compute --> think;"):
        assert line in diagram


def read_png(data):
    """Check the PNG container and return (width, height, raw scanlines)."""
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = [], 8
    while at < len(data):
        (size,) = struct.unpack_from(">I", data, at)
        tagged = data[at + 4 : at + 8 + size]
        assert struct.unpack_from(">I", data, at + 8 + size) == (zlib.crc32(tagged),)
        chunks.append((tagged[:4], tagged[4:]))
        at += size + 12
    assert (chunks[0][0], chunks[-1][0]) == (b"IHDR", b"IEND")
    width, height, depth, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[0][1])
    pixels = zlib.decompress(b"".join(body for tag, body in chunks if tag == b"IDAT"))
    if not interlaced:
        bits = width * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
        assert len(pixels) == height * (1 + (bits + 7) // 8)
    return width, height, pixels


def test_calculator_diagram_as_png_offline(api, llm, monkeypatch, tmp_path):
    agent = geometry_calculator(api)
    attempts = []

    def offline(*args, **kwargs):
        attempts.append(args)
        raise OSError("drawing must not use the network")

    monkeypatch.setattr(socket, "getaddrinfo", offline)
    monkeypatch.setattr(socket.socket, "connect", offline)
    monkeypatch.setattr(socket.socket, "connect_ex", offline)

    picture = agent.get_graph(xray=True).draw_mermaid_png()
    with open(tmp_path / "agent.png", "wb") as file:
        file.write(picture)

    assert attempts == []
    assert isinstance(picture, bytes)
    width, height, pixels = read_png(picture)
    assert width >= 60 and height >= 60
    stride = len(pixels) // height
    assert len({pixels[i : i + stride] for i in range(0, len(pixels), stride)}) > 10, "blank image"
    other = museum_graph(llm).compile().get_graph(xray=True).draw_mermaid_png()
    assert read_png(other)[2] != pixels
