"""A long history is sent while it is read."""

import asyncio
import json
import tracemalloc

import httpx
import pytest
from langchain_core.messages import AIMessage

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import StorageError
from surestep.graph import START, MessagesState, StateGraph
from surestep.server import _json, create_app
from tests.support.serving import new_id

STEPS, THREAD = 150, new_id()
CONFIG = {"configurable": {"thread_id": THREAD}}


def say(state):
    """Every tenth step also changes the first message."""
    count = len(state["messages"])
    edits = [] if count % 10 else [AIMessage(f"edited at {count}", id="0")]
    return {"messages": [AIMessage(f"{count} " * 500, id=str(count)), *edits]}


CHAT = StateGraph(MessagesState).add_node(say).add_edge(START, "say")
CHAT.add_conditional_edges("say", lambda state: "say" if len(state["messages"]) < STEPS else [])


@pytest.fixture(scope="module")
def saver():
    with SqliteSaver(":memory:") as saver:
        CHAT.compile(saver).invoke({"messages": []}, CONFIG)
        yield saver


def ask_for_history(saver, send):
    """Call the application directly, since test clients hold a whole reply in memory."""

    async def receive():
        return {"type": "http.request", "body": b'{"limit": 1000}'}

    async def take(message):
        send(message)

    async def main():
        app = create_app({"chat": CHAT}, saver)
        async with app.lifespan(), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            body = {"thread_id": THREAD, "metadata": {"graph_id": "chat"}}
            await http.post("http://localhost/threads", json=body)
            scope = {"type": "http", "method": "POST", "path": f"/threads/{THREAD}/history"}
            scope |= {"scheme": "http", "query_string": b"", "headers": [(b"host", b"localhost")]}
            await app(scope, receive, take)

    asyncio.run(main())


def test_each_state_is_as_the_graph_gives_it(saver):
    sent = []
    ask_for_history(saver, sent.append)
    states = json.loads(b"".join(message.get("body", b"") for message in sent))
    expected = [_json.plain(one.values) for one in CHAT.compile(saver).get_state_history(CONFIG)]
    assert len(states) == STEPS + 2
    assert [state["values"] for state in states] == expected


def test_memory_and_work_follow_the_messages_and_not_the_reply(saver, monkeypatch):
    sizes, dumped, dump = [], [], AIMessage.model_dump
    monkeypatch.setattr(AIMessage, "model_dump", lambda *a, **k: dumped.append(1) or dump(*a, **k))
    ask_for_history(saver, lambda message: None)  # The first request imports modules.
    assert len(dumped) < 5 * STEPS
    tracemalloc.start()
    try:
        ask_for_history(saver, lambda message: sizes.append(len(message.get("body", b""))))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(sizes) / 2


def test_a_failure_is_never_taken_for_the_end_of_the_history(saver, monkeypatch):
    def failing(config, *, before=None, **options):
        if before or at_once:
            raise StorageError("The database has gone.")
        return SqliteSaver.list(saver, config, **options)

    monkeypatch.setattr(saver, "list", failing)
    sent, at_once = [], True
    ask_for_history(saver, sent.append)
    assert sent[0]["status"] == 503
    sent, at_once = [], False
    with pytest.raises(StorageError):
        ask_for_history(saver, sent.append)
    assert sent[0]["status"] == 200 and sent[-1]["more_body"]
