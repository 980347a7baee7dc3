"""A two-node tutorial program, run and streamed in each way."""

import asyncio
import os
import threading
from typing import TypedDict

import pytest
from langchain_openai import ChatOpenAI

from surestep.graph import END, START, StateGraph
from tests.support.fake_services import PATIENCE, Reply, words


@pytest.fixture
def toast_graph(api, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "unused")
    monkeypatch.setenv("LLM_BASE_URL", api.base_url)
    model = ChatOpenAI(
        model=os.getenv("LLM_MODEL", "local-model"),
        api_key=os.getenv("LLM_API_KEY"),
        base_url=os.getenv("LLM_BASE_URL"),
    )

    class Toast(TypedDict):
        occasion: str
        speech: str

    def draft(state):
        return {"speech": model.invoke(f"Toast for: {state['occasion']}").content}

    def polish(state):
        return {"speech": model.invoke(f"Shorten: {state['speech']}").content}

    builder = StateGraph(Toast)
    builder.add_node("draft", draft)
    builder.add_node("polish", polish)
    builder.add_edge(START, "draft")
    builder.add_edge("draft", "polish")
    builder.add_edge("polish", END)
    return builder.compile()


ROUGH, SMOOTH = "Let us all now drink to Ida", "To dear Ida"


def test_draft_then_polish(api, toast_graph):
    api.play([ROUGH, SMOOTH, "Raise a glass to the crew", "To the crew"])

    first = toast_graph.invoke({"occasion": "retirement"})
    second = asyncio.run(toast_graph.ainvoke({"occasion": "launch"}))

    assert first == {"occasion": "retirement", "speech": SMOOTH}
    assert second == {"occasion": "launch", "speech": "To the crew"}
    assert [r.last for r in api.requests[:2]] == ["Toast for: retirement", f"Shorten: {ROUGH}"]


def test_stream_modes(api, toast_graph):
    def run(**options):
        api.play([ROUGH, SMOOTH])
        return list(toast_graph.stream({"occasion": "party"}, **options))

    updates = [{"draft": {"speech": ROUGH}}, {"polish": {"speech": SMOOTH}}]
    values = [{"occasion": "party"}] + [{"occasion": "party", "speech": s} for s in (ROUGH, SMOOTH)]

    assert run() == updates
    assert run(stream_mode="updates") == updates
    assert run(stream_mode="values") == values
    assert run(stream_mode=["updates", "values"]) == [
        ("values", values[0]),
        ("updates", updates[0]),
        ("values", values[1]),
        ("updates", updates[1]),
        ("values", values[2]),
    ]
    assert [(e["type"], e["payload"]["name"]) for e in run(stream_mode="debug")] == [
        ("task", "draft"),
        ("task_result", "draft"),
        ("task", "polish"),
        ("task_result", "polish"),
    ]
    assert not any(request.streamed for request in api.requests)


@pytest.mark.parametrize("style", ["sync", "async"])
def test_token_streaming(api, toast_graph, style):
    """Nodes call plain `invoke`, yet words arrive while the model is still talking."""
    rest, seen = threading.Event(), []
    api.play([Reply(ROUGH, hold=rest, hold_after=2), SMOOTH])
    # The timer only matters to an engine that buffers: it ends the wait and fails the test.
    too_late = threading.Timer(PATIENCE / 2, rest.set)

    def take(chunk, metadata):
        if chunk.content:
            seen.append((metadata["langgraph_node"], chunk.content))
            if len(seen) == 2:
                assert not rest.is_set(), "tokens were held back"
                rest.set()

    async def consume():
        async for item in toast_graph.astream({"occasion": "party"}, stream_mode="messages"):
            take(*item)

    too_late.start()
    try:
        if style == "async":
            asyncio.run(consume())
        else:
            for chunk, metadata in toast_graph.stream(
                {"occasion": "party"}, stream_mode="messages"
            ):
                take(chunk, metadata)
    finally:
        too_late.cancel()

    assert seen == [("draft", w) for w in words(ROUGH)] + [("polish", w) for w in words(SMOOTH)]


def test_missing_input_key_fails_only_where_it_is_read(api, toast_graph):
    with pytest.raises(KeyError, match="occasion"):
        toast_graph.invoke({"speech": "unfinished"})
    assert api.requests == []
