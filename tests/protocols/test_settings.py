"""The keys that turn each protocol off, and the extras that two of them need."""

import sys

import httpx
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.server import create_app
from tests.support.serving import new_id

THREAD = f"/threads/{new_id()}"
COMMANDS = {f"{THREAD}/commands", f"{THREAD}/stream/events"}
PATHS = [*COMMANDS, "/mcp", "/a2a/agent"]


async def replies(content=b"{}", **http):
    graph = StateGraph(MessagesState).add_node("n", lambda state: {}).add_edge(START, "n")
    app = create_app({"agent": graph}, InMemorySaver(), http=http)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), client:
        return {path: await client.post(path, content=content) for path in PATHS}


@pytest.mark.parametrize(
    ("key", "gone"),
    [
        ("disable_mcp", {"/mcp"}),
        ("disable_a2a", {"/a2a/agent"}),
        ("disable_runs", COMMANDS),
        ("disable_threads", COMMANDS),
    ],
)
async def test_a_key_turns_a_protocol_off(key, gone):
    found = await replies(**{key: True})
    assert {path for path, reply in found.items() if reply.status_code == 404} == gone


async def test_a_missing_sdk_is_named(monkeypatch):
    for name in "surestep.server._mcp.transport", "surestep.server._a2a.handler":
        monkeypatch.delitem(sys.modules, name, raising=False)
    for name in "mcp.server.lowlevel", "a2a":
        monkeypatch.setitem(sys.modules, name, None)
    found = await replies()
    for path, extra in ("/mcp", "mcp"), ("/a2a/agent", "a2a"):
        assert found[path].status_code == 501 and f"surestep[{extra}]" in found[path].text
